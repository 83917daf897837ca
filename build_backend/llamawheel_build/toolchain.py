"""The compilers for a plan: managed ones from a lock, or the machine's own."""

import hashlib
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from . import cache, conda, process
from .errors import InputError, ToolchainError
from .host import Host
from .plan import Plan
from .progress import Reporter
from .toolchain_lock import ToolchainLock, lock_text, read_lock

# The first releases that know AMX and AVX-VNNI, which the CPU variants use.
OLDEST = {"gcc": 11, "clang": 12}


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    description: str
    key: str  # changes when the compilers do
    c_compiler: Path
    cxx_compiler: Path
    ccache: Path | None
    prefix: Path | None = None  # a managed toolchain looks for libraries here, and nowhere else
    link_specs: Path | None = None
    cxx_floor: Path | None = None
    policy: str | None = None  # None: the wheel gets the tag that its binaries turn out to meet


def prepare(plan: Plan, host: Host, reporter: Reporter) -> Toolchain:
    if plan.options["toolchain"] == "system":
        return _system(host)
    return _managed(plan.toolchain_lock, host, reporter)


def refresh_lock(path: Path, host: Host) -> ToolchainLock:
    lock = read_lock(path)
    solved = (
        replace(each, packages=conda.solve(each.specs, lock.subdir, host.cache / "conda")) for each in lock.groups
    )
    lock = replace(lock, groups=tuple(solved))
    cache.write_atomically(path, lock_text(lock).encode())
    return lock


def _managed(path: Path, host: Host, reporter: Reporter) -> Toolchain:
    lock = read_lock(path)
    if not lock.groups or not all(group.packages for group in lock.groups):
        raise InputError(f"{path} lists no packages", hint=f"run `llamawheel-build lock {path}`")
    root = host.cache / "toolchain" / f"{path.stem}-{lock.digest}"
    named = [root / each for each in (lock.c_compiler, lock.cxx_compiler, lock.ccache, lock.cxx_floor) if each]
    # Packages hold their own location, so they cannot be renamed into place. The mark comes last.
    mark = root / "complete"
    with cache.locked(root, reporter):
        if not all(each.exists() for each in (mark, *named)):
            shutil.rmtree(root, ignore_errors=True)
            size = sum(package.size for group in lock.groups for package in group.packages)
            with reporter.step(f"installing the {path.stem} toolchain ({size / 1e6:.0f} MB)"):
                for group in lock.groups:
                    conda.install(group.packages, root / group.folder, host.cache / "conda")
            if missing := [each for each in named if not each.exists()]:
                raise ToolchainError(f"{path}: no package provides {missing[0].relative_to(root)}")
            mark.touch()
    family, version = _identify(root / lock.cxx_compiler, "c++", {})
    return Toolchain(
        description=f"{family} {version}",
        key=lock.digest,
        c_compiler=root / lock.c_compiler,
        cxx_compiler=root / lock.cxx_compiler,
        ccache=root / lock.ccache,
        prefix=root / lock.groups[0].folder,
        link_specs=root / lock.link_specs if lock.link_specs else None,
        cxx_floor=root / lock.cxx_floor if lock.cxx_floor else None,
        policy=lock.policy,
    )


def _system(host: Host) -> Toolchain:
    environment = host.passed("system")
    search = environment.get("PATH", "")
    hint = "or leave out -o toolchain=system to have compilers installed for you"
    found = []
    for variable, language, names in (("CC", "c", "cc gcc clang"), ("CXX", "c++", "c++ g++ clang++")):
        candidates = [environment[variable]] if variable in environment else names.split()
        program = next(filter(None, (shutil.which(name, path=search) for name in candidates)), None)
        if program is None:
            wanted = " or ".join(f"'{name}'" for name in candidates)
            raise ToolchainError(f"there is no compiler {wanted}", hint=f"set {variable} to one program, {hint}")
        family, version = _identify(Path(program), language, environment)
        if int(version.partition(".")[0]) < OLDEST[family]:
            raise ToolchainError(
                f"{program} is {family} {version}, but {family} {OLDEST[family]} or later is needed",
                hint=f"set {variable} to a newer one, {hint}",
            )
        found.append((Path(program).absolute(), f"{family} {version}"))
    ccache = shutil.which("ccache", path=search)
    return Toolchain(
        description=found[1][1],
        key=hashlib.sha256(repr((found, ccache)).encode()).hexdigest()[:12],
        c_compiler=found[0][0],
        cxx_compiler=found[1][0],
        ccache=Path(ccache).absolute() if ccache else None,
    )


def _identify(compiler: Path, language: str, environment: dict[str, str]) -> tuple[str, str]:
    """Asks the preprocessor, since the text of --version is up to each distribution."""
    result = process.run([compiler, "-x", language, "-dM", "-E", "-"], env=environment, timeout=60)
    macros = dict(re.findall(r"#define (\w+) (\d+)$", result.output, re.MULTILINE))
    for family, names in (
        ("clang", ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")),
        ("gcc", ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")),
    ):
        if result.status == 0 and names[0] in macros:
            return family, ".".join(macros.get(name, "0") for name in names)
    raise ToolchainError(f"{compiler} does not work as gcc or clang: {result.detail}")
