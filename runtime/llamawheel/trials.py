"""Probes candidates and RPC servers side by side. Imported only when the store has no answer."""

import threading
import time
from collections.abc import Mapping, Sequence

from . import checks, probe, verdict
from .checks import Candidate
from .report import Backend, Device
from .settings import Settings


def try_local(program: str, candidates: Sequence[Candidate], settings: Settings) -> list[Backend]:
    results: dict[int, Backend] = {}

    def attempt(index: int) -> None:
        results[index] = _try(program, candidates[index], [], settings, settings.timeout)

    _side_by_side(attempt, len(candidates))
    return [results[index] for index in range(len(candidates))]


def _try(program: str, candidate: Candidate, extra: list[str], settings: Settings, timeout: float) -> Backend:
    """A device that kills the probe must not take its siblings along, so the probe runs again without it."""
    deadline = time.monotonic() + timeout
    skipped: dict[int, verdict.Problem] = {}
    while True:
        skips = [word for index in skipped for word in ("--skip", str(index))]
        arguments = [*verdict.arguments(candidate), *extra, *skips]
        outcome = probe.run(program, arguments, settings.environ, deadline - time.monotonic())
        index = verdict.culprit(outcome)
        others_left = any(each["event"] == "device" and each["index"] > (index or 0) for each in outcome.events)
        if index is None or outcome.status is None or not others_left:
            return verdict.judge(candidate, outcome, settings.timeout, skipped)
        skipped[index] = verdict.death(outcome, settings.timeout)
