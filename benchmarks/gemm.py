"""Tunes each group of shapes in this folder, and races the winners against cuBLASLt. Needs a Hopper GPU."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
PROGRAM = HERE.parent / "build" / "kernwright"
KINDS = {
    "bf16": "",
    "fp8_row": "a=e4m3 scale=row",
    "fp8_block": "a=e4m3 scale=block128 trans_a_scale=1",
    "mxfp4": "a=bf16 w=mxfp4 preshuffled=1",
    "int8": "a=i8 out=i32",
}


def problems(group: str, kind: str) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in (HERE / f"{group}.txt").read_text().splitlines())
    return [f"{line} {KINDS[kind]}" for line in lines if line]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="tuning is skipped if it exists")
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--kind", choices=KINDS, default="bf16")
    options = parser.parse_intermixed_args()
    names = options.groups or ["decode", "mid", "large", *(["awkward", "other"] if options.kind == "bf16" else [])]
    groups = {name: problems(name, options.kind) for name in names}
    if not Path(options.table).exists():
        everything = [line for lines in groups.values() for line in lines]
        subprocess.run([PROGRAM, "tune", *everything, "-o", options.table], check=True, stdout=sys.stderr)
    for name, lines in groups.items():
        output = subprocess.check_output([PROGRAM, "bench", *lines, "--tables", options.table, "--json"])
        rows = [row for row in map(json.loads, output.splitlines()) if row["peer_us"]]
        ratio, problem = min((row["peer_us"] / row["us"], row["problem"]) for row in rows)
        print(
            f"{name}: {len(rows)} shapes on {rows[0]['device']}, {rows[0]['peer']}'s time / ours:",
            f"{geometric_mean(row['peer_us'] / row['us'] for row in rows):.3f},",
            f"{geometric_mean(row['peer_us'] / row['us_without_overlap'] for row in rows):.3f} without overlap;",
            f"worst {ratio:.3f} on {problem}",
            flush=True,
        )


if __name__ == "__main__":
    main()
