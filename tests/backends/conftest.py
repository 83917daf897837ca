import os
from pathlib import Path

import pytest

import environments
from llamawheel._host import library_search
from support.machine import Machine


@pytest.fixture(scope="module")
def driver():
    """The path of NVIDIA's driver library."""
    path = library_search.find_library("libcuda.so.1", library_search.get_search_path(os.environ))
    return Path(path or pytest.skip("an NVIDIA driver is missing"))


@pytest.fixture(scope="module")
def cuda_template(tmp_path_factory, driver):
    directory = os.environ.get("LLAMAWHEEL_TEST_GPU_WHEELHOUSE") or pytest.skip(
        "wheels are missing: nox -s nvidia_card"
    )
    wheels = [next(Path(directory).resolve().glob(f"{name}-*.whl")) for name in ("llamawheel", "llamawheel_cuda13")]
    return environments.install_wheels(tmp_path_factory.mktemp("cuda"), *wheels, offline=True).parent.parent


@pytest.fixture
def cuda_machine(tmp_path, cuda_template, driver):
    """This machine with its real GPU, and only the cpu and cuda13 wheels."""
    machine = Machine(tmp_path, cuda_template)
    del machine.env["LLAMAWHEEL_SYSTEM_ROOT"]
    machine.env |= {"LD_LIBRARY_PATH": str(driver.parent), "PATH": os.environ["PATH"]}
    return machine
