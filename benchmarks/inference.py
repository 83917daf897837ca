"""Tokens a second on the CPU, beside upstream's own build and xllamacpp, with SmolLM2-135M in Q4_0."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import smollm
import upstream_build
from rounds import Command, environment, interleave, output, ratio

PEER = "xllamacpp==2026.10.*"
PROMPT, GENERATED, REPEATS = 256, 64, 3

# Its own server's timings, which leave out all that is not llama.cpp.
_PEER_RUN = """
import json, os, statistics, sys, xllamacpp
path, (threads, prompt, generated, repeats) = sys.argv[1], map(int, sys.argv[2:])
params = xllamacpp.CommonParams()
params.model.path, params.n_ctx, params.n_parallel = path, 512, 1
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
server = xllamacpp.Server(params)
def speed(key, tokens, count):
    request = dict(prompt=list(range(1000, 1000 + tokens)), max_tokens=count, temperature=0, ignore_eos=True)
    runs = [server.handle_completions(request | dict(cache_prompt=False))["timings"][key] for _ in range(repeats + 1)]
    return statistics.mean(runs[1:])
speeds = [speed("prompt_per_second", prompt, 1), speed("predicted_per_second", 1, generated)]
print("\\n" + json.dumps(speeds), flush=True)
os._exit(0)
"""


def bench(program: Command, model: Path, threads: int) -> list[float]:
    sizes = ["-p", str(PROMPT), "-n", str(GENERATED), "-r", str(REPEATS)]
    return [
        row["avg_ts"] for row in json.loads(output([*program, "-m", model, "-t", str(threads), *sizes, "-o", "json"]))
    ]


def peer(python: Path, model: Path, threads: int) -> list[float]:
    printed = output([python, "-c", _PEER_RUN, model, *map(str, (threads, PROMPT, GENERATED, REPEATS))])
    return list(json.loads(printed.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheelhouse", type=Path, help="with the cpu and tools wheels")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    model, theirs = smollm.model("Q4_0"), upstream_build.llama_bench()

    with tempfile.TemporaryDirectory() as folder:
        ours = environment(Path(folder, "ours"), "--no-index", "--find-links", args.wheelhouse, "llamawheel[tools]")
        other = environment(Path(folder, "peer"), PEER)
        report = json.loads(output([ours, "-m", "llamawheel", "doctor", "--json"]))
        device, threads = report["selected"], report["host"]["threads"]
        contenders = {
            "llamawheel": lambda: bench([ours, "-m", "llamawheel", "bench"], model, threads),
            "upstream": lambda: bench([theirs], model, threads),
            "xllamacpp": lambda: peer(other, model, threads),
        }
        results = interleave(contenders, args.rounds)

    vnni = "with" if "avx512_vnni" in device["capabilities"] else "without"
    print(f"{device['description']} {vnni} AVX-512 VNNI, {device['variant']} kernels, {threads} threads")
    for column, title in enumerate((f"prompt of {PROMPT}", f"generating {GENERATED}")):
        speeds = {name: [row[column] for row in rows] for name, rows in results.items()}
        print(f"\n{title}")
        for name, values in speeds.items():
            versus = "" if name == "llamawheel" else f"   llamawheel is {ratio(speeds['llamawheel'], values)}"
            print(f"  {name:<12}{statistics.median(values):7.0f} tokens/s{versus}")


if __name__ == "__main__":
    main()
