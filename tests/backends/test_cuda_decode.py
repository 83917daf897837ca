"""Our kernels for decode and for experts, in whole models on a real NVIDIA GPU from sm_80.

LLAMAWHEEL_TEST_GPU_WHEELHOUSE holds the cpu and cuda13 wheels; `nox -s nvidia_card` sets it up.
LLAMAWHEEL_TEST_MOE_MODEL names a quantized MoE model, of which two layers are enough.
"""

import os
import statistics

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
    model = llamawheel.Model(sys.argv[1], device=sys.argv[2], context_size=512, batch_size=size)
    tokens = model.tokenize(open(os.__file__).read()[:8000])
    answer([[model.logits(tokens[start : start + 1 + max(size, 24)]) for start in range(0, 900, 75)], used])
"""


@pytest.fixture(scope="module")
def smol(driver):
    return smollm.prepare_model("Q4_0")


@pytest.fixture(scope="module")
def moe():
    return os.environ.get("LLAMAWHEEL_TEST_MOE_MODEL") or pytest.skip("LLAMAWHEEL_TEST_MOE_MODEL is missing")


@pytest.mark.parametrize(
    ("model", "batch_size"), [*(("smol", size) for size in (1, 2, 4, 8)), *(("moe", size) for size in (1, 8, 96))]
)
def test_logits_are_as_close_to_the_cpus_as_upstreams_are(request, cuda_machine, model, batch_size):
    """The median is of 12 prompts, since a router's near tie may fall either way in each of the three."""
    path = request.getfixturevalue(model)
    expected, _ = cuda_machine.script(PRELUDE + LOGITS, path, "cpu", batch_size)
    ours, used = cuda_machine.script(PRELUDE + LOGITS, path, "cuda", batch_size, **OURS)
    theirs, unused = cuda_machine.script(PRELUDE + LOGITS, path, "cuda", batch_size, **UPSTREAM)
    our_error, their_error = (statistics.median(map(error, each, expected)) for each in (ours, theirs))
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
