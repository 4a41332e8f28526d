"""Chooses how `kernwright.gemm` runs: with a gate or without, and with `a` quantised by a kernel or beforehand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kernwright import _gated, _gemm, _launch
from kernwright._activations import GATED
from kernwright._aiter import AiterWeight
from kernwright._library import target_name
from kernwright._operand import Operand
from kernwright._quantise import quantise_to_fit
from kernwright._route import result_shape
from kernwright._scaling import quantised_for
from kernwright._tensors import device_of, result_type, target_for, view_of
from kernwright._types import SIXTEEN_BIT, type_name
from kernwright._unwrap import unwrap_w

if TYPE_CHECKING:
    from torch import Tensor


def _has_quantising_kernel(given: tuple[Any, ...], choices: tuple[Any, ...]) -> bool:
    """Neither the layout of `a` nor its number of rows decides it, since a row's bits would follow."""
    import torch

    (a, w, *_, w_scale, _), (activation, *_, target, _) = given, choices
    if not isinstance(a, torch.Tensor) or str(a.dtype) not in SIXTEEN_BIT or activation in GATED:
        return False
    is_one_matrix = len(getattr(w.data if isinstance(w, AiterWeight) else w, "shape", ())) == 2
    if not is_one_matrix or len(getattr(w_scale, "shape", ())) > 2 or a.dim() < 2 or a.numel() == 0:
        return False
    return a.shape[-1] % 8 == 0 and isinstance(target, str | None) and target_name(target_for(target, a)) == "sm_90a"


def quantised_input(a: Tensor, w: Any, w_scale: Any, target: str | None) -> tuple[Tensor, Tensor]:
    """The codes and the scales that go with these weights, by PyTorch's operations."""
    source = unwrap_w(w, w_scale, target_for(target, a))
    device_of({"a": a} | source.tensors("w", "w_scale"))
    of_w = source.operand("w")
    batch = result_shape(Operand("a", view_of(a)), of_w)[:-2]
    code_type, scaling = quantised_for(str(a.dtype), of_w, batch)
    return quantise_to_fit(a, type_name("a", code_type), scaling)


def run(given: tuple[Any, ...], scalars: tuple[float, float], choices: tuple[Any, ...], quantise: bool) -> Tensor:
    """Takes what `_gemm.run` does."""
    if quantise:
        a, w, c, bias, a_scale, w_scale, out = given
        if a_scale is not None:
            raise ValueError("a_scale is given, but quantise=True works it out. Leave one of them out.")
        if _has_quantising_kernel(given, choices):
            return _gemm.run(given, scalars, choices, quantise=True)
        activation, out_dtype, *others = choices
        codes, a_scale = quantised_input(a, w, w_scale, _launch.options_of(*others[2:]).target)
        given = (codes, w, c, bias, a_scale, w_scale, out)
        choices = (activation, out_dtype or getattr(out, "dtype", result_type(a)), *others)
    return (_gated.run if choices[0] in GATED else _gemm.run)(given, scalars, choices)
