import json
import subprocess
from pathlib import Path

import pytest

from support.builds import fetch_upstream
from support.unpacked import machine_with


@pytest.fixture(scope="session")
def machine(tmp_path_factory, wheelhouse):
    return machine_with(tmp_path_factory.mktemp("user"), wheelhouse, "llamawheel", "llamawheel_tools")


@pytest.fixture(scope="session")
def upstream():
    """The directory of the pinned llama.cpp."""
    return fetch_upstream()


@pytest.fixture(scope="session")
def run_checks(machine):
    def run(models, prompt_length):
        """Returns what checks.py finds: for each check, each model's problem or None. It goes on after a crash."""
        results = {}
        remaining = list(map(str, models))
        while remaining:
            command = [machine.python, Path(__file__).with_name("checks.py"), str(prompt_length), *remaining]
            done = subprocess.run(command, env=machine.env, stdout=subprocess.PIPE, text=True)
            assert done.stdout, "checks.py did not start"
            for model, check, problem in map(json.loads, done.stdout.splitlines()):
                results.setdefault(check, {})[Path(model).stem] = problem
            assert done.returncode == 0 or problem, f"status {done.returncode} after {model}"
            remaining = remaining[remaining.index(model) + 1 :]
        return results

    return run
