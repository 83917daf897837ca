"""Runs pytest with a Windows Python under Wine. The arguments go to pytest."""

import subprocess
import sys
import tomllib

import wine_prefix
from llamawheel_build import paths

# Besides the builder's dependencies, what the unit tests import.
_PACKAGES = ("pytest>=9", "build>=1.2", "cibuildwheel>=4,<5", "huggingface-hub>=1.33,<3", "nox", "pip")


def main() -> int:
    project = tomllib.loads((paths.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    with wine_prefix.start_wine() as wine:
        environment = wine.prefix / "drive_c" / "tests"
        python = wine.create_environment(environment)
        wine_prefix.install_packages(environment, *project["dependencies"], *_PACKAGES)
        command = [wine.program, str(python), "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]]
        variables = wine.variables | {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as pytest:
            assert pytest.stdout
            for line in pytest.stdout:
                print(line.decode(errors="replace").rstrip(), flush=True)
    return pytest.returncode


if __name__ == "__main__":
    sys.exit(main())
