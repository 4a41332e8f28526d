"""Runs the built `kernwright` program."""

import ctypes
import json
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build" / "kernwright"


def rows(*arguments: object) -> list[dict[str, Any]]:
    printed = subprocess.check_output([PROGRAM, *map(str, arguments), "--json"], text=True)
    return [json.loads(line) for line in printed.splitlines()]


def use_the_mock_driver() -> None:
    """For a machine with no GPU. The library then finds tests/device/mock_cuda.c, which executes nothing."""
    ctypes.CDLL(str(ROOT / "build" / "mock_cuda" / "libcuda.so.1"))


def group(name: str) -> list[str]:
    """The problem lines of one of this folder's lists."""
    lines = (ROOT / "benchmarks" / f"{name}.txt").read_text().splitlines()
    return [problem for line in lines if (problem := line.partition("#")[0].strip())]
