"""`init`, the project file, and the names and metadata that follow from it."""

import codecs
import importlib.metadata
import json
import subprocess
import sys
import tarfile
import tomllib

import pytest
from packaging.requirements import Requirement

from llamawheel_build import backend, paths, pipeline
from llamawheel_build.compile import metadata
from llamawheel_build.project import matrix
from llamawheel_build.project.loader import load_project
from llamawheel_build.wheel import sbom
from support.forks import NUMBERS, replace_text
from support.origins import write_tree
from support.systems import ON_WINDOWS

HUB = str(Requirement(metadata.HUB_REQUIREMENT))


def plan_in(project, recipe, machine):
    return pipeline.resolve_plan(pipeline.Request(recipe=recipe, project=load_project(project)), machine)


def append(project, text):
    with (project / "pyproject.toml").open("a") as file:
        file.write(text)


def prepare_metadata(directory, monkeypatch):
    monkeypatch.chdir(directory)
    (directory / "meta").mkdir()
    name = backend.prepare_metadata_for_build_wheel(str(directory / "meta"))
    return importlib.metadata.Distribution.at(directory / "meta" / name)


def test_the_core_has_the_projects_names_and_metadata(project, monkeypatch):
    own = 'license = "Apache-2.0"\nlicense-files = ["NOTICE"]\nauthors = [{name = "Acme"}]\ndependencies = ["numpy"]\n'
    replace_text(project / "pyproject.toml", "[project]\n", f"[project]\n{own}")
    (project / "NOTICE").write_text("Ours")
    core = prepare_metadata(project, monkeypatch)
    assert (core.name, core.version, core.metadata["Author"]) == ("acme-llama", "2.3.0", "Acme")
    mingw_runtime = " AND ZPL-2.1 AND GPL-3.0-or-later WITH GCC-exception-3.1" if ON_WINDOWS else ""
    assert core.metadata["License-Expression"] == "Apache-2.0 AND MIT" + mingw_runtime
    assert core.metadata.get_all("Provides-Extra") == ["rpc", "hub"]
    assert [line.partition(";")[0] for line in core.requires] == ["numpy", "acme-llama-rpc==2.3.0", HUB]
    assert core.requires[-1] == f'{HUB}; extra == "hub"'  # the form that `install hub` reads
    assert ("acme-llama", "acme_llama.cli:main") in {(each.name, each.value) for each in core.entry_points}
    licenses = {"project/NOTICE", "third-party/llamawheel/LICENSE", "third-party/llama.cpp/LICENSE"}
    assert licenses <= set(core.metadata.get_all("License-File"))
    assert "import acme_llama" in core.metadata["Description"]


def test_the_hub_extra_names_the_versions_that_the_tests_install():
    groups = tomllib.loads((paths.ROOT / "pyproject.toml").read_text())["dependency-groups"]
    assert groups["hub"] == [metadata.HUB_REQUIREMENT]


def test_a_backend_belongs_to_its_own_family_only(project, machine, plan_of):
    plan = plan_in(project, "rpc", machine)
    assert (plan.distribution, plan.requires) == ("acme-llama-rpc", ("acme-llama==2.3.0",))
    assert metadata.make_metadata(plan)["entry-points"] == {"acme_llama.backends": {"rpc": "acme_llama_rpc"}}
    assert plan.build_id == plan_in(project, "cpu", machine).build_id != plan_of("rpc").build_id
    assert {each["name"] for each in json.loads(sbom.render_sbom(plan, "gcc 1"))["components"]} == {
        "llama.cpp",
        "llamawheel",
    }
    assert "lib/libllama-lw-acme_llama.so" in [each.file for each in plan_in(project, "cpu", machine).artifacts]
    assert plan_in(project, "sycl-intel", machine).runtime.library_variable == "ACME_LLAMA_SYCL_RUNTIME"


def test_a_single_wheels_static_name_and_version_are_honoured(tmp_path, monkeypatch):
    text = '[project]\nname = "acme-llama"\nversion = "2.3.0+cu13"\n[tool.llamawheel]\nrecipe = "cuda13"\n'
    wheel = prepare_metadata(write_tree(tmp_path / "one", {"pyproject.toml": text}), monkeypatch)
    assert (wheel.name, wheel.version, wheel.requires[0]) == ("acme-llama", "2.3.0+cu13", "llamawheel==0.1.0")
    assert [(each.group, each.value) for each in wheel.entry_points] == [("llamawheel.backends", "acme_llama")]


@pytest.mark.parametrize("recipe", ["cpu", "rpc"])
def test_our_own_project_gives_the_wheels_that_no_project_gives(plan_of, machine, recipe):
    ours, bare = plan_in(paths.ROOT / "wheels", recipe, machine), plan_of(recipe)
    assert (ours.to_json(), metadata.make_metadata(ours)) == (bare.to_json(), metadata.make_metadata(bare))
    assert ours.extras == bare.extras


def test_options_set_the_default_build_and_a_recipe_file_is_an_extra(project, machine, planned):
    replace_text(project / "pyproject.toml", '"rpc"]', '"cuda13", "recipes/my-npu.toml"]')
    write_tree(project, {"recipes/my-npu.toml": 'extends = "rpc"'})
    append(project, '[tool.llamawheel.options.cuda13]\narch = ["86", "89"]\n')
    entries = [entry.id for entry in matrix.list_entries(load_project(project))]
    assert entries == [f"{name}.default.linux-x86_64" for name in ("cpu", "cuda13", "my-npu")]
    assert planned("cuda13", "--project", project)["options"]["arch"] == ["sm_86", "sm_89"]
    assert planned("my-npu", "--project", project)["distribution"] == "acme-llama-my-npu"
    assert list(plan_in(project, "cpu", machine).extras) == ["cuda13", "my-npu"]


def test_the_working_directorys_project_is_used_however_it_was_saved(project, planned, monkeypatch, tmp_path):
    file = project / "pyproject.toml"
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n").replace(b"acme-llama", b"Acme_Llama"))
    (tmp_path / "pyproject.toml").write_text("another tool's, and not even TOML")
    assert planned("rpc")["distribution"] == "llamawheel-rpc"
    monkeypatch.chdir(project)
    assert planned("rpc")["distribution"] == "acme-llama-rpc"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("recipes =", "recipies =", "unknown key 'recipies'\nhint: did you mean 'recipes'?"),
        ('"rpc"', '"rcp"', "there is no recipe 'rcp'"),
        ('"cpu", ', "", "'recipes' has 0 cores"),
        ('"rpc"', '"rpc", "RPC"', "has rpc twice"),
        ('"rpc"', '"metal"', "metal can be built for none of 'platforms'"),
        ("linux-x86_64", "linux-x68_64", "did you mean 'linux-x86_64'?"),
        ('"2.3.0"', '"two"', "project.version"),
        ('"acme-llama"', '"json"', "reserved by Python"),
        ("description", "descripton", "descripton"),
        (">=3.11", ">=3.9", "allows more than the runtime's >=3.11"),
        ("README.md", "MISSING.md", "MISSING.md"),
        ("patches/*.patch", "gone.patch", "names gone.patch, which is missing"),
        ("source =", "options.rpc.build_typ = 1\nsource =", "did you mean 'build_type'?"),
        ("source =", "options.hip.arch = 1\nsource =", "'options.hip' is not one of 'recipes'"),
        ("source =", 'optional = ["cpu"]\nsource =', "'optional' cannot hold 'cpu'"),
        ("source =", "format = 2\nsource =", "format 2 is unknown"),
    ],
)
def test_a_wrong_project_file_is_explained(command, project, monkeypatch, old, new, words):
    replace_text(project / "pyproject.toml", old, new)
    monkeypatch.chdir(project)
    status, _, errors = command("plan", "cpu")
    assert status == 2
    assert words in errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["new", "--name", "2fast"], "cannot name a Python package"),
        (["new", "--name", "a b"], "cannot name a Python package"),
        (["new", "--name", "class"], "reserved by Python"),
        (["new", "--name", "LlamaWheel"], "reserved for our own family"),
        (["new", "--name", "llamawheel_cuda13"], "reserved for another package"),
        (["new", "--name", "acme", "--recipe", "cuda"], "there is no recipe 'cuda'"),
        (["used", "--name", "acme"], "used is not empty"),
        (["used/notes", "--name", "acme"], "is not a directory"),
    ],
)
def test_init_refuses_and_writes_nothing(command, tmp_path, arguments, words):
    write_tree(tmp_path, {"used/notes": "mine"})
    status, _, errors = command("init", *arguments)
    assert status == 2
    assert words in errors
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes", "used"]


def test_the_sdist_holds_what_the_wheels_are_built_from(project, forked, monkeypatch, tmp_path, planned):
    patch = "--- a/src/llama.cpp\n+++ b/src/llama.cpp\n@@ -{0} +{0} @@\n-line {0}\n+mine\n"
    files = {"patches/all.patch": patch.format(2), "r/one.patch": patch.format(9), "wheelhouse/x.whl": "", "secret": ""}
    write_tree(project, files | {"r/npu.toml": 'extends = "rpc"\nbuild.patches = ["one.patch"]'})
    replace_text(project / "pyproject.toml", '"rpc"]', '"r/npu.toml"]')
    monkeypatch.chdir(project)
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as sdist:
        contents = {member.name.partition("/")[2]: sdist.extractfile(member).read() for member in sdist}
    own = {name for name in contents if not name.startswith("llama.cpp/")}
    assert own == {"PKG-INFO", "README.md", "pyproject.toml", "patches/all.patch", "r/npu.toml", "r/one.patch"}
    assert contents["llama.cpp/src/llama.cpp"] == NUMBERS.encode()
    assert planned("npu", "--project", write_tree(tmp_path / "unpacked", contents)) == planned("npu")


def test_cibuildwheel_builds_one_wheel_for_a_platform(project):
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers", "--platform=linux", "--archs=x86_64"]
    assert subprocess.check_output(command, cwd=project, text=True).split() == ["cp311-manylinux_x86_64"]
