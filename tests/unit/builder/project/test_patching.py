"""`patch edit`, `patch save`, and what `pin` does to a project's patches."""

import pytest

from support.forks import NUMBERS, replace_text, write_fork
from support.origins import commit_all, git, require_git, write_tree

FILE = "src/llama.cpp"


@pytest.fixture
def upstream(command, project, tmp_path, monkeypatch):
    """A repository that the project is pinned to. Commands run in the project."""
    commit_all(write_fork(tmp_path / "upstream"))
    monkeypatch.chdir(project)
    assert command("pin", "main", "--git", tmp_path / "upstream")[0] == 0
    return tmp_path / "upstream"


@pytest.fixture
def edit(command, project, upstream):
    def open_work_tree(name):
        status, output, errors = command("patch", "edit", name)
        assert (status, output) == (0, f"{project / 'patch-work' / name}\n"), errors
        return project / "patch-work" / name

    return open_work_tree


@pytest.fixture
def saved(command, edit, project):
    replace_text(edit("mine") / FILE, "line 10\n", "our line\n")
    assert command("patch", "save", "mine")[0] == 0
    return project / "patches/mine.patch"


def test_committed_new_and_deleted_files_are_saved_on_top_of_the_earlier_patches(command, edit, saved, planned):
    tree = edit("next")
    assert "our line" in (tree / FILE).read_text()
    assert "GGML_BACKEND_FILES" in (tree / "ggml/src/ggml-backend-reg.cpp").read_text()
    replace_text(tree / FILE, "our line", "our better line")
    git(tree, "commit", "--quiet", "--all", "--message=Better")
    write_tree(tree, {"src/né w.cpp": "new\n"})
    (tree / "README.md").unlink()
    assert command("patch", "save", "next")[0] == 0
    assert planned("rpc")["patches"] == ["rpc-lost-server.patch", "mine.patch", "next.patch"]
    later = edit("z")
    assert "our better line" in (later / FILE).read_text()
    assert (later / "src/né w.cpp").read_text() == "new\n"
    assert not (later / "README.md").exists()


def test_no_edit_is_lost_to_another_edit_a_pin_or_a_save(command, edit, saved, project):
    saved.write_text(f"Why we need it.\n\n{saved.read_text()}")
    replace_text(edit("mine") / FILE, "our line", "unsaved")
    assert "unsaved" in (edit("mine") / FILE).read_text()
    status, _, errors = command("pin", "main")
    assert status == 2
    assert "mine has edits that are not saved" in errors
    before = saved.read_text()
    assert command("patch", "save", "mine")[0] == 0
    assert saved.read_text().startswith("Why we need it.\n\ndiff --git")
    assert (project / "patch-work/mine.patch~1").read_text() == before


def test_git_merges_a_patch_whose_context_has_changed(command, saved, upstream, edit, planned):
    commit_all(write_tree(upstream, {FILE: NUMBERS.replace("line 8", "their line")}))
    status, _, errors = command("pin", "main")
    assert status == 0, errors
    assert "merged mine.patch" in errors
    assert " their line\n line 9\n-line 10\n+our line\n" in saved.read_text()
    assert planned("cpu")["warnings"] == []


def test_a_conflict_is_left_in_the_work_tree_until_it_is_resolved(command, saved, upstream, edit, planned):
    before = saved.read_text()
    commit_all(write_tree(upstream, {FILE: NUMBERS.replace("line 10", "their line")}))
    status, _, errors = command("pin", "main")
    assert status == 4
    assert f"mine.patch conflicts in {FILE}" in errors
    assert "mine.patch does not apply" in command("plan", "cpu")[2]
    tree = edit("mine")
    assert "<<<<<<< llama.cpp\ntheir line\n=======\nour line\n>>>>>>> mine.patch\n" in (tree / FILE).read_text()
    assert "still has conflict markers" in command("patch", "save", "mine")[2]
    assert saved.read_text() == before

    write_tree(tree, {FILE: NUMBERS.replace("line 10", "both lines")})
    assert command("patch", "save", "mine")[0] == 0
    assert "-their line\n+both lines\n" in saved.read_text()
    assert planned("cpu")["patches"][-1] == "mine.patch"


def test_what_a_patch_cannot_hold_is_refused(command, edit, project):
    tree = edit("mine")
    assert "nothing is edited" in command("patch", "save", "mine")[2]
    write_tree(tree, {"logo.png": b"\0\1"})
    assert "the change to logo.png is none" in command("patch", "save", "mine")[2]
    assert not (project / "patches").exists()
    for name, words in (("../up", "cannot name a patch"), ("cpu-kernels", "belongs to a recipe")):
        assert words in command("patch", "edit", name)[2]
    assert "has no work tree" in command("patch", "save", "other")[2]


def test_a_submodule_is_a_source_that_is_only_read(command, project, tmp_path, planned, monkeypatch):
    commit = commit_all(write_fork(tmp_path / "upstream"))
    replace_text(project / "pyproject.toml", "source.lock", "llama.cpp")
    commit_all(project)
    git(project, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", tmp_path / "upstream", "llama.cpp")
    monkeypatch.chdir(project)
    command("patch", "edit", "mine")
    replace_text(project / "patch-work/mine" / FILE, "line 3\n", "")
    assert command("patch", "save", "mine")[0] == 0
    assert planned("cpu")["upstream"]["commit"] == commit
    assert git(project / "llama.cpp", "status", "--short") == ""
    assert "patch-work" not in git(project, "status", "--short")
    assert "has no lock to move" in command("pin", "main")[2]


def test_a_patch_can_be_mended_after_a_source_directory_has_moved_on(command, project, forked, monkeypatch):
    require_git()
    monkeypatch.chdir(project)
    tree = project / "patch-work/mine"
    command("patch", "edit", "mine")
    write_tree(tree, {FILE: NUMBERS.replace("line 2\n", "first\n").replace("line 18", "second")})
    command("patch", "save", "mine")
    replace_text(forked / FILE, "line 18", "their line")
    assert "mine.patch does not apply" in command("patch", "edit", "mine")[2]
    assert "llama.cpp.rej holds hunks that did not apply" in command("patch", "save", "mine")[2]
    replace_text(tree / FILE, "their line", "second")
    (tree / f"{FILE}.rej").unlink()
    assert command("patch", "save", "mine")[0] == 0
    assert {"+first", "-their line", "+second"} <= set((project / "patches/mine.patch").read_text().splitlines())
