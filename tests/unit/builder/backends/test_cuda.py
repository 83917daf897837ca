"""The CUDA recipes, as far as no real compiler is needed."""

import pytest

from llamawheel_build import pipeline
from llamawheel_build.errors import InputError, ToolchainError
from llamawheel_build.host import gpus
from llamawheel_build.progress import Reporter
from llamawheel_build.toolchain import provision


@pytest.mark.parametrize("recipe", ["cuda13", "cuda12"])
def test_the_default_has_machine_code_for_six_generations_and_each_is_a_release(plan_of, recipe):
    plan = plan_of(recipe)
    listed = "75-real;80-real;86-real;89-real;90a-real;120a-real;90-virtual"
    assert (plan.cmake_defines["CMAKE_CUDA_ARCHITECTURES"], plan.release) == (listed, None)
    assert plan.runtime.architectures == ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120a", "compute_90")
    labels = [plan_of(recipe, arch=each).release for each in plan.options["arch"]]
    assert labels == ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120", "ptx"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((each, ["sm_86"]) for each in ("8.6", "86", "SM86", "sm_86", "86-real")),
        ("9.0; 90-virtual", ["sm_90", "compute_90"]),
        ("120a,sm_120a,12.0", ["sm_120"]),
    ],
)
def test_an_architecture_is_understood_as_people_write_it(planned, text, expected):
    assert planned("cuda13", "-o", f"arch={text}")["options"]["arch"] == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("cuda13 -o arch=sm_52", ["cuda12 goes back to sm_50", "valid: ", "sm_75, sm_80"]),
        ("cuda13 -o arch=6.1", ["cannot be '6.1'", "sm_75"]),
        ("cuda13 -D CMAKE_CUDA_ARCHITECTURES=90", ["pass -o arch=VALUE"]),
        ("cuda13 -D CMAKE_CUDA_COMPILER=nvcc", ["belongs to the toolchain"]),
        ("cuda13 -D GGML_VULKAN=ON", ["build the recipe vulkan"]),
    ],
)
def test_what_cannot_work_is_refused_with_what_can(command, arguments, words):
    status, _, errors = command("plan", *arguments.split())
    assert status == 2
    assert [each for each in words if each not in errors] == []


def test_native_is_every_card_of_this_machine_or_an_error(with_programs, tmp_path):
    def resolve(printed):
        machine = with_programs({"bin/nvidia-smi": printed})
        return pipeline.resolve_plan(pipeline.Request(recipe="cuda13", settings={"arch": "Native"}), machine).options[
            "arch"
        ]

    assert resolve("printf '9.0\\n8.6\\n9.0\\n'") == ("sm_86", "sm_90")
    for printed, words in (("exit 9", "no GPU was found"), ("echo 6.1", "this machine has only sm_61")):
        with pytest.raises(InputError, match=words) as caught:
            resolve(printed)
        assert "sm_75, sm_80" in caught.value.hint


def test_amd_cards_are_read_from_the_kernel(with_programs, tmp_path):
    for number, version in enumerate((0, 90010, 110000)):
        node = tmp_path / f"sys/class/kfd/kfd/topology/nodes/{number}"
        node.mkdir(parents=True)
        (node / "properties").write_text(f"simd_count 1\ngfx_target_version {version}\n")
    assert gpus.detect_architectures(with_programs({}), tmp_path) == {"gfx90a", "gfx1100"}


def test_nvcc_is_held_against_the_recipe_and_the_host_compiler(with_programs, plan_of, tmp_path):
    def prepare(recipe, gcc):
        refusal = "host_config.h:1:2: error: #error -- unsupported GNU version! gcc versions later than 15"
        nvcc = f"""
            [ "$1" = --version ] && echo 'Copyright (c) 2005.1 Cuda compilation tools, release 13.0, V13.0.88' && exit
            "$2" | {{ read macro name version; [ $version -le 15 ]; }} || {{ echo '{refusal}' >&2; exit 1; }}
        """
        scripts = {f"bin/{name}": f"echo '#define __GNUC__ {gcc}'" for name in ("cc", "c++")}
        machine = with_programs(scripts | {"the kit/bin/nvcc": nvcc}, CUDA_HOME=str(tmp_path / "the kit"))
        return provision.prepare_toolchain(plan_of(recipe, toolchain="system"), machine, Reporter())

    found = prepare("cuda13", 14)
    assert found.description == "gcc 14.0.0, nvcc 13.0.88"
    assert found.cmake_defines == {"CMAKE_CUDA_COMPILER": str(tmp_path / "the kit/bin/nvcc")}
    with pytest.raises(ToolchainError, match=r"nvcc 13\.0\.88 does not work with .* gcc 16\.0\.0: unsupported GNU"):
        prepare("cuda13", 16)
    with pytest.raises(ToolchainError, match=r"is nvcc 13\.0\.88, but >=12\.8,<13 is needed"):
        prepare("cuda12", 14)
