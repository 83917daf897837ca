"""Our kernels for decode and for experts, in whole models on a real NVIDIA GPU from sm_80.

LLAMAWHEEL_TEST_GPU_WHEELHOUSE holds the cpu and cuda13 wheels; `nox -s nvidia_card` sets it up.
LLAMAWHEEL_TEST_MOE_MODEL names a quantized MoE model, of which two layers are enough.
"""

import os
import statistics

import numpy as np
import pytest

import smollm
from support.machine import LETTERS, MORE_LETTERS
from support.scores import error

OURS, UPSTREAM = {"GGML_CUDA_LW_KERNELS": "1"}, {"GGML_CUDA_LW_KERNELS": "0"}
DECODE_KERNELS = {"gemv", "rope_and_store", "attention"}
PRELUDE = """
    import logging, re
    used = []
    class Listener(logging.Handler):
        def emit(self, record): used.extend(re.findall(r"CUDA kernel (\\w+) is in use", record.getMessage()))
    logging.getLogger("llamawheel").addHandler(Listener())
    logging.getLogger("llamawheel").setLevel(logging.DEBUG)
"""
# The last batch of each prompt has one token.
LOGITS = """
    size = int(sys.argv[3])
    model = llamawheel.Model(sys.argv[1], device=sys.argv[2], context_size=512, batch_size=size, threads=3)
    tokens = model.tokenize(open(os.__file__).read()[:16000])
    answer([[model.logits(tokens[start : start + 1 + max(size, 16)])[::16] for start in range(0, 3000, 25)], used])
"""


@pytest.fixture(scope="module")
def smol(driver):
    return smollm.prepare_model("Q4_0")


@pytest.fixture(scope="module")
def moe():
    return os.environ.get("LLAMAWHEEL_TEST_MOE_MODEL") or pytest.skip("LLAMAWHEEL_TEST_MOE_MODEL is missing")


def measure_error(found, expected):
    """The median over the prompts, since a router's near tie may fall either way.

    A shift of all of a prompt's logits changes no probability, but as one large random number it would drown the rest.
    """
    return statistics.median(error(a - np.mean(a), b - np.mean(b)) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("model", "batch_size"), [*(("smol", size) for size in (1, 2, 4, 8)), *(("moe", size) for size in (1, 2, 96))]
)
def test_logits_are_as_close_to_the_cpus_as_upstreams_are(request, cuda_machine, model, batch_size):
    path = request.getfixturevalue(model)
    expected, _ = cuda_machine.script(PRELUDE + LOGITS, path, "cpu", str(batch_size))
    ours, used = cuda_machine.script(PRELUDE + LOGITS, path, "cuda", str(batch_size), **OURS)
    theirs, unused = cuda_machine.script(PRELUDE + LOGITS, path, "cuda", str(batch_size), **UPSTREAM)
    our_error, their_error = measure_error(ours, expected), measure_error(theirs, expected)
    print(f"normalised squared errors on {model}, batch {batch_size}: {our_error:.2e}, upstream's {their_error:.2e}")
    assert set(used) == DECODE_KERNELS | ({"grouped_gemm"} if batch_size > 8 else set())
    assert unused == []
    assert our_error < 1.2 * their_error


def test_a_seed_repeats_in_a_context_that_attention_splits(cuda_machine, smol):
    code = f"""
    def load(): return llamawheel.Model(sys.argv[1], context_size=2048)
    model, prompt, options = load(), list(range(1000, 2000)), dict(seed=1, max_tokens=200)
    replies = [each.generate(prompt, **options, logprobs=0) for each in (model, model, load())]
    same = [reply.logprobs == replies[0].logprobs for reply in replies]
    # Without logprobs, the GPU runs ahead of Python.
    same.append(model.generate(prompt, **options) == replies[0])
    answer([same, model.generate({LETTERS!r}, max_tokens=6, temperature=0), used])
    """
    same, text, used = cuda_machine.script(PRELUDE + code, smol, **OURS)
    assert (same, text, set(used)) == ([True] * 4, MORE_LETTERS, DECODE_KERNELS)


def test_replies_in_parallel_are_those_of_one_at_a_time(cuda_machine, smol):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    model = llamawheel.Model(sys.argv[1], parallel=8)
    def count(start): return model.generate(", ".join(map(str, range(start, start + 12))), max_tokens=24, temperature=0)
    starts = range(10, 90, 10)
    with ThreadPoolExecutor(8) as pool:
        answer([list(pool.map(count, starts)), list(map(count, starts)), used])
    """
    together, alone, used = cuda_machine.script(PRELUDE + code, smol, **OURS)
    assert (together, set(used)) == (alone, DECODE_KERNELS)
    assert alone[0].startswith(", 22, 23")
