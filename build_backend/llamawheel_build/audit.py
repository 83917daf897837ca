"""manylinux policies, and auditwheel as the check and retagging of a fresh wheel."""

import functools
import sys
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import elf, process
from .errors import VerificationError
from .plan import CORE_LIBRARIES, Plan
from .recipe_model import Runtime


@dataclass(frozen=True)
class Policy:
    tag: str
    aliases: tuple[str, ...]
    libraries: frozenset[str]
    versions: frozenset[str]  # such as GLIBC_2.28

    def allows_library(self, name: str) -> bool:
        return name in self.libraries or name.startswith("ld-linux")

    def too_new(self, binary: elf.Binary) -> list[str]:
        used = {version for library, version in binary.versions if self.allows_library(library)}
        return sorted(used - self.versions)


@functools.cache
def policies(machine: str) -> tuple[Policy, ...]:
    """The most widely installable first."""
    from auditwheel.architecture import Architecture
    from auditwheel.libc import Libc
    from auditwheel.policy import WheelPolicies

    return tuple(
        Policy(each.name, each.aliases, each.whitelist, _versions(each.symbol_versions))
        for each in sorted(WheelPolicies(libc=Libc.GLIBC, arch=Architecture(machine)), reverse=True)
        if each.name.startswith("manylinux")
    )


def _versions(by_prefix: Mapping[str, Iterable[str]]) -> frozenset[str]:
    return frozenset(f"{prefix}_{number}" for prefix, numbers in by_prefix.items() for number in numbers)


def provided_elsewhere(kind: str, runtime: Runtime) -> set[str]:
    """Libraries that a wheel may need without holding them: the core's, the driver and the vendor's."""
    declared = {library.soname for library in runtime.libraries} | ({runtime.driver} if runtime.driver else set())
    return declared | (set() if kind == "core" else set(CORE_LIBRARIES.values()))


def retag(wheel: Path, plan: Plan, policy: str | None, out: Path, env: Mapping[str, str]) -> Path:
    """Without a `policy`, the wheel gets the widest one that it meets, or keeps its plain Linux tag."""
    machine = plan.platform.partition("-")[2]
    tag = f"{policy}_{machine}" if policy else _deserved(_binaries(wheel, out / "binaries"), machine)
    if tag is None:
        return wheel
    command = [sys.executable, "-P", "-m", "auditwheel", "repair", "--plat", tag, "--only-plat", "--patcher", "none"]
    command += ["--disable-isa-ext-check", "--ldpaths", "", "--wheel-dir", str(out)]
    result = process.run([*command, *_exclusions(plan), wheel], env=env)
    if result.status != 0:
        raise VerificationError(f"{plan.recipe}: auditwheel refuses the tag {tag}\n{result.detail}")
    return next(out.glob("*.whl"))


def _exclusions(plan: Plan) -> list[str]:
    return [f"--exclude={name}" for name in sorted(provided_elsewhere(plan.kind, plan.runtime))]


def _binaries(wheel: Path, folder: Path) -> list[elf.Binary]:
    with zipfile.ZipFile(wheel) as archive:
        paths = [Path(archive.extract(name, folder)) for name in archive.namelist() if "/lib/" in name]
    return [binary for binary in map(elf.read_binary, paths) if binary]


def _deserved(binaries: Iterable[elf.Binary], machine: str) -> str | None:
    binaries = list(binaries)
    return next((each.tag for each in policies(machine) if not any(map(each.too_new, binaries))), None)
