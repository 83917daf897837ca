"""A fresh Wine prefix with a display and a Windows Python, for the tests and benchmarks of the Windows wheels.

As a program, it names what this machine lacks for that, and installs the Python.
"""

import asyncio
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from llamawheel_build.host import cache, mirrors
from llamawheel_build.host.machine import detect_host
from llamawheel_build.progress import Reporter
from llamawheel_build.toolchain import conda

PYTHON_VERSION = "3.11"
_INSTALL_COMMAND = "apt-get install --no-install-recommends wine wine64 xvfb libvulkan1 mesa-vulkan-drivers"
_LAVAPIPE = Path("/usr/share/vulkan/icd.d/lvp_icd.x86_64.json")
# No installers of .NET and Gecko, no menu entries, no debugger for a crash, and Microsoft's C runtime for Wine's.
_DLL_OVERRIDES = "mscoree,mshtml=;winemenubuilder.exe,winedbg.exe=d;ucrtbase=n,b"


@dataclass(frozen=True)
class Wine:
    program: str
    prefix: Path
    base_python: Path
    variables: dict[str, str]  # of the environment

    @property
    def system_directory(self) -> Path:
        return self.prefix / "drive_c" / "windows" / "system32"

    def run_program(self, *command: str | Path, **variables: str) -> str:
        """Returns the output. It goes through a pipe, since Python under Wine does not start on a regular file."""
        done = subprocess.run(
            [self.program, *command],
            env=self.variables | variables,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode != 0:
            raise RuntimeError(f"{command[0]} exited with status {done.returncode}:\n{done.stdout[-4000:]}")
        return done.stdout

    def create_environment(self, directory: Path) -> Path:
        """Makes a virtual environment without pip, and returns its Python."""
        self.run_program(self.base_python, "-m", "venv", "--without-pip", to_windows_path(directory))
        return directory / "Scripts" / "python.exe"


def to_windows_path(path: Path | str) -> str:
    return "Z:" + os.path.abspath(path).replace("/", "\\")


def install_packages(environment: Path, *arguments: str | Path) -> None:
    """Installs Windows wheels into a virtual environment. uv does that from Linux, in a fraction of pip's time."""
    target = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON_VERSION]
    target += ["--target", str(environment / "Lib" / "site-packages"), "--link-mode", "copy"]
    if "--no-index" in arguments:  # uv's cache would take a rebuilt wheel for the last one of that name
        target += ["--no-cache", "--compile-bytecode"]
    subprocess.run([sys.executable, "-m", "uv", "--quiet", "pip", "install", *target, *arguments], check=True)


def require_programs() -> None:
    missing = [name for name in ("wine", "wineserver", "Xvfb", "setarch") if not shutil.which(name)]
    if not _LAVAPIPE.exists():
        missing.append("Mesa's lavapipe")
    if missing:
        sys.exit(f"error: this machine lacks {', '.join(missing)}\nhint: on Debian, {_INSTALL_COMMAND}")


def install_python() -> Path:
    """Returns conda-forge's python.exe, which the build cache keeps."""
    host = detect_host()
    directory = host.cache / "wine" / f"python-{PYTHON_VERSION}"
    with cache.lock_entry(directory, Reporter()):
        if not (directory / "complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            channel = mirrors.find_conda_mirror(host, conda.CHANNEL) or conda.CHANNEL
            asyncio.run(_install_from_channel(channel, directory, host.cache / "conda"))
            (directory / "complete").touch()
    return directory / "python.exe"


async def _install_from_channel(channel: str, directory: Path, package_cache: Path) -> None:
    """Unlike a toolchain's, these packages must be linked by the rules of Windows."""
    import rattler

    windows = rattler.Platform("win-64")
    client = rattler.Client.from_config(rattler.Config.load_from_default_locations("pixi"))
    name, version = rattler.PackageName("__win"), rattler.Version("10")
    records = await rattler.solve(
        [channel],
        [f"python {PYTHON_VERSION}.*"],
        gateway=rattler.Gateway(cache_dir=package_cache / "repodata", client=client),
        platforms=[windows, rattler.Platform("noarch")],
        virtual_packages=[rattler.GenericVirtualPackage(name, version, rattler.BuildString("0"))],
    )
    await rattler.install(records, directory, package_cache, platform=windows, show_progress=False, client=client)


@contextlib.contextmanager
def start_wine() -> Iterator[Wine]:
    """At its end, it stops every process of the prefix, and removes the prefix."""
    require_programs()
    base_python = install_python()
    with tempfile.TemporaryDirectory(prefix="wine-") as directory, _start_display() as display:
        variables = {
            "WINEPREFIX": directory,
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": _DLL_OVERRIDES,
            "DISPLAY": display,
            "VK_ICD_FILENAMES": str(_LAVAPIPE),
            "XDG_RUNTIME_DIR": directory,
            "LC_ALL": "C.UTF-8",  # how Wine reads file names. The Windows code page is then 1252
            "HOME": directory,
            "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine 8 reports that it has made a symbolic link, and makes none
        }
        wine = Wine(_write_launcher(Path(directory)), Path(directory), base_python, variables)
        server = str(shutil.which("wineserver"))
        subprocess.run([server, "--persistent"], env=variables, check=True)
        try:
            # Wine's services outlive these commands, and would hold a pipe open.
            for command in (["wineboot", "--init"], ["winecfg", "-v", "win10"]):
                quiet = subprocess.DEVNULL
                subprocess.run([wine.program, *command], env=variables, stdout=quiet, stderr=quiet, check=True)
            (wine.system_directory / "ucrtbase.dll").unlink()  # those services have it mapped
            shutil.copy(base_python.with_name("ucrtbase.dll"), wine.system_directory)
            yield wine
        finally:
            for flag in ("--kill", "--wait"):
                subprocess.run([server, flag], env=variables)


def _write_launcher(directory: Path) -> str:
    """Returns a program that starts Wine without address randomization.

    Debian's Wine 8 has no preloader. It has been seen to exit with status 1 and no message, once in some thousand
    starts. The likely cause is a heap that Linux put at an address that Windows reserves.
    """
    launcher = directory / "wine"
    command = [str(shutil.which("setarch")), "--addr-no-randomize", str(shutil.which("wine"))]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', "utf-8")
    launcher.chmod(0o755)
    return str(launcher)


@contextlib.contextmanager
def _start_display() -> Iterator[str]:
    """Wine reaches Vulkan only through its X11 driver."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


if __name__ == "__main__":
    require_programs()
    print(install_python())
