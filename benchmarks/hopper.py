"""The CUDA wheel beside upstream's behaviour, which is the same wheel with its cuBLAS threshold switched off."""

import argparse
import json
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import environments
from rounds import interleave, output, ratio

_SWITCH = "GGML_CUDA_DENSE_MIN_BATCH"
_FIRST_TOKEN = "import llamawheel, sys, time; llamawheel.Model(sys.argv[1]).logits([1, 2, 3]); print(time.time())"
_MEMORY = """
import llamawheel, sys
before = llamawheel.load().device.memory_free
model = llamawheel.Model(sys.argv[1], context_size=4096)
model.logits(list(range(4000)))
print(before - llamawheel.load().device.memory_free)
"""


def bench(python: Path, model: Path, threshold: str, *arguments: str) -> dict[str, float]:
    flags = ["-m", str(model), "-fa", "on", "-r", "3", "-o", "json", *arguments]
    command = [str(python), "-m", "llamawheel", "bench", *flags]
    rows: list[dict[str, Any]] = json.loads(output(command, os.environ | {_SWITCH: threshold}))
    return {_title(row): row["avg_ts"] for row in rows}


def _title(row: dict[str, Any]) -> str:
    return f"prompt {row['n_prompt']}, micro-batch {row['n_ubatch']}" if row["n_prompt"] else "generation"


def first_token(python: Path, model: Path, cache: Path) -> float:
    started = time.time()
    return (
        float(output([python, "-c", _FIRST_TOKEN, model], os.environ | {"LLAMAWHEEL_CACHE_DIR": str(cache)})) - started
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("wheels", nargs="+", type=Path, help="the cpu, tools and CUDA wheels")
    parser.add_argument("--offline", action="store_true", help="use NVIDIA's wheels that this Python has")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threshold", action="store_true", help="only show from which batch cuBLAS wins")
    args = parser.parse_args()
    model = args.model.resolve()

    with tempfile.TemporaryDirectory() as folder:
        python = environments.install(Path(folder, "venv"), *map(Path.resolve, args.wheels), offline=args.offline)
        if args.threshold:
            sizes = ("-p", "64,96,128,192,256,512,2048", "-n", "0", "-ub", "2048")
            ours, theirs = (bench(python, model, each, *sizes) for each in ("1", "0"))
            print(*(f"{title.split()[1][:-1]}: {ours[title] / theirs[title]:.2f}x" for title in ours), sep="  ")
            return

        starts = [first_token(python, model, Path(folder, cache)) for cache in "abcc"]
        print(json.loads(output([python, "-m", "llamawheel", "devices", "--json"]))[0]["description"])
        print("first token: {:.2f}, {:.2f} and {:.2f} s with an empty cache, then {:.2f} s".format(*starts))
        used = [int(output([python, "-c", _MEMORY, model], os.environ | {_SWITCH: each})) for each in ("", "0")]
        print(f"device memory: {used[0] / 1e6:.0f} MB, and {used[1] / 1e6:.0f} MB with upstream's behaviour")
        settings = ("-p", "4096", "-n", "128", "-ub", "512,2048")
        runs = interleave({each: partial(bench, python, model, each, *settings) for each in ("", "0")}, args.rounds)
    for title in runs[""][0]:
        tuned, plain = ([each[title] for each in runs[name]] for name in ("", "0"))
        speeds = f"{statistics.median(tuned):7.0f} beside {statistics.median(plain):7.0f} tokens/s"
        print(f"{title:<32}{speeds}  {ratio(tuned, plain)}")


if __name__ == "__main__":
    main()
