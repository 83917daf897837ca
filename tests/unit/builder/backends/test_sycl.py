"""The SYCL recipes, as far as no real compiler is needed."""

import dataclasses

import pytest

from llamawheel_build.errors import ToolchainError
from llamawheel_build.formats.schema import Table
from llamawheel_build.progress import Reporter
from llamawheel_build.toolchain import provision
from support.systems import require_shell


@pytest.mark.parametrize("onednn", [True, False])
def test_onednn_sets_the_macro_the_link_and_the_dependency(planned, onednn):
    plan = planned("sycl-intel", "-o", f"onednn={onednn}")
    assert plan["cmake_defines"]["GGML_SYCL_TARGET"] == "INTEL"
    assert plan["compile_definitions"] == {"GGML_SYCL_WARP_SIZE": "16", "GGML_SYCL_DNNL": str(int(onednn))}
    assert ("DNNL::dnnl" in plan["link_libraries"]) == any("onednn" in each for each in plan["requires"]) == onednn
    assert plan["release"] == (None if onednn else "no-onednn")


@pytest.mark.parametrize(
    ("recipe", "typed", "triple", "architectures"),
    [
        ("sycl-nvidia", "8.6", "nvptx64-nvidia-cuda", ["sm_86"]),
        ("sycl-nvidia", "SM90; 80", "nvptx64-nvidia-cuda", ["sm_80", "sm_90"]),
        ("sycl-amd", "gfx1030:xnack-", "amdgcn-amd-amdhsa", ["gfx1030"]),
        ("sycl-amd", "GFX1100, gfx1030", "amdgcn-amd-amdhsa", ["gfx1030", "gfx1100"]),
    ],
)
def test_architectures_are_normalised_and_reach_both_compiler_and_linker(planned, recipe, typed, triple, architectures):
    plan = planned(recipe, "-o", f"arch={typed}")
    expected = [f"-fsycl-targets={triple}"]
    expected += [word for each in architectures for word in ("-Xsycl-target-backend", f"--offload-arch={each}")]
    assert plan["compile_flags"] == ["-fsycl", *expected]
    assert plan["link_flags"] == expected
    assert plan["compile_definitions"] == {"GGML_SYCL_WARP_SIZE": "32", "GGML_SYCL_DNNL": "0"}
    assert not any("mkl" in each.lower() for each in plan["requires"] + plan["link_libraries"])


def test_every_sycl_wheel_fits_the_one_core(planned):
    recipes = (["cpu"], ["sycl-intel"], ["sycl-nvidia"], ["sycl-amd", "-o", "arch=gfx1030"])
    assert len({planned(*each)["build_id"] for each in recipes}) == 1


def test_f16_warns_on_amd_alone(planned):
    assert "f16" in planned("sycl-amd", "-o", "arch=gfx1030", "-o", "f16=true")["warnings"][0]
    plan = planned("sycl-intel", "-o", "f16=true")
    assert (plan["warnings"], plan["cmake_defines"]["GGML_SYCL_F16"]) == ([], "ON")


def test_upstreams_old_name_for_the_architecture_is_understood(planned):
    assert planned("sycl-amd", "-o", "GGML_SYCL_HIP_TARGET=gfx1031")["options"]["arch"] == ["gfx1031"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("sycl-amd", "'arch' is required"),
        ("sycl-amd -o arch=", "'arch' is empty"),
        ("sycl-amd -o arch=gfx90a:xnack-", "use the hip backend"),
        ("sycl-amd -o arch=gfx1030,gfx906", "64-wide"),
        ("sycl-amd -o arch=gfx1030 -o warp_size=64", "64-wide"),
        ("sycl-amd -o arch=gfx1030 -o onednn=true", "Intel GPUs only"),
        ("sycl-amd -D GGML_SYCL_HIP_TARGET=gfx1030", "arch="),
        ("sycl-amd -o arch=gfx1030 -D GGML_SYCL_HIP_TARGET=gfx1030", "pass -o arch=VALUE"),
        ("sycl-nvidia -o onednn=true", "Intel GPUs only"),
        ("sycl-nvidia -D GGML_SYCL_DNN=ON", "option 'onednn'"),
        ("sycl-nvidia -o warp_size=16", "sub-groups of 32"),
        ("sycl-nvidia -o arch=gfx1030", "cannot be 'gfx1030'"),
        ("sycl-intel -o warp_size=32", "sub-groups of 16"),
        ("sycl-intel -o target=ARM", "cannot be 'ARM'"),
        ("sycl-intel -D GGML_SYCL_TARGET=ARM", "option 'target'"),
        ("sycl-arm", "no recipe 'sycl-arm'"),
    ],
)
def test_what_cannot_work_is_refused_at_plan_time(command, arguments, words):
    status, _, errors = command("plan", *arguments.split())
    assert status == 2
    assert words in errors


def test_a_users_recipe_can_extend_a_sycl_one_but_not_invent_a_target(write, planned, command):
    assert planned(write('extends = "sycl-amd"\noptions.arch.default = ["gfx1100"]'))["options"]["arch"] == ["gfx1100"]
    status, _, errors = command("plan", write('extends = "sycl-intel"\nbuild.cmake_defines.GGML_SYCL_TARGET = "ARM"'))
    assert status == 2
    assert "option 'target'" in errors


def test_compiling_ahead_of_time_says_so_if_its_tool_is_missing(plan_of, machine, tmp_path):
    plan = plan_of("sycl-intel", arch="dg2,bmg-g21")
    assert plan.cmake_defines["GGML_SYCL_DEVICE_ARCH"] == "dg2,bmg-g21"
    with pytest.raises(ToolchainError, match="ocloc"):
        provision.prepare_toolchain(
            plan, dataclasses.replace(machine, environ=Table({"PATH": str(tmp_path)})), Reporter()
        )
    assert not machine.cache.exists()


def fake_compiler(path, macro, *, knows_sycl):
    require_shell()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n[ "$1" = -fsycl ] && exit {int(not knows_sycl)}\necho "#define {macro}"\n')
    path.chmod(0o755)


def test_the_system_toolchain_is_oneapi_or_a_clang_that_knows_sycl(plan_of, machine, tmp_path):
    def prepare(**environ):
        found = dataclasses.replace(machine, environ=Table({"PATH": str(tmp_path / "bin"), **environ}))
        return provision.prepare_toolchain(plan_of("sycl-intel", toolchain="system"), found, Reporter())

    root = tmp_path / "one api"
    for name in ("icx", "icpx"):
        fake_compiler(root / "compiler/latest/bin" / name, "__INTEL_LLVM_COMPILER 20250301", knows_sycl=True)
    for name in ("clang", "clang++"):
        fake_compiler(tmp_path / "bin" / name, "__clang_major__ 21", knows_sycl=False)

    found = prepare(ONEAPI_ROOT=str(root))
    assert (found.description, found.cxx_compiler.name) == ("icx 2025.3.1", "icpx")
    assert root / "mkl/latest/lib" in found.list_library_directories(plan_of("sycl-intel", toolchain="system").runtime)
    fake_compiler(root / "compiler/latest/bin/icpx", "__INTEL_LLVM_COMPILER 20240201", knows_sycl=True)
    with pytest.raises(ToolchainError, match=r"icx 2024\.2\.1, but >=2025\.3,<2025\.4 is needed"):
        prepare(ONEAPI_ROOT=str(root))
    with pytest.raises(ToolchainError, match=r"clang 21\.0\.0, which does not know -fsycl"):
        prepare()
    fake_compiler(tmp_path / "bin" / "clang++", "__clang_major__ 21", knows_sycl=True)
    assert prepare().description == "clang 21.0.0"


@pytest.mark.parametrize(
    ("recipe", "arch", "driver"), [("sycl-nvidia", "sm_90", "cuda"), ("sycl-amd", "gfx1030", "hip")]
)
def test_the_wheel_ships_its_adapter_and_the_runtime_looks_there(write, plan_of, recipe, arch, driver):
    plan = plan_of(write(f'extends = "{recipe}"\ndistribution = "my-gpu"'), arch=arch)
    soname = f"libur_adapter_{driver}.so.0"
    assert f"lib/{soname}" in [artifact.file for artifact in plan.artifacts]
    assert {library.soname: library.folders for library in plan.runtime.libraries}[soname] == ("my_gpu/lib",)
    assert not any("adapter" in artifact.file for artifact in plan_of(recipe, arch=arch, stand_in="true").artifacts)


def test_amd_has_flash_attention_unless_it_is_switched_off(planned):
    patch = "sycl-amd-no-flash-attention.patch"
    assert patch not in planned("sycl-amd", "-o", "arch=gfx1030")["patches"]
    assert patch in planned("sycl-amd", "-o", "arch=gfx1030", "-o", "flash_attention=false")["patches"]
