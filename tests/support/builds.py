from llamawheel_build import host, pipeline, toolchain
from llamawheel_build.progress import Reporter


def work_folder(recipe, **settings):
    """The plan, and the folder in which it was built."""
    machine = host.detect()
    plan = pipeline.resolve(pipeline.Request(recipe=recipe, settings=settings), machine)
    return plan, pipeline.work_folder(plan, toolchain.prepare(plan, machine, Reporter()), machine)
