"""An isolated model on a real NVIDIA GPU.

LLAMAWHEEL_TEST_GPU_WHEELHOUSE holds the cpu and cuda13 wheels. The vendor's wheels are this Python's own, so that no
network is needed. `nox -s nvidia_card` sets it up.
"""

import smollm
from support.machine import LETTERS, MORE_LETTERS

PRELUDE = f"""
    import signal, subprocess, time
    def measure_used_megabytes():
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return sum(map(int, subprocess.check_output(query).split()))
    def say_letters(): return model.generate({LETTERS!r}, max_tokens=6, temperature=0)
    def kill_in_a_reply():
        stream = model.stream("1, 2, 3,", max_tokens=2000, temperature=0)
        next(stream)
        os.kill(model._engine.supervisor.child.process.pid, signal.SIGKILL)
        return failure(list, stream)
"""


def test_a_killed_child_is_replaced_and_then_its_gpu_is_given_up(cuda_machine):
    code = """
    model, steps = llamawheel.Model(sys.argv[1], isolate=True), []
    for _ in range(2):
        steps.append([kill_in_a_reply(), say_letters(), model.device.name])
    answer([steps, caught])
    """
    steps, (warning,) = cuda_machine.script(PRELUDE + code, smollm.prepare_model("Q4_0"))
    assert [step[1:] for step in steps] == [[MORE_LETTERS, "CUDA0"], [MORE_LETTERS, "CPU"]]
    assert all("CrashError: the model's process on CUDA0" in error and "SIGKILL" in error for error, _, _ in steps)
    assert "CUDA0 is given up" in warning


def test_closing_gives_back_all_vram(cuda_machine):
    code = """
    before = measure_used_megabytes()
    with llamawheel.Model(sys.argv[1], isolate=True) as model:
        text, during = say_letters(), measure_used_megabytes()
    answer([text, before, during, measure_used_megabytes()])
    """
    text, before, during, after = cuda_machine.script(PRELUDE + code, smollm.prepare_model("Q4_0"))
    print(f"VRAM in use: {before} MiB before, {during} with the model, {after} after")
    assert text == MORE_LETTERS
    assert after == before < during - 100


def test_reuse_and_swapping_keep_a_seeds_bits_on_the_gpu(cuda_machine):
    code = """
    def load(): return llamawheel.Model(sys.argv[1], batch_size=128)
    model, prompt, options = load(), list(range(1000, 1300)), dict(seed=1, max_tokens=100, logprobs=0)
    expected = load().generate(prompt, **options)
    model.generate(prompt[:280], **options)
    stream = model.stream(prompt, **options)
    next(stream), model.generate("x", max_tokens=1), list(stream)
    answer([model.device.name, stream.reply.usage.cached, stream.reply.logprobs == expected.logprobs])
    """
    assert cuda_machine.script(PRELUDE + code, smollm.prepare_model("Q4_0")) == ["CUDA0", 256, True]
