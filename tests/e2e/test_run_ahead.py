"""A GPU starts the next token's batch before Python asks for it. A wrong guess must leave no trace."""

import pytest

from support import other_models, tiny_model

WRITERS = {"dense": tiny_model.write, "sliding window": other_models.write_sliding_window}


@pytest.fixture
def with_gpu(machine, fakes):
    fakes.install(machine)
    machine.env["TEST_CUDA_FAULT"] = "fault"
    return machine


@pytest.mark.parametrize(("gpu_layers", "has_run_ahead"), [(99, True), (1, False)])
def test_only_a_model_that_is_all_on_the_gpu_runs_ahead(with_gpu, tiny, gpu_layers, has_run_ahead):
    """Once the GPU fails, only a batch that it has run already can give a token."""
    code = f"""
    import pathlib
    from llamawheel._engine import protocol, sampling
    model = llamawheel.Model(sys.argv[1], threads=1, gpu_layers={gpu_layers}, isolate=False)
    engine = model._engine
    sampler = engine.open_sampler(sampling.parse_options(dict(temperature=0)), None)
    (token,) = engine.decode([protocol.Span(0, 0, [97], True, sampler, may_run_ahead=True)])
    pathlib.Path("fault").write_text("fail")
    answer(failure(engine.decode, [protocol.Span(0, 1, [token], True, sampler)]))
    """
    error = with_gpu.script(code, tiny)
    assert (not error) == has_run_ahead, error


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.usefixtures("either_process")
def test_replies_that_end_early_leave_what_they_would_without_it(with_gpu, tmp_path, kind):
    """Asking for log-probabilities turns it off."""
    code = """
    def load(): return llamawheel.Model(sys.argv[1], threads=1, context_size=256)
    def converse(**options):
        model, tokens, seen = load(), list(range(97, 123)), []
        for seed in range(6):
            whole = load().generate(tokens, seed=seed, max_tokens=30)
            stop = whole[len(whole) // 2 :][:2] or None
            reply = model.generate(tokens, seed=seed, max_tokens=30, stop=stop, **options)
            tokens = tokens + model.tokenize(reply)[:8] + [97 + seed]
            seen.append([reply, reply.usage, model.logits(tokens)[97:100]])
        return [seen, model.device.name]
    answer([converse(), converse(logprobs=0)])
    """
    (ahead, device), (behind, _) = with_gpu.script(code, WRITERS[kind](tmp_path / "model.gguf"))
    assert (device, ahead) == ("CUDA0", behind)
    assert any(generated < 30 for _, (_, _, generated), _ in ahead)
