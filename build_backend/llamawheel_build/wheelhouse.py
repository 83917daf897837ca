"""Where a verified wheel goes. Wheels of one recipe share a file name whatever their options."""

import hashlib
import json
from pathlib import Path

from . import cache, wheelfile
from .errors import BuilderError
from .manifest import Manifest
from .plan import Plan
from .progress import Reporter
from .schema import plain


def publish(wheel: Path, plan: Plan, out: Path, lock: Path, reporter: Reporter) -> Path:
    """Copies `wheel` into `out`, never over a wheel with other options. `lock` is a place in the cache."""
    settings = _settings(wheelfile.read_manifest(wheel))
    folder = out / plan.release if plan.release else out
    with cache.locked(lock, reporter):
        if any(_differs(each, settings) for each in folder.glob(f"{plan.package}-{plan.version}-*.whl")):
            taken, folder = folder, out / f"{plan.recipe}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"
            reporter.warn(f"{taken} has a {plan.distribution} wheel with other options, so this one goes to {folder}")
        cache.write_atomically(folder / wheel.name, wheel)
    return folder / wheel.name


def _settings(described: Manifest) -> str:
    return json.dumps(plain([described.recipe, described.options, described.defines]), sort_keys=True)


def _differs(existing: Path, settings: str) -> bool:
    """A file that cannot be read may still be somebody's, so it is kept too."""
    try:
        return _settings(wheelfile.read_manifest(existing)) != settings
    except BuilderError:
        return True
