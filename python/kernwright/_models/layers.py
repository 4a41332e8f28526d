"""What all the layers that `swap_linears` leaves in a model share, and the one that is not quantised."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from kernwright import _fallback, ops  # noqa: F401 (it registers the operators)
from kernwright._models.formats import weights_in

NARROW = (torch.bfloat16, torch.float16)


class _WithGradient(torch.autograd.Function):
    """Our product, with PyTorch's for the gradients. Those pass straight through the rounding of a quantised input."""

    @staticmethod
    def forward(context: Any, layer: Layer, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        context.layer = layer
        context.save_for_backward(None if weight is None else x, weight)
        return layer.product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor | None, Tensor | None, Tensor | None]:
        x, weight = context.saved_tensors
        _, of_x, of_weight, of_bias = context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            None,
            gradient @ (context.layer.dequantised(gradient.dtype) if weight is None else weight) if of_x else None,
            rows.mT @ x.flatten(0, -2) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


class Layer(nn.Linear):
    """Every subclass has this one `forward`, so that a wrapper around it stays right when the class changes."""

    batch_invariant: bool
    target: str | None

    def _parameter(self) -> Tensor | None:
        """The weight, if it is one that could be trained."""
        return None

    def product(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor | None = None) -> Tensor:
        """With the `scale` of 8-bit weights, `x` is quantised."""
        run = torch.ops.kernwright.linear if torch.compiler.is_compiling() else _fallback.linear
        return run(x, weight, bias, None, scale, x.dtype, self.batch_invariant, self.target, scale is not None)

    def forward(self, input: Tensor) -> Tensor:
        x, weight, bias = input, self._parameter(), self.bias
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):  # Asking about the meta device raises.
            dtype = torch.get_autocast_dtype(x.device.type)
            x, weight, bias = (_autocast(tensor, dtype) for tensor in (x, weight, bias))  # type: ignore[assignment]
        if weight is not None and not self._serves(x, weight):
            return nn.functional.linear(x, weight, bias)
        rows = x[None] if x.dim() == 1 else x
        if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (x, weight, bias)):
            result: Tensor = _WithGradient.apply(self, rows, weight, bias)  # type: ignore[no-untyped-call]
        else:
            result = self.product(rows, weight, bias)
        return result[0] if x.dim() == 1 else result

    def _serves(self, x: Tensor, weight: Tensor) -> bool:
        """PyTorch is faster in float32, and has the message for types that differ."""
        if x.dtype != weight.dtype or not (x.dtype in NARROW or self.batch_invariant):
            return False
        return _fallback.serves_types(self.batch_invariant, x, weight)


def _autocast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype == torch.float64 else tensor.to(dtype)


class Linear(Layer):
    """The same parameters as before."""

    def _parameter(self) -> Tensor:
        return self.weight

    def product(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        assert weight is not None
        return self._linear(x, weight, bias)

    def _load_from_state_dict(self, state: MutableMapping[str, Any], prefix: str, *rest: Any) -> None:
        if stored := weights_in(entries_of(state, prefix)):  # PyTorch would take the codes for the values.
            rest[-1].append(f"{prefix}weight is in {stored.format.name}, but the layer is not quantised. {SWAP_ALIKE}")
        else:
            super()._load_from_state_dict(state, prefix, *rest)  # type: ignore[no-untyped-call, unused-ignore]


class TransposedLinear(Linear):
    """GPT-2's Conv1D, whose weight keeps its shape of [inputs, outputs]."""

    def _parameter(self) -> Tensor:
        return self.weight.mT


SWAP_ALIKE = "Give swap_linears the same quantise and keep as when the model was saved."


def entries_of(state: MutableMapping[str, Any], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
