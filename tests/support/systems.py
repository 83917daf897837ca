"""Which system the product under test runs on, and what differs with it."""

import os
import sys

import pytest

# pytest then stays on Linux, and each `Machine` is a Windows one.
WINE_WHEELHOUSE = os.environ.get("LLAMAWHEEL_TEST_WINE_WHEELHOUSE")
ON_WINDOWS = bool(WINE_WHEELHOUSE) or sys.platform == "win32"


# How the runtime names the end of a process, and the system a path below a file.
ABORTED = "STATUS_STACK_BUFFER_OVERRUN" if ON_WINDOWS else "SIGABRT"
SEGFAULTED = "STATUS_ACCESS_VIOLATION" if ON_WINDOWS else "SIGSEGV"
NOT_A_DIRECTORY = "No such file or directory" if ON_WINDOWS else "Not a directory"


def skip_on_windows(reason):
    return pytest.mark.skipif(ON_WINDOWS, reason=reason)


def require_shell():
    if sys.platform == "win32":
        pytest.skip("its fake programs are shell scripts, which Windows cannot start")


def name_library(name):
    return f"{name}.dll" if ON_WINDOWS else f"lib{name}.so"


def name_program(name):
    return f"{name}.exe" if ON_WINDOWS else name


needs_fork = skip_on_windows("Windows has no fork()")
needs_sysfs = skip_on_windows("Windows has no /proc, /sys or /dev")
needs_signals = skip_on_windows("Windows has no POSIX signals")
needs_rust = skip_on_windows("it needs a package in Rust, which imports a DLL that Wine 8 lacks (bcryptprimitives)")
needs_wine = pytest.mark.skipif(not WINE_WHEELHOUSE, reason="Windows wheels are missing: run `nox -s windows`")
