"""Fetching, checking and pinning a source, from origins on this machine only."""

import dataclasses
import socket
import tarfile

import pytest

from llamawheel_build.errors import SourceError
from llamawheel_build.formats.schema import Table
from llamawheel_build.progress import Reporter
from llamawheel_build.source import checkout, tree
from llamawheel_build.source.cmake_variables import KnownVariables
from llamawheel_build.source.lock import Sdist, SourceLock, format_source_lock, read_source_lock
from support.forks import write_fork
from support.origins import Index, commit_all, git, tar_of, write_tree

FILES = {
    "CMakeLists.txt": "set(LLAMA_VERSION_MAJOR 2)\nset(LLAMA_VERSION_MINOR 1)\nset(LLAMA_VERSION_PATCH 0)\n",
    "ggml/CMakeLists.txt": 'option(GGML_FORKED "" OFF)\n',
    "include/llama.h": "one\n",
}
PACKED = {f"carrier-1.0/vendor/{name}": text for name, text in FILES.items()} | {"carrier-1.0/setup.py": "never run"}


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Index(tar_of(PACKED)) as served:
        yield served


@pytest.fixture
def machine(machine, index):
    return using(machine, PIP_INDEX_URL=index.url)


@pytest.fixture
def fork(tmp_path):
    return write_tree(tmp_path / "fork", FILES)


@pytest.fixture
def lock(fork, index):
    sdist = Sdist(project="carrier", version="1.0", sha256=index.sha256, folder="carrier-1.0/vendor")
    content = tree.hash_tree(tree.hash_files(fork, FILES))
    return SourceLock(format=1, version="2", commit="0" * 40, tree=content, sdist=sdist, cmake=KnownVariables())


def using(machine, **variables):
    return dataclasses.replace(machine, environ=Table({**machine.environ, **variables}))


def fetch(lock, machine):
    fetched = checkout.fetch_locked(lock, machine, Reporter())
    return {name: fetched.read_file(name).decode() for name in fetched.names}


def refusal(lock, machine):
    """Also checks that nothing was unpacked, in the cache or around it."""
    before = set(machine.cache.parent.rglob("*"))
    with pytest.raises(SourceError) as caught:
        fetch(lock, machine)
    made = set(machine.cache.parent.rglob("*")) - before
    assert {path.name for path in made if path.suffix != ".lock"} <= {"cache", "source"}
    return str(caught.value)


def test_a_trees_id_is_the_one_that_git_gives_it(tmp_path):
    names = ["a.c", "a/b", "a-b", "a0", "deep/er/still/file", "é f", "empty", "run.sh"]
    folder = write_tree(tmp_path / "tree", {name: name.replace("empty", "") for name in names})
    (folder / "run.sh").chmod(0o755)
    (folder / "hollow").mkdir()
    for link, target in (("to-file", "a.c"), ("to-folder", "deep"), ("dangling", "absent")):
        (folder / link).symlink_to(target)
    commit_all(folder)
    assert tree.hash_tree(tree.hash_files(folder, tree.list_files(folder))) == git(folder, "write-tree")


def test_a_warm_cache_needs_no_network_and_a_damaged_one_is_fetched_again(lock, machine, index):
    assert fetch(lock, machine) == FILES
    index.requests.clear()
    assert fetch(lock, machine) == FILES
    assert index.requests == []

    (machine.cache / "source" / lock.tree / "include/llama.h").write_text("edited")
    assert fetch(lock, machine) == FILES
    assert index.requests != []
    assert [path.read_text() for path in machine.cache.glob("rescued/*/include/llama.h")] == ["edited"]


def test_an_archive_with_the_wrong_hash_is_refused(lock, machine, index):
    index.archive = tar_of(PACKED | {"carrier-1.0/extra": ""})
    assert f"has SHA-256 {index.sha256}, but the lock says {lock.sdist.sha256}" in refusal(lock, machine)


def test_an_archive_with_the_right_hash_and_another_tree_is_refused(lock, machine):
    assert f"its content is tree {lock.tree}" in refusal(dataclasses.replace(lock, tree="1" * 40), machine)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("carrier-1.0/vendor/../../../../escaped", tarfile.REGTYPE, "escapes its directory"),
        ("{folder}/escaped", tarfile.REGTYPE, "escapes its directory"),
        ("carrier-1.0/vendor/..\\..\\escaped", tarfile.REGTYPE, "escapes its directory"),
        ("carrier-1.0/vendor/C:/escaped", tarfile.REGTYPE, "escapes its directory"),
        ("carrier-1.0/vendor/\\escaped", tarfile.REGTYPE, "escapes its directory"),
        ("carrier-1.0/vendor/link", tarfile.SYMTYPE, "is not a plain file"),
        ("carrier-1.0/vendor/link", tarfile.LNKTYPE, "is not a plain file"),
        ("carrier-1.0/vendor/pipe", tarfile.FIFOTYPE, "is not a plain file"),
    ],
)
def test_a_member_that_could_escape_refuses_the_archive(lock, machine, index, tmp_path, name, kind, message):
    member = tarfile.TarInfo(name.format(folder=tmp_path))
    member.type, member.linkname = kind, str(tmp_path)
    index.archive = tar_of(PACKED, member)
    lock = dataclasses.replace(lock, sdist=dataclasses.replace(lock.sdist, sha256=index.sha256))
    assert f"{member.name} {message}" in refusal(lock, machine)


def test_a_damaged_or_oversized_archive_is_refused(tmp_path, monkeypatch):
    archive = tmp_path / "sdist.tar.gz"
    for content in (b"<html>", tar_of(PACKED)[:-60]):
        archive.write_bytes(content)
        with pytest.raises(SourceError, match="the archive is damaged"):
            tree.unpack_archive(archive, "carrier-1.0", tmp_path / "out")
    archive.write_bytes(tar_of(PACKED))
    monkeypatch.setattr(tree, "UNPACKED_LIMIT", 1000)
    with pytest.raises(SourceError, match="more than the limit"):
        tree.unpack_archive(archive, "carrier-1.0", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_download_that_breaks_off_is_reported(lock, machine, index):
    index.send = lambda stream: stream.write(index.archive[:50])
    assert "could not be reached" in refusal(lock, machine)


def test_an_index_that_refuses_is_reported_without_its_password(lock, machine, index):
    index.status = 403
    message = refusal(lock, using(machine, PIP_INDEX_URL=index.url.replace("//", "//user:secret@")))
    assert "the package index answered 403" in message
    assert "secret" not in message


def test_an_index_without_the_sdist_is_told_from_one_that_is_down(lock, machine):
    other = dataclasses.replace(lock, sdist=dataclasses.replace(lock.sdist, version="2.0"))
    assert "has no sdist of carrier 2.0" in refusal(other, machine)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = using(machine, PIP_INDEX_URL=f"http://127.0.0.1:{deaf.getsockname()[1]}/simple")
        assert "could not be reached" in refusal(lock, down)


def test_git_serves_when_the_index_fails_even_from_inside_a_git_hook(lock, machine, index, fork, tmp_path):
    lock = dataclasses.replace(lock, git=str(fork), commit=commit_all(fork))
    index.status = 404
    assert fetch(lock, using(machine, GIT_INDEX_FILE=str(tmp_path / "users-index"))) == FILES
    assert not (tmp_path / "users-index").exists()


def test_when_every_origin_fails_each_is_named(lock, machine, index, fork):
    commit_all(fork)
    index.status = 404
    message = refusal(dataclasses.replace(lock, git=str(fork), commit="1" * 40), machine)
    assert "package index: the package index answered 404" in message
    assert f"{fork}: git failed" in message


@pytest.mark.parametrize("in_git", [True, False])
def test_a_checkouts_id_follows_its_edits_and_not_what_builds_leave_in_it(lock, machine, fork, in_git):
    if in_git:
        commit_all(fork)
    machine = dataclasses.replace(machine, cache=fork / ".cache")
    write_tree(
        fork, {"wheelhouse/x.whl": "", ".cache/work/x": "", "out/CMakeCache.txt": "", ".git/info/exclude": "out"}
    )
    assert checkout.identify_checkout(fork, lock, machine).tree == lock.tree

    write_tree(fork, {"ggml/untracked.c": ""})
    found = checkout.identify_checkout(fork, lock, machine)
    assert found.tree == tree.hash_tree(tree.hash_files(fork, [*FILES, "ggml/untracked.c"]))
    assert (found.version, found.known_variables.variables) == ("2.1.0", ("GGML_FORKED",))
    assert found.commit == (git(fork, "rev-parse", "HEAD") if in_git else "unknown")


def test_a_lock_matches_where_files_have_no_modes(lock, machine, fork):
    (fork / "include/llama.h").chmod(0o755)
    found = checkout.Source.from_directory(fork).identify_upstream(lock.commit)
    lock = dataclasses.replace(lock, tree=found.tree, plain_tree=found.plain_tree)
    assert fetch(lock, machine) == FILES  # the archive has no executable
    (fork / "include/llama.h").chmod(0o644)
    assert checkout.identify_checkout(fork, lock, machine).tree == lock.tree


def test_a_checkout_that_changes_after_planning_or_while_it_is_read_is_refused(lock, machine, fork):
    planned = checkout.identify_checkout(fork, lock, machine)
    opened = checkout.open_source(planned, machine, Reporter())
    write_tree(fork, {"include/llama.h": "two\n"})
    with pytest.raises(SourceError, match="changed after the build was planned"):
        checkout.open_source(planned, machine, Reporter())
    with pytest.raises(SourceError, match=r"llama\.h changed while it was being read"):
        opened.load_files({})


def test_pin_tries_each_recipes_patches_wherever_the_lock_is_and_those_next_to_it(command, fork, tmp_path, machine):
    commit = commit_all(fork)
    change = "--- a/include/llama.h\n+++ b/include/llama.h\n@@ -1 +1 @@\n-{}\n+{}\n"
    write_tree(tmp_path / "vendor/patches", {"fits.patch": change.format("one", "two")})
    status, _, errors = command("pin", "main", "--git", "fork", "--lock", "vendor/source.lock")
    assert status == 4
    assert "cpu: explicit-backends.patch does not apply" in errors
    assert "fits.patch" not in errors
    lock = read_source_lock(tmp_path / "vendor/source.lock")
    assert (lock.commit, lock.tree, lock.version) == (commit, git(fork, "write-tree"), "2.1.0")
    assert fetch(lock, machine) == FILES

    commit = commit_all(write_tree(fork, {"include/llama.h": "three\n"}))
    assert (
        "fits.patch does not apply: include/llama.h differs"
        in command("pin", "main", "--lock", "vendor/source.lock")[2]
    )
    assert read_source_lock(tmp_path / "vendor/source.lock").commit == commit


def test_a_pin_that_cannot_be_fetched_leaves_the_lock_alone(command, lock, fork, tmp_path):
    commit_all(fork)
    text = format_source_lock(dataclasses.replace(lock, git=str(fork)))
    (tmp_path / "source.lock").write_text(text)
    assert command("pin", "no-such-tag", "--lock", "source.lock")[0] == 4
    assert (tmp_path / "source.lock").read_text() == text


def test_pin_finds_the_tree_inside_an_sdist_and_needs_no_revision(command, machine, index, tmp_path):
    fork = write_fork(tmp_path / "whole")
    index.archive = tar_of({f"carrier-1.0/vendor/{name}": (fork / name).read_bytes() for name in tree.list_files(fork)})
    command("init", "acme", "--name", "acme")
    for revision, commit in (((), None), (("a" * 40,), "a" * 40)):
        status, output, errors = command("pin", *revision, "--sdist", "carrier==1.0", "--project", "acme")
        assert (status, output.splitlines()[1][:21]) == (0, "12 patches were tried"), errors
        lock = read_source_lock(tmp_path / "acme/source.lock")
        assert (lock.commit, lock.sdist.sha256) == (commit, index.sha256)
        assert checkout.Source.from_directory(fork).matches_lock(lock)
    assert "give all 40 digits" in command("pin", "main", "--sdist", "carrier==1.0", "--project", "acme")[2]
