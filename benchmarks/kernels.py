"""Tunes each group of shapes in this folder, and races the winners against cuBLASLt. Needs a Hopper GPU.

usage: kernels.py TABLE [GROUP...]

Tuning is skipped if TABLE exists.
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
PROGRAM = HERE.parent / "build" / "kernwright"


def main(table: str, *groups: str) -> None:
    files = [HERE / f"{group}.txt" for group in groups or ("decode", "mid", "large", "awkward", "other")]
    if not Path(table).exists():
        subprocess.run([PROGRAM, "tune", *files, "-o", table], check=True, stdout=sys.stderr)
    for file in files:
        lines = subprocess.check_output([PROGRAM, "bench", file, "--tables", table, "--json"]).splitlines()
        rows = [row for row in map(json.loads, lines) if row["peer_us"]]
        ratio, problem = min((row["peer_us"] / row["us"], row["problem"]) for row in rows)
        print(
            f"{file.stem}: {len(rows)} shapes on {rows[0]['device']}, {rows[0]['peer']}'s time / ours:",
            f"{geometric_mean(row['peer_us'] / row['us'] for row in rows):.3f},",
            f"{geometric_mean(row['peer_us'] / row['us_without_overlap'] for row in rows):.3f} without overlap;",
            f"worst {ratio:.3f} on {problem}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
