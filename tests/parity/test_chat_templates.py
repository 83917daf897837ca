"""Model.format_chat against Hugging Face's renderer, on all of upstream's chat templates.

We render as upstream's server does. So theirs gets the variables that the server sets, and each other difference is
listed with its reason. A text of None stands for a refusal.
"""

import copy
import json
import time

import jinja2
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support import tiny_model
from support.builds import fetch_upstream
from support.unpacked import machine_with

WEATHER = {
    "name": "get_weather",
    "description": "Tells a city's weather.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Such as Zürich"},
            "days": {"type": "integer", "description": "How far ahead"},
        },
        "required": ["city"],
    },
}
CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "get_weather", "arguments": {"city": "Zürich", "days": 2}},
}
TOOLS = [{"type": "function", "function": WEATHER}]
QUESTION = {"role": "user", "content": 'Is it "warm" in Zürich & 東京?'}
ANSWER = {"role": "assistant", "content": "Yes.\n\nIt is <20 °C. "}
FOLLOW_UP = {"role": "user", "content": " And tomorrow?\n"}
RESULT = {"role": "tool", "tool_call_id": "call00001", "name": "get_weather", "content": '{"celsius": 18}'}
# Each has its messages, its tools, and whether thinking is on.
CONVERSATIONS = {
    "question": ([QUESTION], None, True),
    "system": ([{"role": "system", "content": "Be brief."}, QUESTION], None, False),
    "turns": ([QUESTION, ANSWER, FOLLOW_UP], None, True),
    "tools": ([QUESTION], TOOLS, True),
    "call": ([QUESTION, {"role": "assistant", "content": "", "tool_calls": [CALL]}, RESULT], TOOLS, True),
}
PLAIN, WITH_TOOLS = ("question", "system", "turns"), ("tools", "call")

# For each reason, the templates with the conversations that it applies to.
ONLY_WE_RENDER = {
    "upstream leaves `tools` undefined instead of None, and a loop over that is empty": {
        "CohereForAI-c4ai-command-r-plus-tool_use": PLAIN,
        "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": PLAIN,
        "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": PLAIN,
    },
    "upstream reshapes messages for a template: their reasoning, system role, parts or arguments": {
        "IFM-K2-Horizon": ("turns", "call"),
        "google-gemma-2-2b-it": ("system",),
        "google-translategemma-4b-it": PLAIN,
        "meetkai-functionary-medium-v3.2": ("call",),
    },
    "upstream's Jinja has no sandbox and no generators, and takes an undefined value for empty": {
        "Kimi-K2-Instruct": ("call",),
        "Kimi-K2-Thinking": ("call",),
        "fireworks-ai-llama-3-firefunction-v2": PLAIN + WITH_TOOLS,
        "llama-cpp-deepseek-r1": WITH_TOOLS,
    },
}
ONLY_THEY_RENDER = {
    "we refuse tools that the template has no place for": {
        "HuggingFaceTB-SmolLM3-3B": WITH_TOOLS,
        "Qwen3-ASR": WITH_TOOLS,
        "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": WITH_TOOLS,
        "google-gemma-2-2b-it": ("tools",),
        "llama-cpp-rwkv-world": WITH_TOOLS,
        "microsoft-Phi-3.5-mini-instruct": WITH_TOOLS,
    },
}
DIFFERENT_TEXT = {
    "upstream trims this model's messages, since it loops on stray spaces": {"StepFun3.5-Flash": ("turns",)},
    "Jinja escapes HTML in a text that is added to a `safe` one; upstream's never escapes": {
        "meetkai-functionary-medium-v3.1": WITH_TOOLS
    },
}


@pytest.fixture(scope="module")
def templates():
    source = fetch_upstream()
    return {path.stem: path.read_text("utf-8") for path in sorted(source.glob("models/templates/*.jinja"))}


@pytest.fixture(scope="module")
def ours(templates, wheelhouse, tmp_path_factory):
    directory = tmp_path_factory.mktemp("user")
    code = """
        templates, conversations = json.load(sys.stdin)
        texts = {}
        for name, template in templates.items():
            with llamawheel.Model(sys.argv[1], threads=1, chat_template=template) as model:
                for kind, (messages, tools, thinks) in conversations.items():
                    try:
                        text = model.format_chat(messages, tools=tools, template={"enable_thinking": thinks})
                    except llamawheel.ModelError:
                        text = None
                    texts.setdefault(kind, {})[name] = text
        answer(texts)
    """
    model = tiny_model.write(directory / "model.gguf")
    machine = machine_with(directory, wheelhouse, "llamawheel")
    return machine.script(code, model, stdin=json.dumps([templates, CONVERSATIONS]))


def render_theirs(template, messages, tools, thinks):
    variables = {"bos_token": "<|start|>", "eos_token": "<|end|>", "enable_thinking": thinks}
    variables |= {"date_string": time.strftime("%d %b %Y"), "datetime": time.strftime("%b %d %Y")}
    variables |= dict.fromkeys(("preserve_reasoning", "preserve_thinking"), True)
    variables |= dict.fromkeys(("clear_thinking", "truncate_history_thinking", "drop_thinking"), False)
    try:
        (text,), _ = render_jinja_template(
            [copy.deepcopy(messages)], tools, chat_template=template, add_generation_prompt=True, **variables
        )
    except (jinja2.TemplateError, TypeError):
        return None
    return text


def list_templates(differences, kind):
    return {name for templates in differences.values() for name, kinds in templates.items() if kind in kinds}


@pytest.mark.parametrize("kind", CONVERSATIONS)
def test_every_difference_has_a_reason(templates, ours, kind):
    same, different, only_ours, only_theirs = set(), set(), set(), set()
    for name, template in templates.items():
        our_text, their_text = ours[kind][name], render_theirs(template, *CONVERSATIONS[kind])
        if our_text and their_text:
            (same if our_text == their_text else different).add(name)
        elif our_text:
            assert "東京" in our_text, name
            only_ours.add(name)
        elif their_text:
            assert WEATHER["description"] not in their_text, f"{name} does have a place for tools"
            only_theirs.add(name)
    print(f"of {len(templates)} templates, {len(same)} agree and {len(different)} differ")
    print(f"only we render {len(only_ours)}, and only they {len(only_theirs)}")
    assert different == list_templates(DIFFERENT_TEXT, kind)
    assert only_ours == list_templates(ONLY_WE_RENDER, kind)
    assert only_theirs == list_templates(ONLY_THEY_RENDER, kind)
    assert len(same) > 60
