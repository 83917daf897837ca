"""The real HIP wheel of LLAMAWHEEL_TEST_HIP_WHEELHOUSE, on a machine that has ROCm and no AMD GPU."""

import os
import venv
from pathlib import Path

import pytest

from llamawheel_build import wheelfile
from support.machine import Machine


@pytest.fixture
def machine(tmp_path):
    folder = os.environ.get("LLAMAWHEEL_TEST_HIP_WHEELHOUSE") or pytest.skip("the HIP wheel is missing")
    if os.path.exists("/dev/kfd"):
        pytest.skip("a machine without an AMD GPU is missing")
    venv.create(tmp_path / "template", symlinks=True)
    made = Machine(tmp_path, tmp_path / "template")
    for name in ("llamawheel", "llamawheel_hip"):
        wheelfile.unpack(next(Path(folder).glob(f"{name}-*.whl")), made.site)
    return made


def test_without_a_card_the_cpu_is_used_and_the_reason_given(machine):
    report = machine.load()
    assert (report["selected"]["name"], report["backends"]["hip"]["status"]) == ("CPU", "no_device")
    assert "hip: " in report["warnings"][0]
