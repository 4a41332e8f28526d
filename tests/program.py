"""Runs the built `kernwright` program as a user would."""

import functools
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build" / "kernwright"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "KERNWRIGHT_HIP": "none"}


def run(*arguments, status=0, env=None):
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=1800
    )
    assert done.returncode == status, done.stdout[-2000:] + done.stderr
    return done


def rows(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]


def refusal(*arguments, env=None):
    """The one line that bad input gets."""
    done = run(*arguments, status=2, env=env)
    [message] = done.stderr.splitlines()
    return message


def read_table(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_table(path, *table):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in table))
    return str(path)


def table_row(problem, config, **changes):
    row = {"format": 1, "problem": problem, "target": "sm_90a", "device": "none", "compute_units": 132, "rank": 1}
    return row | {"name": "", "config": config, "us": 10.0, "evidence": "estimated"} | changes


@functools.cache
def info():
    return rows("info")[0]
