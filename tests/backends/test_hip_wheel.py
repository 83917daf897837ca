"""The real HIP wheel of LLAMAWHEEL_TEST_HIP_WHEELHOUSE, on a machine that has ROCm and no AMD GPU."""

import os

import pytest

from support.unpacked import machine_with


@pytest.fixture
def machine(tmp_path):
    folder = os.environ.get("LLAMAWHEEL_TEST_HIP_WHEELHOUSE") or pytest.skip("the HIP wheel is missing")
    if os.path.exists("/dev/kfd"):
        pytest.skip("a machine without an AMD GPU is missing")
    return machine_with(tmp_path, folder, "llamawheel", "llamawheel_hip")


def test_without_a_card_the_cpu_is_used_and_the_reason_given(machine):
    report = machine.load()
    assert (report["selected"]["name"], report["backends"]["hip"]["status"]) == ("CPU", "no_device")
    assert "hip: " in report["warnings"][0]
