"""The real huggingface_hub against a mock Hub on loopback."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llamawheel import ModelError, ModelNotFoundError
from llamawheel._hub.resolve import resolve_model_path
from llamawheel_build import paths
from support.hub import TOKEN, Hub, served_hub, sha256
from support.systems import skip_on_windows

CHUNK = 1000
WEIGHTS, OTHER_WEIGHTS = random.Random(1).randbytes(10 * CHUNK), random.Random(2).randbytes(10 * CHUNK)
SHARDS = {"Q8_0/m-Q8_0-00001-of-00002.gguf": WEIGHTS[:2000], "Q8_0/m-Q8_0-00002-of-00002.gguf": WEIGHTS[2000:]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """huggingface_hub reads its environment variables once, as it is imported."""
    with served_hub() as hub, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            is_setting = name.startswith(("HF_", "HUGGING")) and name != "HF_HUB_DISABLE_SYMLINKS"  # Wine needs that
            if is_setting or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name in list(sys.modules):
            if name.partition(".")[0] == "huggingface_hub":
                patch.delitem(sys.modules, name)
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf-home")))
        yield hub


@pytest.fixture
def constants(server):
    from llamawheel._hub.repository import constants

    assert server.url == constants.ENDPOINT
    return constants


@pytest.fixture
def hub(server, constants, tmp_path, monkeypatch):
    vars(server).update(vars(Hub(server.url, server.storage_url)))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", CHUNK)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the library's retries
    server.add("Acme/M", {"m-Q4_0.gguf": WEIGHTS, "m-Q5_0.gguf": OTHER_WEIGHTS, "mmproj-F16.gguf": b"eyes", **SHARDS})
    return server


def read(name, **options):
    return Path(resolve_model_path(name, **options)).read_bytes()


def refuse(name, kind=ModelError):
    with pytest.raises(ModelError) as caught:
        resolve_model_path(name)
    assert type(caught.value) is kind
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_plain_path_imports_nothing_and_a_missing_extra_is_named(tmp_path):
    (tmp_path / "hf:local.gguf").touch()
    script = """
import sys
from llamawheel._hub.resolve import resolve_model_path
before = set(sys.modules)
print(resolve_model_path("a/b.gguf"), resolve_model_path("hf:local.gguf"), set(sys.modules) - before)
resolve_model_path("hf:a/b")
"""
    env = {"PYTHONPATH": str(paths.RUNTIME.parent)}
    done = subprocess.run([sys.executable, "-SB", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout == "a/b.gguf hf:local.gguf set()\n"
    assert "ModelError: hf:a/b needs huggingface_hub" in done.stderr
    assert done.stderr.endswith("add llamawheel[hub] with: llamawheel install hub\n")


def test_a_file_is_downloaded_once_whatever_its_spelling(hub):
    path = resolve_model_path("hf:acme/m:q4_0")
    assert Path(path).read_bytes() == WEIGHTS
    hub.requests.clear()
    assert resolve_model_path("hf:Acme/M:m-Q4_0.gguf", pytest.fail) == path
    assert hub.requests == ["/api/models/Acme/M"]
    assert read("hf:Acme/M:Q4_0", projector=True) == b"eyes"
    assert hub.transfers == [("m-Q4_0.gguf", 0), ("mmproj-F16.gguf", 0)]


def test_the_cache_is_the_librarys_own(hub, constants):
    import huggingface_hub

    theirs = huggingface_hub.hf_hub_download("Acme/M", "m-Q5_0.gguf")
    assert resolve_model_path("hf:Acme/M:Q5_0") == theirs
    hub.repositories["acme/m"].files["README.md"] = b"A new commit"
    ours = resolve_model_path("hf:Acme/M:Q4_0")
    assert huggingface_hub.hf_hub_download("Acme/M", "m-Q4_0.gguf", local_files_only=True) == ours
    assert not huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).warnings
    assert len(hub.transfers) == 2


@pytest.mark.parametrize("uses_lfs", [True, False])
def test_all_shards_are_downloaded_with_one_progress(hub, uses_lfs, capfd):
    hub.repositories["acme/m"].uses_lfs = uses_lfs
    shares = []
    first = Path(resolve_model_path("hf:Acme/M:Q8_0", shares.append))
    assert first.name == "m-Q8_0-00001-of-00002.gguf"
    assert first.read_bytes() + first.with_name("m-Q8_0-00002-of-00002.gguf").read_bytes() == WEIGHTS
    assert shares == [step / 10 for step in range(11)]
    assert capfd.readouterr() == ("", "")


@skip_on_windows("without symbolic links, two snapshots cannot share a file")
def test_a_changed_file_is_downloaded_again_and_an_unchanged_one_is_not(hub):
    assert (read("hf:Acme/M:Q4_0"), read("hf:Acme/M:Q5_0")) == (WEIGHTS, OTHER_WEIGHTS)
    hub.repositories["acme/m"].files["m-Q4_0.gguf"] = b"better"
    assert (read("hf:Acme/M:Q4_0"), read("hf:Acme/M:Q5_0")) == (b"better", OTHER_WEIGHTS)
    assert [name for name, _ in hub.transfers] == ["m-Q4_0.gguf", "m-Q5_0.gguf", "m-Q4_0.gguf"]


@pytest.mark.parametrize(("ignores_ranges", "start"), [(False, 4000), (True, 0)])
def test_an_interrupted_download_resumes(hub, ignores_ranges, start):
    hub.cut_after = 4000
    assert refuse("hf:Acme/M:Q4_0") == "hf:Acme/M:Q4_0: the download stopped (HTTP 503); try again, and it resumes"
    hub.cut_after, hub.ignores_ranges = None, ignores_ranges
    shares = []
    assert read("hf:Acme/M:Q4_0", progress=shares.append) == WEIGHTS
    assert hub.transfers == [("m-Q4_0.gguf", 0), ("m-Q4_0.gguf", start)]
    assert shares[:2] == [0, (start + CHUNK) / len(WEIGHTS)]


def test_a_download_that_the_callback_interrupts_resumes(hub):
    def interrupt(share):
        if share > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resolve_model_path("hf:Acme/M:Q4_0", interrupt)
    assert read("hf:Acme/M:Q4_0") == WEIGHTS
    assert hub.transfers[1] == ("m-Q4_0.gguf", 3000)


@pytest.mark.parametrize("content", [b"damaged", WEIGHTS + b"too long"], ids=["damaged", "too long"])
def test_a_damaged_partial_file_never_becomes_the_model(hub, constants, content):
    partial = Path(constants.HF_HUB_CACHE, "models--Acme--M/blobs", f"{sha256(WEIGHTS)}.incomplete")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(content)
    assert "wrong SHA-256" in refuse("hf:Acme/M:Q4_0")
    assert read("hf:Acme/M:Q4_0") == WEIGHTS


def test_callers_at_the_same_time_share_one_download(hub):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, ["hf:Acme/M:Q4_0"] * 4)) == [WEIGHTS] * 4
    assert len(hub.transfers) == 1


def test_a_cache_without_symbolic_links_holds_one_copy(hub, constants, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    path = Path(resolve_model_path("hf:Acme/M:Q4_0"))
    files = [file for file in Path(constants.HF_HUB_CACHE).rglob("*") if file.is_file()]
    assert [file for file in files if file.read_bytes() == WEIGHTS] == [path]


def test_a_cache_that_cannot_be_written_is_named(hub, constants):
    Path(constants.HF_HUB_CACHE).touch()
    message = refuse("hf:Acme/M:Q4_0")
    cause = "File already exists" if sys.platform == "win32" else "Not a directory"
    assert f"cannot be saved in {constants.HF_HUB_CACHE} ({cause}); set HF_HUB_CACHE" in message


def test_offline_mode_uses_every_snapshot_and_asks_nothing(hub, constants, monkeypatch):
    resolve_model_path("hf:Acme/M:Q4_0")
    first_shard = resolve_model_path("hf:Acme/M:Q8_0")
    os.utime(Path(first_shard).parents[1], (0, 0))
    hub.repositories["acme/m"].files["m-Q4_0.gguf"] = b"better"
    resolve_model_path("hf:Acme/M:Q4_0")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    assert (read("hf:acme/m:Q4_0"), resolve_model_path("hf:acme/m:Q8_0")) == (b"better", first_shard)
    message = refuse("hf:Acme/M:Q5_0", ModelNotFoundError)
    assert message.endswith("the cache has no Q5_0; it has: Q4_0, Q8_0; unset HF_HUB_OFFLINE to ask the Hub")
    Path(first_shard).with_name("m-Q8_0-00002-of-00002.gguf").resolve().unlink()
    assert "the cache has no Q8_0" in refuse("hf:Acme/M:Q8_0", ModelNotFoundError)
    assert hub.requests == []


@pytest.mark.parametrize("outage", ["503", "hang up", "portal"])
def test_the_cache_serves_when_the_hub_does_not_answer(hub, outage):
    path = resolve_model_path("hf:Acme/M:Q4_0")
    hub.outage = outage
    assert resolve_model_path("hf:Acme/M:Q4_0") == path
    assert f"the cache has no Q5_0; it has: Q4_0; {hub.url} cannot be asked" in refuse("hf:Acme/M:Q5_0")


@pytest.mark.parametrize(
    ("access", "kind", "words"),
    [("gated", ModelError, "is gated; ask for access at"), ("private", ModelNotFoundError, "no such repository")],
)
def test_a_token_opens_a_repository_and_goes_to_the_hub_alone(hub, monkeypatch, access, kind, words):
    hub.repositories["acme/m"].access = access
    assert words in refuse("hf:Acme/M:Q4_0", kind)
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert "refuses access (Invalid credentials" in refuse("hf:Acme/M:Q4_0")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert read("hf:Acme/M:Q4_0") == WEIGHTS
    assert hub.storage_tokens == [None]


def test_a_wrong_name_downloads_nothing(hub):
    assert "no such repository" in refuse("hf:Acme/Other", ModelNotFoundError)
    assert "does not name a model" in refuse("hf:Acme/M.git", ModelNotFoundError)
    assert refuse("hf:Acme/M", ModelNotFoundError).endswith("one of: Q4_0, Q5_0, Q8_0")
    assert hub.transfers == []
