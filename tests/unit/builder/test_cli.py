import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from llamawheel_build import __version__, backend, cli, paths
from llamawheel_build.formats.schema import Table
from llamawheel_build.recipes.loader import list_builtin_names
from support.systems import NOT_A_DIRECTORY, needs_signals


def test_a_plan_as_json_has_the_promised_keys_and_touches_no_cache(command, machine):
    status, output, errors = command("plan", "cpu", "--json", "-o", "cpu-variants=native", "-DGGML_LLAMAFILE:BOOL=ON")
    plan = json.loads(output)
    assert (status, errors) == (0, "")
    assert (plan["recipe"], plan["distribution"]) == ("cpu", "llamawheel")
    assert plan["options"] == {"build_type": "Release", "toolchain": "managed", "cpu_variants": ["x64", "haswell"]}
    assert plan["cmake_defines"].items() >= {"GGML_LLAMAFILE": "ON", "GGML_CPU_VARIANTS": "x64;haswell"}.items()
    assert {type(value) for value in plan["cmake_defines"].values()} == {str}
    kinds = [
        type(plan[key]) for key in ("compile_definitions", "compile_flags", "link_libraries", "requires", "warnings")
    ]
    assert kinds == [dict, list, list, list, list]
    modules = [each["file"] for each in plan["artifacts"] if each["role"] == "module"]
    assert modules == ["lib/libggml-cpu-x64.so", "lib/libggml-cpu-haswell.so"]
    assert not machine.cache.exists()


def test_a_plan_as_text_keeps_its_warnings_on_stderr(command):
    status, output, errors = command("plan", "rpc", "-D", "GGML_CUDA_GRAPHS=ON")
    assert status == 0
    assert ["requires", f"llamawheel=={__version__}"] in [line.split() for line in output.splitlines()]
    assert errors.startswith("warning: GGML_CUDA_GRAPHS tunes GGML_CUDA")


def test_the_core_has_every_other_recipe_as_a_pinned_extra(plan_of):
    others = set(list_builtin_names()) - {"cpu"}
    assert {name: each.partition(";")[0] for name, each in plan_of("cpu").extras.items()} == {
        name: f"llamawheel-{name}=={__version__}" for name in others
    }


def test_list_shows_every_recipe_with_its_options(command):
    assert [row["name"] for row in json.loads(command("list", "--json")[1])] == list_builtin_names()
    output = command("list")[1]
    assert "-o cpu_variants=all" in output
    assert output.count("-o build_type=Release") == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("plan cpuu", 2, "there is no recipe 'cpuu'\nhint: did you mean 'cpu'?"),
        ("plan absent.toml", 2, "absent.toml: No such file or directory"),
        ("plan cpu -o build_type", 2, "'build_type' is not of the form KEY=VALUE"),
        ("plan cpu -D =ON", 2, "is not of the form NAME=VALUE"),
        ("plan rpc -o cpu_variants=all", 2, "rpc: there is no option 'cpu_variants'"),
        ("plan rpc --source ~nobody-at-all", 2, "is not a directory"),
        ("plan rpc --source .", 2, "has no CMakeLists.txt"),
        ("build rpc cpu -o cpu_variants=pentium", 2, "cpu: option 'cpu_variants' cannot be 'pentium'"),
        ("build rpc --jobs 0", 2, "jobs must be a number from 1 to 4096"),
        ("build rpc --jobs 0000000019999", 2, "jobs must be a number from 1 to 4096"),
        ("build rpc --out file/inside", 2, f"cannot write to {Path('file/inside')}: {NOT_A_DIRECTORY}"),
        ("build rpc -o toolchain=system", 3, "there is no compiler"),
        ("verify absent.whl", 2, "absent.whl: no such file"),
        ("verify file", 6, "file: not a readable wheel"),
        ("lock file", 2, "file: 'format' is missing"),
        ("pin main --lock new.lock", 2, "the lock names no git repository"),
    ],
)
def test_an_expected_failure_has_its_status_and_one_message(
    command, machine, monkeypatch, write, arguments, status, message
):
    monkeypatch.setattr(cli, "detect_host", lambda: dataclasses.replace(machine, environ=Table()))
    write("", "file")
    found, output, errors = command(*arguments.split())
    assert (found, output) == (status, "")
    assert errors.count("error: ") == 1
    assert message in errors


def test_a_cache_that_cmake_cannot_work_in_is_refused_before_any_download(command, machine, monkeypatch, tmp_path):
    monkeypatch.setattr(
        cli, "detect_host", lambda: dataclasses.replace(machine, cache=tmp_path / "a;b", environ=Table())
    )
    status, _, errors = command("build", "rpc", "-o", "toolchain=system")
    assert status == 2
    assert "because of the character ';'\nhint: set LLAMAWHEEL_BUILD_CACHE_DIR" in errors


@needs_signals
def test_a_reader_that_has_gone_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "llamawheel_build", "plan", "rpc"]
        done = subprocess.run(command, env={"PYTHONPATH": paths.PACKAGE.parent}, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("pyproject", "message"),
    [
        ("", "'tool.llamawheel.recipe' must name a recipe"),
        ('tool.llamawheel = "rpc"', "'tool.llamawheel.recipe' must name a recipe"),
        (f'tool.llamawheel = {{recipe = "rpc", source = "{paths.SOURCE_LOCK.as_posix()}"}}', "an sdist cannot hold"),
    ],
)
def test_the_backend_explains_a_project_that_it_cannot_pack(write, tmp_path, monkeypatch, capsys, pyproject, message):
    monkeypatch.chdir(write(pyproject, "pyproject.toml").parent)
    with pytest.raises(SystemExit, match="2"):
        backend.build_sdist(str(tmp_path))
    assert message in capsys.readouterr().err
