"""What a process of experts.py does on the GPU: it checks the contenders of a row, and times them."""

import math
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from statistics import mean, median
from typing import Any, NamedTuple

import experts_peers
import torch
from experts_layers import Batch, Call, Layer, Model, Route, Row, draw_batches, worst_error
from racing import Lap, run_alone, take_turns
from torch import Tensor

import kernwright as kw

DEVICE = "cuda"
OURS = "ours"
PREPARING = "preparing"
TIMING = "timing"
TOLERANCE = 0.02
FP8_TOLERANCE = 0.1  # Such a layer rounds its activations to e4m3 twice, and the reference does not.


@dataclass
class Outcome:
    row: Row
    floor: float = 0
    ours: dict[str, float] = field(default_factory=dict)  # Microseconds, for OURS and each config.
    peers: dict[str, tuple[float, str]] = field(default_factory=dict)  # Each one's best time, and that route.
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


def _our_weights(layer: Layer) -> dict[str, Any]:
    """Only MXFP4 is packed, since packing gigabytes on the host would take longer than the race."""
    both = {"gate_up": layer.gate_up, "down": layer.down}
    if layer.model.weights != "mxfp4":
        return {name: w.data for name, w in both.items()} | {f"{name}_scale": w.scale for name, w in both.items()}
    with ThreadPoolExecutor() as pool:
        return dict(zip(both, pool.map(lambda w: kw.pack_weight(*w), both.values()), strict=True))


def our_call(layer: Layer, config: str | None) -> Call:
    weights = layer.kept(_our_weights)
    return lambda batch: kw.moe(batch.x, topk_ids=batch.ids, topk_weights=batch.weights, config=config, **weights)


def _compile(layer: Layer, tokens: int, config: str | None) -> None:
    """With no routes the products have no work, so a kernel that faults does so in its own row."""
    x = torch.zeros(tokens, layer.model.hidden, dtype=torch.bfloat16, device=DEVICE)
    weights = torch.zeros(tokens, layer.model.top_k, device=DEVICE)
    our_call(layer, config)(Batch(x, torch.full_like(weights, -1, dtype=torch.int32), weights, weights))


def _compile_ours(layers: Mapping[Model, Layer], rows: Sequence[Row], configs: Sequence[str]) -> None:
    """Failures are dropped, since the race meets them again."""

    def compile_layer(layer: Layer) -> None:
        layer.kept(_our_weights)
        counts = {row.tokens for row in rows if row.model == layer.model}
        with ThreadPoolExecutor(len(counts) * (1 + len(configs))) as pool:
            for tokens in counts:
                for config in (None, *configs):
                    pool.submit(_compile, layer, tokens, config)

    with ThreadPoolExecutor(len(layers)) as pool:
        for layer in layers.values():
            pool.submit(compile_layer, layer)
    torch.cuda.synchronize()


def peer_routes(model: Model, peers: Sequence[str]) -> dict[str, Callable[[Layer, int], Call]]:
    serving = {name: peer for name in peers if model.weights in (peer := experts_peers.PEERS[name]).weights}
    return {f"{name}/{route}": make for name, peer in serving.items() for route, make in peer.routes.items()}


def _checked(route: Route, model: Model, batch: Batch, reference: Tensor) -> Call:
    call, tolerance = route(), FP8_TOLERANCE if model.fp8 else TOLERANCE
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
    row: Row, layer: Layer, peers: Sequence[str], barred: Mapping[str, str], options: Namespace
) -> Iterator[Trying | Outcome]:
    torch.cuda.empty_cache()  # The last row's graphs have left their pools behind.
    batches = draw_batches(row, DEVICE)
    reference = layer.reference(batches[0])
    outcome = Outcome(row, row.floor(mean(len(set(batch.ids.flatten().tolist())) for batch in batches)))
    ours: dict[str, Route] = {config or OURS: partial(our_call, layer, config) for config in (None, *options.config)}
    theirs: dict[str, Route] = {
        name: partial(make, layer, row.tokens) for name, make in peer_routes(row.model, peers).items()
    }
    calls, laps = {}, {}  # A lap's graph reads what its call has prepared, so the call must live as long.
    for name, route in {**ours, **theirs}.items():
        if name in barred:
            outcome.failures[name] = barred[name]
            continue
        yield Trying(name)
        try:
            calls[name] = _checked(route, row.model, batches[0], reference)
            lap = Lap(calls[name], batches)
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
        times = run_alone({name: laps[name] for name in laps if name in ours or name in best.values()}, options.seconds)
    outcome.ours = {name: times[name] for name in ours if name in times}
    outcome.peers = {peer: (times[best[peer]], best[peer].partition("/")[2]) for peer in peers if peer in best}
    if options.launches:
        outcome.launches = {name: _launches(laps[name], len(batches)) for name in outcome.ours}
    yield outcome


def race_rows(
    rows: Mapping[Row, Mapping[str, str]], left_out: set[str], options: Namespace
) -> Iterator[Trying | Outcome | str]:
    """Each row comes with the contenders that have already ended a process, and how."""
    start, peers = time.monotonic(), []
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. The race needs a Hopper.")
    layers = {model: Layer(model, DEVICE) for model in dict.fromkeys(row.model for row in rows)}
    if PREPARING not in left_out:
        yield Trying(PREPARING)
        _compile_ours(layers, list(rows), options.config)
    for name in options.peers:
        if name not in left_out and any(model.weights in experts_peers.PEERS[name].weights for model in layers):
            yield Trying(name)
            try:
                experts_peers.PEERS[name].load()
                peers.append(name)
            except Exception as failure:
                yield f"{name} is left out: {explained(failure)}"
    yield f"Prepared {len(rows)} rows in {time.monotonic() - start:.1f} s, on {torch.cuda.get_device_name()}."
    for row, barred in rows.items():
        yield Trying(TIMING)
        yield from _race(row, layers[row.model], peers, barred, options)


@lru_cache(maxsize=1)
def _latest_layer(model: Model) -> Layer:
    return Layer(model, DEVICE)


def warm(task: tuple[Row, str]) -> str | None:
    """Checks a peer's route on a row, which leaves its kernels in their cache. Gives its failure."""
    row, name = task
    try:
        layer, batch = _latest_layer(row.model), draw_batches(row, DEVICE)[0]
        make = peer_routes(row.model, list(experts_peers.PEERS))[name]
        _checked(partial(make, layer, row.tokens), row.model, batch, layer.reference(batch))
    except Exception as failure:
        _end_if_spoilt(name, explained(failure))
        return explained(failure)
    torch.cuda.empty_cache()  # All the processes share the GPU's memory.
    return None
