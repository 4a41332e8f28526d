"""What a race of layers against the serving libraries is made of. experts.py and int4.py each describe one."""

from __future__ import annotations

import csv
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from torch import Tensor

TOLERANCE = 0.02
E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]  # By code.

# An H100's, in microseconds.
LAUNCH_TIME = 1.7
BYTE_RATE = 3.15e6
FLOP_RATE = 800e6

Kept = TypeVar("Kept")
Self = TypeVar("Self", bound="AnyLayer")

Call = Callable[[Any], Tensor]  # It takes a batch.
Route = Callable[[], Call]  # A way through a library. It prepares what a server would prepare once.


class AnyModel(Protocol):
    """The sizes of a layer, and the type of its weights."""

    @property
    def weights(self) -> str: ...

    def __hash__(self) -> int: ...


class AnyRow(Protocol):
    @property
    def model(self) -> AnyModel: ...

    @property
    def tokens(self) -> int: ...

    @property
    def group(self) -> str: ...

    def traits(self) -> tuple[str, ...]:
        """The words that select it."""

    def power_bound(self) -> bool: ...


class AnyLayer(ABC):
    """Random weights, as a checkpoint holds them."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._kept: dict[object, Any] = {}

    def kept(self: Self, make: Callable[[Self], Kept]) -> Kept:
        """Repacked weights serve every number of tokens."""
        if make not in self._kept:
            self._kept[make] = make(self)
        result: Kept = self._kept[make]
        return result

    @abstractmethod
    def reference(self, batch: Any) -> Tensor:
        """In float32."""


class Peer(NamedTuple):
    load: Callable[[], object]
    weights: tuple[str, ...]
    routes: Mapping[str, Callable[[Any, int], Call]]  # Each takes a layer and the number of tokens.


class Race(NamedTuple):
    suite: Path
    read_row: Callable[[dict[str, str]], AnyRow]
    peers: Mapping[str, Peer]
    layer: Callable[[Any, str], AnyLayer]  # Of a model, on a device.
    batches: Callable[[Any, str], Sequence[Any]]  # Of a row, on a device: one for each launch of a lap.
    idle_batch: Callable[[Any, int], object]  # For a layer and a number of tokens. It serves only to compile.
    our_call: Callable[[Any, str | None], Call]  # For a layer and a config.
    floor: Callable[[Any, Sequence[Any]], float]  # Of a row and its batches.
    tolerance: Callable[[Any], float] = lambda _: TOLERANCE  # Of a model.
    beside: Callable[[Any], Mapping[str, AnyModel]] = lambda _: {}  # Others, on which ours takes turns with a model.
    group_label: str = "{}"

    def rows(self, path: Path) -> list[AnyRow]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [self.read_row(cells) for cells in csv.DictReader(file)]

    def peer_routes(self, model: AnyModel, peers: Sequence[str]) -> dict[str, Callable[[Any, int], Call]]:
        serving = {name: peer for name in peers if model.weights in (peer := self.peers[name]).weights}
        return {f"{name}/{route}": make for name, peer in serving.items() for route, make in peer.routes.items()}


def one_of(cells: Mapping[str, str], column: str, known: Sequence[str]) -> str:
    if cells[column] not in known:
        raise ValueError(f"{column} is {cells[column]}, and must be one of {', '.join(known)}")
    return cells[column]


def worst_error(out: Tensor, reference: Tensor) -> float:
    """Of a token, over its own size."""
    return float(((out.float() - reference).norm(dim=1) / reference.norm(dim=1)).max())
