"""The builder's own view of a build, and copies of the checkout."""

import difflib
import shutil

from llamawheel_build import paths, pipeline
from llamawheel_build.host.machine import detect_host
from llamawheel_build.progress import Reporter
from llamawheel_build.source import checkout, lock
from llamawheel_build.toolchain import provision


def prepared(recipe, platform=None, **settings):
    """Returns the plan and its toolchain, which is installed if it is missing."""
    host = detect_host()
    plan = pipeline.resolve_plan(pipeline.Request(recipe=recipe, platform=platform, settings=settings), host)
    return plan, provision.prepare_toolchain(plan, host, Reporter())


def work_folder(recipe, **settings):
    """Returns the plan, and the directory in which it was built."""
    plan, toolchain = prepared(recipe, **settings)
    return plan, pipeline.get_work_directory(plan, toolchain, detect_host())


def write_patched_recipe(directory, parent, file, before, after):
    """Writes a recipe that extends `parent` with a patch that turns the text of `file` from `before` into `after`."""
    old_lines, new_lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    patch = "".join(difflib.unified_diff(old_lines, new_lines, f"a/{file}", f"b/{file}"))
    (directory / "mine.patch").write_text(patch, "utf-8")
    (directory / "mine.toml").write_text(f'extends = "{parent}"\nbuild.patches = ["mine.patch"]\n', "utf-8")
    return directory / "mine.toml"


def copy_checkout(directory):
    for name in ("build_backend", "native", "recipes", "runtime", "vendor", "wheels"):
        shutil.copytree(paths.ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", "dist"))
    for name in ("LICENSE", "README.md", "noxfile.py", "pyproject.toml"):
        shutil.copy(paths.ROOT / name, directory)
    return directory


def fetch_upstream():
    """The directory of the locked llama.cpp, without our patches."""
    return checkout.fetch_locked(lock.read_source_lock(paths.SOURCE_LOCK), detect_host(), Reporter()).directory
