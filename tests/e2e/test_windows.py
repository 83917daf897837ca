"""What only Windows has, under Wine: its paths, DLLs, consoles and DXGI, and the real Vulkan wheel on lavapipe."""

import contextlib
import http.client
import json
import os
import shutil
import venv
from pathlib import Path

import openai
import pytest

from llamawheel._host import windows_imports
from llamawheel_build import cli
from support.fakes import SOURCES, compile_library
from support.machine import (
    LETTERS,
    MORE_LETTERS,
    Machine,
    eventually,
    make_machine,
    make_pip_command,
    pip,
    rewrite,
)
from support.reports import fell_back
from support.scores import error
from support.shelves import served
from support.systems import SEGFAULTED, needs_wine

pytestmark = needs_wine

QUICK_BENCH = ("-p", "0", "-n", "2", "-r", "1", "-o", "json")
LOGITS = f"""
    model = llamawheel.Model(sys.argv[1], device=sys.argv[2], context_size=256)
    answer([model.device.name, model.logits("A"), model.logits({LETTERS * 6!r})])
"""
# Each part is short enough for a file system, and the whole is too long for MAX_PATH.
LONG_PATH = Path(*["a directory with a long name - número 長"] * 7)


@pytest.fixture(scope="module")
def home_of_jose(wine, wheelhouse, tmp_path_factory):
    """An environment under C:\\José, into which Windows's pip has installed the extras from an index."""
    index = tmp_path_factory.mktemp("index")
    for wheel in wheelhouse.glob("*.whl"):
        shutil.copy(wheel, index)
    assert cli.main(["index", str(index)]) == 0
    prefix = wine.prefix / "drive_c" / "José 世界" / "venv"
    wine.run_program(wine.base_python, "-m", "venv", "--without-pip", "C:\\José 世界\\venv")
    _, pip_script = make_pip_command(prefix)
    with served(index) as (address, _):
        arguments = ["--isolated", "install", "--index-url", f"{address}/simple", "llamawheel[rpc,tools,vulkan,metal]"]
        wine.run_program(
            "C:\\José 世界\\venv\\Scripts\\python.exe", pip_script, *arguments, "--disable-pip-version-check"
        )
    return prefix


@pytest.fixture
def jose(tmp_path, home_of_jose):
    machine = make_machine(tmp_path, home_of_jose)
    machine.env["GGML_VK_VISIBLE_DEVICES"] = "0"  # upstream passes over a device that is a CPU
    machine.env["LLAMAWHEEL_PROBE_TIMEOUT"] = "300"  # lavapipe's first probe takes most of a minute on two idle cores
    machine.python = "C:\\José 世界\\venv\\Scripts\\python.exe"
    return machine


@pytest.fixture(scope="module")
def linux_logits(tmp_path_factory, smol):
    wheels = os.environ.get("LLAMAWHEEL_TEST_WHEELHOUSE") or pytest.skip(
        "a Linux core is missing: run `nox -s windows`"
    )
    template = tmp_path_factory.mktemp("linux")
    venv.create(template, symlinks=True)
    pip(template / "bin" / "python", "install", "--no-index", "--find-links", wheels, "llamawheel")
    _, *logits = Machine(tmp_path_factory.mktemp("linux-machine"), template).script(LOGITS, smol, "cpu")
    return logits


def test_doctor_names_the_cpu_variant_and_the_vulkan_device(jose, wine):
    report = jose.doctor(LLAMAWHEEL_BACKEND="cpu")
    (vulkan,) = (backend for backend in report["findings"]["backends"] if backend["name"] == "vulkan")
    assert (vulkan["status"], vulkan["devices"][0]["emulated"]) == ("ok", True)
    assert [wheel["problem"] for wheel in report["wheels"]] == [None] * 4
    assert report["backends"]["cpu"]["reason"] == ""

    text = wine.run_program("C:\\José 世界\\venv\\Scripts\\llamawheel.exe", "doctor", **jose.env)
    print(text)
    assert report["selected"]["variant"] != "x64"
    assert report["selected"]["variant"] in text
    assert "llvmpipe" in vulkan["devices"][0]["description"]
    assert vulkan["devices"][0]["description"] in text


@pytest.mark.parametrize(("device", "name", "bound"), [("cpu", "CPU", 1e-3), ("vulkan", "Vulkan0", 1e-2)])
def test_the_logits_are_those_of_linux(jose, smol, linux_logits, device, name, bound):
    used, *logits = jose.script(LOGITS, smol, device)
    errors = list(map(error, logits, linux_logits))
    print(f"normalised squared error on {used}: {errors[0]:.1e} for one token, {errors[1]:.1e} for a batch")
    assert used == name
    assert max(errors) < bound


def is_healthy(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


def test_serve_answers_the_openai_client(jose, smol):
    (jose.cwd / "mi modelo 世界.gguf").symlink_to(smol)
    with jose.serving("serve", "-m", "mi modelo 世界.gguf", "-c", "512") as (_, port):
        eventually(lambda: is_healthy(port))
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", http_client=direct) as client:
            question = [{"role": "user", "content": "What is the capital of France?"}]
            reply = client.chat.completions.create(model="any", messages=question, temperature=0)
    assert "Paris" in reply.choices[0].message.content


@pytest.fixture
def vulkan_loader(wine):
    """The path of the system's loader, which is taken away for the test."""
    path = wine.system_directory / "vulkan-1.dll"
    saved = path.rename(path.with_suffix(".saved"))
    yield path
    saved.replace(path)


@pytest.fixture(scope="module")
def bad_loader(home_of_jose, tmp_path_factory):
    import pefile

    directory = tmp_path_factory.mktemp("loader")
    with pefile.PE(next(home_of_jose.glob("Lib/site-packages/llamawheel_vulkan/lib/*.dll"))) as module:
        (needed,) = (entry.imports for entry in module.DIRECTORY_ENTRY_IMPORT if entry.dll == b"vulkan-1.dll")
    (directory / "exports.def").write_text("EXPORTS\n" + "".join(f"{each.name.decode()} = fail\n" for each in needed))
    return compile_library(directory / "vulkan-1.dll", SOURCES / "vulkan_loader.c", directory / "exports.def")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("is missing", "no_driver", "vulkan-1.dll is not installed"),
        ("lacks a DLL", "missing_library", "vendor-icd64.dll is not installed"),
        ("is no DLL", "failed", "vulkan-1.dll: error 193"),
        ("crashes", "crashed", SEGFAULTED),
        ("hangs", "timeout", "within 4 s"),
    ],
)
def test_a_bad_vulkan_driver_falls_back_with_its_reason(jose, vulkan_loader, bad_loader, smol, fault, status, words):
    content = bad_loader.read_bytes()
    if fault == "lacks a DLL":
        (imported, *_) = (name for name in windows_imports.list_imports(str(bad_loader)) if name.startswith("api-ms"))
        content = content.replace(imported.encode(), b"vendor-icd64.dll".ljust(len(imported), b"\0"))
    if fault != "is missing":
        vulkan_loader.write_bytes(b"MZ, and no more" if fault == "is no DLL" else content)
    if fault == "hangs":
        jose.env |= {"TEST_VULKAN_HANGS": "1", "LLAMAWHEEL_PROBE_TIMEOUT": "4"}
    fell_back(jose.load(), status, words, backend="vulkan")
    assert jose.cli("run", smol, LETTERS, "-n", "6", "--temperature", "0").stdout == f"{MORE_LETTERS}\n"


def test_a_program_that_lacks_a_dll_has_it_named(equipped, fakes):
    """Each file passes its check, as if the DLL were one that the system should have."""
    fakes.install(equipped)
    for package, file in (("llamawheel", "lib/llamawheel-probe.exe"), ("llamawheel_tools", "lib/llama.exe")):
        path = equipped.site / package / file
        rewrite(path, path.read_bytes().replace(b"KERNEL32.dll", b"MISSING1.dll"))
        equipped.reseal(package, file)
    fell_back(equipped.load(), "missing_library", "MISSING1.dll is not installed")
    assert "llama.exe needs MISSING1.dll" in equipped.cli("serve", "--version", status=1).stderr


def test_a_library_that_does_not_load_in_this_process_has_its_missing_dll_named(machine):
    path = machine.site / "llamawheel" / "lib" / "llama-lw.dll"
    rewrite(path, path.read_bytes().replace(b"KERNEL32.dll", b"MISSING1.dll"))
    machine.reseal("llamawheel", "lib/llama-lw.dll")
    assert "llama-lw.dll needs MISSING1.dll" in machine.script("answer(failure(llamawheel.load))")


def test_another_packages_cxx_runtime_is_not_taken_for_ours(equipped, tiny, tmp_path):
    """These have the usual names and none of the functions, as an older copy lacks some."""
    (tmp_path / "empty.c").write_text("int unrelated(void) { return 0; }")
    names = ("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll", "ggml.dll", "ggml-base.dll", "llama.dll")
    theirs = [equipped.spell(compile_library(equipped.cwd / name, tmp_path / "empty.c")) for name in names]
    equipped.set_library_path(equipped.cwd)
    code = """
        import ctypes
        for path in sys.argv[2:]: ctypes.CDLL(path)
        open("other.gguf", "wb").write(b"GGUF\\3\\0\\0\\0" + bytes(16))
        text = llamawheel.Model(sys.argv[1]).generate("x", max_tokens=4)
        answer([bool(text), failure(llamawheel.Model, "other.gguf"), set(sys.argv[2:]) <= set(list_libraries())])
    """
    has_text, thrown, are_loaded = equipped.script(code, tiny, *theirs)
    assert (has_text, are_loaded) == (True, True)
    assert "cannot be loaded" in thrown
    equipped.cli("bench", tiny, *QUICK_BENCH)


def test_an_install_and_a_model_may_lie_beyond_max_path(equipped, fakes, tiny):
    """Wine has no such limit. So this also checks that each path is one that Windows takes at any length."""
    fakes.install(equipped)
    far = equipped.folder / LONG_PATH
    far.mkdir(parents=True)
    equipped.site.rename(far / "packages")
    model = shutil.copy(tiny, far / "mi modelo.gguf")
    equipped.env["PYTHONPATH"] = equipped.spell(far / "packages")
    code = """
        opened = []
        def watch(event, arguments):
            if event in ("ctypes.dlopen", "subprocess.Popen"): opened.append(str(arguments[0]))
        sys.addaudithook(watch)
        devices = []
        for isolate in (False, True):
            with llamawheel.Model(sys.argv[1], isolate=isolate, strict=True) as model:
                model.generate("x", max_tokens=2)
                model.save_state(sys.argv[1] + ".state")
                model.load_state(sys.argv[1] + ".state")
                devices.append(model.device.name)
        answer([devices, [path for path in opened if len(path) >= 260]])
    """
    devices, long_paths = equipped.script(code, equipped.spell(model))
    assert devices == ["CUDA0", "CUDA0"]
    assert "llamawheel-shim.dll" in {path.rpartition("\\")[2] for path in long_paths}
    assert [path for path in long_paths if not path.startswith("\\\\?\\") or "/" in path] == []
    (row,) = json.loads(equipped.cli("bench", equipped.spell(model), *QUICK_BENCH).stdout)
    assert (row["devices"], row["model_filename"][:6]) == (
        "CUDA0",
        "\\\\?\\Z:",
    )  # its JSON garbles letters beyond ASCII


def test_a_program_takes_a_wildcard_as_text(equipped):
    (equipped.cwd / "matching.gguf").touch()
    assert "'*.gguf'" in equipped.cli("bench", "-m", "*.gguf", *QUICK_BENCH, status=1).stderr


def test_dxgi_lists_each_real_gpu_once(machine):
    hybrid_discrete, hybrid_integrated, indirect_display, software = 0x10, 0x20, 0x40, 2
    machine.plug_in("nvidia", "0000:01:00.0", kind=hybrid_discrete)
    machine.plug_in("nvidia", "0000:01:00.0", kind=indirect_display)
    machine.plug_in("amd", "0000:c1:00.1", kind=hybrid_integrated)
    machine.plug_in("intel", "0000:00:02.0", device=0x3E92)
    machine.plug_in("amd", "0000:ffffffff:ffff.ffff")  # in a virtual machine
    machine.plug_in("amd", "0000:00:00.0", flags=software)
    gpus = machine.doctor()["findings"]["gpus"]
    assert [(gpu["vendor"], gpu["id"], gpu["integrated"], gpu["memory_total"]) for gpu in gpus] == [
        ("intel", "0000:00:02.0", True, 8 << 30),
        ("nvidia", "0000:01:00.0", False, 8 << 30),
        ("amd", "0000:c1:00.1", True, 8 << 30),
        ("amd", None, None, 8 << 30),
    ]
    assert "11th generation" in gpus[0]["portable_only"]


def test_wines_own_dxgi_answers(machine):
    """Wine passes lavapipe off as a GPU of some vendor."""
    code = "from llamawheel._host.platforms import system; answer(system.list_adapters(''))"
    ((vendor, device, _, memory, _), *_) = machine.script(code)
    assert int(vendor, 16) > 0
    assert device is not None
    assert memory > 0


def test_memory_and_threads_are_the_machines(machine, tiny):
    code = """
        import ctypes
        device, threads = llamawheel.load().device, llamawheel.Model(sys.argv[1]).threads
        assert ctypes.WinDLL("kernel32").SetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.c_size_t(1))
        answer([device.memory_total, device.memory_free, threads, llamawheel.Model(sys.argv[1]).threads])
    """
    total, free, threads, pinned = machine.script(code, tiny)
    assert total == pytest.approx(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), rel=0.01)
    assert 0 < free < total
    assert min(os.cpu_count(), 4) <= threads <= os.cpu_count()
    assert pinned == 1


def test_the_cache_is_in_the_users_local_application_data(machine):
    del machine.env["LLAMAWHEEL_CACHE_DIR"]
    code = "llamawheel.devices(); answer(os.listdir(os.path.join(os.environ['LOCALAPPDATA'], 'llamawheel')))"
    assert any(name.startswith("llamawheel-files-") for name in machine.script(code))


def test_no_child_gets_a_console_window(machine, fakes, tiny):
    fakes.install(machine)
    code = """
        flags = []
        import _winapi, subprocess
        create = _winapi.CreateProcess
        _winapi.CreateProcess = lambda *arguments: (flags.append(arguments[5]), create(*arguments))[1]
        llamawheel.devices(), llamawheel.Model(sys.argv[1], isolate=True)
        answer([bool(each & subprocess.CREATE_NO_WINDOW) for each in flags])
    """
    assert machine.script(code, tiny) == [True, True]


def test_ctrl_c_ends_the_wait_for_a_hung_isolated_model(machine, fakes, tiny):
    fakes.install(machine)
    (machine.cwd / "behaviour").write_text("")
    machine.env["TEST_BEHAVIOUR_FILE"] = "behaviour"
    machine.cli("devices")
    (machine.cwd / "behaviour").write_text("hang")
    with machine.started("-m", "llamawheel", "run", tiny, "x", LLAMAWHEEL_ISOLATE="1") as child:
        eventually(lambda: len(machine.openings()) == 3)  # the probe, the model's process and its driver's helper
        machine.press_ctrl_c(child)
        assert child.wait(30) == 130
    eventually(lambda: not machine.is_any_running(machine.openings()), 20)


@pytest.mark.parametrize("isolate", ["0", "1"])
def test_reloading_leaves_no_thread_or_process(machine, fakes, tiny, isolate):
    fakes.install(machine)
    code = """
        import time
        def count_after(cycles):
            for _ in range(cycles):
                with llamawheel.Model(sys.argv[1], threads=2) as model: model.generate("hello", max_tokens=2)
            time.sleep(1)  # for the last helper thread to end
            return count_threads(), list_children()
        answer([count_after(2), count_after(int(sys.argv[2]))])
    """
    before, after = machine.script(code, tiny, "5" if isolate == "1" else "50", LLAMAWHEEL_ISOLATE=isolate)
    assert after[0] <= before[0]
    assert after[1] == []
