"""Our CPU kernels: alone vs. sums in double precision, and inside a real model vs. upstream's kernels."""

import subprocess
from pathlib import Path

import pytest

from llamawheel_build import paths
from llamawheel_build.host import machine as host_machine
from support.machine import LETTERS
from support.scores import error
from support.systems import name_program, skip_on_windows

SOURCES = Path(__file__).parent / "kernels"
AVX2, AVX512 = ["avx2", "fma", "f16c"], ["avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"]
AMX_CASE = pytest.param(
    [*AVX512, "avx512vbmi", "amx_tile"], "avx512_vnni", marks=skip_on_windows("Wine does not enable AMX")
)
QUANTIZED = ["q4_0", "q5_0", "q8_0", "iq4_nl", "iq4_xs", "mxfp4", "q2_K", "q3_K", "q4_K", "q5_K", "q6_K"]
CASES = {"bf16", "hadamard", "rms_norm", "rope", *QUANTIZED, *(f"experts-{name}" for name in QUANTIZED)}
CASES |= {f"attention-{name}" for name in ("f16", "q8_0", "q4_0")}


def require(features):
    if missing := set(features) - host_machine.detect_host().features:
        pytest.skip(f"this CPU has no {', '.join(sorted(missing))}")


@pytest.mark.parametrize(
    ("features", "vnni"),
    [(AVX2, None), (AVX2, "avx_vnni"), (AVX512, None), (AVX512, "avx512_vnni"), AMX_CASE],
    ids=["avx2", "avx2-vnni", "avx512", "avx512-vnni", "amx"],
)
def test_seeded_shapes_match_sums_in_double_precision(machine, fakes, features, vnni):
    require(features)
    flags = ["-std=c++20", *(f"-m{each.replace('_', '-')}" for each in features)]
    if vnni in host_machine.detect_host().features:
        flags.append(f"-m{vnni.replace('_', '')}")
    elif vnni:
        flags += ["-include", SOURCES / "emulated_vnni.h"]
    if vnni == "avx512_vnni" and "avx512_bf16" in host_machine.detect_host().features:
        flags.append("-mavx512bf16")
    includes = [paths.NATIVE / "cpu", *(fakes.headers / each for each in ("include", "src", "src/ggml-cpu"))]
    program = fakes.program(
        machine.cwd / name_program("compare"), SOURCES / "compare.cpp", *flags, *(f"-I{d}" for d in includes)
    )

    printed = subprocess.check_output([*machine.wrapper, program], env=machine.env, text=True)
    cases = [line.split() for line in printed.splitlines()]
    assert {name for name, _, _ in cases} == CASES
    assert [case for case in cases if not float(case[2]) < 1e-8] == []


def test_a_model_gets_upstreams_logits_within_rounding(machine, smol):
    require(AVX2)
    code = f"""
        model = llamawheel.Model(sys.argv[1])
        answer(model.logits("A") + model.logits({LETTERS * 6!r}))
    """
    ours, upstream = machine.script(code, smol), machine.script(code, smol, GGML_CPU_LW_KERNELS="0")
    assert 0 < error(ours, upstream) < 2e-3
