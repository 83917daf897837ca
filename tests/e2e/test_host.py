"""The CPU, the process and the folder that llamawheel finds itself in."""

import json
import os
import shutil
import sys

import pytest

from support.fakes import SOURCES
from support.machine import LETTERS, MORE_LETTERS, rewrite
from support.systems import (
    ON_WINDOWS,
    name_library,
    name_program,
    needs_signals,
    skip_on_windows,
)

GENERATE = """
    model = llamawheel.Model(sys.argv[1], context_size=64)
    answer([model.device.variant, model.generate(sys.argv[2], max_tokens=2, temperature=0), caught])
"""


@pytest.mark.parametrize(
    ("cpu", "variant"),
    [
        ("qemu64", "x64"),
        pytest.param("Nehalem", "sse42", marks=pytest.mark.release),
        pytest.param("SandyBridge", "sandybridge", marks=pytest.mark.release),
        ("Haswell", "haswell"),
    ],
)
@skip_on_windows("Wine starts its processes outside qemu-user")
def test_an_old_cpu_generates_text_with_the_best_variant_that_it_can_run(machine, smol, cpu, variant):
    qemu = shutil.which("qemu-x86_64") or pytest.skip("qemu-x86_64 is missing: install qemu-user")
    machine.load()  # whatever this leaves in the cache is about another CPU
    machine.wrapper = [qemu, "-cpu", cpu]
    assert machine.script(GENERATE, smol, LETTERS) == [variant, " F,", []]


def test_a_truncated_variant_is_named_and_the_next_best_is_used(equipped, smol):
    best = equipped.load()["selected"]["variant"]
    module = equipped.site / "llamawheel" / "lib" / name_library(f"ggml-cpu-{best}")
    rewrite(module, module.read_bytes()[:100_000])
    variant, text, (warning,) = equipped.script(GENERATE, smol, LETTERS)
    assert variant not in (best, "x64")
    assert text == " F,"
    damage = f"{equipped.spell(module)} is damaged"
    assert damage in warning
    assert damage in equipped.cli("bench", "-m", smol, "-p", "0", "-n", "1", "-r", "1").stderr


@pytest.mark.parametrize("file", [*map(name_library, ["llama-lw", "ggml-base-lw", "llamawheel-cpuid"])])
def test_a_truncated_core_library_is_an_error_and_no_crash(machine, file):
    path = machine.site / "llamawheel" / "lib" / file
    rewrite(path, path.read_bytes()[:5000])
    assert f"{machine.spell(path)} is damaged" in machine.script("answer(failure(llamawheel.load))")
    assert machine.doctor(status=1)["backends"]["cpu"]["status"] == "damaged"


def test_a_file_named_like_a_backend_in_the_working_directory_is_never_opened(equipped, fakes, tiny):
    planted = fakes.compile(name_library("planted"), SOURCES / "planted.c")
    for name in ("ggml-cpu", "ggml-cpu-zzz", "ggml-cuda", "ggml-rpc", "ggml-base-lw", "llama-common"):
        shutil.copy(planted, equipped.cwd / name_library(name))
    mark = equipped.folder / "mark"
    equipped.env["TEST_MARK"] = str(mark)

    equipped.cli("run", tiny, "x", "-n", "1")
    equipped.cli("doctor")
    if ON_WINDOWS:  # Windows hands the command's DLL directory on to the program, and Wine 8 does not
        (equipped.cwd / name_library("ggml-base-lw")).unlink()
    equipped.cli("bench", "-m", tiny, "-p", "0", "-n", "1", "-r", "1")
    equipped.cli("quantize", tiny, "out.gguf", "Q8_0")
    equipped.cli("rpc-server", "--help")
    bare = "import subprocess, sys; subprocess.run([sys.argv[1], 'serve', '--list-devices'], check=True)"
    if not ON_WINDOWS:  # there, a program finds the core's DLLs only through the command
        equipped.run("-c", bare, equipped.site / "llamawheel_tools" / "lib" / "llama")
    assert not mark.exists()

    equipped.run("-c", f"import ctypes; ctypes.CDLL('./{name_library('ggml-cuda')}')")
    assert mark.exists()


# A library that exports its static C++ runtime breaks itself when it comes after any user of the shared one.
@pytest.mark.parametrize(
    ("runtime", "first"),
    [
        ([], "theirs"),
        ([], "ours"),
        (["-static-libstdc++"], "theirs"),
        (["-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"], "theirs"),
        (["-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"], "ours"),
    ],
)
@skip_on_windows("it tests ELF's global symbols; test_windows.py has the clash of DLL names")
def test_another_ggml_openmp_and_cxx_runtime_in_the_process(machine, fakes, smol, runtime, first):
    openmp = fakes.toolchain_library("libgomp.so.1")
    neighbour = fakes.compile(f"libneighbour{len(runtime)}.so", SOURCES / "neighbour.cpp", "-fopenmp", *runtime)
    code = """
        import ctypes
        def theirs():
            ctypes.CDLL(sys.argv[5], os.RTLD_GLOBAL)
            return ctypes.CDLL(sys.argv[4], os.RTLD_GLOBAL).neighbour_work()
        def ours():
            assert "cannot be loaded" in failure(llamawheel.Model, "other.gguf")  # throws and catches in C++
            return llamawheel.Model(sys.argv[1]).generate(sys.argv[2], max_tokens=6, temperature=0)
        open("other.gguf", "wb").write(b"GGUF\\3\\0\\0\\0" + bytes(16))
        {"theirs": theirs, "ours": ours}[sys.argv[3]]()
        answer([theirs(), ours(), theirs()])
    """
    assert machine.script(code, smol, LETTERS, first, neighbour, openmp) == [4950, MORE_LETTERS, 4950]


def test_other_bindings_find_the_public_names(machine):
    code = """
        import ctypes
        directory = os.path.join(os.path.dirname(llamawheel.__file__), "lib")
        llama, ggml = (ctypes.CDLL(os.path.join(directory, name)) for name in sys.argv[1:])
        ggml.ggml_type_name.restype = ctypes.c_char_p
        answer([llama.llama_max_devices(), ggml.ggml_type_name(2).decode()])
    """
    # A DLL's handle does not reach the functions of its dependencies.
    names = ["llama-lw", "ggml-base-lw" if ON_WINDOWS else "llama-lw"]
    assert machine.script(code, *map(name_library, names)) == [16, "q4_0"]


@pytest.mark.parametrize("limit", ["affinity", "quota", "old quota", "quota above"])
@skip_on_windows("Windows has no cgroups; test_windows.py has the affinity")
def test_threads_follow_what_the_process_may_use(equipped, tiny, limit):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a second core is missing")
    code = "answer(llamawheel.Model(sys.argv[1]).threads)"
    assert equipped.script(code, tiny) > 1
    if limit == "affinity":
        pin = "from os import *; import sys; sched_setaffinity(0, [min(sched_getaffinity(0))]); "
        pin += "execv(sys.argv[1], sys.argv[1:])"
        equipped.wrapper = [sys.executable, "-c", pin]
    elif limit == "old quota":
        equipped.write("/proc/self/cgroup", "3:cpu,cpuacct:/app\n")
        equipped.write("/sys/fs/cgroup/cpu,cpuacct/app/cpu.cfs_quota_us", "100000\n")
        equipped.write("/sys/fs/cgroup/cpu,cpuacct/app/cpu.cfs_period_us", "100000\n")
    else:
        equipped.write("/proc/self/cgroup", "0::/pod/app\n")
        equipped.write(f"/sys/fs/cgroup/pod{'/app' if limit == 'quota' else ''}/cpu.max", "150000 100000\n")
    assert equipped.script(code, tiny) == 1
    rows = json.loads(equipped.cli("bench", "-m", tiny, "-p", "0", "-n", "1", "-r", "1", "-o", "json").stdout)
    assert [row["n_threads"] for row in rows] == [1]


def test_a_frozen_app_discovers_and_loads(machine, fakes, tiny):
    fakes.install(machine)
    app = machine.folder / "app"
    app.write_text(f"#!/bin/sh\n: > '{machine.folder}/relaunched'\n")
    app.chmod(0o755)
    # Freezing tools also tend to drop the executable bit.
    probe = machine.site / "llamawheel" / "lib" / name_program("llamawheel-probe")
    rewrite(probe, probe.read_bytes())
    probe.chmod(0o644)
    code = """
        sys.executable = sys._base_executable = sys.argv[2]
        sys.frozen = True
        answer([llamawheel.devices()[0].name, llamawheel.Model(sys.argv[1]).device.name])
    """
    assert machine.script(code, tiny, app) == ["CUDA0", "CUDA0"]
    assert not (machine.folder / "relaunched").exists()


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param("import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)", marks=needs_signals),
        "os.close(0); os.close(2)",
    ],
)
def test_a_daemon_can_probe(machine, fakes, setup):
    fakes.install(machine)
    assert machine.script(f"{setup}\nanswer(llamawheel.load().device.name)") == "CUDA0"
