"""Upstream's own build of the pinned source: its CMake and its defaults, tuned for this machine, with our compiler."""

import os
import subprocess
import sys
from pathlib import Path

import cmake
import ninja

from llamawheel_build import host, layout, pipeline, source, toolchain, upstream
from llamawheel_build.progress import LineReporter

# These would download, or need a library that plays no part in speed.
_LEFT_OUT = ("LLAMA_CONNECT", "LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI", "GGML_CCACHE")


def llama_bench() -> Path:
    machine, reporter = host.detect(), LineReporter(sys.stderr)
    lock = upstream.read_lock(layout.SOURCE_LOCK)
    compilers = toolchain.prepare(pipeline.resolve(pipeline.Request(recipe="cpu"), machine), machine, reporter)
    tree = source.fetch_pinned(lock, machine, reporter).folder
    folder = machine.cache / "benchmarks" / f"upstream-{lock.tree[:12]}-{compilers.key}"
    program = folder / "bin" / "llama-bench"
    if not program.exists():
        reporter.note("building upstream's llama-bench")
        env = {"PATH": os.pathsep.join([ninja.BIN_DIR, os.defpath])}
        defines = [f"-DCMAKE_C_COMPILER={compilers.c_compiler}", f"-DCMAKE_CXX_COMPILER={compilers.cxx_compiler}"]
        defines += [f"-D{name}=OFF" for name in _LEFT_OUT]
        # The managed linker does not look beside the compiler for its OpenMP runtime.
        defines.append(f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,{compilers.cxx_compiler.parent.parent / 'lib'}")
        steps: list[list[str | Path]] = [
            ["-S", tree, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *defines],
            ["--build", folder, "--target", "llama-bench", "--parallel", str(machine.jobs(2048))],
        ]
        for step in steps:
            subprocess.run([Path(cmake.CMAKE_BIN_DIR, "cmake"), *step], env=env, stdout=subprocess.DEVNULL, check=True)
    return program
