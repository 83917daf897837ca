"""Our CUDA kernels and their patterns alone, vs. the unfused graph on the CPU. They need no CUDA wheel."""

import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llamawheel_build import paths
from llamawheel_build.host import gpus
from llamawheel_build.host import machine as host_machine
from support.builds import fetch_upstream
from support.fakes import get_compilers

HERE, KERNELS = Path(__file__).parent, paths.NATIVE / "cuda" / "kernels"
HOST_SOURCES = [*KERNELS.glob("*.cpp"), HERE / "compare.cpp", *HERE.glob("*_cases.cpp")]
KERNEL_SOURCES = [path for path in KERNELS.glob("*.cu") if path.name != "hooks.cu"]
GROUPS = {"matmul-": 91, "experts-": 31, "rope-": 11, "attention-": 14}
OUR_KERNELS = {"gemv", "grouped_gemm", "rope_and_store", "attention"}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory, wheelhouse):
    site = tmp_path_factory.mktemp("core")
    with zipfile.ZipFile(next(wheelhouse.glob("llamawheel-*.whl"))) as wheel:
        wheel.extractall(site)
    return site / "llamawheel" / "lib"


@pytest.fixture(scope="module")
def includes():
    source = fetch_upstream()
    return [f"-I{each}" for each in (KERNELS, source / "ggml/include", source / "ggml/src")]


def compile_all(directory, commands):
    """Each command ends with its source."""

    def compile_one(command):
        output = directory / f"{command[-1].name}.o"
        subprocess.run([*command, "-std=c++17", "-c", "-o", output], check=True)
        return output

    with ThreadPoolExecutor(host_machine.detect_host().cores) as pool:
        return list(pool.map(compile_one, commands))


def run_cases(command, libraries):
    def run_group(group):
        done = subprocess.run([*command, libraries / "libggml-cpu-x64.so", group], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return [line.split() for line in done.stdout.splitlines() if line.startswith("right ")]

    with ThreadPoolExecutor() as pool:
        results = dict(zip(GROUPS, pool.map(run_group, GROUPS), strict=True))
    assert {group: len(cases) for group, cases in results.items()} == GROUPS
    assert {word for cases in results.values() for case in cases for word in case[3:] if word.islower()} == OUR_KERNELS


def test_on_an_emulator(tmp_path, libraries, includes):
    tools = get_compilers()
    compiler = [tools.cxx_compiler, "-O1", "-fno-strict-aliasing", *includes]
    commands = [[*compiler, source] for source in (*HOST_SOURCES, HERE / "emulator.cpp")]
    commands += [[*compiler, "-include", HERE / "emulator.h", "-x", "c++", source] for source in KERNEL_SOURCES]
    linking = [f"-specs={tools.link_specs}", f"-L{libraries}", "-lggml-base-lw", "-lggml-lw"]
    linking += [f"-Wl,-rpath,{each}" for each in (libraries, tools.prefix / "lib")]
    program = tmp_path / "compare"
    subprocess.run([tools.cxx_compiler, *compile_all(tmp_path, commands), *linking, "-o", program], check=True)
    run_cases([program], libraries)


@pytest.fixture(scope="module")
def nvcc():
    if not Path("/dev/nvidiactl").exists():
        pytest.skip("an NVIDIA GPU from sm_80 is missing")
    return shutil.which("nvcc") or pytest.skip("nvcc is missing from the PATH")


# The driver compiles compute_80's PTX, which is the code for Ampere.
@pytest.fixture(scope="module", params=["native", "compute_80"])
def gpu_program(request, nvcc, tmp_path_factory, libraries, includes):
    directory = tmp_path_factory.mktemp("gpu")
    target = f"-arch={request.param}"
    if request.param == "native" and "sm_90" in gpus.detect_architectures(host_machine.detect_host()):
        target = "-gencode=arch=compute_90a,code=sm_90a"  # as in the wheel
    compiler = [nvcc, "-O3", "-use_fast_math", target, *includes]
    objects = compile_all(
        directory, [[*compiler, each] for each in (*HOST_SOURCES, *KERNEL_SOURCES, HERE / "real_gpu.cu")]
    )
    linking = [f"-L{libraries}", "-lggml-base-lw", "-lggml-lw", "-Xlinker", f"-rpath={libraries}"]
    subprocess.run([nvcc, target, *objects, *linking, "-o", directory / "compare"], check=True)
    return directory / "compare"


def test_on_an_nvidia_gpu(gpu_program, libraries):
    run_cases([gpu_program], libraries)


@pytest.mark.parametrize("gpu_program", ["native"], indirect=True)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_under_compute_sanitizer(gpu_program, libraries, tool):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is missing from the PATH")
    run_cases([sanitizer, "--tool", tool, "--error-exitcode", "1", gpu_program], libraries)
