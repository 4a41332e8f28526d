"""Races kw.varlen_attention against the serving libraries, on steps of a server. Needs a Hopper GPU.

Each peer gets all its routes, and the best counts. Planning is not timed, since a server plans once for all layers.
"""

import argparse
import copy
import math
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import serving_peers
import torch
from racing import Lap, launch_order, run_alone, set_count, take_turns
from serving_steps import SUITE, Call, Layer, Route, Row, Step, read_suite, worst_error
from torch import Tensor

import kernwright as kw

DEVICE = "cuda"
OURS = "ours"
SCHEDULING = "scheduling"  # Ours, with the schedule made in the call.
INVARIANT = "batch-invariant"
TOLERANCE = 0.01
FP8_PEER_TOLERANCE = 0.1  # Some round the softmax's weights to e4m3, which moves each by up to a sixteenth.


class Case(NamedTuple):
    step: Step
    layer: Layer
    reference: Tensor


@dataclass
class Outcome:
    row: Row
    ours: dict[str, float] = field(default_factory=dict)  # Microseconds, for those three and each config.
    peers: dict[str, tuple[float, str]] = field(default_factory=dict)  # Each one's best time, and that route.
    failures: dict[str, str] = field(default_factory=dict)

    def ratio(self, name: str) -> float | None:
        """The best peer's time over ours."""
        return min(self.peers.values())[0] / self.ours[name] if self.peers and name in self.ours else None


def our_call(step: Step, first: Layer, config: str | None, shares_schedule: bool, invariant: bool = False) -> Call:
    row = step.row
    unit = torch.ones(1, device=step.device) if row.fp8 else None
    keywords: dict[str, Any] = {
        "kv_lens": step.kv_lens,
        "page_table": step.page_table,
        "causal": True,
        "window": row.window - 1 if row.window else None,
        "softcap": row.softcap or None,
        "k_scale": unit,
        "v_scale": unit,
        "config": config,
        "batch_invariant": invariant,
    }

    def tensors(layer: Layer) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return layer.q, layer.k.transpose(1, 2), layer.v.transpose(1, 2), step.cu_seqlens

    if shares_schedule:
        keywords["schedule"] = kw.attention_schedule(*tensors(first), sinks=first.sinks, **keywords)
    return lambda layer: kw.varlen_attention(*tensors(layer), sinks=layer.sinks, out=layer.out, **keywords)


def our_routes(step: Step, first: Layer, configs: Sequence[str], invariant: bool) -> dict[str, Route]:
    call = partial(our_call, step, first)
    routes: dict[str, Route] = {OURS: partial(call, None, True), SCHEDULING: partial(call, None, False)}
    if invariant:
        routes[INVARIANT] = partial(call, None, True, invariant=True)
    return routes | {config: partial(call, config, True) for config in configs}


def _compile(step: Step, layer: Layer, config: str | None, invariant: bool = False) -> None:
    """With no queries the kernels have no work, so one that faults does so in its own row."""
    idle = copy.copy(step)
    idle.cu_seqlens = torch.zeros_like(step.cu_seqlens)
    for shares_schedule in (False, True):
        our_call(idle, layer, config, shares_schedule, invariant)(layer)


def prepare(rows: Sequence[Row], configs: Sequence[str], invariant: bool) -> list[Case]:
    """Our kernels compile in threads meanwhile. Their failures are dropped, since the race meets them again."""
    # Most rows only wait for another's kernel, so with a thread for each core the last would start late.
    with ThreadPoolExecutor(max(len(rows), 1) * (2 + len(configs))) as pool:
        made = []
        for row in rows:
            step = Step(row, DEVICE)
            made.append((step, step.layer()))
            for config in (None, *configs):
                pool.submit(_compile, *made[-1], config)
            if invariant:
                pool.submit(_compile, *made[-1], None, invariant=True)
        return [Case(step, layer, step.reference(layer)) for step, layer in made]


def _checked_laps(
    routes: Mapping[str, Route], case: Case, launches: Sequence[Layer], tolerance: float, failures: dict[str, str]
) -> dict[str, Lap]:
    laps = {}
    for name, route in routes.items():
        try:
            call = route()
            for _ in range(2):  # A plan must survive a call.
                case.layer.out.fill_(math.nan)
                call(case.layer)
                if not (error := worst_error(case.layer.out, case.reference)) < tolerance:
                    raise ArithmeticError(f"the result has the error {error:.3g}, and the limit is {tolerance}")
            laps[name] = Lap(call, launches)
        except Exception as failure:
            failures[name] = f"{type(failure).__name__}: {failure}"[:400]
            try:
                torch.cuda.synchronize()
            except RuntimeError as fault:
                raise SystemExit(f"{case.step.row.name}: {name} has spoilt the GPU's context: {fault}") from failure
    return laps


def race(case: Case, peers: Sequence[str], options: argparse.Namespace) -> Outcome:
    row = case.step.row
    outcome, moved = Outcome(row), row.bytes_moved()
    launches = launch_order([case.layer, *(case.layer.copy() for _ in range(set_count(moved) - 1))], moved)
    ours = our_routes(case.step, case.layer, options.config, options.invariant)
    theirs = {
        f"{peer}/{name}": route for peer in peers for name, route in serving_peers.routes(peer, case.step).items()
    }
    checked = _checked_laps(ours, case, launches, TOLERANCE, outcome.failures)
    checked |= _checked_laps(theirs, case, launches, FP8_PEER_TOLERANCE if row.fp8 else TOLERANCE, outcome.failures)

    times = take_turns(checked, options.turns)
    slowest_first = sorted(times.keys() & theirs.keys(), key=times.__getitem__, reverse=True)
    best = {name.partition("/")[0]: name for name in slowest_first}
    if options.seconds and row.power_bound():
        finalists = [name for name in times if name in ours or name in best.values()]
        times = run_alone({name: checked[name] for name in finalists}, options.seconds)
    outcome.ours = {name: times[name] for name in ours if name in times}
    outcome.peers = {peer: (times[best[peer]], best[peer].partition("/")[2]) for peer in peers if peer in best}
    return outcome


def describe(outcome: Outcome) -> str:
    row, ours = outcome.row, outcome.ours

    def ratio(name: str) -> list[str]:
        return [f"ratio {value:.3f}"] if (value := outcome.ratio(name)) else []

    parts = [f"ours {ours[OURS]:.1f} us" if OURS in ours else "ours has no result"]
    parts += [f"scheduling too {ours[SCHEDULING]:.1f}"] if SCHEDULING in ours else []
    parts += [f"{INVARIANT} {ours[INVARIANT]:.1f}"] if INVARIANT in ours else []
    parts += [f"{peer} {us:.1f} ({route})" for peer, (us, route) in outcome.peers.items()]
    parts += [*ratio(OURS), f"floor {row.floor():.1f}" + (f" ({row.floor() / ours[OURS]:.0%})" if OURS in ours else "")]
    lines = [f"{row.group}/{row.name}: {', '.join(parts)}"]
    configs = [name for name in ours if name not in (OURS, SCHEDULING, INVARIANT)]
    lines += [", ".join([f"  {config}: {ours[config]:.1f} us", *ratio(config)]) for config in configs]
    failures = outcome.failures
    lines += [f"  {name}: {why}" for name, why in failures.items() if name == OURS or why != failures.get(OURS)]
    return "\n".join(lines)


def summarise(outcomes: Sequence[Outcome], configs: Sequence[str]) -> None:
    for group in dict.fromkeys(outcome.row.group for outcome in outcomes):
        members = [outcome for outcome in outcomes if outcome.row.group == group]
        for name in (OURS, *configs):
            if ratios := [ratio for outcome in members if (ratio := outcome.ratio(name))]:
                label = group if name == OURS else f"{group} with {name}"
                rows = f"{len(ratios)} of {len(members)} rows"
                print(f"{label}: {geometric_mean(ratios):.3f}, worst {min(ratios):.3f}, over {rows}")
        both = [outcome.ours for outcome in members if {OURS, INVARIANT} <= outcome.ours.keys()]
        if prices := [times[INVARIANT] / times[OURS] for times in both]:
            print(f"{group}, {INVARIANT}: {geometric_mean(prices):.3f} times as long, at worst {max(prices):.3f}")


def _read_options() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="names of rows or groups; by default all")
    parser.add_argument("--suite", type=Path, default=SUITE, help="a file with the columns of serving.csv")
    parser.add_argument("--config", action="append", default=[], help="one of ours, to time too; may be repeated")
    parser.add_argument("--invariant", action="store_true", help="time ours with batch_invariant too")
    parser.add_argument("--peers", default=",".join(serving_peers.PEERS), help="of %(default)s; or none")
    parser.add_argument("--turns", type=int, default=7, help="of which the median counts")
    parser.add_argument("--seconds", type=float, default=0, help="for which kernels at the power limit then run alone")
    options = parser.parse_intermixed_args()
    options.peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := set(options.peers) - set(serving_peers.PEERS):
        parser.error(f"there is no peer {unknown.pop()}. Give some of {','.join(serving_peers.PEERS)}, or none.")
    if options.turns < 1:
        parser.error(f"--turns is {options.turns}. Give 1 or more.")
    try:
        suite = read_suite(options.suite)
    except (OSError, KeyError, TypeError, ValueError) as failure:
        parser.error(f"{options.suite} is not a suite ({failure!r}). Give a file like {SUITE}.")
    names = dict.fromkeys([*(row.group for row in suite), *(row.name for row in suite)])
    if unknown := set(options.rows) - set(names):
        parser.error(f"there is no row or group {unknown.pop()}. Give some of {', '.join(names)}.")
    return options, [row for row in suite if not options.rows or {row.name, row.group} & set(options.rows)]


def main() -> int:
    """Gives 1 if a row is left without our result."""
    options, rows = _read_options()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU. The race needs a Hopper.")
    start = time.monotonic()
    peers = serving_peers.loadable(options.peers)
    cases = prepare(rows, options.config, options.invariant)
    seconds = time.monotonic() - start
    print(f"Prepared {len(cases)} rows in {seconds:.1f} s, on {torch.cuda.get_device_name()}.", flush=True)
    outcomes = []
    for case in cases:
        torch.cuda.empty_cache()  # The last row's graphs have left their pools behind.
        outcomes.append(race(case, peers, options))
        print(describe(outcomes[-1]), flush=True)
    summarise(outcomes, options.config)
    return int(any(OURS not in outcome.ours for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
