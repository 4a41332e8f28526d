"""A layer of experts: its weights, batches of routed tokens, and the right result."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from layers import BYTE_RATE, E2M1, FLOP_RATE, LAUNCH_TIME, AnyLayer, one_of
from torch import Tensor

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
BLOCK = 128  # Of fp8's scales.
MX_BLOCK = 32

_BYTES_OF_WEIGHT = {"bf16": 2.0, "fp8_block": 1 + 4 / BLOCK**2, "mxfp4": 1 / 2 + 1 / MX_BLOCK}
_MX_BIAS = 127
_FP8_FLOP_RATE = 1550e6  # An H100's, in microseconds.


@dataclass(frozen=True)
class Model:
    name: str
    weights: str
    experts: int
    top_k: int
    hidden: int
    inner: int

    @property
    def fp8(self) -> bool:
        return self.weights == "fp8_block"


@dataclass(frozen=True)
class Row:
    model: Model
    tokens: int
    routes: str  # With "skewed", a tenth of the experts get half of them.

    def __str__(self) -> str:
        return f"{self.model.name}/{self.model.weights}/{self.group}"

    @property
    def group(self) -> str:
        return f"{self.tokens}" if self.routes == "uniform" else f"{self.tokens} {self.routes}"

    def traits(self) -> tuple[str, ...]:
        return self.model.name, self.model.weights, str(self.tokens), self.routes

    def _arithmetic_time(self) -> float:
        model = self.model
        return 6 * self.tokens * model.top_k * model.hidden * model.inner / (_FP8_FLOP_RATE if model.fp8 else FLOP_RATE)

    def floor(self, experts_hit: float) -> float:
        moved = experts_hit * 3 * self.model.hidden * self.model.inner * _BYTES_OF_WEIGHT[self.model.weights]
        return max(LAUNCH_TIME + moved / BYTE_RATE, self._arithmetic_time())

    def power_bound(self) -> bool:
        return self._arithmetic_time() > self.floor(self.model.experts) / 2


def read_row(cells: dict[str, str]) -> Row:
    weights, routes = one_of(cells, "weights", list(_BYTES_OF_WEIGHT)), one_of(cells, "routes", ("uniform", "skewed"))
    sizes = (int(cells[column]) for column in ("experts", "top_k", "hidden", "inner"))
    return Row(Model(cells["model"], weights, *sizes), int(cells["tokens"]), routes)


class Weight(NamedTuple):
    """[experts, N, K], as a checkpoint holds it."""

    data: Tensor
    scale: Tensor | None

    @property
    def n(self) -> int:
        return self.data.shape[1]

    @property
    def k(self) -> int:
        return self.data.shape[2] * (2 if self.data.dtype == torch.uint8 else 1)


def _random_weight(model: Model, n: int, k: int, device: str) -> Weight:
    """A product with it is about as large as its input."""
    gain = k**-0.5
    if model.weights == "mxfp4":
        least = _MX_BIAS - 4 + round(math.log2(gain))
        codes = torch.randint(256, (model.experts, n, k // 2), dtype=torch.uint8, device=device)
        return Weight(codes, torch.randint(least, least + 5, (model.experts, n, k // MX_BLOCK), device=device).byte())
    values = torch.randn(model.experts, n, k, dtype=BF16, device=device)
    if not model.fp8:
        return Weight(values.mul_(gain), None)
    return Weight(values.to(FP8), (torch.rand(model.experts, n // BLOCK, k // BLOCK, device=device) + 0.5) * gain)


class Batch(NamedTuple):
    x: Tensor
    ids: Tensor
    weights: Tensor
    logits: Tensor  # For a peer that takes its own top k.


class Layer(AnyLayer):
    def __init__(self, model: Model, device: str) -> None:
        super().__init__(device)
        self.model = model
        self.gate_up = _random_weight(model, 2 * model.inner, model.hidden, device)
        self.down = _random_weight(model, model.hidden, model.inner, device)
        nibbles = torch.tensor(E2M1, device=device)
        self._pairs = torch.stack([nibbles.repeat(16), nibbles.repeat_interleave(16)], 1)

    def _values(self, weight: Weight, expert: int) -> Tensor:
        data = weight.data[expert]
        if weight.scale is None:
            return data.float()
        scale = weight.scale[expert]
        if self.model.fp8:
            return (data.float().view(len(scale), BLOCK, -1, BLOCK) * scale[:, None, :, None]).view(data.shape)
        blocks = self._pairs[data.int()].view(*scale.shape, MX_BLOCK)
        return (blocks * torch.exp2(scale.float() - _MX_BIAS)[..., None]).flatten(1)

    def reference(self, batch: Batch) -> Tensor:
        """In float32, with activations that are never rounded."""
        ids, weights = batch.ids.flatten(), batch.weights.flatten()
        out = torch.zeros_like(batch.x, dtype=torch.float32)
        for expert, routes in enumerate(ids.argsort().split(ids.bincount().tolist())):  # type: ignore[no-untyped-call]
            if len(routes):
                tokens = routes // self.model.top_k
                gate, up = (batch.x[tokens].float() @ self._values(self.gate_up, expert).T).chunk(2, 1)
                result = (torch.nn.functional.silu(gate) * up) @ self._values(self.down, expert).T
                out.index_add_(0, tokens, result * weights[routes, None])
        return out


def _ids(row: Row, turn: int, noise: Tensor) -> Tensor:
    experts, top_k = row.model.experts, row.model.top_k
    if row.tokens == 1:  # It takes the experts in turn, so that none is still in L2.
        return (torch.arange(top_k, device=noise.device)[None] + turn * top_k) % experts
    if row.routes == "uniform":
        return noise.topk(top_k).indices
    busy = noise[0].topk(max(round(experts / 10), top_k // 2)).indices
    to_busy = busy[noise[:, busy].topk(top_k // 2).indices]
    return torch.cat([to_busy, noise.index_fill(1, busy, -math.inf).topk(top_k - top_k // 2).indices], 1)


def draw_batches(row: Row, device: str) -> list[Batch]:
    """They differ from each other, and are the same in every run."""
    generator = torch.Generator(device).manual_seed(0)
    batches = []
    for turn in range(32 if row.tokens == 1 else 4 if row.tokens <= 128 else 2):
        noise = torch.randn(row.tokens, row.model.experts, generator=generator, device=device)
        x = torch.randn(row.tokens, row.model.hidden, generator=generator, device=device, dtype=BF16)
        ids = _ids(row, turn, noise)
        chosen = noise.gather(1, ids)
        batches.append(Batch(x, ids.int(), chosen.softmax(1), (noise - 20).scatter(1, ids, chosen)))
    return batches
