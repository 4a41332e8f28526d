"""The command line of a race of layers. It starts the processes that use the GPU, and prints what they find."""

import argparse
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from layers import AnyRow, Race
from layers_trial import OURS, PREPARING, TIMING, Outcome, Trying, race_rows, warm
from workers import Ended, Worker, share_out

_MOST_PROCESSES = 16  # Each holds a layer, and its activations.
_STEPS_TO_PREPARE = 4  # Compiling all our kernels gets the patience of so many.
_MOST_CRASHES = 2  # Of a peer's route. Each costs the start of a process.


def _outcomes(race: Race, rows: Sequence[AnyRow], options: argparse.Namespace) -> Iterator[Outcome]:
    """When the process ends early, another goes on without whatever was running."""
    waiting: dict[AnyRow, dict[str, str]] = {row: {} for row in rows}
    left_out: set[str] = set()
    crashes: Counter[str] = Counter()
    to_prepare = _STEPS_TO_PREPARE * options.patience
    while waiting:
        running = None
        with closing(Worker(partial(race_rows, race, waiting, left_out, options))) as worker:
            patience = to_prepare
            while not isinstance(message := worker.receive(patience), Ended):
                if isinstance(message, Trying):
                    running = message.name
                    patience = to_prepare if running == PREPARING else options.patience
                elif isinstance(message, Outcome):
                    del waiting[message.row]
                    yield message
                else:
                    print(message, flush=True)
        if message.failure is None or not waiting:
            return
        if running is None:
            raise SystemExit(f"The race could not start: {message.failure}.")
        row = next(iter(waiting))
        if running == PREPARING or running in options.peers:
            left_out.add(running)
            print(f"Starting again without {running}: {message.failure}.", flush=True)
        elif running == TIMING:
            yield Outcome(row, failures=waiting.pop(row) | {TIMING: message.failure})
        else:  # Waiting for each row of a model that hangs would cost too much.
            crashes[running] += running in race.peer_routes(row.model, options.peers)
            for other, barred in waiting.items():
                if other == row:
                    barred[running] = message.failure
                elif message.hung and other.model == row.model:
                    barred[running] = f"left out, since it hung on {row}"
                elif crashes[running] >= _MOST_CRASHES:
                    barred[running] = f"left out, since it has ended {crashes[running]} processes"


def describe(outcome: Outcome) -> str:
    ours = outcome.ours

    def ratio(name: str) -> list[str]:
        return [f"ratio {value:.3f}"] if (value := outcome.ratio(name)) else []

    parts = [f"ours {ours[OURS]:.1f} us" if OURS in ours else "ours has no result"]
    parts += [f"{peer} {us:.1f} ({route})" for peer, (us, route) in outcome.peers.items()]
    parts += ratio(OURS)
    if outcome.floor:
        parts.append(f"floor {outcome.floor:.1f}" + (f" ({outcome.floor / ours[OURS]:.0%})" if OURS in ours else ""))
    for name, us in outcome.beside.items():
        parts.append(f"our {name} {us:.1f}" + (f" ({us / ours[OURS]:.2f} times as long)" if OURS in ours else ""))
    lines = [f"{outcome.row}: {', '.join(parts)}"]
    for name, us in ours.items():
        lines += [", ".join([f"  {name}: {us:.1f} us", *ratio(name)])] if name != OURS else []
        lines += [f"    {launch}" for launch in outcome.launches.get(name, ())]
    failures = outcome.failures
    lines += [f"  {name}: {why}" for name, why in failures.items() if name == OURS or why != failures.get(OURS)]
    return "\n".join(lines)


def _without_repeats(outcome: Outcome, told: set[str]) -> Outcome:
    """A failure's traceback is given once."""
    for name, why in outcome.failures.items():
        outcome.failures[name] = why.partition("\n")[0][:160] if why in told else why
    told.update(outcome.failures.values())
    return outcome


def summarise(outcomes: Sequence[Outcome], configs: Sequence[str], group_label: str) -> None:
    for group in dict.fromkeys(outcome.row.group for outcome in outcomes):
        members = [outcome for outcome in outcomes if outcome.row.group == group]
        for name in (OURS, *configs):
            label = group_label.format(group) + ("" if name == OURS else f" with {name}")
            ratios = [ratio for outcome in members if (ratio := outcome.ratio(name))]
            shares = [outcome.floor / outcome.ours[name] for outcome in members if name in outcome.ours]
            parts = [f"{geometric_mean(ratios):.3f}, worst {min(ratios):.3f}"] if ratios else []
            if shares:
                parts.append(f"{geometric_mean(shares):.0%} of the floor")
                print(f"{label}: {', '.join(parts)}, over {len(ratios or shares)} of {len(members)} rows")
        for name in dict.fromkeys(name for outcome in members for name in outcome.beside):
            both = [outcome for outcome in members if name in outcome.beside and OURS in outcome.ours]
            if costs := [outcome.beside[name] / outcome.ours[OURS] for outcome in both]:
                figures = f"{geometric_mean(costs):.3f} times as long, worst {max(costs):.3f}"
                print(f"{group_label.format(group)}, our {name}: {figures}, over {len(costs)} of {len(members)} rows")


def warm_peers(race: Race, rows: Sequence[AnyRow], options: argparse.Namespace) -> int:
    """Gives 1 unless every route was checked and right."""
    # Routes do not choose a kernel. Neighbours are of different models, so they seldom compile the same one.
    sizes = sorted({(row.model, row.tokens): row for row in reversed(rows)}.values(), key=lambda row: row.tokens)
    tasks = [(row, name) for row in sizes for name in race.peer_routes(row.model, options.peers)]
    start = time.monotonic()
    ended: dict[tuple[AnyRow, str], str | None] = {}
    for (row, name), failure in share_out(tasks, partial(warm, race), options.processes, options.warm):
        if failure:
            print(f"{row}: {name}: {'as above' if failure in ended.values() else failure}", flush=True)
        ended[row, name] = failure
    right = list(ended.values()).count(None)
    print(f"{right} of {len(tasks)} routes are compiled and right, after {time.monotonic() - start:.0f} s.")
    if late := [f"{name} on {row}" for row, name in tasks if (row, name) not in ended]:
        print(f"Warm again for the {len(late)} that had no time: {', '.join(late[:8])}{', ...' * (len(late) > 8)}")
    return int(right < len(tasks))


def _selected(suite: Sequence[AnyRow], words: set[str]) -> list[AnyRow]:
    """Words of one kind, such as numbers of tokens, add rows. Those of different kinds must all hold."""
    wanted = [words & set(kind) for kind in zip(*(row.traits() for row in suite), strict=True)]
    return [row for row in suite if all(not of or trait in of for trait, of in zip(row.traits(), wanted, strict=True))]


def _read_options(race: Race, description: str | None) -> tuple[argparse.Namespace, list[AnyRow]]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help="words that select them; by default all")
    parser.add_argument("--suite", type=Path, default=race.suite, help=f"a file with the columns of {race.suite.name}")
    parser.add_argument("--config", action="append", default=[], help="one of ours, to time too; may be repeated")
    parser.add_argument("--peers", default=",".join(race.peers), help="of %(default)s; or none")
    parser.add_argument("--turns", type=int, default=5, help="of which the median counts")
    parser.add_argument("--seconds", type=float, default=0, help="for which kernels at the power limit then run alone")
    parser.add_argument("--launches", action="store_true", help="print the time of each of our kernels")
    parser.add_argument("--patience", type=float, default=30, help="the seconds after which a step counts as hung")
    parser.add_argument("--warm", type=float, metavar="SECONDS", help="only compile and check the peers, for so long")
    cores = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    parser.add_argument("--processes", type=int, default=cores, help="that warm")
    options = parser.parse_intermixed_args()
    options.peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := set(options.peers) - set(race.peers):
        parser.error(f"there is no peer {unknown.pop()}. Give some of {','.join(race.peers)}, or none.")
    for name in ("turns", "processes"):
        if getattr(options, name) < 1:
            parser.error(f"--{name} is {getattr(options, name)}. Give 1 or more.")
    try:
        suite = race.rows(options.suite)
    except (OSError, KeyError, TypeError, ValueError) as failure:
        parser.error(f"{options.suite} is not a suite ({failure!r}). Give a file like {race.suite}.")
    words = dict.fromkeys(word for kind in zip(*(row.traits() for row in suite), strict=True) for word in kind)
    if unknown := set(options.rows) - set(words):
        parser.error(f"no row has {unknown.pop()}. Give some of {', '.join(words)}.")
    if not (rows := _selected(suite, set(options.rows))):
        parser.error(f"no row has all of {', '.join(options.rows)}. Give fewer of them.")
    return options, rows


def main(race: Race, description: str | None) -> int:
    """Gives 1 if a row is left without our result."""
    options, rows = _read_options(race, description)
    # Workers have process groups of their own, and would otherwise stay on the GPU after `timeout` has ended this one.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The race was told to end."))
    if options.warm is not None:
        return warm_peers(race, rows, options)
    outcomes: list[Outcome] = []
    told: set[str] = set()
    try:
        for outcome in _outcomes(race, rows, options):
            outcomes.append(_without_repeats(outcome, told))
            print(describe(outcome), flush=True)
    finally:
        summarise(outcomes, options.config, race.group_label)
    return int(any(OURS not in outcome.ours for outcome in outcomes))
