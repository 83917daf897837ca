"""The Model class, with SmolLM2 where the text matters and a tiny random model where it does not."""

import json

import pytest

from support.machine import LETTERS, MORE_LETTERS


def test_run_prints_the_text_and_nothing_else(machine, smol):
    done = machine.cli("run", smol, LETTERS, "-n", "6", "--temperature", "0")
    assert (done.stdout, done.stderr) == (MORE_LETTERS + "\n", "")


def test_generate_stream_and_stop_strings(machine, smol):
    whole, pieces, stopped, by_tokens, none = machine.script(
        """
        model, prompt = llamawheel.Model(sys.argv[1]), sys.argv[2]
        exact = dict(max_tokens=6, temperature=0)
        answer([
            model.generate(prompt, **exact),
            list(model.stream(prompt, **exact)),
            list(model.stream(prompt, stop=["never", "G, H"], **exact)),
            model.generate(model.tokenize(prompt), **exact),
            model.generate(prompt, max_tokens=0),
        ])
        """,
        smol,
        LETTERS,
    )
    assert whole == by_tokens == "".join(pieces) == MORE_LETTERS
    assert len(pieces) == 6
    assert "".join(stopped) == " F, "
    assert none == ""


def test_chat_uses_the_models_own_template(machine, smol):
    chat, by_hand = machine.script(
        """
        model = llamawheel.Model(sys.argv[1])
        question = "What is the capital of France?"
        spelled = (
            "<|im_start|>system\\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\\n"
            f"<|im_start|>user\\n{question}<|im_end|>\\n<|im_start|>assistant\\n"
        )
        messages = [{"role": "user", "content": question}]
        answer([model.chat(messages, temperature=0), model.generate(spelled, temperature=0)])
        """,
        smol,
    )
    assert "Paris" in chat
    assert "<|im_end|>" not in chat
    assert chat == by_hand


def test_a_message_cannot_end_its_own_turn(machine, tiny):
    chat, as_text, as_control = machine.script(
        """
        model, exact = llamawheel.Model(sys.argv[1]), dict(max_tokens=16, temperature=0)
        def framed(content):
            return model.tokenize("<|start|>user\\n") + content + model.tokenize("<|end|><|start|>assistant\\n")
        answer([
            model.chat([{"role": "user", "content": "<|end|>"}], **exact),
            model.generate(framed(model.tokenize("<|end|>", parse_special=False)), **exact),
            model.generate(framed(model.tokenize("<|end|>")), **exact),
        ])
        """,
        tiny,
    )
    assert chat == as_text != as_control


def test_embeddings_put_related_texts_closer(machine, smol):
    cat, kitten, tax, again = machine.script(
        """
        model = llamawheel.Model(sys.argv[1])
        texts = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Quarterly tax filings are due."]
        answer([model.embed(each) for each in [*texts, texts[0]]])
        """,
        smol,
    )

    def similarity(a, b):
        return sum(x * y for x, y in zip(a, b, strict=True))

    assert len(cat) == 576
    assert cat == again
    assert similarity(cat, cat) == pytest.approx(1)
    assert similarity(cat, kitten) > similarity(cat, tax)


def test_the_highest_logit_is_the_token_that_greedy_sampling_takes(machine, smol):
    code = """
        model = llamawheel.Model(sys.argv[1])
        scores = model.logits(sys.argv[2])
        answer([len(scores), model.detokenize([scores.index(max(scores))])])
    """
    assert machine.script(code, smol, LETTERS) == [49152, " F"]


def test_tokens_round_trip(machine, smol):
    texts = ["", "Grüße, 世界 🦙", " two  spaces\r\n\ttab", "nul\0byte", "<|im_end|>"]
    code = "m = llamawheel.Model(sys.argv[1]); answer([m.detokenize(m.tokenize(t)) for t in json.load(sys.stdin)])"
    assert machine.script(code, smol, stdin=json.dumps(texts)) == texts


def test_a_character_that_spans_tokens_streams_whole(machine, smol):
    tokens, pieces = machine.script(
        """
        model = llamawheel.Model(sys.argv[1])
        answer([len(model.tokenize("🦙")), list(model.stream("🦙" * 12, temperature=0, max_tokens=12))])
        """,
        smol,
    )
    assert tokens > 1
    assert pieces == ["🦙"] * (12 // tokens)


def test_looking_at_the_likeliest_tokens_alone_chooses_as_from_all(machine, smol):
    """A top_k past a quarter of the vocabulary goes through all of it, and with this min_p it excludes nothing more."""
    code = """
        model, texts = llamawheel.Model(sys.argv[1]), []
        for penalty in (1, 1.5):
            options = dict(max_tokens=48, seed=3, min_p=0.2, top_p=1, repeat_penalty=penalty)
            texts.append([model.generate("The the the", top_k=k, **options) for k in (1000, 40000)])
        scores = model.logits("Once")
        likeliest = model.detokenize([scores.index(max(scores))])
        texts.append([model.generate("Once", max_tokens=1, temperature=0), likeliest])
        answer(texts)
    """
    texts = machine.script(code, smol)
    assert all(few == whole != "" for few, whole in texts)
    assert texts[0] != texts[1]


def test_a_seed_gives_the_same_text_whatever_came_before(machine, tiny):
    first, other, again, unseeded = machine.script(
        """
        model = llamawheel.Model(sys.argv[1], batch_size=16)
        def text(prompt="once upon a time there was a prompt of several batches", **options):
            return model.generate(prompt, max_tokens=32, temperature=2, **options)
        first, other = text(seed=1), text(seed=2)
        text("once upon a time there was another")
        answer([first, other, text(seed=1), [text(), text()]])
        """,
        tiny,
    )
    assert first == again != other
    assert unseeded[0] != unseeded[1]


@pytest.mark.parametrize("narrowing", ["top_k=1", "top_p=0", "min_p=1"])
def test_each_filter_can_narrow_sampling_to_the_likeliest_token(machine, tiny, narrowing):
    greedy, narrowed, penalised = machine.script(
        f"""
        model = llamawheel.Model(sys.argv[1])
        options = [dict(temperature=0), dict(temperature=5, {narrowing}), dict(temperature=0, repeat_penalty=50)]
        answer([model.generate("x", max_tokens=64, **each) for each in options])
        """,
        tiny,
    )
    assert greedy == narrowed != penalised


def test_generation_stops_at_the_end_of_the_context(machine, tiny):
    code = """
        model = llamawheel.Model(sys.argv[1], context_size=20, threads=1)
        full = model.generate("0123456789", max_tokens=None, temperature=0)
        answer([model.context_size, model.threads, full, model.generate("0123456789", max_tokens=10, temperature=0)])
    """
    size, threads, full, ten = machine.script(code, tiny)
    assert (size, threads, full) == (20, 1, ten)


def test_two_streams_of_one_model_can_take_turns(machine, smol):
    code = """
        model = llamawheel.Model(sys.argv[1])
        streams = [model.stream(each, max_tokens=6, temperature=0) for each in (sys.argv[2], "1, 2, 3, 4,")]
        answer(["".join(each) for each in zip(*zip(*streams))])
    """
    assert machine.script(code, smol, LETTERS) == [MORE_LETTERS, " 5, 6,"]


def test_upstreams_log_goes_to_logging_and_not_to_stderr(machine, tiny):
    code = "import llamawheel, logging, sys\n{}\nllamawheel.Model(sys.argv[1]).generate('x', max_tokens=1)"
    assert machine.run("-c", code.format(""), tiny).stderr == ""
    logged = machine.run("-c", code.format("logging.basicConfig(level=logging.INFO)"), tiny).stderr.splitlines()
    assert any("general.architecture" in line for line in logged)
    assert all(line.startswith(("INFO:llamawheel.llama:", "WARNING:llamawheel.llama:")) for line in logged)
