"""Times PyTorch calls against each other, by the method of docs/performance.md."""

import functools
import random
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any, TypeVar

import torch

Operands = TypeVar("Operands")

_ROTATED_BYTES = 200 * 2**20  # Four times an H100's L2.
_MOST_SETS = 64
_LAP_BYTES = 4 * _ROTATED_BYTES


def set_count(bytes_in_set: int) -> int:
    """Enough sets of operands that a launch finds nothing of its own in L2."""
    return min(max(-(-_ROTATED_BYTES // bytes_in_set), 2), _MOST_SETS)


def launch_order(sets: Sequence[Operands], bytes_in_set: int) -> list[Operands]:
    """Short kernels go through the sets several times, so that the start of a graph adds little to each."""
    return list(sets) * min(-(-_LAP_BYTES // (bytes_in_set * len(sets))), 4)


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


class Lap:
    """A graph with one launch for each of `launches`."""

    def __init__(self, contender: Callable[[Operands], object], launches: Sequence[Operands]) -> None:
        self._count = len(launches)
        self._owners = contender, launches  # Of the memory whose addresses the graph holds.
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # torch.cuda.graph would empty the allocator's cache each time, which takes longer than a small race.
        with torch.cuda.stream(_capture_stream()):
            contender(launches[0])  # Libraries set up a workspace for each stream, which must not be the graph's.
            torch.cuda.synchronize()
            self._graph.capture_begin()
            try:
                for operands in launches:
                    contender(operands)
            finally:
                self._graph.capture_end()
        torch.cuda.synchronize()

    def microseconds(self, laps: int = 1, untimed: int = 1) -> float:
        """Of one launch. The `untimed` laps go first."""
        marks: list[Any] = [torch.cuda.Event(enable_timing=True) for _ in range(2)]  # type: ignore[no-untyped-call]
        for mark, count in zip(marks, (untimed, laps), strict=True):
            for _ in range(count):
                self._graph.replay()
            mark.record()
        marks[1].synchronize()
        return float(marks[0].elapsed_time(marks[1])) * 1000 / laps / self._count

    def sustained(self, seconds: float) -> float:
        """The last two thirds are timed. The card's clock swings about the power limit with a period near 1 s."""
        third = max(round(seconds / 3 * 1e6 / self.microseconds() / self._count), 1)
        return self.microseconds(2 * third, third)


def _shuffled(laps: Mapping[str, Lap]) -> list[tuple[str, Lap]]:
    return random.sample(list(laps.items()), len(laps))


def take_turns(laps: Mapping[str, Lap], turns: int = 15) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in laps}
    for _ in range(turns):
        for name, lap in _shuffled(laps):
            times[name].append(lap.microseconds())
    return {name: median(values) for name, values in times.items()}


def run_alone(laps: Mapping[str, Lap], seconds: float) -> dict[str, float]:
    """For kernels that reach the power limit, where short turns would share one throttled clock."""
    return {name: lap.sustained(seconds) for name, lap in _shuffled(laps)}
