"""The sycl-nvidia wheel vs. upstream's CUDA kernels, on one GPU."""

import argparse
import json
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import environments
from hopper import read_bench_rows
from rounds import capture_output, format_ratio, run_interleaved

_SETTINGS = ("-p", "4096", "-n", "128", "-ub", "512,2048")
_UPSTREAM_CUDA = {"LLAMAWHEEL_BACKEND": "cuda", "GGML_CUDA_LW_KERNELS": "0"}
_SYCL = {"LLAMAWHEEL_BACKEND": "sycl"}


def compare_backends(python: Path, model: Path, rounds: int) -> None:
    contenders = {
        "sycl": partial(run_bench, python, model, _SYCL, *_SETTINGS),
        "cuda": partial(run_bench, python, model, _UPSTREAM_CUDA, *_SETTINGS),
    }
    # llama-bench warms up by itself.
    runs = run_interleaved(contenders, rounds, warm_up=False)
    print(model.name)
    for title in runs["sycl"][0]:
        sycl = [run[title] for run in runs["sycl"]]
        cuda = [run[title] for run in runs["cuda"]]
        speeds = f"{statistics.median(sycl):7.0f} vs. {statistics.median(cuda):7.0f} tokens/s"
        print(f"  {title:<32}{speeds}  {format_ratio(sycl, cuda)}", flush=True)


def run_bench(python: Path, model: Path, variables: dict[str, str], *arguments: str) -> dict[str, float]:
    """Returns the tokens per second of each test."""
    rows = read_bench_rows(python, model, variables, "-r", "3", *arguments)
    return {
        f"prompt {row['n_prompt']}, micro-batch {row['n_ubatch']}" if row["n_prompt"] else "generation": row["avg_ts"]
        for row in rows
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheelhouse", type=Path, help="a directory with the cpu, tools, sycl-nvidia and cuda13 wheels")
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--offline", action="store_true", help="use the vendors' wheels that this Python has")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        wheels = args.wheelhouse.resolve().glob("*.whl")
        python = environments.install_wheels(Path(directory, "venv"), *wheels, offline=args.offline)
        devices = json.loads(capture_output([python, "-m", "llamawheel", "devices", "--json"], os.environ | _SYCL))
        print(devices[0]["description"])
        for model in args.models:
            compare_backends(python, model.resolve(), args.rounds)


if __name__ == "__main__":
    main()
