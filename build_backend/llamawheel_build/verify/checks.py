"""What must hold for the files of a wheel. Each check yields its problems, and names the file."""

import csv
import email
import functools
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import canonicalize_name

from ..formats import elf, gpu_code
from ..host.platforms import PLATFORMS
from ..naming import OUR_FAMILY, name_entry_point_group, name_library_directory, to_package_name
from ..wheel import archive, manylinux, repair, variants
from ..wheel.manifest import FILE_NAME, FileRecord, Manifest

# Only the system may provide these. Toolkits have stubs of the same names, for linking.
_DRIVER = re.compile(r"lib(?:cuda|nvidia-ml|amdhip64|hsa-runtime64|ze_loader|vulkan|OpenCL)\.so(?:\..*)?")
_DELVEWHEEL_FILE = re.compile(r"\w+\.libs/[^/]+|.*\.dist-info/DELVEWHEEL")  # as llamawheel 0.1.0 repaired a wheel
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")
_PUBLIC_NAME = re.compile(r"(?:ggml|gguf|llama)_.*")


@dataclass(frozen=True, kw_only=True)
class UnpackedWheel:
    distribution: str
    version: str
    tags: frozenset[Tag]
    files: Mapping[str, Path]
    manifest: Manifest
    label: str | None = None

    @property
    def package(self) -> str:
        return to_package_name(self.distribution)

    @property
    def dist_info(self) -> str:
        return f"{self.package}-{self.version}.dist-info"

    @functools.cached_property
    def digests(self) -> dict[str, bytes]:
        digests = {}
        for name, path in self.files.items():
            with path.open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").digest()
        return digests

    @functools.cached_property
    def binaries(self) -> dict[str, elf.Binary | None]:
        return {name: elf.read_binary(path) for name, path in self.files.items() if elf.is_elf(path)}

    def read_dist_info(self, name: str) -> str:
        path = self.files.get(f"{self.dist_info}/{name}")
        return path.read_text("utf-8", "replace") if path else ""


def check_wheel(wheel: UnpackedWheel) -> list[str]:
    """Runs every check that applies to the wheel's platform, and returns the problems."""
    if (platform := PLATFORMS.get(wheel.manifest.platform)) is None:
        return [f"the manifest's platform {wheel.manifest.platform} is unknown"]
    checks = [_check_identity, _check_file_list, _check_record, _check_hashes, _check_licenses]
    if platform.system == "linux":
        checks += [_check_artifacts, _check_device_code, _check_duplicates, _check_linking]
    problems: list[str] = []
    for check in checks:
        problems += check(wheel)
    return problems


def _check_identity(wheel: UnpackedWheel) -> Iterator[str]:
    """Checks that the file name, the manifest and the metadata describe the same wheel."""
    manifest = wheel.manifest
    metadata = email.message_from_string(wheel.read_dist_info("METADATA"))
    for origin, name, version in (
        (FILE_NAME, manifest.distribution, manifest.version),
        ("METADATA", metadata.get("Name", ""), metadata.get("Version")),
    ):
        if (canonicalize_name(name), version) != (wheel.distribution, wheel.version):
            yield f"{origin} is for {name} {version}, not {wheel.distribution} {wheel.version}"
    if set(email.message_from_string(wheel.read_dist_info("WHEEL")).get_all("Tag", [])) != set(map(str, wheel.tags)):
        yield "WHEEL has other tags than the file's name"
    if any((tag.interpreter, tag.abi) != ("py3", "none") for tag in wheel.tags):
        yield "the tag must be py3-none, since one wheel serves every Python"
    if manifest.kind != "core":
        group = name_entry_point_group(manifest.kind, manifest.family)
        if not re.search(
            rf"^\[{re.escape(group)}\]\n.*= *{wheel.package}$", wheel.read_dist_info("entry_points.txt"), re.MULTILINE
        ):
            yield f"entry_points.txt does not name {wheel.package} under {group}, so nothing would find it"
        core = f"{manifest.family}=={manifest.core_version or wheel.version}"
        if core not in metadata.get_all("Requires-Dist", []):
            yield f"METADATA does not require {core}"


def _check_file_list(wheel: UnpackedWheel) -> Iterator[str]:
    expected = _list_expected_files(wheel)
    for name in sorted(expected - set(wheel.files)):
        yield f"{name} is missing"
    is_windows = wheel.manifest.platform.startswith("windows")
    for name in sorted(set(wheel.files) - expected):
        if not (is_windows and _DELVEWHEEL_FILE.fullmatch(name)):
            yield f"{name} does not belong in the wheel"


def _list_expected_files(wheel: UnpackedWheel) -> set[str]:
    manifest = wheel.manifest
    package_files = [FILE_NAME, *manifest.sources]
    package_files += [artifact.file for artifact in manifest.artifacts]
    info_files = ["METADATA", "RECORD", "WHEEL", "entry_points.txt"]
    info_files += [f"licenses/{name}" for name in manifest.licenses]
    info_files += [f"sboms/{name}" for name in manifest.sboms]
    if wheel.label:
        info_files.append(variants.FILE_NAME)
    expected = {f"{wheel.package}/{name}" for name in package_files}
    return expected | {f"{wheel.dist_info}/{name}" for name in info_files}


def _check_record(wheel: UnpackedWheel) -> Iterator[str]:
    rows = csv.reader(wheel.read_dist_info("RECORD").splitlines())
    try:
        recorded = {row[0]: row[1] for row in rows if len(row) == 3}
    except csv.Error:
        recorded = {}
    for name, digest in wheel.digests.items():
        if name != f"{wheel.dist_info}/RECORD" and recorded.get(name) != archive.format_record_hash(digest):
            yield f"{name} does not match RECORD"


def _check_hashes(wheel: UnpackedWheel) -> Iterator[str]:
    for artifact in wheel.manifest.artifacts:
        name = f"{wheel.package}/{artifact.file}"
        if name in wheel.files:
            actual = FileRecord(size=wheel.files[name].stat().st_size, sha256=wheel.digests[name].hex())
            if wheel.manifest.files.get(artifact.file) != actual:
                yield f"{name} does not match its size and hash in the manifest"


def _check_licenses(wheel: UnpackedWheel) -> Iterator[str]:
    ours = "LICENSE" if wheel.manifest.family == OUR_FAMILY else f"third-party/{OUR_FAMILY}/LICENSE"
    for name in (ours, "third-party/llama.cpp/LICENSE"):
        if name not in wheel.manifest.licenses:
            yield f"the manifest does not list the licence {name}"
    for name in wheel.manifest.licenses:
        if f"{wheel.dist_info}/licenses/{name}" in wheel.files and not wheel.read_dist_info(f"licenses/{name}").strip():
            yield f"the licence {name} is empty"


def _check_artifacts(wheel: UnpackedWheel) -> Iterator[str]:
    manifest = wheel.manifest
    if manifest.kind != "tools" and not any(artifact.role == "module" for artifact in manifest.artifacts):
        yield "the manifest lists no backend module"
    for artifact in manifest.artifacts:
        name = f"{wheel.package}/{artifact.file}"
        if name not in wheel.files:
            continue
        binary = wheel.binaries.get(name)
        if binary is None:
            yield f"{name} is not a whole, dynamically linked ELF file"
        elif artifact.role == "module" and "ggml_backend_init" not in binary.exports:
            yield f"{name} does not export ggml_backend_init, so it is no backend"
        elif artifact.role == "program" and not os.access(wheel.files[name], os.X_OK):
            yield f"{name} is not executable"
        elif manifest.kind != "tools" and (exposed := sorted(filter(_PUBLIC_NAME.fullmatch, binary.imports))):
            yield f"{name} calls {exposed[0]} by its public name, which another ggml in the process could take"


def _check_device_code(wheel: UnpackedWheel) -> Iterator[str]:
    """Checks the GPU architectures and the minimum driver in the manifest against what each module holds."""
    runtime = wheel.manifest.runtime
    claimed = set(runtime.architectures)
    claimed_driver = tuple(map(int, re.findall(r"\d+", runtime.driver_minimum or "")))
    for artifact in wheel.manifest.artifacts:
        name = f"{wheel.package}/{artifact.file}"
        binary = wheel.binaries.get(name)
        if artifact.role != "module" or binary is None:
            continue
        images = gpu_code.read_images(wheel.files[name])
        actual = {image.architecture for image in images}
        if set(map(gpu_code.name_gpus, actual)) != set(map(gpu_code.name_gpus, claimed)):
            yield f"{name} has device code for {_join_names(actual)}, but the manifest says {_join_names(claimed)}"
        driver = _find_minimum_driver(binary, images)
        if driver > (*claimed_driver, 0):
            stated = runtime.driver_minimum or "any"
            yield f"{name} needs a driver for CUDA {driver[0]}.{driver[1]}, but the manifest says {stated}"


def _join_names(names: set[str]) -> str:
    return ", ".join(sorted(names)) or "nothing"


def _find_minimum_driver(binary: elf.Binary, images: frozenset[gpu_code.Image]) -> tuple[int, ...]:
    """Returns the oldest CUDA version whose driver can run a module, or () if it needs none."""
    versions = [image.driver for image in images]
    for library in binary.needed:
        # CUDA's runtime works on any driver of its own major version or a later one.
        if match := _CUDA_RUNTIME.fullmatch(library):
            versions.append((int(match[1]), 0))
    return max(versions, default=())


def _check_duplicates(wheel: UnpackedWheel) -> Iterator[str]:
    """Checks that no library is a copy of another, of another wheel's, or of a driver."""
    manifest = wheel.manifest
    external = repair.list_external_libraries(manifest.kind, manifest.runtime, manifest.platform, manifest.family)
    for library in wheel.manifest.runtime.libraries:
        if name_library_directory(wheel.distribution) in library.folders:
            external.discard(library.soname)
    seen: dict[object, str] = {}
    for name, binary in wheel.binaries.items():
        names = {posixpath.basename(name)}
        if binary and binary.soname:
            names.add(binary.soname)
        if any(map(_DRIVER.fullmatch, names)) or wheel.manifest.runtime.driver in names:
            yield f"{name} is a driver or its stub, which would hide the system's"
        elif names & external:
            yield f"{name} is stored twice: another wheel provides it"
        identities = (wheel.digests[name], *names)
        if duplicate := next((seen[identity] for identity in identities if identity in seen), None):
            yield f"{name} is stored twice: {duplicate} is the same library"
        seen |= dict.fromkeys(identities, name)


def _check_linking(wheel: UnpackedWheel) -> Iterator[str]:
    """Checks each binary's architecture, RPATH, libraries and symbol versions against the wheel's tags."""
    machine = PLATFORMS[wheel.manifest.platform].machine
    all_policies = manylinux.load_policies(machine)
    claimed = []
    for platform in sorted({tag.platform for tag in wheel.tags} - {f"linux_{machine}"}):
        matching = [policy for policy in all_policies if platform in (policy.tag, *policy.aliases)]
        if not matching:
            yield f"the tag {platform} is no manylinux policy for {machine}"
        claimed += matching

    for name, binary in wheel.binaries.items():
        if binary is None:
            continue
        if binary.machine != elf.MACHINES[machine]:
            yield f"{name} is built for {binary.machine}, not {machine}"
        for path in binary.search_paths:
            if not re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(?:/.*)?", path):
                yield f"{name} has the RPATH '{path}', which is not relative to $ORIGIN"
        yield from _check_needed_libraries(wheel, name, binary, claimed or [all_policies[-1]])
        for policy in claimed:
            if too_new := policy.list_too_new_versions(binary):
                yield f"{name} needs {', '.join(too_new)}, which {policy.tag} does not have"


def _check_needed_libraries(
    wheel: UnpackedWheel, name: str, binary: elf.Binary, policies: list[manylinux.Policy]
) -> Iterator[str]:
    manifest = wheel.manifest
    external = repair.list_external_libraries(manifest.kind, manifest.runtime, manifest.platform, manifest.family)
    declared = external - repair.list_core_libraries(manifest.platform, manifest.family)
    available = external | set(map(posixpath.basename, wheel.binaries))
    for library in binary.needed:
        if library in available or all(policy.allows_library(library) for policy in policies):
            continue
        stem = library.partition(".so")[0]
        other_versions = [soname for soname in declared if soname.startswith(f"{stem}.so")]
        if other_versions:
            yield f"{name} needs {library}, but the recipe declares {other_versions[0]}"
        else:
            yield f"{name} needs {library}, but neither the wheel nor its recipe provides it"
