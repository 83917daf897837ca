"""Builds a wheel for this machine, installs it in a clean environment, and has SmolLM2 write a few lines."""

import shlex
import sys
from pathlib import Path

from bootstrap import ROOT, environment, run

QUESTION = "Why is the sky blue? Answer briefly."


def main() -> None:
    python = environment("demo")
    wheelhouse, clean = ROOT / "wheelhouse" / "demo", ROOT / "wheelhouse" / "demo" / "venv"
    model = run([python, ROOT / "scripts" / "smollm.py"], capture=True)
    build = ["build", "cpu", "-o", "cpu_variants=native", "--out", str(wheelhouse)]
    wheel = run([python, "-m", "llamawheel_build", *build], capture=True)

    run([sys.executable, "-m", "venv", "--clear", "--without-pip", clean])
    install = ["install", "--quiet", "--disable-pip-version-check", "--no-index", wheel]
    run([python, "-m", "pip", "--python", clean / "bin" / "python", *install])
    show(clean / "bin" / "llamawheel", "devices")
    show(clean / "bin" / "llamawheel", "run", model, QUESTION, "--chat", "--temperature", "0", "-n", "96")


def show(program: Path, *arguments: str) -> None:
    print(f"\n$ {shlex.join([str(program.relative_to(ROOT)), *arguments])}", flush=True)
    run([program, *arguments])


if __name__ == "__main__":
    main()
