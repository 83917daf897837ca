"""Which GPUs a module really holds code for, read from the images that the compiler has embedded."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

_SYCL_SECTION = "__CLANG_OFFLOAD_BUNDLE__sycl-"
_SPIRV = struct.pack("<I", 0x07230203)
_FATBIN = struct.Struct("<IHHQ")  # magic, version, size of this header, size of the entries
_FATBIN_START = struct.pack("<IHH", 0xBA55ED50, 1, _FATBIN.size)
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI")  # kind, size of this header, size of the payload, compute capability
_FATBIN_KINDS = {1: "compute", 2: "sm"}
_AMD_BUNDLE = re.compile(rb"hipv?4?-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)")


def architectures(module: Path) -> frozenset[str]:
    """In the manifest's words."""
    with module.open("rb") as file:
        sections = [each for each in ELFFile(file).iter_sections() if each.name.startswith(_SYCL_SECTION)]
        found = {name for each in sections for name in read(each.name.removeprefix(_SYCL_SECTION), each.data())}
    return frozenset(found)


def read(target: str, content: bytes) -> Iterator[str]:
    if target == "nvptx64":
        yield from _fat_binaries(content)
    elif target == "amdgcn":
        yield from (name.decode() for name in _AMD_BUNDLE.findall(content))
    elif (_SPIRV if target == "spir64" else b"\x7fELF") in content:
        yield target


def _fat_binaries(content: bytes) -> Iterator[str]:
    start = content.find(_FATBIN_START)
    while 0 <= start <= len(content) - _FATBIN.size:
        at = start + _FATBIN.size
        end = min(at + _FATBIN.unpack_from(content, start)[3], len(content))
        while at + _FATBIN_ENTRY.size <= end:
            kind, header, payload, capability = _FATBIN_ENTRY.unpack_from(content, at)
            if kind in _FATBIN_KINDS:
                yield f"{_FATBIN_KINDS[kind]}_{capability}"
            at += max(header, _FATBIN_ENTRY.size) + payload
        start = content.find(_FATBIN_START, end)
