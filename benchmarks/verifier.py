"""Times the verifier on one core, over every candidate for the shapes in this folder. Needs no GPU."""

import json
import os
import re
import resource
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

from program import PROGRAM, ROOT


def verify(*arguments: str | Path) -> list[dict[str, Any]]:
    command = [PROGRAM, "verify", "--no-cache", "--json", *arguments]
    lines = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=False).stdout.splitlines()
    rows = [json.loads(line) for line in lines]
    if failed := [row for row in rows if row["verdict"] == "FAIL"]:
        raise SystemExit(f"a kernel fails: {failed[0]}")
    return [row for row in rows if row["verdict"] == "PASS"]


def ten_times(problem: str) -> str:
    """Each of M, N and K grows tenfold. A size keeps its remainder by 8, and so its kernel."""
    return re.sub(
        r"\b([mnk])=(\d+)", lambda size: f"{size[1]}={int(size[2]) * 10 // 8 * 8 + int(size[2]) % 8}", problem
    )


def growth(row: dict[str, Any]) -> float | None:
    """None if the config cannot serve the larger problem."""
    runs = [verify(problem, "--config", row["config"]) for problem in (row["problem"], ten_times(row["problem"]))]
    times = [float(run[0]["hazard_ms"] + run[0]["numeric_ms"]) for run in runs if run]
    return times[1] / times[0] if len(times) == 2 else None


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    files = [ROOT / "benchmarks" / f"{group}.txt" for group in ("decode", "mid", "large", "awkward")]
    rows = verify("--all", *files)
    for key in ("hazard_ms", "numeric_ms"):
        times = [row[key] for row in rows]
        print(f"{key}: median {median(times):.1f}, most {max(times):.0f}, over {len(rows)} candidates")
    ratios = [ratio for row in verify(*files) if (ratio := growth(row))]
    print(
        f"time at ten times M, N and K: median {median(ratios):.2f}, most {max(ratios):.2f}, over {len(ratios)} shapes"
    )
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
