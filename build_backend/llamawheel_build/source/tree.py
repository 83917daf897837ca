"""Source trees on disk: listing, git's content id, and unpacking an archive that is not trusted."""

import gzip
import hashlib
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath

from ..errors import SourceError

PLAIN_MODE, EXECUTABLE_MODE, LINK_MODE = b"100644", b"100755", b"120000"
UNPACKED_LIMIT = 2 << 30
ARCHIVE_ERRORS = (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error)

Entry = tuple[bytes, bytes]  # git's mode and hash of a file


def list_files(directory: Path) -> list[str]:
    """Returns the relative name of every file and symlink, without git's data and CMake's build directories."""
    names = []
    for parent, subdirectories, files in os.walk(directory):
        prefix = "" if parent == str(directory) else Path(parent).relative_to(directory).as_posix() + "/"
        for name in list(subdirectories):
            if os.path.islink(os.path.join(parent, name)):
                files.append(name)
            if name == ".git" or Path(parent, name, "CMakeCache.txt").exists():
                subdirectories.remove(name)
        names += [prefix + name for name in files if name != ".git"]
    return sorted(names)


def hash_files(directory: Path, names: Iterable[str]) -> dict[str, Entry]:
    """Returns git's entry for each of the files and symlinks."""
    entries = {}
    for name in names:
        path = directory / name
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            entries[name] = LINK_MODE, hash_blob(os.fsencode(os.readlink(path)))
        elif stat.S_ISREG(mode):
            entries[name] = EXECUTABLE_MODE if mode & stat.S_IXUSR else PLAIN_MODE, _hash_file(path)
    return entries


def hash_tree(entries: Mapping[str, Entry], *, plain: bool = False) -> str:
    """Returns what `git write-tree` would print, without needing git. With `plain`, every file has the same mode."""
    trees: dict[bytes, dict[bytes, Entry]] = {b"": {}}
    for name, (mode, blob) in entries.items():
        parent, _, base = os.fsencode(name).rpartition(b"/")
        trees.setdefault(parent, {})[base] = PLAIN_MODE if plain else mode, blob
        while parent:
            parent = parent.rpartition(b"/")[0]
            trees.setdefault(parent, {})

    # Deepest first. Git sorts a directory as if its name ended in a slash.
    for subtree in sorted(trees, key=len, reverse=True):
        listing = b""
        for child, (git_mode, child_hash) in sorted(trees[subtree].items()):
            listing += b"%s %s\0%s" % (git_mode, child.rstrip(b"/"), child_hash)
        digest = _hash_object(b"tree", listing)
        parent, _, base = subtree.rpartition(b"/")
        trees[parent][base + b"/"] = b"40000", digest
    return digest.hex()


def hash_blob(content: bytes) -> bytes:
    return _hash_object(b"blob", content)


def _hash_object(kind: bytes, content: bytes) -> bytes:
    digest = hashlib.sha1(b"%s %d\0" % (kind, len(content)), usedforsecurity=False)
    digest.update(content)
    return digest.digest()


def _hash_file(path: Path) -> bytes:
    """Returns git's hash of a file. It is read in chunks, since a checkout may hold models."""
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).digest()


def unpack_archive(archive: Path, inner: str, destination: Path) -> None:
    """Unpacks the archive's directory `inner`. Any member that could escape refuses the whole archive.

    The checks are written out because Debian 12's Python 3.11.2 lacks tarfile's data filter.
    """
    root = PurePosixPath(inner)
    try:
        with tarfile.open(archive) as tar:
            members = [member for member in _check_members(tar) if root in PurePosixPath(member.name).parents]
            if not members:
                raise SourceError(f"the archive has no directory {inner}")
            for member in members:
                relative = PurePosixPath(member.name).relative_to(root)
                if member.isdir() or ".git" in relative.parts:
                    continue
                content = tar.extractfile(member) if member.isfile() else None
                if content is None:
                    raise SourceError(f"the archive's member {member.name} is not a plain file")
                path = destination / relative
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
    except ARCHIVE_ERRORS as error:
        raise SourceError(f"the archive is damaged: {error}") from None


def _check_members(tar: tarfile.TarFile) -> list[tarfile.TarInfo]:
    """Returns the archive's members, once their names and total size are checked."""
    members = []
    total_size = 0
    for member in tar:
        # Windows would read a backslash or a drive in any part.
        parts = map(PureWindowsPath, PurePosixPath(member.name).parts)
        if any(part.anchor or ".." in part.parts for part in parts):
            raise SourceError(f"the archive's member {member.name} escapes its directory")
        total_size += member.size + tarfile.BLOCKSIZE
        if total_size > UNPACKED_LIMIT:
            raise SourceError(f"the archive unpacks to more than the limit of {UNPACKED_LIMIT >> 30} GiB")
        members.append(member)
    return members
