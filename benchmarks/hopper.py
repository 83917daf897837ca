"""The CUDA wheel vs. upstream's kernels, which are the same wheel with llamawheel's switched off."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import environments
from rounds import Command, capture_output, format_ratio, run_interleaved
from traffic import Traffic, read_traffic

CASES = ("decode", "prefill", "depth", "sequences", "model", "start", "threshold")
_THRESHOLD = "GGML_CUDA_DENSE_MIN_BATCH"
_UPSTREAM = {"GGML_CUDA_LW_KERNELS": "0"}
_TOKENS = 128
_DEPTH = 16384
_FIRST_TOKEN = "import llamawheel, sys, time; llamawheel.Model(sys.argv[1]).logits([1, 2, 3]); print(time.time())"
_MEMORY = """
import llamawheel, sys
before = llamawheel.load().device.memory_free
model = llamawheel.Model(sys.argv[1], context_size=4096)
model.generate(list(range(4000)), max_tokens=8)
print(before - llamawheel.load().device.memory_free)
"""
_THROUGH_MODEL = f"""
import llamawheel, statistics, sys, time
model = llamawheel.Model(sys.argv[1], context_size=4096)
def generate(seed):
    started = time.perf_counter()
    reply = model.generate([1000 + seed], max_tokens={_TOKENS}, seed=seed)
    return reply.usage.generated / (time.perf_counter() - started)
generate(0)
print(statistics.mean(generate(seed) for seed in (1, 2, 3)))
"""
# The tools wheel has llama-batched-bench, but `llamawheel` has no command for it.
_BATCHED_BENCH = """
import os, sys
from llamawheel._bridges import tools
launch = tools.prepare_launch("batched-bench", sys.argv[1:])
os.execve(launch.command[0], launch.command, launch.environ)
"""

Variables = dict[str, str]
Speeds = dict[str, float]  # tokens per second, by title


def read_bench_rows(python: Path, model: Path, variables: Variables, *arguments: str) -> list[dict[str, Any]]:
    """Runs llama-bench with these environment variables, and returns a row for each test."""
    return list(
        json.loads(_run_tool([python, "-m", "llamawheel", "bench"], model, variables, "-o", "json", *arguments))
    )


def _run_tool(tool: Command, model: Path, variables: Variables, *arguments: str) -> str:
    return capture_output([*tool, "-m", model, "-fa", "on", *arguments], os.environ | variables)


@dataclass
class Subject:
    python: Path
    model: Path
    traffic: Traffic
    bandwidth: float
    rounds: int

    def run_bench(self, variables: Variables, *arguments: str) -> Speeds:
        rows = read_bench_rows(self.python, self.model, variables, *arguments)
        return {_format_title(row): row["avg_ts"] for row in rows}

    def run_sequences(self, variables: Variables) -> Speeds:
        """Each number of sequences runs twice, and the first time loads its kernels."""
        sizes = ("-npp", "32", "-ntg", str(_TOKENS), "-npl", "2,4,8,2,4,8", "-c", "2048")
        printed = _run_tool(
            [self.python, "-c", _BATCHED_BENCH], self.model, variables, *sizes, "--output-format", "jsonl"
        )
        rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        return {f"decode, {row['pl']} sequences": row["speed_tg"] for row in rows}

    def run_script(self, script: str, variables: Variables) -> float:
        return float(capture_output([self.python, "-c", script, self.model], os.environ | variables))

    def print_speeds(self, cases: list[str]) -> None:
        """Prints one row for each speed that the cases ask for."""
        decode = ("-n", str(_TOKENS))
        if "decode" in cases or "prefill" in cases:
            prompt = "4096" if "prefill" in cases else "0"
            sizes = ("-p", prompt, *(decode if "decode" in cases else ("-n", "0")), "-ub", "2048", "-r", "3")
            self._compare_with_upstream(lambda variables: self.run_bench(variables, *sizes))
        if "depth" in cases:
            at_depth = ("-p", "0", *decode, "-d", str(_DEPTH), "-ub", "2048", "-r", "1")
            self._compare_with_upstream(lambda variables: self.run_bench(variables, *at_depth))
        if "sequences" in cases:
            self._compare_with_upstream(self.run_sequences)
        if "model" in cases:
            title = "Model, against bench"
            self._compare(
                lambda: {title: self.run_script(_THROUGH_MODEL, {})},
                lambda: {title: self.run_bench({}, "-p", "0", *decode, "-r", "3")["decode"]},
            )

    def print_threshold_sweep(self) -> None:
        """Prints the speedup of cuBLAS at each batch size."""
        sizes = ("-p", "64,96,128,192,256,512,2048", "-n", "0", "-ub", "2048", "-r", "3")
        always, never = (self.run_bench({_THRESHOLD: threshold}, *sizes) for threshold in "10")
        print(*(f"{title}: {always[title] / never[title]:.2f}x" for title in always), sep="\n")

    def print_start_and_vram(self) -> None:
        with tempfile.TemporaryDirectory() as directory:
            # The last run reuses the cache of the one before it.
            starts = [self._time_first_token(Path(directory, cache)) for cache in "abcc"]
        print("first token: {:.2f}, {:.2f} and {:.2f} s with an empty cache, then {:.2f} s".format(*starts))
        ours, theirs = (self.run_script(_MEMORY, variables) / 1e6 for variables in ({}, _UPSTREAM))
        print(f"VRAM: {ours:.0f} MB, and {theirs:.0f} MB with upstream's kernels")

    def _time_first_token(self, cache: Path) -> float:
        started = time.time()
        return self.run_script(_FIRST_TOKEN, {"LLAMAWHEEL_CACHE_DIR": str(cache)}) - started

    def _compare_with_upstream(self, run: Callable[[Variables], Speeds]) -> None:
        self._compare(partial(run, {}), partial(run, _UPSTREAM))

    def _compare(self, run_ours: Callable[[], Speeds], run_theirs: Callable[[], Speeds]) -> None:
        runs = run_interleaved({"ours": run_ours, "theirs": run_theirs}, self.rounds, warm_up=False)
        for title in runs["ours"][0]:
            ours, theirs = ([run[title] for run in runs[name]] for name in ("ours", "theirs"))
            medians = statistics.median(ours), statistics.median(theirs)
            speeds = "{:7.0f} vs. {:7.0f} tokens/s".format(*medians)
            print(f"{title:<26}{speeds}  {format_ratio(ours, theirs)}{self._format_shares(title, medians)}", flush=True)

    def _format_shares(self, title: str, speeds: tuple[float, float]) -> str:
        """The sequences of a batch share one pass over the weights, which holds for a dense model."""
        if title.startswith("prefill"):
            return ""
        sequences = int(title.split()[1]) if title.endswith("sequences") else 1
        depth = _TOKENS / 2 + (_DEPTH if title.endswith("depth") else 0)
        token_bytes = self.traffic.count_bytes(depth * sequences) / sequences
        return "  {:.0%} vs. {:.0%} of the bandwidth".format(*(each * token_bytes / self.bandwidth for each in speeds))


def _format_title(row: dict[str, Any]) -> str:
    return f"prefill of {row['n_prompt']}" if row["n_prompt"] else "decode at depth" if row["n_depth"] else "decode"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="GGUF models, and the cpu, tools and CUDA wheels")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES[:-1]))
    parser.add_argument("--offline", action="store_true", help="use NVIDIA's wheels that this Python has")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    wheels = [file.resolve() for file in args.files if file.suffix == ".whl"]
    models = [file.resolve() for file in args.files if file.suffix != ".whl"]

    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor() as pool:
        pending_traffic = pool.map(read_traffic, models)
        python = environments.install_wheels(Path(directory, "venv"), *wheels, offline=args.offline)
        device = json.loads(capture_output([python, "-m", "llamawheel", "devices", "--json"]))[0]["description"]
        traffic = list(pending_traffic)
        bandwidth = float(capture_output([sys.executable, Path(__file__).with_name("vram_bandwidth.py")]))
        print(f"{device}, which reads {bandwidth / 1e12:.2f} TB/s")
        for model, model_traffic in zip(models, traffic, strict=True):
            print(model.name)
            subject = Subject(python, model, model_traffic, bandwidth, args.rounds)
            subject.print_speeds(args.cases)
            if "start" in args.cases:
                subject.print_start_and_vram()
            if "threshold" in args.cases:
                subject.print_threshold_sweep()


if __name__ == "__main__":
    main()
