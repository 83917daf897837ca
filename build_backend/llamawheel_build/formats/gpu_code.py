"""Which GPUs a module really holds code for, read from the images that the compiler has embedded."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import VerificationError
from .elf import open_elf

_SYCL_SECTION = "__CLANG_OFFLOAD_BUNDLE__sycl-"
_TARGETS = {".nv_fatbin": "nvptx64", ".hip_fatbin": "amdgcn"}
_SPIRV = struct.pack("<I", 0x07230203)
_FATBIN = struct.Struct("<IHHQ")  # magic, version, size of this header, size of the entries
_FATBIN_START = struct.pack("<IHH", 0xBA55ED50, 1, _FATBIN.size)
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, size of this header and of the payload, capability, flags
_FATBIN_KINDS = {1: "compute", 2: "sm"}
_ARCH_SPECIFIC, _FAMILY_SPECIFIC, _ZSTD = 1 << 20, 1 << 21, 1 << 15
_FIRST_DRIVER_WITH_ZSTD = (12, 4)
_AMD_BUNDLE = re.compile(rb"hipv?4?-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)")


@dataclass(frozen=True)
class Image:
    architecture: str  # as the manifest names it, such as sm_90
    driver: tuple[int, ...] = ()  # the oldest CUDA version that can read it, if its format implies one


def name_gpus(architecture: str) -> str:
    """Returns one name for the architectures that run on the same GPUs. Every Hopper GPU has compute capability 9.0."""
    return "sm_90" if architecture == "sm_90a" else architecture


def read_images(module: Path) -> frozenset[Image]:
    """Returns the cubins, PTX, AMD code objects and SPIR-V in a module. Raises VerificationError if it is corrupt."""
    images: set[Image] = set()
    with open_elf(module, VerificationError) as elf:
        for section in elf.iter_sections():
            if section.name not in _TARGETS and not section.name.startswith(_SYCL_SECTION):
                continue
            # pyelftools would allocate whatever size the header claims.
            if section.data_size > elf.stream_len:
                raise ValueError(f"{section.name} is larger than the file")
            target = _TARGETS.get(section.name) or section.name.removeprefix(_SYCL_SECTION)
            images.update(parse_images(target, section.data()))
    return frozenset(images)


def parse_images(target: str, content: bytes) -> Iterator[Image]:
    """Yields the images in one ELF section, which was compiled for `target`."""
    if target == "nvptx64":
        yield from _parse_fatbins(content)
    elif target == "amdgcn":
        yield from (Image(name.decode()) for name in _AMD_BUNDLE.findall(content))
    elif (_SPIRV if target == "spir64" else b"\x7fELF") in content:
        yield Image(target)


def _parse_fatbins(content: bytes) -> Iterator[Image]:
    """Yields the cubins and PTX of each NVIDIA fatbin in `content`."""
    start = content.find(_FATBIN_START)
    while 0 <= start <= len(content) - _FATBIN.size:
        offset = start + _FATBIN.size
        end = min(offset + _FATBIN.unpack_from(content, start)[3], len(content))
        while offset + _FATBIN_ENTRY.size <= end:
            kind, header_size, payload_size, capability, flags = _FATBIN_ENTRY.unpack_from(content, offset)
            if kind in _FATBIN_KINDS:
                suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
                driver = _FIRST_DRIVER_WITH_ZSTD if flags & _ZSTD else ()
                yield Image(f"{_FATBIN_KINDS[kind]}_{capability}{suffix}", driver)
            offset += max(header_size, _FATBIN_ENTRY.size) + payload_size
        start = content.find(_FATBIN_START, end)
