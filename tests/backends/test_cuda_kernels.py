"""Real nvcc from the managed toolchains, on our own kernels for the whole default list. It needs no GPU."""

import os
from pathlib import Path

import pytest

from llamawheel_build import pipeline
from llamawheel_build.formats import gpu_code
from llamawheel_build.host import machine as host_machine
from llamawheel_build.progress import Reporter
from llamawheel_build.wheel import archive

DEFAULT_ARCHITECTURES = {
    "linux-x86_64": {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_120a", "compute_90"},
    "linux-aarch64": {"sm_90a", "sm_100", "sm_121a", "compute_90"},
}


@pytest.mark.parametrize(("version", "platform"), [(13, "linux-x86_64"), (12, "linux-x86_64"), (13, "linux-aarch64")])
def test_our_kernels_have_code_for_every_default_architecture(tmp_path, version, platform):
    if not os.environ.get("LLAMAWHEEL_TEST_CUDA_TOOLCHAINS"):
        pytest.skip("2 GB of CUDA toolchains are missing: nox -s cuda_kernels")
    machine, recipe = host_machine.detect_host(), Path(__file__).with_name(f"cuda{version}-one-kernel.toml")
    wheel = pipeline.build_wheel(
        pipeline.resolve_plan(pipeline.Request(recipe=str(recipe), platform=platform), machine),
        machine,
        tmp_path,
        Reporter(),
    )
    files = archive.unpack_wheel(wheel, tmp_path / "unpacked")
    found = gpu_code.read_images(files[f"llamawheel_cuda{version}/lib/libggml-cuda.so"])
    assert {each.architecture for each in found} == DEFAULT_ARCHITECTURES[platform]
    assert max(each.driver for each in found) == (12, 4)
    assert ("manylinux_2_28_x86_64" if platform == "linux-x86_64" else "manylinux_2_17_aarch64") in wheel.name
