"""The CPU kernels for MoE, KV caches, weight types and small batches, vs. upstream's and an earlier release's."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import models
from inference import measure_bandwidth
from results import Figure
from rounds import capture_output, run_interleaved
from traffic import read_traffic

CASES = ("moe", "kv", "depth", "types", "sequences", "dense")
_UPSTREAM = {"GGML_CPU_LW_KERNELS": "0"}
_DEPTH = 8192
# llama-bench would process the long prompt again in every round. A Model keeps it in its KV cache.
_AT_DEPTH = """
import llamawheel, sys, time
path, kv_type, depth = sys.argv[1], sys.argv[2], int(sys.argv[3])
model = llamawheel.Model(path, kv_type=kv_type, context_size=depth + 64)
prompt = [1000 + position % 997 for position in range(depth)]
for _ in sys.stdin:
    with model.stream(prompt, max_tokens=33, temperature=0) as stream:
        next(stream)
        started = time.perf_counter()
        list(stream)
    print((stream.reply.usage.generated - 1) / (time.perf_counter() - started), flush=True)
"""
_IN_PARALLEL = """
import llamawheel, sys, time
from concurrent.futures import ThreadPoolExecutor
count = int(sys.argv[2])
model = llamawheel.Model(sys.argv[1], parallel=count, context_size=128)
def generate(token):
    return model.generate([token], max_tokens=32, temperature=0).usage.generated
model.generate([1], max_tokens=2)
with ThreadPoolExecutor(count) as pool:
    started = time.perf_counter()
    print(sum(pool.map(generate, range(1000, 1000 + count))) / (time.perf_counter() - started))
"""

Speeds = tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class KernelBench:
    python: Path
    release_python: Path
    threads: int
    rounds: int

    def measure_moe(self, model: Path) -> Iterator[Figure]:
        runs = self._run_rounds(
            self._list_releases(model, 256, 32) | {"memory": partial(measure_bandwidth, self.threads)}
        )
        yield from _compare_phases(model.stem, runs["ours"], "the release", runs["the release"])
        gigabytes = read_traffic(model).weights / 1e9
        rates = [generation * gigabytes for _, generation in runs["ours"]]
        yield Figure("Weights read while generating", model.stem, "GB/s", rates, "memory", _take(runs["memory"], 0))

    def measure_kv_prompts(self) -> Iterator[Figure]:
        model = self._prepare_model("135M", "Q4_0")
        contenders = {}
        for kv_type in ("f16", "q8_0", "q4_0"):
            contenders[kv_type] = self._make_bench(model, 2048, 0, "-fa", "on", "-ctk", kv_type, "-ctv", kv_type)
        runs = self._run_rounds(contenders)
        for kv_type in ("q8_0", "q4_0"):
            case = f"135M, KV {kv_type}"
            yield Figure("Prompt 2048", case, "tokens/s", _take(runs[kv_type], 0), "KV f16", _take(runs["f16"], 0))

    def measure_depth(self) -> Iterator[Figure]:
        model = self._prepare_model("1B", "Q4_0")
        with self._start_at_depth(model, "q8_0") as quantized, self._start_at_depth(model, "f16") as plain:
            runs = run_interleaved({"q8_0": quantized, "f16": plain}, self.rounds)
        yield Figure(
            f"Generation at a depth of {_DEPTH}", "1B, KV q8_0", "tokens/s", runs["q8_0"], "KV f16", runs["f16"]
        )

    def measure_types(self) -> Iterator[Figure]:
        four_bits = ("IQ4_XS", "IQ4_NL", "MXFP4")
        runs = self._run_rounds(
            {kind: self._make_bench(self._prepare_model("1B", kind), 128, 32) for kind in ("Q4_0", *four_bits)}
        )
        for kind in four_bits:
            yield from _compare_phases(f"1B {kind}", runs[kind], "Q4_0", runs["Q4_0"])
        for kind in ("Q2_K", "Q3_K", "BF16"):
            bench = partial(self._make_bench, self._prepare_model("1B", kind), 128, 8)
            runs = self._run_rounds({"ours": bench(), "upstream": bench(variables=_UPSTREAM)})
            yield from _compare_phases(f"1B {kind}", runs["ours"], "upstream", runs["upstream"])

    def measure_sequences(self) -> Iterator[Figure]:
        model = self._prepare_model("1B", "Q4_K_M")

        def run_batched(count: int) -> Speeds:
            return (float(capture_output([self.python, "-c", _IN_PARALLEL, model, str(count)])),)

        runs = self._run_rounds({str(count): partial(run_batched, count) for count in (1, 2, 4, 8)})
        for count in ("2", "4", "8"):
            yield Figure(
                f"{count} sequences", "1B Q4_K_M", "tokens/s", _take(runs[count], 0), "one", _take(runs["1"], 0)
            )

    def measure_dense(self, size: str, kind: str, prompt: int, generated: int) -> Iterator[Figure]:
        runs = self._run_rounds(self._list_releases(self._prepare_model(size, kind), prompt, generated))
        yield from _compare_phases(f"{size} {kind}", runs["ours"], "the release", runs["the release"])

    def _prepare_model(self, size: str, kind: str) -> Path:
        return models.prepare_model(size, kind, [self.python, "-m", "llamawheel", "quantize"])

    def _run_rounds(self, contenders: dict[str, Callable[[], Speeds]]) -> dict[str, list[Speeds]]:
        return run_interleaved(contenders, self.rounds, warm_up=False)  # the programs warm up by themselves

    def _list_releases(self, model: Path, prompt: int, generated: int) -> dict[str, Callable[[], Speeds]]:
        bench = partial(self._make_bench, model, prompt, generated)
        return {"ours": bench(), "the release": bench(python=self.release_python)}

    def _make_bench(
        self,
        model: Path,
        prompt: int,
        generated: int,
        *flags: str,
        python: Path | None = None,
        variables: dict[str, str] | None = None,
    ) -> Callable[[], Speeds]:
        sizes = ["-p", str(prompt), "-n", str(generated), "-r", "1", "-t", str(self.threads)]
        command = [
            str(python or self.python),
            "-m",
            "llamawheel",
            "bench",
            "-m",
            str(model),
            *sizes,
            *flags,
            "-o",
            "json",
        ]
        env = os.environ | (variables or {})
        return lambda: tuple(row["avg_ts"] for row in json.loads(capture_output(command, env)))

    @contextlib.contextmanager
    def _start_at_depth(self, model: Path, kv_type: str) -> Iterator[Callable[[], float]]:
        command = [str(self.python), "-c", _AT_DEPTH, str(model), kv_type, str(_DEPTH)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

            def generate() -> float:
                assert child.stdout
                print(file=child.stdin, flush=True)
                return float(child.stdout.readline())

            yield generate


def _take(runs: Sequence[Speeds], column: int) -> list[float]:
    return [run[column] for run in runs]


def _compare_phases(case: str, ours: Sequence[Speeds], baseline: str, theirs: Sequence[Speeds]) -> Iterator[Figure]:
    for column, measure in enumerate(("Prompt", "Generation")):
        yield Figure(measure, case, "tokens/s", _take(ours, column), baseline, _take(theirs, column))
