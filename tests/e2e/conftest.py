"""Real llama.cpp: wheels from the builder, installed by pip in clean environments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import smollm
from llamawheel_build import process
from support import tiny_model
from support.machine import Machine, install
from support.stand_ins import StandIns

# One for each CPU that is emulated, and the best for this one.
VARIANTS = "sse42,sandybridge,haswell,native"


@pytest.fixture(scope="session")
def variants():
    return VARIANTS


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    """LLAMAWHEEL_TEST_WHEELHOUSE names wheels that are built already, such as those of a release."""
    if given := os.environ.get("LLAMAWHEEL_TEST_WHEELHOUSE"):
        return Path(given).resolve()
    folder = tmp_path_factory.mktemp("wheelhouse")
    arguments = ["build", "cpu", "rpc", "tools", "-o", f"cpu_variants={VARIANTS}", "--out", folder]
    subprocess.run(
        [sys.executable, "-m", "llamawheel_build", *arguments], env=os.environ | process.python_path(), check=True
    )
    return folder


@pytest.fixture(scope="session")
def core_only(tmp_path_factory, wheelhouse):
    return install(tmp_path_factory.mktemp("core"), wheelhouse, "llamawheel")


@pytest.fixture(scope="session")
def with_extras(tmp_path_factory, wheelhouse):
    return install(tmp_path_factory.mktemp("extras"), wheelhouse, "llamawheel[rpc,tools]")


@pytest.fixture
def machine(tmp_path, core_only):
    return Machine(tmp_path, core_only)


@pytest.fixture
def equipped(tmp_path, with_extras):
    """A machine with the rpc and tools wheels too."""
    return Machine(tmp_path, with_extras)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory, core_only):
    return StandIns(tmp_path_factory.mktemp("stand-ins"), next(core_only.glob("lib/*/site-packages/llamawheel/lib")))


@pytest.fixture(scope="session")
def smol():
    return smollm.model()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("models") / "tiny.gguf")
