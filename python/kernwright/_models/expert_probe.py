"""Finds out what a module of fused experts computes, by running it on small weights of our own."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from kernwright import _stock_experts
from kernwright._activations import GATED, UNGATED
from kernwright._library import Unsupported

_WIDTH = 8
_ROUTED = 3  # Experts.
_EXPONENTS = range(-6, 32)  # Of the inputs. The large ones find any limit that a gate is clamped to.
_TOLERANCE = 1e-5  # A module may work in float32 on the way. The two kinds of GELU are thirty times further apart.


def _has_the_interface(module: nn.Module) -> bool:
    return {"has_gate", "has_bias", "is_transposed"} <= vars(module).keys()


def are_experts(module: nn.Module) -> bool:
    """Whether it holds fused experts, even ones that cannot be swapped."""
    return _has_the_interface(module) or getattr(module._parameters.get("down_proj"), "ndim", 0) == 3


def matrix_names(module: nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def _require_only_known_parameters(module: nn.Module) -> None:
    names = matrix_names(module)
    wanted = {*names, *(f"{name}_bias" for name in names if module.has_bias)}
    found = dict(module.named_parameters())
    if found.keys() != wanted or any(found[name].dim() != 3 or found[name].element_size() < 2 for name in names):
        raise Unsupported(
            f"it has the parameters {', '.join(found)}, and Kernwright knows only {', '.join(sorted(wanted))} in "
            "16 or 32 bits."
        )


def _small_copy(module: Any, matrices: list[Tensor], biases: list[Tensor]) -> Any:
    small = copy.copy(module)
    small._parameters = {}
    for name, matrix, bias in zip(matrix_names(module), matrices, biases, strict=True):
        small._parameters[name] = matrix.mT if module.is_transposed else matrix
        if module.has_bias:
            small._parameters[f"{name}_bias"] = bias
    return small


@torch.no_grad()
def activation_of(module: Any) -> str:
    """The one with which `kernwright.moe` gives this module's results. Raises `Unsupported` if there is none."""
    if not _has_the_interface(module):
        raise Unsupported("it does not go through the experts interface of transformers.")
    _require_only_known_parameters(module)
    generator, experts = torch.Generator("cpu").manual_seed(0), module.down_proj.shape[0]

    def drawn(*shape: int) -> Tensor:
        """Quarters, whose sums are exact."""
        return torch.randint(-4, 5, shape, generator=generator, dtype=torch.float64, device="cpu") / 4

    heights = (_WIDTH * (2 if module.has_gate else 1), _WIDTH)
    matrices, biases = [drawn(experts, n, _WIDTH) for n in heights], [drawn(experts, n) for n in heights]
    x = torch.cat([drawn(4, _WIDTH) * 2.0**exponent for exponent in _EXPONENTS])
    ids = torch.rand(len(x), min(experts, _ROUTED), generator=generator, device="cpu").argsort(1)[:, :2]
    weights = drawn(*ids.shape).abs() + 0.25
    try:
        # Without its decorator, so that it does not depend on which implementation the config names.
        theirs = inspect.unwrap(type(module).forward)(_small_copy(module, matrices, biases), x.clone(), ids, weights)
    except Exception as error:
        raise Unsupported(f"it does not run on other weights, so what it computes is unknown: {error}.") from error

    added = (biases[0], biases[1]) if module.has_bias else (None, None)
    for activation in GATED if module.has_gate else UNGATED:
        ours = _stock_experts.result(
            x, (ids, weights), experts, lambda expert: (matrices[0][expert], matrices[1][expert]), added, activation
        )
        if theirs.shape == ours.shape and ((theirs - ours).norm(dim=1) <= _TOLERANCE * ours.norm(dim=1) + 1e-9).all():
            return activation
    raise Unsupported(f"its results are not those of any of {', '.join(GATED if module.has_gate else UNGATED)}.")
