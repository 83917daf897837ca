"""What the dynamic linker sees of a binary."""

from dataclasses import dataclass
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from elftools.elf.sections import SymbolTableSection

MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}


@dataclass(frozen=True, kw_only=True)
class Binary:
    machine: str
    soname: str | None
    needed: tuple[str, ...]
    search_paths: tuple[str, ...]
    versions: frozenset[tuple[str, str]]  # library and symbol version
    exports: frozenset[str]
    imports: frozenset[str]


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def read_binary(path: Path) -> Binary | None:
    """None unless the file is a whole, dynamically linked ELF file."""
    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
            dynamic, symbols, needs = map(elf.get_section_by_name, (".dynamic", ".dynsym", ".gnu.version_r"))
            if not isinstance(dynamic, DynamicSection) or not isinstance(symbols, SymbolTableSection):
                return None
            # A damaged count would send pyelftools round one 16-byte entry for hours.
            if isinstance(needs, GNUVerNeedSection) and needs.num_versions() * 16 > path.stat().st_size:
                return None
            tags = list(dynamic.iter_tags())
            visible = [each for each in symbols.iter_symbols() if each["st_info"]["bind"] != "STB_LOCAL"]
            names = [(each.name, each["st_shndx"] != "SHN_UNDEF") for each in visible if each.name]
            paths = [getattr(tag, key) for tag in tags for key in ("rpath", "runpath") if hasattr(tag, key)]
            return Binary(
                machine=elf["e_machine"],
                soname=next((tag.soname for tag in tags if hasattr(tag, "soname")), None),
                needed=tuple(tag.needed for tag in tags if hasattr(tag, "needed")),
                search_paths=tuple(entry for each in paths for entry in each.split(":")),
                versions=frozenset(
                    (library.name or "", version.name)
                    for library, versions in (needs.iter_versions() if isinstance(needs, GNUVerNeedSection) else ())
                    for version in versions
                ),
                exports=frozenset(name for name, defined in names if defined),
                imports=frozenset(name for name, defined in names if not defined),
            )
        except Exception:  # pyelftools meets damage with errors of any class
            return None
