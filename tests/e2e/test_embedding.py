"""The core inside other things: a native extension, and a frozen app."""

import json
import os
import shutil
import subprocess
import sys

from llamawheel_build import paths
from support.fakes import VENDOR_LIBRARY
from support.machine import LETTERS, MORE_LETTERS, add_packages, pip
from support.systems import (
    ON_WINDOWS,
    name_program,
    skip_on_windows,
)

APP = f"""
import json, sys, llamawheel
with llamawheel.Model(sys.argv[1]) as model:
    text = model.generate({LETTERS!r}, max_tokens=6, temperature=0)
with llamawheel.Model(sys.argv[1], isolate=True) as model:
    assert model.generate({LETTERS!r}, max_tokens=6, temperature=0) == text
statuses = {{each.name: each.status for each in llamawheel.doctor().backends}}
print(json.dumps([[each.name for each in llamawheel.devices()], model.device.name, text, statuses]))
"""


@skip_on_windows("the Windows wheel has no import libraries to link an extension with")
def test_the_example_builds_on_the_core_with_scikit_build_core(machine, fakes, tiny):
    example = shutil.copytree(paths.ROOT / "examples" / "vocabulary", machine.folder / "example")
    assert sum(len(path.read_text().splitlines()) for path in example.iterdir()) < 50
    folders = machine.script("answer([llamawheel.get_include(), llamawheel.get_cmake_dir()])")
    assert all(map(os.path.isfile, map(os.path.join, folders, ("llama.h", "llamawheelConfig.cmake"))))
    pip(machine.python, "install", "--no-compile", "scikit-build-core", "cmake", "ninja")
    command = [sys.executable, "-m", "pip", "--python", machine.python, "install", "--no-build-isolation", example]
    path = f"{machine.prefix / 'bin'}:{os.environ['PATH']}"
    subprocess.run(command, env=os.environ | {"CC": str(fakes.c_compiler), "PATH": path}, check=True)
    assert machine.script("llamawheel.load(); import vocabulary; answer(vocabulary.size(sys.argv[1]))", tiny) == 259


def test_a_frozen_app_lists_devices_and_generates_text_outside_any_python(equipped, fakes, smol):
    module = fakes.install(
        equipped, vendor_library=True, libraries=[{"soname": VENDOR_LIBRARY, "folders": ["vendor/lib"]}]
    )
    fakes.register(equipped, module.parent.parent, requires="vendor")
    (equipped.site / "vendor" / "lib").mkdir(parents=True)
    shutil.copy(fakes.vendor_library, equipped.site / "vendor" / "lib")
    fakes.register(equipped, equipped.site / "vendor")
    (equipped.cwd / "app.py").write_text(APP)
    add_packages(equipped.prefix, "--no-compile", "pyinstaller")
    search = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    if ON_WINDOWS:  # where conda's Python keeps the DLLs of its own modules
        search["WINEPATH"] = equipped.spell(equipped.wine.base_python.with_name("Library") / "bin")
    equipped.run("-m", "PyInstaller", "app.py", **search)
    app = shutil.move(equipped.cwd / "dist" / "app", equipped.folder / "moved é")
    shutil.rmtree(equipped.prefix)
    printed = subprocess.check_output(
        [*equipped.wrapper, app / name_program("app"), smol],
        env=equipped.env,
        cwd="/",
        input=b"",
        stderr=subprocess.PIPE,
    )
    assert json.loads(printed) == [["CUDA0", "CPU"], "CUDA0", MORE_LETTERS, {"cuda": "ok", "rpc": "ok", "cpu": "ok"}]
