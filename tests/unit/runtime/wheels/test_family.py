"""What keeps wheels that do not belong together apart."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest

from llamawheel._discovery import preflight
from llamawheel._host.disk_cache import DiskCache
from llamawheel._wheels import manifest
from llamawheel_build import paths

RELEASED = paths.ROOT / "tests/compatibility/91cffcb/manifests"
# Names that stay inside the package, a process or a directory of the family's own, and the index's record.
FIXED_NAMES = re.compile(
    r"llamawheel(-(shim|cpuid|probe|files|handshake|load|log|scheduler|index\.json)?-?)?|--llamawheel-engine-child"
)


def read_released(recipe, folder):
    shutil.copy(RELEASED / f"{recipe}.json", folder / "manifest.json")
    return manifest.read_wheel(str(folder))._replace(artifacts=())


def test_a_core_with_other_headers_refuses_the_programs_and_takes_the_backends(tmp_path):
    core, cache = read_released("cpu", tmp_path), DiskCache([])
    preflight.check_files(read_released("tools", tmp_path), core, cache)
    patched = core._replace(llama_id="0" * 16)
    preflight.check_files(read_released("rpc", tmp_path), patched, cache)
    with pytest.raises(preflight.Rejected) as caught:
        preflight.check_files(read_released("tools", tmp_path), patched, cache)
    assert "other libllama headers" in caught.value.reason


def test_a_library_is_looked_for_in_each_versioned_directory_newest_first(tmp_path):
    for name in ("core-7.9", "core-7.10"):
        (tmp_path / name / "lib").mkdir(parents=True)
    expected = [str(tmp_path / name / "lib") for name in ("core-7.10", "core-7.9")]
    spec = manifest.BackendSpec("hip", library_variable="ROCM_PATH")
    installed = manifest.VendorLibrary("libx.so.7", folders=(f"{tmp_path}/core-*/lib",))
    assert preflight.list_library_dirs(spec, installed, {}, ["/"])[:2] == expected
    moved = installed._replace(folders=("/nowhere/core-*/lib",))
    assert preflight.list_library_dirs(spec, moved, {"ROCM_PATH": str(tmp_path)}, ["/"])[2:4] == expected


def test_the_same_source_under_another_name_has_that_familys_names(tmp_path):
    shutil.copytree(paths.RUNTIME, tmp_path / "acme_llama")
    script = """
from acme_llama._host import environment
from acme_llama._wheels import installed
settings = environment.read_settings()
print(*settings.backends, settings.cache_dirs[0], installed.BACKENDS_GROUP)
"""
    env = {"ACME_LLAMA_BACKEND": "ours", "LLAMAWHEEL_BACKEND": "theirs", "XDG_CACHE_HOME": "/cache"}
    output = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=tmp_path, env=env, text=True)
    assert output.split() == ["ours", os.path.join("/cache", "acme-llama"), "acme_llama.backends"]


def test_no_message_spells_out_our_own_name():
    spelled = []
    for path in paths.RUNTIME.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
            if is_text and re.search("llamawheel|LLAMAWHEEL", node.value) and not FIXED_NAMES.fullmatch(node.value):
                spelled.append((path.name, node.value))
    assert spelled == []
