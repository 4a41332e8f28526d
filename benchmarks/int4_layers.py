"""A dense layer with 4-bit weights: the weights, batches of tokens, and the right result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from layers import BYTE_RATE, E2M1, FLOP_RATE, LAUNCH_TIME, AnyLayer, Kept, one_of
from racing import launch_order, set_count
from torch import Tensor

GROUP = 128  # Of int4's scales.
GPTQ_ZERO = 8  # Of every group, while "awq" has a zero point for each.
_NVFP4_BLOCK = 16

_BYTES_OF_WEIGHT = {"gptq": 1 / 2 + 2 / GROUP, "awq": 1 / 2 + 2.5 / GROUP, "nvfp4": 1 / 2 + 1 / _NVFP4_BLOCK}


@dataclass(frozen=True)
class Model:
    weights: str
    n: int
    k: int

    @property
    def nbytes(self) -> int:
        return round(self.n * self.k * _BYTES_OF_WEIGHT[self.weights])


@dataclass(frozen=True)
class Row:
    group: str
    model: Model
    tokens: int

    def __str__(self) -> str:
        return f"{self.group}/{self.model.weights}/{self.tokens}x{self.model.n}x{self.model.k}"

    def traits(self) -> tuple[str, ...]:
        return self.group, self.model.weights, str(self.tokens), f"{self.model.n}x{self.model.k}"

    def bytes_moved(self) -> int:
        return self.model.nbytes + 2 * self.tokens * (self.model.n + self.model.k)

    def floor(self) -> float:
        arithmetic = 2 * self.tokens * self.model.n * self.model.k / FLOP_RATE
        return max(LAUNCH_TIME + self.bytes_moved() / BYTE_RATE, arithmetic)

    def power_bound(self) -> bool:
        return self.group == "large"


def read_row(cells: dict[str, str]) -> Row:
    tokens, n, k = (int(cells[column]) for column in ("tokens", "n", "k"))
    if min(tokens, n, k) < 1 or k % GROUP:
        raise ValueError(f"the sizes are {tokens}x{n}x{k}, and must be positive, with k a multiple of {GROUP}")
    return Row(cells["group"], Model(one_of(cells, "weights", list(_BYTES_OF_WEIGHT)), n, k), tokens)


class Batch(NamedTuple):
    a: Tensor
    copy: int  # Of the weights.


class Layer(AnyLayer):
    """All 16 codes occur, two to a byte with the even element low. Scales and zero points are [N, groups]."""

    def __init__(self, model: Model, device: str) -> None:
        super().__init__(device)
        self.model = model
        self.codes = torch.randint(256, (model.n, model.k // 2), dtype=torch.uint8, device=device)
        nvfp4, gain = model.weights == "nvfp4", model.k**-0.5
        scales = torch.rand(model.n, model.k // (_NVFP4_BLOCK if nvfp4 else GROUP), device=device) + 0.5
        self.scales = scales.to(torch.float8_e4m3fn) if nvfp4 else (scales * gain).bfloat16()
        self.outer_scale = gain if nvfp4 else 1.0
        self.zeros = torch.randint_like(scales, 6, 11, dtype=torch.uint8) if model.weights == "awq" else None

    def copies(self, make: Callable[[], Kept]) -> list[Kept]:
        """Of the weights in a contender's layout, so many that a launch finds none of its own in L2."""
        return [make() for _ in range(set_count(self.model.nbytes))]

    def reference(self, batch: Batch) -> Tensor:
        codes = torch.stack([self.codes & 15, self.codes >> 4], 2).view(*self.scales.shape, -1).int()
        if self.model.weights == "nvfp4":
            values = torch.tensor(E2M1, device=self.device)[codes]
        else:
            values = codes - (GPTQ_ZERO if self.zeros is None else self.zeros[..., None])
        return batch.a.float() @ (values * self.scales.float()[..., None]).flatten(1).T * self.outer_scale


def draw_batches(row: Row, device: str) -> list[Batch]:
    moved = row.bytes_moved()
    inputs = (
        torch.randn(row.tokens, row.model.k, dtype=torch.bfloat16, device=device) for _ in range(set_count(moved))
    )
    return launch_order([Batch(a, copy) for copy, a in enumerate(inputs)], moved)
