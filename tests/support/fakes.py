"""Compiles the stand-in driver and backends, and installs them as a backend wheel would be."""

import functools
import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from llamawheel_build import __version__
from support.builds import fetch_upstream, prepared
from support.systems import ON_WINDOWS, name_library

SOURCES = Path(__file__).parent.parent / "e2e" / "fakes"
DRIVER = "stand-in-driver.dll" if ON_WINDOWS else "libstand-in-driver.so.1"
VENDOR_LIBRARY = "stand-in-blas64_13.dll" if ON_WINDOWS else "libstand-in-blas.so.13"
CARD = "NVIDIA Stand-in,gpu,0000:01:00.0,1000000"

_FACTS = {
    "cuda": {"vendors": ["nvidia"], "driver_api": "cuda", "driver_minimum": "13.0", "architectures": ["sm_90"]},
    "vulkan": {"vendors": ["nvidia", "amd", "intel"], "portable": True},
}


@functools.cache
def get_compilers():
    return prepared("rpc", "windows-x86_64" if ON_WINDOWS else None)[1]


def compile_library(output, file, *flags):
    compilers = get_compilers()
    compiler = compilers.cxx_compiler if file.suffix == ".cpp" else compilers.c_compiler
    linking = [] if ON_WINDOWS else [f"-specs={compilers.link_specs}", "-fPIC", f"-Wl,-soname,{output.name}"]
    subprocess.run([compiler, "-shared", *linking, file, *flags, "-o", output], check=True)
    return output


@functools.cache
def compile_dxgi():
    with tempfile.TemporaryDirectory() as directory:
        return compile_library(Path(directory, "fake.dll"), SOURCES / "dxgi.c").read_bytes()


class Fakes:
    def __init__(self, folder, core_libraries):
        self._compilers = get_compilers()
        self.headers = fetch_upstream() / "ggml"
        self.folder, self.c_compiler = folder, self._compilers.c_compiler
        self.program_flags = ()  # for a sanitizer
        self.driver = self.compile(DRIVER, SOURCES / "driver.c", "-w")
        (folder / "vendor.c").write_text("int vendor_function(void) { return 0; }")
        self.vendor_library = self.compile(VENDOR_LIBRARY, folder / "vendor.c")
        self._linked = [self.driver, *(core_libraries / name_library(f"{name}-lw") for name in ("ggml-base", "ggml"))]

    def compile(self, soname, file, *flags):
        output = self.folder / soname
        return output if output.exists() else compile_library(output, file, *flags)

    def program(self, output, file, *flags):
        """Linked to the core's base library."""
        base = self._linked[1]
        command = [self._compilers.cxx_compiler, "-std=c++17", "-O1", *flags]
        if ON_WINDOWS:
            linking = [base, f"-L{self._compilers.runtime_dlls}"]
            for library in (base, *self._compilers.runtime_dlls.glob("*.dll")):
                shutil.copy(library, output.parent)
        else:
            linking = [f"-specs={self._compilers.link_specs}", "-pthread", base]
            linking += [f"-Wl,-rpath,{each}" for each in (base.parent, self._compilers.prefix / "lib")]
        subprocess.run([*command, *self.program_flags, file, *linking, "-o", output], check=True)
        return output

    def toolchain_library(self, name):
        return self._compilers.prefix / "lib" / name

    def install_driver(self, machine, folder="driver"):
        target = machine.folder / folder
        target.mkdir(parents=True, exist_ok=True)
        machine.set_library_path(target)
        return Path(shutil.copy(self.driver, target))

    def register(self, machine, package, requires=None):
        """Gives a folder of site-packages the metadata that an installer would have written."""
        info = machine.site / f"{package.name}-{__version__}.dist-info"
        info.mkdir(exist_ok=True)
        needs = f"Requires-Dist: {requires}\n" if requires else ""
        (info / "METADATA").write_text(f"Name: {package.name}\nVersion: {__version__}\n{needs}")
        files = [each for folder in (package, info) for each in folder.rglob("*") if each.is_file()]
        (info / "RECORD").write_text("".join(f"{each.relative_to(machine.site)},,\n" for each in files))

    def install(self, machine, name="cuda", cards=CARD, *, driver=True, vendor_library=False, **facts):
        """Returns the path of the module."""
        flags = [f'-DNAME="{name.upper()}"', f"-I{self.headers}/include", f"-I{self.headers}/src", *self._linked]
        if vendor_library:
            flags += ["-DNEEDS_VENDOR_LIBRARY", self.vendor_library]
        if ON_WINDOWS:  # as a real backend, it shares the core's C++ runtime
            flags.append(f"-L{self._compilers.runtime_dlls}")
        built = self.compile(name_library(f"{name}{vendor_library:d}"), SOURCES / "backend.cpp", *flags)

        package = machine.site / f"llamawheel_{name}"
        (package / "lib").mkdir(parents=True)
        file = "lib/" + name_library(f"ggml-{name}")
        content = Path(shutil.copy(built, package / file)).read_bytes()
        manifest = json.loads((machine.site / "llamawheel" / "manifest.json").read_text()) | {
            "kind": "backend",
            "recipe": name,
            "distribution": f"llamawheel-{name}",
            "artifacts": [{"target": f"ggml-{name}", "role": "module", "file": file}],
            "files": {file: {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}},
            "runtime": {"backend": name, "driver": DRIVER, "variables": ["STAND_IN_*"], **_FACTS[name], **facts},
            "catalog": {},
        }
        (package / "manifest.json").write_text(json.dumps(manifest))
        info = machine.site / f"llamawheel_{name}-{manifest['version']}.dist-info"
        info.mkdir()
        (info / "entry_points.txt").write_text(f"[llamawheel.backends]\n{name} = llamawheel_{name}\n")

        machine.env[f"STAND_IN_{name.upper()}"] = cards
        if driver:
            self.install_driver(machine)
        return package / file
