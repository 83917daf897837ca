"""Clean environments with our wheels in them. Ours are named by path, so nothing of our name comes from an index."""

import site
import sys
import venv
from pathlib import Path

from bootstrap import run


def install(folder: Path, *wheels: Path | str, offline: bool = False) -> Path:
    """Returns the environment's Python. An `offline` one finds the vendors' wheels where this Python does."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    if offline:
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--python", str(python)]
        run([*pip, "install", "--no-index", "--no-deps", *wheels])
        (next(folder.glob("lib/*/site-packages")) / "vendors.pth").write_text("\n".join(site.getsitepackages()))
    else:
        run([sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", python, *wheels])
    return python
