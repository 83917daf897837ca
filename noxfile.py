"""Maintainers' tasks. The build sessions come from the recipes, so a new recipe needs no edit here."""

import os
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
RECIPES = sorted(path.stem for path in (ROOT / "recipes").glob("[!_]*.toml"))
WHEELHOUSE = ROOT / "wheelhouse"

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_existing_virtualenvs = True


def prepare(session: nox.Session, *groups: str) -> None:
    session.install(*PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, *groups))
    session.env["PYTHONPATH"] = os.pathsep.join(str(ROOT / each) for each in ("build_backend", "scripts", "tests"))


def run_builder(session: nox.Session, *arguments: str) -> None:
    session.run("python", "-m", "llamawheel_build", *arguments)


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff's checks and its format."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    prepare(session, "lint")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """All tests, on a core with a few CPU variants. Arguments go to pytest."""
    prepare(session, "test")
    session.run("pytest", *session.posargs)


@nox.session
def render(session: nox.Session) -> None:
    """Writes wheels/ and the recipe schema from the recipes."""
    prepare(session)
    session.run("python", "scripts/render.py")


@nox.session
@nox.parametrize("recipe", RECIPES, ids=RECIPES)
def build(session: nox.Session, recipe: str) -> None:
    """Builds one recipe into wheelhouse/. Arguments go to the builder."""
    prepare(session)
    run_builder(session, "build", recipe, "--out", str(WHEELHOUSE), *session.posargs)


def built(session: nox.Session, *arguments: str, out: Path = WHEELHOUSE) -> str:
    """The path of the wheel."""
    command = ["python", "-m", "llamawheel_build", "build", *arguments, "--out", str(out)]
    return str(session.run(*command, silent=True, stderr=None)).strip()


@nox.session
def conformance(session: nox.Session) -> None:
    """Upstream's op tests against a backend wheel: nox -s conformance -- WHEEL [--stand-in] [--ops OP,...]"""
    prepare(session, "test")
    session.run("python", "scripts/conformance.py", built(session, "cpu"), *session.posargs)


@nox.session
def sycl(session: nox.Session) -> None:
    """Builds every SYCL configuration, and runs models and op tests on the OpenCL CPU device."""
    prepare(session, "test")
    core, saved = built(session, "cpu"), str(Path(session.create_tmp(), "intel.json"))
    intel = built(session, "sycl-intel")
    built(session, "sycl-intel", "-o", "onednn=false")
    built(session, "sycl-nvidia", "-o", "arch=sm_90")
    built(session, "sycl-amd", "-o", "arch=gfx1030")
    warp_32 = built(session, "sycl-nvidia", "-o", "stand_in=true", out=WHEELHOUSE / "stand-in")
    session.run("pytest", "tests/backends", env={"LLAMAWHEEL_TEST_SYCL_WHEELHOUSE": str(WHEELHOUSE)})
    session.run("python", "scripts/conformance.py", core, intel, "--stand-in", "--save", saved)
    session.run("python", "scripts/conformance.py", core, warp_32, "--stand-in", "--compare", saved)


@nox.session
def release_tests(session: nox.Session) -> None:
    """Builds the full core, rpc and tools, and runs the end-to-end tests on those wheels."""
    prepare(session, "test")
    run_builder(session, "build", "cpu", "rpc", "tools", "--out", str(WHEELHOUSE))
    session.run("pytest", "tests/e2e", *session.posargs, env={"LLAMAWHEEL_TEST_WHEELHOUSE": str(WHEELHOUSE)})


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Speed beside upstream's build and a peer, and the overheads. Leave the machine idle meanwhile."""
    prepare(session, "demo")
    run_builder(session, "build", "cpu", "rpc", "tools", "--out", str(WHEELHOUSE))
    for script in ("speed", "overheads"):
        session.run("python", f"benchmarks/{script}.py", str(WHEELHOUSE), *session.posargs)
