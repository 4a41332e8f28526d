"""Times PyTorch calls against each other, by the method of docs/performance.md."""

import random
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import torch

Inputs = Sequence[torch.Tensor]
Contender = Callable[..., object]

_ROTATED_BYTES = 200 * 2**20


def copies_of(inputs: Inputs) -> list[Inputs]:
    """Enough of them that a launch finds nothing of its own in L2."""
    count = min(max(-(-_ROTATED_BYTES // sum(tensor.nbytes for tensor in inputs)), 2), 64)
    return [inputs, *([tensor.clone() for tensor in inputs] for _ in range(count - 1))]


class _Lap:
    """A graph with at least eight launches, which go through the sets of inputs in turn."""

    def __init__(self, contender: Contender, sets: Sequence[Inputs]) -> None:
        launches = list(sets) * -(-8 // len(sets))
        self._count = len(launches)
        self._graph = torch.cuda.CUDAGraph()
        contender(*sets[0])
        with torch.cuda.graph(self._graph):
            for inputs in launches:
                contender(*inputs)

    def microseconds(self, laps: int = 1) -> float:
        """Of one launch. As many laps again go before, untimed."""
        marks = [torch.Event(enable_timing=True) for _ in range(2)]
        for mark in marks:
            for _ in range(laps):
                self._graph.replay()
            mark.record()
        marks[1].synchronize()
        return marks[0].elapsed_time(marks[1]) * 1000 / laps / self._count

    def sustained(self, seconds: float) -> float:
        return self.microseconds(max(round(seconds / 2 * 1e6 / self.microseconds() / self._count), 1))


def take_turns(contenders: Mapping[str, Contender], sets: Sequence[Inputs], turns: int = 15) -> dict[str, float]:
    laps = {name: _Lap(contender, sets) for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in laps}
    for _ in range(turns):
        for name in random.sample(list(laps), len(laps)):
            times[name].append(laps[name].microseconds())
    return {name: median(values) for name, values in times.items()}


def run_alone(contenders: Mapping[str, Contender], sets: Sequence[Inputs], seconds: float) -> dict[str, float]:
    """For kernels that reach the power limit."""
    return {name: _Lap(contender, sets).sustained(seconds) for name, contender in contenders.items()}
