"""The cross-built wheels under qemu-user, with conda-forge's Python for aarch64. `nox -s aarch64` runs this."""

import contextlib
import json
import os
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

import smollm
from llamawheel_build.host import machine as host_machine
from llamawheel_build.toolchain import conda
from llamawheel_build.wheel import archive
from support import scores, tiny_model
from support.builds import prepared
from support.machine import LETTERS, MORE_LETTERS, eventually, free_port, listeners

SERVER_CPU = "neoverse-n1"
# One token and an F32 KV cache keep Vulkan from F16.
_LOGITS = """
import json, llamawheel, sys
runtime = llamawheel.load(strict=True, **json.loads(sys.argv[2]))
model = llamawheel.Model(sys.argv[1], threads=1, context_size=32, kv_type="f32", flash_attention=False)
print(json.dumps([model.device.backend, model.logits([1])]))
"""


class Emulator:
    def __init__(self, prefix, system):
        self.prefix, self.system = prefix, system
        # The toolchain's root has no C++ runtime, so the programs get Python's.
        self.env = {"HOME": str(prefix), "LLAMAWHEEL_PROBE_TIMEOUT": "300", "LD_LIBRARY_PATH": str(prefix / "lib")}

    def start(self, cpu, *arguments, system=None, env=(), **options):
        qemu = [shutil.which("qemu-aarch64"), "-L", str(system or self.system), "-cpu", cpu]
        env = self.env | {"TEST_QEMU_COMMAND": json.dumps(qemu)} | dict(env)
        command = [*qemu, self.prefix / "bin" / "python3.11", *map(str, arguments)]
        return subprocess.Popen(command, env=env, text=True, **options)

    def run(self, cpu, *arguments, **options):
        with self.start(cpu, *arguments, stdout=subprocess.PIPE, **options) as child:
            output = child.stdout.read()
        assert child.returncode == 0
        return output

    def read_logits(self, model, options, **settings):
        return json.loads(self.run(SERVER_CPU, "-c", _LOGITS, model, json.dumps(options), **settings))

    @contextlib.contextmanager
    def serving(self, tool, *arguments):
        port = free_port()
        with self.start(SERVER_CPU, "-m", "llamawheel", tool, "--port", port, *arguments) as child:
            try:
                eventually(lambda: listeners(port) or child.poll() is not None, 300)
                yield port
            finally:
                child.kill()


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    wheelhouse = os.environ.get("LLAMAWHEEL_TEST_AARCH64_WHEELHOUSE") or pytest.skip(
        "the aarch64 wheels are missing: nox -s aarch64"
    )
    assert shutil.which("qemu-aarch64"), "qemu-user is missing"
    cache, prefix = host_machine.detect_host().cache / "conda", tmp_path_factory.mktemp("aarch64")
    conda.install_packages(conda.solve_specs(["python 3.11.*", "libstdcxx"], "linux-aarch64", cache), prefix, cache)
    site = prefix / "lib" / "python3.11" / "site-packages"
    for wheel in Path(wheelhouse).glob("*_aarch64.whl"):
        archive.unpack_wheel(wheel, site)
    shutil.copy(Path(__file__).with_name("under_qemu.py"), site / "sitecustomize.py")
    return Emulator(prefix, prepared("cpu", "linux-aarch64")[1].prefix / "aarch64-conda-linux-gnu" / "sysroot")


@pytest.fixture(scope="module")
def with_lavapipe(emulator, tmp_path_factory):
    """A root directory with Debian's Mesa for arm64. apt only downloads it, so this needs no privileges."""
    state, root = tmp_path_factory.mktemp("apt"), tmp_path_factory.mktemp("debian")
    for name in ("lists/partial", "archives/partial"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    settings = ["APT::Architecture=arm64", "APT::Architectures=arm64", f"Dir::Cache={state}"]
    settings += [f"Dir::State::lists={state / 'lists'}", f"Dir::State::status={state / 'status'}"]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", "mesa-vulkan-drivers"], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    return root


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.mark.parametrize(
    ("cpu", "variant"),
    [
        ("cortex-a53", "armv8.0_1"),
        ("neoverse-n1", "armv8.2_2"),
        ("max,sme=off,sve128=on", "armv8.6_2"),
        ("max,sve128=on", "armv9.2_2"),
    ],
)
def test_each_cpu_generates_text_with_its_best_variant(emulator, cpu, variant):
    assert json.loads(emulator.run(cpu, "-m", "llamawheel", "devices", "--json"))[0]["variant"] == variant
    arguments = ("-n", "6", "--temperature", "0", "--context-size", "32", "--threads", "1")
    text = emulator.run(cpu, "-m", "llamawheel", "run", smollm.prepare_model(), LETTERS, *arguments)
    assert text == f"{MORE_LETTERS}\n"


def test_serve_answers(emulator):
    with emulator.serving("serve", "-m", smollm.prepare_model(), "-c", "64", "-t", "1", "--no-warmup") as port:
        request = json.dumps({"prompt": LETTERS, "n_predict": 6, "temperature": 0}).encode()

        def complete():
            with (
                contextlib.suppress(OSError),
                urllib.request.urlopen(f"http://127.0.0.1:{port}/completion", request) as reply,
            ):
                return json.load(reply)["content"]

        eventually(complete, 300)
        assert complete() == MORE_LETTERS


def test_an_rpc_server_gives_the_cpus_logits(emulator, tiny):
    with emulator.serving("rpc-server", "-t", "1") as port:
        backend, logits = emulator.read_logits(tiny, {"rpc": [f"127.0.0.1:{port}"]})
    assert backend == "rpc"
    assert scores.error(logits, emulator.read_logits(tiny, {"backend": "cpu"})[1]) < 1e-6


def test_vulkan_on_lavapipe_gives_the_cpus_logits(emulator, with_lavapipe, tiny):
    (driver,) = with_lavapipe.glob("usr/share/vulkan/icd.d/lvp_icd*.json")
    libraries = with_lavapipe / "usr/lib/aarch64-linux-gnu"
    env = {"VK_ICD_FILENAMES": str(driver), "GGML_VK_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(libraries)}
    env["GGML_VK_DISABLE_F16"] = "1"  # LLVM 15 aborts on lavapipe's F16 code for aarch64
    backend, logits = emulator.read_logits(tiny, {"backend": "vulkan"}, system=with_lavapipe, env=env)
    assert backend == "vulkan"
    assert scores.error(logits, emulator.read_logits(tiny, {"backend": "cpu"})[1]) < 1e-2
