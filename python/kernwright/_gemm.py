"""Runs a GEMM. The library launches a call that is like an earlier one; any other is checked here first."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kernwright import _launch, _native
from kernwright._activations import activation_name
from kernwright._aiter import AiterScale, AiterWeight
from kernwright._layout import View
from kernwright._operand import Layouts, Operand
from kernwright._packed import PackedWeight
from kernwright._route import Call, Route, route
from kernwright._tensors import device_of, overlap, packed_copy, result_type, target_for
from kernwright._unwrap import plain_tensors, require_packed_for, require_unmarked

if TYPE_CHECKING:
    from torch import Tensor, dtype

_SLOTS = _launch.Slots(("a", "w", "c", "bias", "a_scale", "w_scale", "d"), ("alpha", "beta"))
_NAMES = (*_SLOTS.tensors[:-1], "out")
_WRAPPERS = (PackedWeight, AiterWeight)


class _Options(NamedTuple):
    layouts: Layouts
    activation: str
    out_dtype: dtype | None
    fast_accum: bool
    batch_invariant: bool
    quantise: bool
    plan: _launch.PlanOptions


@functools.lru_cache(_launch.KEPT_LAYERS)
def _options(layouts: Layouts | None, choices: tuple[Any, ...], quantise: bool) -> _Options:
    activation, out_dtype, fast, invariant, *plan = choices
    name = activation_name(activation)
    return _Options(
        layouts or Layouts(), name, out_dtype, bool(fast), bool(invariant), quantise, _launch.options_of(*plan)
    )


def added(c: Tensor | None, beta: float) -> tuple[Tensor | None, float]:
    """With no `c` if it is not read."""
    if abs(beta) <= 2**-150:  # The kernels take a float32, in which this is zero.
        return None, 0.0
    if c is None:
        raise ValueError(f"beta is {float(beta)}, but c is not given. Give c, or leave beta out.")
    return c, float(beta)


def run(
    given: tuple[Any, ...], scalars: tuple[float, float], choices: tuple[Any, ...], quantise: bool = False
) -> Tensor:
    """`given` is a, w, c, bias, a_scale, w_scale and out, and `choices` are as `_options` reads them."""
    a, w, c, bias, a_scale, w_scale, out = given
    layouts = None
    scaled = a_scale is not None or w_scale is not None
    if isinstance(w, _WRAPPERS) or (scaled and (isinstance(a_scale, AiterScale) or isinstance(w_scale, AiterScale))):
        w, a_scale, w_scale, layouts = plain_tensors(a, w, a_scale, w_scale)
    options = _options(layouts, choices, quantise)
    if out is not None:
        _launch.require_writable("gemm", out)
    results = _native.launcher()(options, scalars, a, w, c, bias, a_scale, w_scale, out)
    if results is None:
        return _check_and_run((a, w, c, bias, a_scale, w_scale, out), scalars, layouts, choices, quantise)
    return results[0] if out is None else _launch.written(out)


def _route(options: _Options, out_dtype: dtype, views: Sequence[View | None]) -> Route:
    a, w, c, bias, a_scale, w_scale, out = views
    assert a
    assert w
    layouts = options.layouts
    of_a = Operand("a", a, a_scale, None, layouts.a_block)
    of_w = Operand("w", w, w_scale, layouts.w, layouts.w_block)
    rest = (str(out_dtype), options.activation, options.fast_accum, options.batch_invariant, options.quantise)
    return route(Call(of_a, of_w, c, bias, out, *rest))


_remembered_route = functools.lru_cache(_launch.KEPT_LAYERS)(_route)  # For calls with copies, which come every time.


def _check_and_run(
    given: tuple[Any, ...],
    scalars: tuple[float, float],
    layouts: Layouts | None,
    choices: tuple[Any, ...],
    quantise: bool,
) -> Tensor:
    options = _options(layouts, choices, quantise)
    tensors = dict(zip(_NAMES, given, strict=True))
    require_unmarked(tensors, options.layouts)
    device = device_of({name: each for name, each in tensors.items() if each is not None or name in ("a", "w")})
    a, c, out = tensors["a"], tensors["c"], tensors["out"]
    require_packed_for(options.layouts, target_for(options.plan.target, a))
    out_dtype = options.out_dtype or (out.dtype if out is not None else result_type(a))

    views = tuple(_launch.views_of(given))
    chosen = _remembered_route(options, out_dtype, views)
    _launch.require_kernel(chosen.problem, device, options.plan)
    copies = dict(chosen.copies)
    if "d" in copies:
        del copies["d"]
        tensors["out"], options = None, _options(layouts, (choices[0], out_dtype, *choices[2:]), quantise)
    elif out is not None:
        # Writing the output must not change an input before it is read. C may be the output itself.
        for name, tensor in zip(_NAMES[:-1], given, strict=False):
            is_out = name == "c" and c is not None and c.data_ptr() == out.data_ptr() and views[2] == views[-1]
            if tensor is not None and not is_out and overlap(tensor, out):
                copies.setdefault(name, tuple(tensor.shape))
    for name, shape in copies.items():
        tensors[name] = packed_copy(tensors[name], shape)

    ready, launch = tuple(tensors.values()), _native.launcher()
    while (results := launch(options, scalars, *ready)) is None:
        _admit(options, out_dtype, ready, device)
    if out is None:
        return results[0]
    return out.copy_(results[0]) if results else _launch.written(out)


def _admit(options: _Options, out_dtype: dtype, tensors: tuple[Any, ...], device: int) -> None:
    c, out = tensors[2], tensors[-1]
    in_place = c is not None and out is not None and c.data_ptr() == out.data_ptr() and out.numel() > 0

    def traced(views: Sequence[View | None]) -> Route:
        chosen = _route(options, out_dtype, views)
        if chosen.copies or (in_place and views[2] != views[-1]):
            raise AssertionError("kernels take any packed tensor")
        return chosen

    results = {"d": (out_dtype, None)} if out is None else {}
    _launch.admit(_SLOTS, options, tensors, traced, results, device, options.plan)
