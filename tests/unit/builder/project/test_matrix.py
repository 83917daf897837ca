"""Platforms, the matrix, and all that is derived from it: nox sessions and cibuildwheel's settings."""

import json
import os
import shlex
import subprocess
import sys
import tomllib

import pytest
from cibuildwheel.options import CommandLineArguments, Options
from packaging.requirements import Requirement

from llamawheel_build import paths, pipeline
from llamawheel_build.errors import ToolchainError
from llamawheel_build.host import platforms
from llamawheel_build.progress import Reporter
from llamawheel_build.project import matrix
from llamawheel_build.project.model import Project
from llamawheel_build.toolchain import provision
from llamawheel_build.wheel import repair
from support.builds import copy_checkout
from support.systems import skip_on_windows

ENTRIES = matrix.list_entries(Project())
RECIPES = {
    "cpu",
    "tools",
    "rpc",
    "sycl-intel",
    "sycl-nvidia",
    "sycl-amd",
    "cuda13",
    "cuda12",
    "vulkan",
    "hip",
    "openvino",
    "metal",
}


@pytest.fixture
def plan_for(machine):
    def resolve(recipe, platform, **settings):
        return pipeline.resolve_plan(pipeline.Request(recipe=recipe, platform=platform, settings=settings), machine)

    return resolve


def test_the_matrix_has_every_recipe_with_its_release_builds_and_platforms():
    assert {each.recipe for each in ENTRIES} == RECIPES
    assert len({each.id for each in ENTRIES}) == len(ENTRIES) <= 256  # GitHub's limit
    found = {each.id: each.options for each in ENTRIES}
    assert found["hip.cdna.linux-x86_64"] == {"arch": "gfx908,gfx90a,gfx942"}
    assert found["sycl-intel.no-onednn.linux-x86_64"] == {"onednn": "false"}
    assert found["cpu.default.windows-x86_64"] == {}
    assert found["cpu.default.linux-aarch64"] == {"toolchain": "system"}
    on_windows = {each.recipe for each in ENTRIES if each.platform == "windows-x86_64"}
    assert on_windows == {"cpu", "tools", "rpc", "cuda13", "cuda12", "vulkan"}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda each: each.id)
def test_each_entry_plans_and_is_an_extra_of_its_platforms_core(plan_for, entry):
    settings = dict(each.split("=") for each in shlex.split(entry.config_settings))
    plan = plan_for(entry.recipe, entry.platform, **settings)
    if entry.builder != entry.platform:  # the release is the cross build
        settings.pop("toolchain", None)
    assert (plan_for(entry.recipe, entry.platform, **settings).release or ".") == entry.folder
    assert any(each.id == f"{entry.recipe}.default.{entry.platform}" for each in ENTRIES)
    assert all(
        plan.target.may_load(each)
        for each in repair.list_external_libraries(plan.kind, plan.runtime, plan.platform, "llamawheel")
    )


def test_every_core_has_the_same_extras_and_each_installs_only_where_its_wheel_exists(plan_for):
    (extras,) = {plan_for("cpu", name).extras for name in platforms.PLATFORMS}
    markers = {extra: Requirement(each).marker for extra, each in extras.items()}
    for name, platform in platforms.PLATFORMS.items():
        installed = {extra for extra, marker in markers.items() if not marker or marker.evaluate(platform.environment)}
        assert {"cpu", *installed} == {each.recipe for each in ENTRIES if each.platform == name}


@pytest.mark.parametrize(
    ("platform", "files", "tool"),
    [
        ("linux-arm64", ["libllama-lw.so", "libggml-cpu-armv8.2_1.so", "llamawheel-probe"], "auditwheel"),
        ("Darwin-arm64", ["libllama-lw.dylib", "libggml-cpu-apple_m4.so", "llamawheel-probe"], "delocate"),
        ("win_amd64", ["llama-lw.dll", "ggml-cpu-haswell.dll", "llamawheel-probe.exe", "lw-stdc++15.dll"], ""),
    ],
)
def test_each_system_has_its_own_file_names_and_repair_tool(planned, platform, files, tool):
    plan = planned("cpu", "--platform", platform)
    assert {f"lib/{each}" for each in files} <= {each["file"] for each in plan["artifacts"]}
    assert plan["repair_tool"] == tool


@skip_on_windows("delocate is not installed there")
def test_delocate_takes_our_arguments(plan_for, tmp_path):
    command = repair.make_repair_command(plan_for("metal", "macos-arm64"), None)
    wheel = "absent-1.0-py3-none-macosx_13_0_arm64.whl"
    done = subprocess.run(
        [sys.executable, "-m", *command, "--wheel-dir", tmp_path, wheel], capture_output=True, text=True
    )
    assert "usage:" not in done.stderr
    assert wheel in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("cuda13 --platform macos-arm64", "cannot be built for macos-arm64"),
        ("metal", "valid: macos-arm64"),
        ("cpu --platform linux-arch64", "did you mean 'linux-aarch64'?"),
        ("cuda13 --platform windows-x86_64 -o toolchain=managed", "only with Visual Studio's compiler"),
        ("cpu --platform linux-aarch64 -o cpu_variants=haswell", "cannot be 'haswell'"),
        ("hip", "option 'arch' is required"),
        ("hip -o arch=gfx1030 -o toolchain=managed", "install ROCm 6.3 or later"),
    ],
)
def test_an_impossible_pair_is_refused(command, arguments, words):
    status, _, errors = command("plan", *arguments.split())
    assert status == 2
    assert words in errors


def test_this_machines_compilers_are_not_taken_for_another_platform(plan_for, machine):
    with pytest.raises(ToolchainError, match="cannot build for macos-arm64"):
        provision.prepare_toolchain(plan_for("metal", "macos-arm64"), machine, Reporter())


def test_a_made_up_recipe_is_everywhere_with_no_other_edit(tmp_path):
    copy_checkout(tmp_path)
    recipe = 'kind = "backend"\nbuild.modules = ["ggml-blas"]\nreleases.debug.build_type = "Debug"\n'
    (tmp_path / "recipes" / "made-up.toml").write_text(recipe)

    def printed(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "build_backend")}
        return json.loads(subprocess.check_output([sys.executable, "-m", *arguments, "--json"], env=env, cwd=tmp_path))

    assert {each["name"] for each in printed("llamawheel_build", "list")} == {*RECIPES, "made-up"}
    entries = {each["id"] for each in printed("llamawheel_build", "matrix")["include"]}
    assert {"made-up.default.linux-x86_64", "made-up.debug.linux-x86_64"} <= entries
    planned = printed("llamawheel_build", "plan", "made-up", "--platform", "linux-x86_64")
    assert planned["distribution"] == "llamawheel-made-up"
    backends = {*RECIPES, "made-up"} - {"cpu", "tools"}
    expected = {f"{task}({name})" for task in ("build", "test", "conformance") for name in backends}
    sessions = {each["session"] for each in printed("nox", "--list", "--sessions", "build", "test", "conformance")}
    assert sessions == expected | {"build(cpu)", "conformance(cpu)", "build(tools)"}


@pytest.mark.parametrize("platform", platforms.PLATFORMS.values(), ids=platforms.PLATFORMS)
def test_cibuildwheel_selects_one_identifier_and_leaves_the_wheel_alone(platform):
    machine = "AMD64" if platform.system == "windows" else platform.machine
    command = [sys.executable, "-m", "cibuildwheel", "--config-file", "cibuildwheel.toml", "--print-build-identifiers"]
    command += ["--platform", platform.system, "--archs", machine, "wheels/cpu"]
    assert subprocess.check_output(command, cwd=paths.ROOT, text=True).split() == [platform.identifier]

    arguments = CommandLineArguments.defaults()
    arguments.config_file, arguments.package_dir = (
        str(paths.ROOT / "cibuildwheel.toml"),
        paths.ROOT / "wheels" / "cpu",
    )
    for entry in (each for each in ENTRIES if each.platform == platform.name):
        env = {
            "CIBW_CONFIG_SETTINGS": entry.config_settings,
            "CIBW_MANYLINUX_X86_64_IMAGE": entry.image or "manylinux_2_28",
        }
        read = Options(platform.system, arguments, env).build_options(entry.identifier)
        assert (read.repair_command, read.test_command, read.build_frontend.name) == ("", "", "build")
        assert read.config_settings == entry.options
        if platform.system == "linux":
            assert "manylinux_2_28" in read.manylinux_images[platform.machine].replace("manylinux2", "manylinux_2")


def test_cibuildwheel_and_the_recipe_agree_on_the_oldest_macos(plan_for):
    settings = tomllib.loads((paths.ROOT / "cibuildwheel.toml").read_text())["tool"]["cibuildwheel"]
    planned = plan_for("cpu", "macos-arm64").cmake_defines["CMAKE_OSX_DEPLOYMENT_TARGET"]
    assert settings["macos"]["environment"]["MACOSX_DEPLOYMENT_TARGET"] == planned


def test_windows_wheels_are_built_on_linux_unless_they_need_visual_studio():
    builders = {each.recipe: each.builder for each in ENTRIES if each.platform == "windows-x86_64"}
    assert {name for name, builder in builders.items() if builder == "linux-x86_64"} == {
        "cpu",
        "rpc",
        "tools",
        "vulkan",
    }


def test_windows_builds_use_a_visual_studio_that_nvcc_takes():
    assert {each.runner for each in ENTRIES if each.platform == "windows-x86_64"} == {"windows-2022"}


def test_hip_has_a_release_build_for_each_rocm_and_no_absolute_runpath(plan_for):
    images = {each.release: each.image for each in ENTRIES if each.recipe == "hip"}
    assert (images["default"][-7:], images["rocm7"][-7:]) == ("rocm6.4", "rocm7.0")
    plan = plan_for("hip", "linux-x86_64", arch="gfx1030", rocm="7")
    assert plan.system.programs["hipconfig"].versions == ">=7,<8"
    assert "-fno-rtlib-add-rpath" in plan.link_flags
