"""What `swap_linears` makes of a module of fused experts, while its weights are not quantised."""

from __future__ import annotations

import functools
from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from kernwright import _fallback, _stock_experts, ops  # noqa: F401 (it registers the operators)
from kernwright._models.expert_probe import matrix_names
from kernwright._models.layers import NARROW, SWAP_ALIKE
from kernwright._tensors import narrowed

CODES, SCALES = "_codes", "_scale"  # In a state dict, these follow the name of a quantised matrix.


class _WithGradient(torch.autograd.Function):
    """Our result, with PyTorch's operations for the gradients. Those pass straight through any quantisation."""

    @staticmethod
    def forward(context: Any, module: Experts, ids: Tensor, *tensors: Any) -> Tensor:
        context.module = module
        context.save_for_backward(ids, *tensors)
        return module.result(ids, *tensors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        module, needed = context.module, context.needs_input_grad[2:]
        ids, x, weights, gate_up, down, *biases = context.saved_tensors
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise RuntimeError(
                "swapped experts have no second derivative. Leave create_graph out, or do not swap them."
            )
        if down is None:
            gate_up, down = (module.dequantised(name, x.dtype) for name in matrix_names(module))
        tensors = (gradient, x, weights, gate_up, down, *biases, ids)
        found = torch.ops.kernwright.expert_gradients(*tensors, module.kernwright_activation, needed[2] or needed[3])
        return None, None, *[each if wanted else None for each, wanted in zip(found, needed, strict=True)]


class Experts(nn.Module):
    """It comes before the module's own class, `stock`, among the bases of what `joined` makes."""

    stock: type[nn.Module]
    kernwright_activation: str
    batch_invariant: bool
    target: str | None

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        return _blank, type(self).__bases__, self.__getstate__()  # type: ignore[no-untyped-call]

    def turned(self, matrices: Tensor) -> Tensor:
        """Between the module's own order and [experts, outputs, inputs]."""
        return matrices.mT if self.is_transposed else matrices

    def _matrices(self) -> list[Tensor | None]:
        """If they are ones that could be trained."""
        return [self.turned(getattr(self, name)) for name in matrix_names(self)]

    def _working_type(self, x: Tensor) -> torch.dtype | None:
        """None where PyTorch serves the call."""
        down: Any = self.down_proj
        if not _fallback.serves_types(self.batch_invariant, x, down) or x.is_meta:
            return None
        if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
            return torch.get_autocast_dtype(x.device.type)
        if x.dtype == down.dtype and x.dtype in NARROW:
            return x.dtype
        if self.batch_invariant:
            _fallback.leave(f"experts need one 16-bit type, but have {down.dtype} and are given {x.dtype}.", True)
        return None

    def result(self, ids: Tensor, x: Tensor, weights: Tensor, gate_up: Any, down: Any, *biases: Any) -> Tensor:
        return self._layer(x, gate_up, down, None, None, *biases, ids, weights)

    def _layer(self, *tensors: Any) -> Tensor:
        run: Any = torch.ops.kernwright.experts if torch.compiler.is_compiling() else _fallback.experts
        result: Tensor = run(*tensors, self.kernwright_activation, self.batch_invariant, self.target)
        return result

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        dtype = self._working_type(hidden_states)
        if dtype is None:
            stock: Tensor = self.stock.forward(self, hidden_states, top_k_index, top_k_weights)
            return stock
        biases = [getattr(self, f"{name}_bias") if self.has_bias else None for name in matrix_names(self)]
        parameters = [None if each is None else each.to(dtype) for each in (*self._matrices(), *biases)]
        # Routers differ in the type of their weights, which a model's list of problems cannot know.
        tensors: tuple[Any, ...] = (hidden_states.to(dtype), top_k_weights.float(), *parameters)
        ids = narrowed(top_k_index)
        if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors):
            result: Tensor = _WithGradient.apply(self, ids, *tensors)  # type: ignore[no-untyped-call]
        else:
            result = self.result(ids, *tensors)
        return result.to(hidden_states.dtype)

    def _load_from_state_dict(self, state: MutableMapping[str, Any], prefix: str, *rest: Any) -> None:
        if any(prefix + name + CODES in state for name in matrix_names(self)):
            rest[-1].append(f"{prefix}down_proj is quantised, but the experts are not. {SWAP_ALIKE}")
        else:
            super()._load_from_state_dict(state, prefix, *rest)  # type: ignore[no-untyped-call, unused-ignore]


@functools.cache
def joined(kind: type, stock: type) -> type[Experts]:
    """transformers finds modules by their class and by its name, so both stay."""
    return type(stock.__name__, (kind, stock), {"stock": stock})


def _blank(kind: type, stock: type) -> Experts:
    return object.__new__(joined(kind, stock))
