"""The part of tests/compatibility that needs real wheels: what release 91cffcb promised of an installed runtime."""

import json
import shutil
from pathlib import Path

import pytest

from compatibility.comparing import list_keys
from support.shelves import served
from support.systems import (
    skip_on_windows,
)

RELEASE = Path(__file__).parents[1] / "compatibility" / "91cffcb"
REPORT = json.loads((RELEASE / "doctor.json").read_text(encoding="utf-8"))


def read_manifest(name):
    return json.loads((RELEASE / "manifests" / f"{name}.json").read_text(encoding="utf-8"))


def list_names(document):
    """The keys alone, since this machine has values where the recorded one had none, and the reverse."""
    return {key for key in list_keys(document) if ":" not in key}


def test_the_json_of_devices_and_doctor_keeps_its_keys(equipped, fakes):
    equipped.plug_in("nvidia")
    equipped.plug_in("amd", "0000:02:00.0")
    fakes.install(equipped)
    fakes.install(equipped, "vulkan")
    equipped.env |= {"STAND_IN_VERSION": "12040", "CUDA_VISIBLE_DEVICES": "0"}
    report = json.loads(equipped.cli("doctor", "--json", "--exclude", "hip").stdout)
    assert list_keys(REPORT) - list_keys(report) == set()
    devices = json.loads(equipped.cli("devices", "--json").stdout)
    assert list_names(REPORT["devices"]) - list_names(devices) == set()


def test_a_released_backend_wheel_is_read_and_refused_by_another_core(machine):
    released = read_manifest("rpc")
    (machine.site / "llamawheel_rpc").mkdir()
    shutil.copy(RELEASE / "manifests" / "rpc.json", machine.site / "llamawheel_rpc" / "manifest.json")
    info = machine.site / "llamawheel_rpc-0.1.0.dist-info"
    info.mkdir()
    (info / "entry_points.txt").write_text("[llamawheel.backends]\nrpc = llamawheel_rpc\n")
    machine.edit_manifest("llamawheel", build_id="0123456789abcdef")

    report = machine.doctor()
    refused = report["backends"]["rpc"]
    assert (refused["status"], refused["wheel"], refused["remote"]) == ("incompatible", "llamawheel-rpc", True)
    assert released["build_id"] in refused["reason"]
    assert "0123456789abcdef" in refused["reason"]
    assert refused["fix"]
    (shown,) = (each for each in report["wheels"] if each["distribution"] == "llamawheel-rpc")
    for key in ("version", "build_id", "recipe", "options", "compiler", "upstream"):
        assert shown[key] == released[key]
    assert report["selected"]["name"] == "CPU"


@skip_on_windows("that release had no Windows wheels")
def test_install_chooses_from_a_released_index_for_the_core_that_it_was_built_with(machine):
    core = read_manifest("cpu")
    with served(RELEASE) as (address, _):
        machine.edit_manifest("llamawheel", version=core["version"], build_id=core["build_id"])
        offer = machine.cli("install", "--dry-run", "cuda13", LLAMAWHEEL_INDEX=address).stdout
        assert "sm_90/llamawheel_cuda13-0.1.0-" in offer
        assert "nvidia-cublas" in offer
        machine.edit_manifest("llamawheel", build_id="0123456789abcdef")
        assert core["build_id"] in machine.cli("install", "--dry-run", "--from", address, "rpc", status=1).stderr


def test_the_environment_variables_have_their_effect(equipped, fakes):
    fakes.install(equipped)
    equipped.plug_in("nvidia")  # under LLAMAWHEEL_SYSTEM_ROOT
    report = equipped.load(LLAMAWHEEL_CACHE_DIR=str(equipped.folder / "chosen"))
    assert report["selected"]["backend"] == "cuda"
    assert [gpu["id"] for gpu in report["findings"]["gpus"]] == ["0000:01:00.0"]
    assert any((equipped.folder / "chosen").iterdir())

    assert equipped.load(LLAMAWHEEL_BACKEND="cpu")["selected"]["backend"] == "cpu"
    assert equipped.load(LLAMAWHEEL_BACKEND="-cuda")["backends"]["cuda"]["status"] == "excluded"
    refusal = equipped.script("answer(failure(llamawheel.load, 'metal'))", LLAMAWHEEL_STRICT="1")
    assert refusal.startswith("DeviceError")
    with equipped.serving("rpc-server", "--device", "CPU") as (_, port):
        assert equipped.load(LLAMAWHEEL_RPC=f"127.0.0.1:{port}")["selected"]["server"] == f"127.0.0.1:{port}"
    assert "LLAMAWHEEL_PROBE_TIMEOUT" in equipped.cli("devices", status=2, LLAMAWHEEL_PROBE_TIMEOUT="soon").stderr


def test_a_program_written_for_the_release_runs(machine, tiny):
    code = """
        import logging
        records = []
        handler = logging.Handler()
        handler.emit = records.append
        logging.getLogger("llamawheel").addHandler(handler)
        logging.getLogger("llamawheel").setLevel(logging.DEBUG)

        device, report = llamawheel.load()
        options = dict(
            max_tokens=8, temperature=0.7, top_k=20, top_p=0.9, min_p=0.01, repeat_penalty=1.1, seed=7, stop=["###"]
        )
        with llamawheel.Model(sys.argv[1], device=device, context_size=256, batch_size=64, threads=1) as model:
            text = model.generate("Hello", **options)
            assert isinstance(text, str) and text
            assert "".join(model.stream("Hello", **options)) == text
            assert isinstance(next(model.stream("Hello", **options)), str)
            tokens = model.tokenize("Hello")
            assert model.detokenize(tokens).strip() == "Hello"
            for values, kind in ((tokens, int), (model.logits(tokens), float), (model.embed("Hello"), float)):
                assert isinstance(values, list) and {type(each) for each in values} == {kind}
            assert isinstance(model.report, llamawheel.Report)
            assert model.devices == (model.device,)
            names = ["path", "gpu_layers", "threads", "context_size", "batch_size", "fallback"]
            attributes = {name: getattr(model, name) for name in names}
        assert isinstance(llamawheel.devices(), list)
        answer([attributes, model.device.name, sorted({each.name for each in records})])
    """
    attributes, device, loggers = machine.script(code, tiny)
    expected = {"path": str(tiny), "gpu_layers": 0, "threads": 1, "context_size": 256, "batch_size": 64}
    assert attributes == expected | {"fallback": None}
    assert device == "CPU"
    assert "llamawheel.llama" in loggers


@skip_on_windows("that release had no Windows wheels")
def test_the_files_at_the_root_of_the_package_stay_there(machine):
    package = machine.site / "llamawheel"
    found = machine.script("answer([llamawheel.get_include(), llamawheel.get_cmake_dir(), llamawheel.__version__])")
    assert found[:2] == [str(package / "include"), str(package / "cmake")]
    assert machine.cli("--version").stdout == f"llamawheel {found[2]}\n"
    released = read_manifest("cpu")
    headers = [name for name in released["sources"] if name.startswith("include/")]
    libraries = [each["file"] for each in released["artifacts"] if each["role"] == "library"]
    names = [*headers, *libraries, "cmake/llamawheelConfig.cmake", "manifest.json", "plan.json", "py.typed"]
    assert [name for name in names if not (package / name).is_file()] == []


@skip_on_windows("the released manifests are those of Linux")
@pytest.mark.parametrize(("name", "package"), [("cpu", ""), ("rpc", "_rpc"), ("tools", "_tools")])
def test_a_new_manifest_has_the_released_keys(equipped, name, package):
    released = read_manifest(name)
    written = json.loads((equipped.site / f"llamawheel{package}" / "manifest.json").read_text())
    for each in (released, written):
        each["files"] = list(each["files"].values())
    assert list_keys(released) - list_keys(written) == set()


def test_the_exit_statuses(machine, tiny):
    (machine.cwd / "broken.gguf").write_text("This is no model.")
    (machine.cwd / "report.json").write_text(json.dumps(REPORT))
    machine.cli("run", tiny, "Hello", "-n", "2", status=0)
    machine.cli("doctor", "--replay", "report.json", status=0)
    machine.cli("devices", "--exclude", "cpu", status=1)
    machine.cli("doctor", "--exclude", "cpu", status=1)
    machine.cli("run", "broken.gguf", "Hello", status=1)
    machine.cli("run", tiny, "Hello", "--device", "cuda", status=1)
    machine.cli("serve", "--help", status=1)  # without the tools wheel
    machine.cli("run", "missing.gguf", "Hello", status=2)
    machine.cli("run", tiny, "Hello", "--temperature", "-1", status=2)
    machine.cli("install", status=2)
    machine.cli(status=2)
