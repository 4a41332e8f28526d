"""What layers and experts share once codes and scales have taken the place of their parameters."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from kernwright._activations import GATE_FUNCTIONS
from kernwright._models import pretrained
from kernwright._models.expert_probe import matrix_names
from kernwright._models.experts import Experts
from kernwright._models.layers import Layer
from kernwright._models.read_only import ReadOnly
from kernwright._tiles import SIDE


def splits_a_tile(activation: str, inner: int) -> bool:
    """Packed, the second half of gate_up must start on a tile."""
    return activation in GATE_FUNCTIONS and inner % SIDE != 0


class _Frozen(nn.Module):
    like_weight: Tensor  # Empty. It follows the model's type, as the weights would have.

    def freeze(self, like_weight: Tensor) -> None:
        self.register_buffer("like_weight", like_weight, persistent=False)
        pretrained.describe_when_saving()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        pretrained.describe_when_saving()


class FrozenLayer(Layer, _Frozen):
    def dequantised(self, dtype: torch.dtype) -> Tensor:
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """The values that the codes stand for."""
        like = self.like_weight
        if torch.compiler.is_compiling():  # The compiler drops what is not read.
            return self.dequantised(like.dtype)
        return ReadOnly(lambda: self.dequantised(like.dtype), (self.out_features, self.in_features), like)


class FrozenExperts(Experts, _Frozen):
    shapes: dict[str, tuple[int, ...]]  # Of each matrix, as [experts, outputs, inputs].

    def dequantised(self, name: str, dtype: torch.dtype) -> Tensor:
        raise NotImplementedError

    def release_parameters(self, device: torch.device) -> None:
        before: dict[str, Any] = {name: self._parameters.pop(name) for name in matrix_names(self)}
        self.shapes = {name: tuple(self.turned(matrices).shape) for name, matrices in before.items()}
        self.freeze(torch.empty(0, dtype=before["down_proj"].dtype, device=device))

    def _values(self, name: str) -> Tensor:
        if name not in vars(self).get("shapes", ()):
            raise AttributeError(name)
        like, (experts, n, k) = self.like_weight, self.shapes[name]
        if torch.compiler.is_compiling():
            return self.turned(self.dequantised(name, like.dtype))
        shape = (experts, k, n) if self.is_transposed else (experts, n, k)
        return ReadOnly(lambda: self.turned(self.dequantised(name, like.dtype)).contiguous(), shape, like)

    gate_up_proj = property(lambda self: self._values("gate_up_proj"))
    up_proj = property(lambda self: self._values("up_proj"))
    down_proj = property(lambda self: self._values("down_proj"))

    def _matrices(self) -> list[Tensor | None]:
        return [None, None]
