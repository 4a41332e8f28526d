"""`kernwright.grouped_gemm`. The library launches a call that is like an earlier one; any other is checked first."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kernwright import _launch, _native
from kernwright._activations import activation_name
from kernwright._expert_call import Route
from kernwright._expert_launch import Operation, check_and_run
from kernwright._grouped_route import Call, route
from kernwright._layout import View
from kernwright._operand import Layouts, Operand
from kernwright._tensors import narrowed
from kernwright._unwrap import expert_tensors

if TYPE_CHECKING:
    from torch import Tensor, dtype

    from kernwright._packed import PackedWeight


class _Options(NamedTuple):
    of_w: Layouts
    activation: str
    out_dtype: dtype | None
    fast_accum: bool
    plan: _launch.PlanOptions

    @property
    def layouts(self) -> dict[str, Layouts]:
        return {"w": self.of_w}


@functools.lru_cache(_launch.KEPT_LAYERS)
def _options(of_w: Layouts, choices: tuple[Any, ...]) -> _Options:
    activation, out_dtype, fast, *plan = choices
    return _Options(of_w, activation_name(activation), out_dtype, bool(fast), _launch.options_of(*plan))


def _route(options: _Options, out_dtype: str, views: Sequence[View | None]) -> Route:
    a, w, offsets, bias, a_scale, w_scale, out = views
    assert a
    assert w
    of_a, of_w = Operand("a", a, a_scale), Operand("w", w, w_scale, options.of_w.w)
    return route(Call(of_a, of_w, offsets, bias, out, out_dtype, options.activation, options.fast_accum))


_SLOTS = _launch.Slots(("a", "w", "offsets", "bias", "a_scale", "w_scale", "d"), ("alpha",))
_OPERATION = Operation(_SLOTS, ("a", "w"), _route)


def run(given: tuple[Any, ...], alpha: float, choices: tuple[Any, ...]) -> Tensor:
    """`given` is in the order of the slots, and `choices` are as `_options` reads them. They give the type of `out`."""
    a, w, offsets, bias, a_scale, w_scale, out = given
    w, w_scale, layouts = expert_tensors("w", w, w_scale)
    options, tensors = _options(layouts, choices), (a, w, offsets, bias, a_scale, w_scale, out)
    if out is not None:
        _launch.require_writable("gemm" if offsets is None else "grouped_gemm", out)
    results = _native.launcher()(options, (alpha,), *tensors)
    if results is None:
        return check_and_run(_OPERATION, options, (alpha,), tensors)
    return results[0] if out is None else _launch.written(out)


def grouped_gemm(
    a: Tensor,
    w: Tensor | PackedWeight,
    offsets: Tensor,
    *,
    a_scale: Tensor | None = None,
    w_scale: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    out_dtype: dtype | None = None,
    out: Tensor | None = None,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor:
    """Returns activation(a[rows] @ w[group].mT + bias[group]) for each group's rows, summed in float32.

    `a` is [rows, K], sorted by group. `w` is [groups, N, K], plain or packed, and `bias` is [groups, N]. `offsets` is
    int32 or int64 [groups], and holds where each group's rows end. Rows past the last end give 0. Only the device reads
    it, so one captured graph serves all its values.

    Types, scales and activations are those of `gemm`. Scales of float32 may also be [rows] for `a`, and [groups] or
    [groups, N] for `w`. A row's bits never depend on the other rows, so `batch_invariant` changes nothing.

    Raises `Unsupported` if no kernel can serve the call, and `ValueError` if the arguments do not fit together.
    """
    import torch

    if offsets is None:
        raise TypeError("offsets is None. Give a tensor of where each group's rows end, or use kernwright.gemm.")
    given = (a, w, narrowed(offsets), bias, a_scale, w_scale, out)
    choices = (activation, out_dtype or getattr(out, "dtype", None), False, max_workspace_bytes, target, config)
    if torch.compiler.is_compiling():
        from kernwright import ops

        return ops.traced_grouped_gemm(given, choices)
    return run(given, 1.0, choices)
