"""Tunes each group of shapes in this folder, and races the winners against cuBLASLt. Needs a Hopper GPU."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from program import group, rows
from suites import GEMM_KEYS

KINDS = GEMM_KEYS | {"int8": "a=i8 out=i32"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="tuning is skipped if it exists")
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--kind", choices=KINDS, default="bf16")
    options = parser.parse_intermixed_args()
    names = options.groups or ["decode", "mid", "large", *(["awkward", "other"] if options.kind == "bf16" else [])]
    groups = {name: [f"{line} {KINDS[options.kind]}" for line in group(name)] for name in names}
    if not Path(options.table).exists():
        everything = [line for lines in groups.values() for line in lines]
        rows("tune", *everything, "-o", options.table)
    for name, lines in groups.items():
        raced = [row for row in rows("bench", *lines, "--tables", options.table) if row["peer_us"]]
        ratio, problem = min((row["peer_us"] / row["us"], row["problem"]) for row in raced)
        print(
            f"{name}: {len(raced)} shapes on {raced[0]['device']}, {raced[0]['peer']}'s time / ours:",
            f"{geometric_mean(row['peer_us'] / row['us'] for row in raced):.3f},",
            f"{geometric_mean(row['peer_us'] / row['us_without_overlap'] for row in raced):.3f} without overlap;",
            f"worst {ratio:.3f} on {problem}",
            flush=True,
        )


if __name__ == "__main__":
    main()
