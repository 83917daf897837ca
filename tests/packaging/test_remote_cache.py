"""ccache's remote storage, with a real Redis on loopback."""

import re
import shutil
import subprocess

import pytest

from support.machine import eventually, free_port, listeners


@pytest.fixture
def redis(tmp_path):
    program, port = shutil.which("redis-server") or pytest.skip("redis-server is missing"), free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: listeners(port))
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_machine_with_an_empty_cache_gets_its_objects_from_another(builder, new_cache, redis, tmp_path):
    machine = builder.changed(cache=new_cache(tmp_path / "cache"))
    first = machine.build("rpc", CCACHE_REMOTE_STORAGE=redis)
    (count,) = re.findall(r"\n0 of (\d+) objects came from the remote cache\n", first.errors)
    content = first.wheel.read_bytes()
    for name in ("ccache", "work"):
        shutil.rmtree(machine.cache / name)
    second = machine.build("rpc", CCACHE_REMOTE_STORAGE=redis)
    assert int(count) > 2
    assert f"\n{count} of {count} objects came from the remote cache\n" in second.errors
    assert second.wheel.read_bytes() == content


def test_storage_that_does_not_answer_is_named_and_costs_nothing_else(builder, new_cache, tmp_path):
    machine = builder.changed(cache=new_cache(tmp_path / "cache"))
    assert (
        "it failed to answer" in machine.build("rpc", CCACHE_REMOTE_STORAGE=f"redis://127.0.0.1:{free_port()}").errors
    )
