"""Races Kernwright against cuBLASLt, PyTorch, Triton, cuDNN, FlashAttention and the specialists. Needs a Hopper GPU.

Each problem adds a row to the output, and a second run goes on where the first stopped. summary.py reads the rows.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import results
import suites


def _names(known: Sequence[str], text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in known]:
        raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}. Give some of {','.join(known)}.")
    return text.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, known in (("--kinds", suites.KINDS), ("--groups", suites.GROUPS)):
        parser.add_argument(option, type=partial(_names, known), default=known, help=f"of {','.join(known)}")
    parser.add_argument("--only", action="append", default=[], metavar="TEXT", help="in a problem's line; may repeat")
    parser.add_argument("--tables", nargs="+", metavar="FILE", help="in place of KERNWRIGHT_TABLES")
    parser.add_argument("--seconds", type=float, default=1.5, help="for which a large or prefill kernel runs alone")
    parser.add_argument("--stop-after", type=float, metavar="SECONDS", help="start no problem later than this")
    parser.add_argument(
        "--no-peers", dest="peers", action="store_false", help="for the price of batch invariance alone"
    )
    parser.add_argument("--list", action="store_true", help="print the problems, for kernwright tune, and stop")
    parser.add_argument("--prepare", action="store_true", help="first compile every kernel, in parallel")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE")
    return parser


def _described(result: results.Result) -> str:
    peer, ratio = result.best_peer, result.ratio()
    words = [f"{name} {result.us[name]:.2f} us" for name in (results.OURS, peer) if name in result.us]
    words += [f"{ratio:.3f}" if ratio else "no ratio", f"source {result.source}"]
    failures = (f"\n  {name}: {' '.join(message.split())[:150]}" for name, message in result.failures.items())
    return f"{result.problem}: {', '.join(words)}{''.join(failures)}"


def _race(problems: Sequence[suites.Problem], options: argparse.Namespace, deadline: float) -> int:
    import contest
    import ours

    setup, choices = contest.setup(), ours.choices(problems)
    raced = failed = 0
    # Sustained turns come last, since they heat the card.
    for problem in sorted(problems, key=lambda problem: problem.power_bound):
        if (start := time.monotonic()) > deadline:
            break
        result = contest.race(problem, choices[problem], options.seconds, options.peers)
        result.setup = setup
        results.append(options.output, result)
        print(f"[{time.monotonic() - start:.1f} s] {_described(result)}", flush=True)
        raced += 1
        failed += any(name in result.failures for name in results.ALL_OURS)
    print(f"Raced {raced} problems, and ours failed on {failed}. {len(problems) - raced} are left.")
    return 1 if failed else 0


def main() -> int:
    start, parser = time.monotonic(), _parser()
    options = parser.parse_args()
    problems = suites.select(options.kinds, options.groups, options.only)
    if not problems:
        parser.error("no problem fits --kinds, --groups and --only. See them all with --list alone.")
    if options.list:
        print(*(problem.line for problem in problems), sep="\n")
        return 0
    if not options.output and not options.prepare:
        parser.error("there is nothing to do. Give -o FILE, --prepare or --list.")
    if options.tables:
        os.environ["KERNWRIGHT_TABLES"] = ":".join(options.tables)

    finished = results.finished(options.output) if options.output else set()
    problems = [problem for problem in problems if problem.line not in finished]
    if not problems:
        print(f"{options.output} holds every problem already.")
        return 0
    if options.prepare:
        from prepare import prepare

        prepare(problems, options.peers)
    if not options.output:
        return 0
    deadline = float("inf") if options.stop_after is None else start + options.stop_after
    return _race(problems, options, deadline)


if __name__ == "__main__":
    sys.exit(main())
