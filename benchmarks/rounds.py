"""Interleaved rounds, so that a machine's drift hits every contender alike."""

import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]


def interleave(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each runs once unmeasured. The order turns round by one each time."""
    names = list(contenders)
    results: dict[str, list[T]] = {name: [] for name in names}
    for number in range(rounds + 1):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            results[name].append(contenders[name]())
    return {name: values[1:] for name, values in results.items()}


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their middle half."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(ours, theirs, strict=True)], method="inclusive")
    return f"{median:.2f}x ({low:.2f} to {high:.2f})"


def output(command: Command, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"error: {command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def seconds(command: Command, env: Mapping[str, str] | None = None) -> float:
    started = time.perf_counter()
    output(command, env)
    return time.perf_counter() - started


def environment(folder: Path, *installing: str | Path) -> Path:
    """A clean one. Returns its Python."""
    venv.create(folder, symlinks=True)
    output([sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", *installing])
    return folder / "bin" / "python"
