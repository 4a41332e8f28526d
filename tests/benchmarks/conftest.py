import importlib
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from program import ROOT

# The benchmarks have a `program` of their own, which the tests' hides. So the one function that they need is lent.
sys.path.append(str(ROOT / "benchmarks"))
with mock.patch("program.group", runpy.run_path(ROOT / "benchmarks" / "program.py")["group"], create=True):
    importlib.import_module("suites")


@pytest.fixture
def start_race(tmp_path):
    """A race of layers forks, so it gets an interpreter with no threads."""

    def start(race, suite, *arguments):
        (tmp_path / "tiny.csv").write_text(suite)
        script, paths = Path(__file__).with_name("scripted_race.py"), [str(ROOT / "benchmarks"), str(ROOT / "python")]
        return subprocess.Popen(
            [sys.executable, script, race, "--suite", tmp_path / "tiny.csv", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


@pytest.fixture
def run_race(start_race):
    """Gives the exit status and the lines printed."""

    def run(*arguments):
        process = start_race(*arguments)
        printed, _ = process.communicate()
        return process.returncode, printed

    return run
