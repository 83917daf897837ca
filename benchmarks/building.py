"""What the builder costs: the full core in CPU seconds, and an index as it grows."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import upstream_build
from llamawheel_build.host.machine import detect_host
from results import Figure
from rounds import Usage, measure_usage, run_interleaved
from support.builds import copy_checkout, write_patched_recipe
from support.shelves import hollow_wheel

# The slowest file of libllama to compile, and the slowest of all: the CPU variants compile it six times.
_CHANGED = ("src/llama-model.cpp", "ggml/src/ggml-cpu/ops.cpp")
_INDEX_WHEELS = 30


class Checkout:
    """A copy of the builder with a cache of its own, in which only the compilers and the source are there already."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.cache = copy_checkout(directory), directory / "cache"
        self.cache.mkdir()
        for name in ("toolchain", "source"):
            (self.cache / name).symlink_to(detect_host().cache / name)

    def run(self, *arguments: str | Path) -> Usage:
        variables = {"PYTHONPATH": str(self.directory / "build_backend"), "LLAMAWHEEL_BUILD_CACHE_DIR": str(self.cache)}
        return measure_usage([sys.executable, "-P", "-m", "llamawheel_build", *arguments], os.environ | variables)

    def build(self, recipe: str | Path = "cpu") -> tuple[Usage, bytes]:
        usage = self.run("build", recipe, "--out", self.directory / "wheelhouse")
        return usage, Path(usage.output.strip()).read_bytes()

    def build_with_change(self, name: str) -> Usage:
        """Builds with a function added to one file, since ccache might see through a comment."""
        before = (upstream_build.fetch_source() / name).read_text("utf-8")
        after = before + "int changed_for_the_benchmark() { return 1; }\n"
        usage, _ = self.build(write_patched_recipe(self.directory, "cpu", name, before, after))
        return usage


def measure_core_build(directory: Path) -> Iterator[Figure]:
    """Measures cold builds and rebuilds. Upstream's build runs between our two cold ones, which must be identical."""
    upstream_build.fetch_source()  # fetches what a Checkout takes for granted
    first, second, third = (Checkout(directory / name) for name in ("first", "the second/one", "third"))
    cold, wheel = first.build()
    theirs = upstream_build.time_all_variants(directory / "upstream")
    again, second_wheel = second.build()
    yield Figure("Cold build", "", "CPU s", [cold.cpu_seconds, again.cpu_seconds], "upstream", [theirs] * 2)

    def compare_with_cold(case: str, usage: Usage) -> Figure:
        return Figure("Rebuild", case, "CPU s", [usage.cpu_seconds], "cold", [cold.cpu_seconds])

    yield Figure(
        "Rebuild", "nothing changed", "s", [first.build()[0].seconds for _ in range(3)], "cold", [cold.seconds] * 3
    )
    shutil.copytree(first.cache / "ccache", third.cache / "ccache")
    warm, cached_wheel = third.build()
    yield compare_with_cold("warm ccache", warm)
    if not wheel == second_wheel == cached_wheel:
        sys.exit(f"error: the builds under {directory} differ")
    print("two cold builds and a cached one, each in its own directory, gave the same bytes")
    for checkout, name in zip((first, second), _CHANGED, strict=True):
        yield compare_with_cold(Path(name).name, checkout.build_with_change(name))


def measure_index(directory: Path, rounds: int) -> Iterator[Figure]:
    """Measures how the time and memory of `index` grow with ten times the wheels."""
    checkout = Checkout(directory / "indexer")
    wheel = hollow_wheel(directory, "rpc", padding=2_000_000)

    def index_wheels(count: int) -> Usage:
        wheelhouse = directory / "wheelhouse"
        shutil.rmtree(wheelhouse, ignore_errors=True)
        for number in range(count):
            (wheelhouse / f"release-{number}").mkdir(parents=True)
            os.link(wheel, wheelhouse / f"release-{number}" / wheel.name)
        return checkout.run("index", wheelhouse)

    runs = run_interleaved(
        {"few": lambda: index_wheels(_INDEX_WHEELS), "many": lambda: index_wheels(10 * _INDEX_WHEELS)}, rounds
    )
    baseline = f"{_INDEX_WHEELS} wheels"
    many = [run.seconds for run in runs["many"]]
    few = [run.seconds for run in runs["few"]]
    yield Figure("Time for ten times the wheels", "index", "s", many, baseline, few)
    many = [run.peak_bytes / 1e6 for run in runs["many"]]
    few = [run.peak_bytes / 1e6 for run in runs["few"]]
    yield Figure("Memory for ten times the wheels", "index", "MB", many, baseline, few)
