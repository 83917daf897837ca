"""Maintainers' tasks. The sessions of each backend come from the recipes, so a new recipe needs no edit here."""

import json
import os
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import nox

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
WHEELHOUSE = ROOT / "wheelhouse"

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_existing_virtualenvs = True


def kind_of(name: str) -> str:
    """Read here, since the builder's dependencies exist only inside a session."""
    recipe = tomllib.loads((ROOT / "recipes" / f"{name}.toml").read_text("utf-8-sig"))
    return str(recipe.get("kind") or kind_of(recipe["extends"].removesuffix(".toml")))


RECIPES = sorted(path.stem for path in (ROOT / "recipes").glob("[!_]*.toml"))
BACKENDS = [name for name in RECIPES if kind_of(name) == "backend"]


def prepare(session: nox.Session, *groups: str) -> None:
    session.install(*PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, *groups))
    session.env["PYTHONPATH"] = os.pathsep.join(str(ROOT / each) for each in ("build_backend", "scripts", "tests"))


def builder(session: nox.Session, *arguments: str) -> str:
    """What it prints. Its progress and errors are shown as they come."""
    return str(session.run("python", "-m", "llamawheel_build", *arguments, silent=True, stderr=None)).strip()


def built(session: nox.Session, recipe: str, *arguments: str, out: Path = WHEELHOUSE) -> str:
    """The path of the wheel. Without arguments, it is the recipe's default release build."""
    listed: list[dict[str, Any]] = json.loads(builder(session, "list", "--json"))
    default = {each["name"]: each["releases"] for each in listed}[recipe].get("default", {})
    options = [f"-o{name}={','.join(value) if isinstance(value, list) else value}" for name, value in default.items()]
    return builder(session, "build", recipe, *options, *arguments, "--out", str(out))


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff's checks and its format, and the contracts on imports."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("python", "scripts/check_imports.py")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    prepare(session, "lint")
    session.run("mypy")
    session.run("mypy", "--platform", "win32", "--exclude", "_host/(linux|macos|posix)", "runtime")


@nox.session
def tests(session: nox.Session) -> None:
    """All tests that need no GPU, on a core with a few CPU variants. Arguments go to pytest."""
    prepare(session, "test")
    session.run("pytest", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Builds the manual into site/, and fails on a broken link."""
    session.install(*nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", "build", "--strict")


@nox.session
def render(session: nox.Session) -> None:
    """Writes wheels/, the recipe schema and the manual's reference pages."""
    prepare(session)
    session.run("python", "scripts/render.py")
    session.run("python", "scripts/docs_reference.py")


@nox.session
@nox.parametrize("recipe", RECIPES, ids=RECIPES)
def build(session: nox.Session, recipe: str) -> None:
    """Builds one recipe into wheelhouse/. Arguments go to the builder."""
    prepare(session)
    session.log(built(session, recipe, *session.posargs))


def try_wheel(session: nox.Session, recipe: str, script: str) -> None:
    """The first argument may be a wheel that is built already. The others go to the script."""
    prepare(session, "test")
    given = [each for each in session.posargs[:1] if each.endswith(".whl")]
    wheel = given[0] if given else built(session, recipe)
    core = wheel if recipe == "cpu" else built(session, "cpu")
    session.run("python", f"scripts/{script}.py", core, wheel, *session.posargs[len(given) :])


@nox.session
@nox.parametrize("recipe", BACKENDS, ids=BACKENDS)
def test(session: nox.Session, recipe: str) -> None:
    """Installs the backend, and holds a real model on its device against the CPU. Fails if there is no device."""
    try_wheel(session, recipe, "try_model")


@nox.session
@nox.parametrize("recipe", ["cpu", *BACKENDS], ids=["cpu", *BACKENDS])
def conformance(session: nox.Session, recipe: str) -> None:
    """Upstream's op tests on the backend's device. Fails if there is none."""
    try_wheel(session, recipe, "conformance")


@nox.session
def sycl(session: nox.Session) -> None:
    """Builds every SYCL configuration, and runs models and op tests on the OpenCL CPU device."""
    prepare(session, "test")
    core, saved = built(session, "cpu"), str(Path(session.create_tmp(), "intel.json"))
    intel = built(session, "sycl-intel")
    built(session, "sycl-intel", "-o", "onednn=false")
    built(session, "sycl-nvidia", "-o", "arch=sm_90")
    built(session, "sycl-amd")
    warp_32 = built(session, "sycl-nvidia", "-o", "stand_in=true", out=WHEELHOUSE / "stand-in")
    built(session, "tools")
    ahead_of_time = ("tests/backends/sycl-intel-f16-aot.toml", "-o", "flash_attention=false")
    f16 = builder(session, "build", *ahead_of_time, "--out", str(WHEELHOUSE / "f16-dg2"))  # needs ocloc
    env = {"LLAMAWHEEL_TEST_SYCL_WHEELHOUSE": str(WHEELHOUSE), "LLAMAWHEEL_TEST_SYCL_ADAPTER": "1"}
    session.run("pytest", "tests/backends/test_sycl_wheels.py", "tests/native/sycl_adapter/test_wheels.py", env=env)
    session.run("python", "scripts/conformance.py", core, intel, "--stand-in", "--save", saved)
    session.run("python", "scripts/conformance.py", core, warp_32, "--stand-in", "--compare", saved)
    # Its images are not split by kernel, so the CPU device would take very long to compile the other ops.
    session.run("python", "scripts/conformance.py", core, f16, "--stand-in", "--ops", "MUL_MAT:f16,MUL_MAT:f32")


@nox.session
def sycl_adapter(session: nox.Session) -> None:
    """Builds the CUDA and HIP adapters alone, and tests them over fake drivers and on this machine's NVIDIA GPU."""
    prepare(session, "test")
    session.run("pytest", "tests/native/sycl_adapter", *session.posargs, env={"LLAMAWHEEL_TEST_SYCL_ADAPTER": "1"})


@nox.session
def sycl_kernels(session: nox.Session) -> None:
    """Builds our SYCL kernels alone, and tests them on the OpenCL CPU device and on this machine's NVIDIA GPU."""
    prepare(session, "test")
    session.install("intel-opencl-rt==2025.3.*")
    built(session, "cpu")
    session.run("pytest", "tests/native/sycl_kernels", env={"LLAMAWHEEL_TEST_SYCL_WHEELHOUSE": str(WHEELHOUSE)})


@nox.session
def sycl_on_nvidia(session: nox.Session) -> None:
    """SYCL on this machine's NVIDIA GPU: selection, fallback, accuracy, and sharing with CUDA and torch."""
    prepare(session, "test")
    directory = WHEELHOUSE / "sycl-on-this-gpu"
    for recipe in ("sycl-nvidia", "cuda13"):
        wheel = Path(built(session, recipe, "-o", "arch=native", out=directory))  # fails if there is no GPU
        wheel.replace(directory / wheel.name)
    builder(session, "build", "cpu", "tools", "--out", str(directory))
    session.install("torch", "nvidia-cuda-runtime>=13,<14", "nvidia-cublas>=13,<14", "intel-sycl-rt==2025.3.*")
    env = {"LLAMAWHEEL_TEST_SYCL_GPU_WHEELHOUSE": str(directory)}
    session.run("pytest", "tests/backends/test_sycl_on_nvidia.py", env=env)


@nox.session
def cuda_kernels(session: nox.Session) -> None:
    """Compiles and verifies our own kernels for every default architecture, with each managed CUDA toolchain."""
    prepare(session, "test")
    env = {"LLAMAWHEEL_TEST_CUDA_TOOLCHAINS": "1"}
    session.run("pytest", "tests/backends/test_cuda_kernels.py", *session.posargs, env=env)


@nox.session
def nvidia_card(session: nox.Session) -> None:
    """CUDA and Vulkan together on this machine's card: selection, fallback, accuracy, and sharing with torch."""
    prepare(session, "test")
    folder = WHEELHOUSE / "this-card"
    cuda = Path(built(session, "cuda13", "-o", "arch=native", out=folder))  # fails if there is no card
    cuda.replace(folder / cuda.name)
    builder(session, "build", "cpu", "tools", "vulkan", "--out", str(folder))
    session.install("torch", "nvidia-cuda-runtime>=13,<14", "nvidia-cublas>=13,<14")
    session.run(
        "pytest",
        "tests/backends/test_nvidia_card.py",
        "tests/backends/test_isolation_on_gpu.py",
        "tests/backends/test_cuda_decode.py",
        "tests/native/cuda_kernels",
        env={"LLAMAWHEEL_TEST_GPU_WHEELHOUSE": str(folder), "LLAMAWHEEL_TEST_WHEELHOUSE": str(folder)},
    )


@nox.session
def without_card(session: nox.Session) -> None:
    """Builds the CUDA wheel for one architecture and the Vulkan wheel, and tests their fallback."""
    prepare(session, "test")
    folder = WHEELHOUSE / "sm_90"
    builder(session, "build", "cpu", "vulkan", "--out", str(folder))
    builder(session, "build", "cuda13", "-o", "arch=sm_90", "--out", str(WHEELHOUSE))
    session.run("pytest", "tests/backends/test_without_card.py", env={"LLAMAWHEEL_TEST_GPU_WHEELHOUSE": str(folder)})


@nox.session
def hip_without_card(session: nox.Session) -> None:
    """Builds the HIP wheel for one architecture with this machine's ROCm, and tests its fallback."""
    prepare(session, "test")
    folder = WHEELHOUSE / "rdna2"
    built(session, "cpu", out=folder)
    builder(session, "build", "hip", "-o", "arch=gfx1030", "--out", str(WHEELHOUSE))
    session.run("pytest", "tests/backends/test_hip_wheel.py", env={"LLAMAWHEEL_TEST_HIP_WHEELHOUSE": str(folder)})


@nox.session
def aarch64(session: nox.Session) -> None:
    """Cross-builds the core, rpc, tools and vulkan, and tests them under qemu-user."""
    prepare(session, "test")
    directory = WHEELHOUSE / "aarch64"
    builder(session, "build", "cpu", "rpc", "tools", "vulkan", "--platform", "linux-aarch64", "--out", str(directory))
    session.run("pytest", "tests/backends/test_aarch64.py", env={"LLAMAWHEEL_TEST_AARCH64_WHEELHOUSE": str(directory)})


@nox.session
def windows(session: nox.Session) -> None:
    """Cross-builds for Windows, and runs the unit and end-to-end tests under Wine. Arguments go to pytest."""
    prepare(session, "test")
    session.run("python", "scripts/wine_prefix.py")
    windows_wheels = os.environ.get("LLAMAWHEEL_TEST_WINE_WHEELHOUSE")
    if not windows_wheels:
        windows_wheels = str(WHEELHOUSE / "windows")
        recipes = ("cpu", "rpc", "tools", "vulkan")
        builder(session, "build", *recipes, "--platform", "windows-x86_64", "--out", windows_wheels)
    linux_wheels = os.environ.get("LLAMAWHEEL_TEST_WHEELHOUSE")
    if not linux_wheels:
        linux_wheels = str(WHEELHOUSE / "native")
        built(session, "cpu", "-o", "cpu_variants=native", out=WHEELHOUSE / "native")

    env = {"LLAMAWHEEL_TEST_WINE_WHEELHOUSE": windows_wheels, "LLAMAWHEEL_TEST_WHEELHOUSE": linux_wheels}
    statuses = [0, 5] if session.posargs else [0]  # 5 means that the arguments leave none of these tests
    session.run("python", "scripts/pytest_under_wine.py", "tests/unit", *session.posargs, success_codes=statuses)
    session.run("pytest", "tests/e2e", *session.posargs, env=env, success_codes=statuses)
    linux_only = {"LLAMAWHEEL_TEST_WINE_WHEELHOUSE": None}
    cross_build = ("-m", "release", "tests/packaging/test_windows.py")
    session.run("pytest", *cross_build, *session.posargs, env=linux_only, success_codes=statuses)


@nox.session
def macos_compile(session: nox.Session) -> None:
    """Compiles and links the core, rpc and tools for macOS with zig, as a check. Arguments choose among them."""
    prepare(session, "macos")
    session.run("python", "scripts/macos_compile.py", *session.posargs)


@nox.session
def workflows(session: nox.Session) -> None:
    """Checks our GitHub workflow, and a new project's with its PyPI job. actionlint must be on the PATH."""
    prepare(session, "workflows")
    with tempfile.TemporaryDirectory() as project:
        builder(session, "init", project, "--name", "acme-llama")
        generated = builder(session, "generate-ci", "github", "--pypi", "--project", project)
        files = [*map(str, (ROOT / ".github" / "workflows").glob("*.yml")), generated]
        session.run("actionlint", *files, external=True)
        session.run("zizmor", "--offline", *files)


@nox.session
def release_tests(session: nox.Session) -> None:
    """Builds the full core, rpc and tools, and runs the packaging and end-to-end tests with their slow repeats."""
    prepare(session, "test")
    builder(session, "build", "cpu", "rpc", "tools", "--out", str(WHEELHOUSE))
    env = {"LLAMAWHEEL_TEST_WHEELHOUSE": str(WHEELHOUSE)}
    session.run("pytest", "-m", "", "tests/packaging", "tests/e2e", *session.posargs, env=env)


@nox.session
def parity(session: nox.Session) -> None:
    """Compares tokenizers, chat templates and the regex matcher with other implementations. Arguments go to pytest."""
    prepare(session, "test", "parity")
    session.run("pytest", "tests/parity", "-rP", *session.posargs)


@nox.session
def architectures(session: nox.Session) -> None:
    """Runs Model on tiny models of every architecture, and on real ones vs. transformers. Arguments go to pytest."""
    prepare(session, "test", "architectures")
    session.run("pytest", "tests/architectures", "-rP", "--show-capture=stdout", *session.posargs)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzzes our parsers, and fails on a finding. Arguments: [--seconds N] [--replay FILE] [TARGET...]."""
    prepare(session, "fuzz")
    path = os.pathsep.join(str(ROOT / name) for name in ("build_backend", "runtime", "tests"))
    session.run("python", "-m", "fuzz", *session.posargs, env={"PYTHONPATH": path})


@nox.session
def sanitize(session: nox.Session) -> None:
    """Runs our native code under ASan, UBSan and TSan. Arguments: [--only address|thread] [--jobs N], and pytest's."""
    prepare(session, "test")
    session.run("python", "-m", "sanitize", *session.posargs)


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Everything beside upstream's builds and the peers, and the README's chart. Arguments go to compare.py."""
    prepare(session, "demo")
    builder(session, "build", "cpu", "rpc", "tools", "--out", str(WHEELHOUSE))
    session.run("python", "benchmarks/compare.py", str(WHEELHOUSE), *(session.posargs or ["--chart", "docs/speed.svg"]))
    session.run("python", "benchmarks/overheads.py", str(WHEELHOUSE))


@nox.session
def soak(session: nox.Session) -> None:
    """Mixed calls, cancellations, reloads and killed children from 16 threads. The argument is the seconds: 600."""
    prepare(session, "test")
    if "LLAMAWHEEL_TEST_WHEELHOUSE" not in os.environ:
        built(session, "cpu", "-o", "cpu_variants=native", out=WHEELHOUSE / "native")
        session.env["LLAMAWHEEL_TEST_WHEELHOUSE"] = str(WHEELHOUSE / "native")
    seconds = session.posargs[0] if session.posargs else "600"
    session.run("pytest", "-s", "tests/e2e/test_soak.py", env={"LLAMAWHEEL_TEST_SOAK_SECONDS": seconds})


@nox.session
def own_family(session: nox.Session) -> None:
    """Runs the packaging guide from nothing, with the builder installed outside the checkout."""
    prepare(session, "test", "publish")
    with tempfile.TemporaryDirectory() as outside:
        session.run("uv", "build", "--quiet", "--wheel", "--no-build-isolation", "--out-dir", f"{outside}/dist")
        session.run("uv", "venv", "--quiet", f"{outside}/builder")
        (wheel,) = Path(outside, "dist").glob("*.whl")
        session.run("uv", "pip", "install", "--quiet", "--python", f"{outside}/builder", str(wheel))
        variables = {"LLAMAWHEEL_TEST_BUILDER": f"{outside}/builder/bin"}
        session.run("pytest", "tests/guide", "--capture=no", *session.posargs, env=variables)
