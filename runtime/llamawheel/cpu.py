"""Chooses the CPU's kernels from CPUID in this very process. A cache or a child could be on another CPU."""

from collections.abc import Mapping

from . import checks, integrity, native, platforms, resources
from .manifest import Wheel
from .report import Backend, Device
from .selection import CPU
from .store import Store


def describe(core: Wheel) -> tuple[frozenset[str], str]:
    """The CPU's features and its name."""
    return native.describe_cpu(core.path(platforms.library("llamawheel-cpuid")))


def check(core: Wheel, store: Store, root: str, refused: Mapping[str, str], *, afresh: bool = False) -> Backend:
    """`refused` has the modules that this process could not open, and why."""
    fix = checks.reinstall(core.distribution)
    if problem := integrity.damage(core, core.having("library"), store, afresh=afresh):
        return checks.outcome(core, "damaged", problem, fix)
    try:
        features, brand = describe(core)
    except OSError as error:
        return checks.outcome(core, "failed", f"it does not load: {error}", fix)

    problems = []
    for artifact in reversed(core.having("module")):
        if not features.issuperset(artifact.needs):
            continue
        if problem := refused.get(core.path(artifact.file)) or integrity.damage(core, [artifact], store, afresh=afresh):
            problems.append(problem)
            continue
        device = Device(
            backend=CPU,
            name="CPU",
            description=brand or platforms.machine(),
            type="cpu",
            memory_total=resources.memory(root)[0],
            variant=artifact.variant,
            capabilities=tuple(sorted(features)),
            wheel=core.distribution,
        )
        reason = f"{'; '.join(problems)}; the {artifact.variant} kernels are used instead" if problems else ""
        return checks.outcome(core, "ok", reason, fix if problems else "")._replace(devices=(device,))
    if problems:
        return checks.outcome(core, "damaged", "; ".join(problems), fix)
    return checks.outcome(core, "failed", "the core has no kernels for this CPU", "install the full core wheel")
