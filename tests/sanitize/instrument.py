"""Makes an instrumented core wheel from a finished build, by repeating a few of its commands with more flags.

The commands run in the build directory, which they only read. All other objects are linked as the builder left them.
"""

import hashlib
import json
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from auditwheel.wheeltools import InWheel

from llamawheel_build import pipeline
from llamawheel_build.compile import runner
from llamawheel_build.host import cache
from llamawheel_build.progress import Reporter

# At -O3, instrumented code takes several times as long to compile. -g1 is enough for lines in a stack trace.
DEBUG_FLAGS = ("-O1", "-g1", "-fno-omit-frame-pointer")


def select_objects(plan):
    """Returns, for each library to relink, a part of the path of every object that is instrumented."""
    files = {artifact.target: artifact.file for artifact in plan.artifacts}
    *_, best_variant = (artifact.file for artifact in plan.artifacts if artifact.role == "module")
    return {
        files["llamawheel-shim"]: "/llamawheel-shim.dir/",
        files["llama"]: "/tokenizer/",
        best_variant: "/ggml-cpu-",
    }


def read_commands(build, env):
    """Returns Ninja's shell command for each file that it builds."""
    listing = subprocess.check_output(["ninja", "-t", "compdb"], cwd=build, env=env)
    return {entry["output"]: entry["command"] for entry in json.loads(listing)}


def split_link_command(command):
    """Drops CMake's empty steps, and the launcher that would rewrite the lists of symbols."""
    arguments = shlex.split(command.removeprefix(": && ").removesuffix(" && :").replace("\\$", "$"))
    return arguments[arguments.index("--") + 1 :] if "--" in arguments else arguments


def replace_value(arguments, option, value):
    position = arguments.index(option) + 1
    return [*arguments[:position], str(value), *arguments[position + 1 :]]


def relink_library(name, pattern, flags, build, env, out, jobs):
    commands = read_commands(build, env)
    link = split_link_command(commands[f"bin/{name}"])
    objects = {each: out / "objects" / each for each in link if each.endswith(".o") and pattern in each}
    assert objects, f"{name} has no object that matches {pattern}"
    print(f"instrumenting {len(objects)} objects of {name}", flush=True)

    def compile_object(original):
        output = objects[original]
        output.parent.mkdir(parents=True, exist_ok=True)
        command = replace_value(shlex.split(commands[original]), "-o", output)
        command = replace_value(command, "-MF", output.with_suffix(".d"))
        subprocess.run([*command, *DEBUG_FLAGS, *flags], cwd=build, env=env, check=True)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(compile_object, objects))
    link = replace_value([objects.get(each, each) for each in link], "-o", out / name)
    subprocess.run([*link, *flags], cwd=build, env=env, check=True)
    return out / name


def replace_libraries(wheel, output, package, libraries):
    """The runtime refuses a library that differs from the manifest, so that is rewritten too."""
    with InWheel(wheel, output) as root:
        path = Path(root, package, "manifest.json")
        manifest = json.loads(path.read_text())
        for file, library in libraries.items():
            content = shutil.copy(library, path.parent / file).read_bytes()
            manifest["files"][file] = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        path.write_text(json.dumps(manifest))


def instrument_core(wheel, plan, toolchain, host, flags, out, jobs):
    """Writes the instrumented copy of `wheel` into `out`."""
    work = pipeline.get_work_directory(plan, toolchain, host)
    env = runner.make_environment(plan, toolchain, host, work, jobs) | {"CCACHE_STATSLOG": str(out / "ccache.log")}
    libraries = {}
    with cache.lock_entry(work, Reporter()):
        for file, pattern in select_objects(plan).items():
            libraries[file] = relink_library(Path(file).name, pattern, flags, work / "build", env, out, jobs)
    replace_libraries(wheel, out / wheel.name, plan.package, libraries)
