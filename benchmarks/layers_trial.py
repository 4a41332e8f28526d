"""What a process of layers_race.py does on the GPU: it checks the contenders of a row, and times them."""

import math
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from statistics import median
from typing import Any, NamedTuple

import torch
from layers import AnyLayer, AnyModel, AnyRow, Call, Race, Route, worst_error
from racing import Lap, run_alone, take_turns
from torch import Tensor

DEVICE = "cuda"
OURS = "ours"
PREPARING = "preparing"
TIMING = "timing"


@dataclass
class Outcome:
    row: AnyRow
    floor: float = 0
    ours: dict[str, float] = field(default_factory=dict)  # Microseconds, for OURS and each config.
    peers: dict[str, tuple[float, str]] = field(default_factory=dict)  # Each one's best time, and that route.
    beside: dict[str, float] = field(default_factory=dict)  # Ours on other weights of the same sizes.
    failures: dict[str, str] = field(default_factory=dict)
    launches: dict[str, list[str]] = field(default_factory=dict)

    def ratio(self, name: str) -> float | None:
        """The best peer's time over ours."""
        return min(self.peers.values())[0] / self.ours[name] if self.peers and name in self.ours else None


class Trying(NamedTuple):
    """Who is to blame if nothing more is heard: a contender, a peer that loads, PREPARING or TIMING."""

    name: str


def explained(failure: Exception) -> str:
    places = traceback.extract_tb(failure.__traceback__)[-3:]
    lines = [f"{type(failure).__name__}: {failure}"[:600].strip()]
    if not isinstance(failure, ArithmeticError):
        lines += [f"{'/'.join(place.filename.split('/')[-2:])}:{place.lineno}: {place.line}" for place in places]
    return "\n      ".join(lines)


def _end_if_spoilt(name: str, why: str) -> None:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        sys.exit(f"{name} has spoilt the GPU's context: {why}")


def _compile_ours(
    race: Race, layers: Mapping[AnyModel, AnyLayer], rows: Sequence[AnyRow], configs: Sequence[str]
) -> None:
    """Failures are dropped, since the race meets them again."""
    wanted: dict[AnyModel, set[tuple[int, str | None]]] = {model: set() for model in layers}
    for row in rows:
        wanted[row.model] |= {(row.tokens, config) for config in (None, *configs)}
        for model in race.beside(row.model).values():
            wanted[model].add((row.tokens, None))

    def compile_call(layer: AnyLayer, tokens: int, config: str | None) -> None:
        race.our_call(layer, config)(race.idle_batch(layer, tokens))

    def compile_layer(model: AnyModel) -> None:
        race.our_call(layers[model], None)  # So that the weights are packed once.
        with ThreadPoolExecutor(len(wanted[model])) as pool:
            for tokens, config in wanted[model]:
                pool.submit(compile_call, layers[model], tokens, config)

    with ThreadPoolExecutor(len(layers)) as pool:
        for model in layers:
            pool.submit(compile_layer, model)
    torch.cuda.synchronize()


def _checked(route: Route, batch: object, reference: Tensor, tolerance: float) -> Call:
    call = route()
    for _ in range(2):  # What a call leaves behind must not spoil the next.
        out = call(batch)
        error = worst_error(out, reference)
        out.fill_(math.nan)  # The next contender may get the same memory.
        if not error < tolerance:
            raise ArithmeticError(f"the result has the error {error:.3g}, and the limit is {tolerance}")
    return call


def _launches(lap: Lap, calls: int) -> list[str]:
    """Dependent launches overlap, so what a kernel costs is how much later it ends than the one before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        lap.microseconds()
    recorded = [event for event in profile.events() or () if event.device_type.name == "CUDA"]
    kernels = sorted((event.time_range.end, event.time_range.start, event.name) for event in recorded)
    period, lost = divmod(len(kernels), 2 * calls)
    if lost or not period:
        return [f"the profiler recorded {len(kernels)} kernels for {2 * calls} calls"]
    lines = []
    for first in range(period, 2 * period):
        places = range(first, len(kernels), period)
        adds = median(kernels[i][0] - kernels[i - 1][0] for i in places)
        runs = median(kernels[i][0] - kernels[i][1] for i in places)
        lines.append(f"adds {adds:7.1f} us, runs {runs:7.1f}  {kernels[first][2][:100]}")
    return lines


def _race(
    race: Race,
    row: AnyRow,
    layers: Mapping[AnyModel, AnyLayer],
    peers: Sequence[str],
    barred: Mapping[str, str],
    options: Namespace,
) -> Iterator[Trying | Outcome]:
    torch.cuda.empty_cache()  # The last row's graphs have left their pools behind.
    layer, batches = layers[row.model], race.batches(row, DEVICE)
    others = {name: layers[model] for name, model in race.beside(row.model).items()}
    references = {each: each.reference(batches[0]) for each in (layer, *others.values())}
    outcome = Outcome(row, race.floor(row, batches))
    ours: dict[str, Route] = {
        config or OURS: partial(race.our_call, layer, config) for config in (None, *options.config)
    }
    beside: dict[str, Route] = {name: partial(race.our_call, other, None) for name, other in others.items()}
    theirs: dict[str, Route] = {
        name: partial(make, layer, row.tokens) for name, make in race.peer_routes(row.model, peers).items()
    }
    laps = {}
    for name, route in {**ours, **beside, **theirs}.items():
        if name in barred:
            outcome.failures[name] = barred[name]
            continue
        yield Trying(name)
        try:
            call = _checked(route, batches[0], references[others.get(name, layer)], race.tolerance(row.model))
            lap = Lap(call, batches)
            lap.microseconds()
            laps[name] = lap
        except Exception as failure:
            outcome.failures[name] = explained(failure)
            _end_if_spoilt(name, outcome.failures[name])

    yield Trying(TIMING)
    times = take_turns(laps, options.turns)
    slowest_first = sorted(times.keys() & theirs.keys(), key=times.__getitem__, reverse=True)
    best = {name.partition("/")[0]: name for name in slowest_first}
    if options.seconds and row.power_bound():
        finalists = [name for name in laps if name not in theirs or name in best.values()]
        times = run_alone({name: laps[name] for name in finalists}, options.seconds)
    outcome.ours = {name: times[name] for name in ours if name in times}
    outcome.beside = {name: times[name] for name in beside if name in times}
    outcome.peers = {peer: (times[best[peer]], best[peer].partition("/")[2]) for peer in peers if peer in best}
    if options.launches:
        outcome.launches = {name: _launches(laps[name], len(batches)) for name in outcome.ours}
    yield outcome


def race_rows(
    race: Race, rows: Mapping[AnyRow, Mapping[str, str]], left_out: set[str], options: Namespace
) -> Iterator[Trying | Outcome | str]:
    """Each row comes with the contenders that have already ended a process, and how."""
    start, peers = time.monotonic(), []
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. The race needs a Hopper.")
    models = dict.fromkeys(model for row in rows for model in (row.model, *race.beside(row.model).values()))
    layers = {model: race.layer(model, DEVICE) for model in models}
    if PREPARING not in left_out:
        yield Trying(PREPARING)
        _compile_ours(race, layers, list(rows), options.config)
    for name in options.peers:
        if name not in left_out and any(model.weights in race.peers[name].weights for model in layers):
            yield Trying(name)
            try:
                race.peers[name].load()
                peers.append(name)
            except Exception as failure:
                yield f"{name} is left out: {explained(failure)}"
    yield f"Prepared {len(rows)} rows in {time.monotonic() - start:.1f} s, on {torch.cuda.get_device_name()}."
    for row, barred in rows.items():
        yield Trying(TIMING)
        yield from _race(race, row, layers, peers, barred, options)


@lru_cache(maxsize=1)
def _latest_layer(make: Callable[[Any, str], AnyLayer], model: AnyModel) -> AnyLayer:
    return make(model, DEVICE)


def warm(race: Race, task: tuple[AnyRow, str]) -> str | None:
    """Checks a peer's route on a row, which leaves its kernels in their cache. Gives its failure."""
    row, name = task
    try:
        layer, batch = _latest_layer(race.layer, row.model), race.batches(row, DEVICE)[0]
        make = race.peer_routes(row.model, list(race.peers))[name]
        _checked(partial(make, layer, row.tokens), batch, layer.reference(batch), race.tolerance(row.model))
    except Exception as failure:
        _end_if_spoilt(name, explained(failure))
        return explained(failure)
    torch.cuda.empty_cache()  # All the processes share the GPU's memory.
    return None
