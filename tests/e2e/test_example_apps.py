"""The programs in examples/apps/, as their docstrings say to run them."""

import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from llamawheel_build import paths
from support.machine import add_packages, eventually, free_port, install, listeners, make_machine
from support.systems import needs_rust

APPS = paths.ROOT / "examples" / "apps"


@pytest.fixture(scope="module")
def with_web_packages(tmp_path_factory, wheelhouse):
    prefix = install(tmp_path_factory.mktemp("web"), wheelhouse, "llamawheel")
    add_packages(prefix, "--no-compile", "fastapi", "uvicorn")
    return prefix


@pytest.fixture
def machine(tmp_path, with_web_packages):
    return make_machine(tmp_path, with_web_packages)


@contextlib.contextmanager
def post_chat(port, content, **options):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        body = {"messages": [{"role": "user", "content": content}], "temperature": 0, **options}
        connection.request("POST", "/chat", json.dumps(body), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            yield response


@needs_rust
def test_the_service_streams_to_several_clients_and_outlasts_those_that_leave(machine, smol):
    def ask(country):
        with post_chat(port, f"What is the capital of {country}?", max_tokens=10) as response:
            return response.read().decode()

    port = free_port()
    with machine.started(APPS / "service.py", smol, port) as service:
        eventually(lambda: listeners(port) or service.poll() is not None)
        for _ in range(5):  # more than it has slots
            with post_chat(port, "Count to 1000: 1, 2, 3,", max_tokens=4000) as response:
                assert response.read(1)
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(ask, ["France", "Italy", "Japan"]))
        with post_chat(port, "word " * 5000) as response:
            assert (response.status, b"context of 4096" in response.read()) == (400, True)
    assert [city in answer for city, answer in zip(["Paris", "Rome", "Tokyo"], answers, strict=True)] == [True] * 3


def test_retrieval_finds_the_note_and_answers_from_it(machine, smol):
    question = "The bakery opens at what time in the morning?"  # SmolLM2 is a poor embedder
    note, answer = machine.run(APPS / "retrieval.py", smol, smol, question).stdout.split("\n", 1)
    assert note.startswith("Note: The bakery opens at six")
    assert "six" in answer or "6" in answer


@needs_rust
def test_extraction_gives_an_instance_of_the_class(machine, smol):
    done = machine.run(APPS / "extraction.py", smol, "Maria is 34 years old and lives in Lisbon.")
    assert done.stdout == "Person(name='Maria', age=34, city='Lisbon')\n"


def test_the_tool_loop_calls_its_function_and_then_answers(machine, fakes, smol):
    template = fakes.headers.parent / "models" / "templates" / "Qwen-Qwen2.5-7B-Instruct.jinja"
    lines = machine.run(APPS / "tool_loop.py", smol, "What is the weather in Paris?", template).stdout.splitlines()
    assert lines[0] == "get_weather({'city': 'Paris'}) -> sunny, 24 degrees"
    assert not lines[-1].startswith("get_weather")
