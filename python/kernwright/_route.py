"""Checks a call's tensors against each other, and decides its problem line and which tensors need a copy first."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from kernwright._layout import FULL_ALIGNMENT, Matrices, Shape, View, broadcast, matrices_of, place
from kernwright._operand import Operand
from kernwright._scaling import MX16, NONE, TENSOR, Scaling, quantised_for, readings, scalings, simplified
from kernwright._tensors import require_matrix
from kernwright._types import bytes_in_unit, elements_in_unit, type_name

_MOST_ROWS = 2**31 - 2**16


class Call(NamedTuple):
    a: Operand
    w: Operand
    c: View | None  # None if it is not read.
    bias: View | None
    out: View | None
    out_dtype: str
    activation: str
    fast_accum: bool
    batch_invariant: bool
    quantise: bool


class Route(NamedTuple):
    problem: str
    shape: Shape  # Of the result.
    copies: dict[str, Shape]  # These tensors are replaced by packed ones of these shapes.


def result_shape(a: Operand, w: Operand) -> Shape:
    for operand in (a, w):
        require_matrix(operand.name, operand.data.shape)
    both = f"a is {a.described()} and w is {w.described()}"
    if a.shape[-1] != w.shape[-1]:
        advice = "Give w as [..., N, K], as a linear layer holds it"
        if w.shuffled and w.shuffled.layout == "aiter":
            advice = "If w is padded, give the true k to kernwright.aiter_weight"
        raise ValueError(f"{both}: their last dimensions, K, are {a.shape[-1]} and {w.shape[-1]}. {advice}.")
    batch = broadcast(a.shape[:-2], w.shape[:-2])
    if batch is None:
        raise ValueError(f"{both}: their batch dimensions must be equal, or 1.")
    return (*batch, a.shape[-2], w.shape[-2])


def check_bias(bias: View, n: int) -> None:
    if bias.shape[-1:] != (n,) or math.prod(bias.shape) != n:
        raise ValueError(f"bias has the shape {list(bias.shape)}. Give one value for each column: [{n}].")


def check_out(out: View, shape: Shape, dtype: str) -> None:
    if out.shape != shape:
        raise ValueError(f"out has the shape {list(out.shape)}. Give the result's, {list(shape)}.")
    if out.dtype != dtype:
        raise ValueError(f"out is {out.dtype}, but out_dtype is {dtype}. Leave out_dtype out.")
    if out.may_repeat_elements():
        raise ValueError(f"out has the strides {list(out.strides)}, so elements may overlap. Give a plain tensor.")


def _check_others(call: Call, shape: Shape) -> None:
    if call.bias:
        check_bias(call.bias, shape[-1])
    if call.c and broadcast(call.c.shape, shape) != shape:
        raise ValueError(f"c has the shape {list(call.c.shape)}. Give the result's, {list(shape)}.")
    if call.out:
        check_out(call.out, shape, call.out_dtype)


def _place_inputs(call: Call, batch: Shape, copies: dict[str, Shape]) -> tuple[dict[str, Matrices], dict[str, Scaling]]:
    """Where A, W and their scales lie, and the mode of each tensor of scales."""
    placed, modes = {}, {}
    both = (NONE, readings(call.w, batch)[0]) if call.quantise else scalings(call.a, call.w, batch)
    for operand, scaling in zip((call.a, call.w), both, strict=True):
        placed[operand.name] = operand.place_data(batch, copies)
        if operand.scale:
            scale, modes[operand.scale_name] = simplified(operand.scale, scaling, batch)
            placed[operand.scale_name] = operand.place_scale(scale, batch, copies)
    return placed, modes


def _folded(
    a: Operand, placed: dict[str, Matrices], modes: dict[str, Scaling], shape: Shape
) -> dict[str, Matrices] | None:
    """A batch that shares its weights as one taller product, which reads them once and is what people tune."""
    (m, n), batch = shape[-2:], math.prod(shape[:-2])
    columns = {"a": a.data.shape[-1], "c": n, "d": n}
    if a.scale and modes["a_scale"] != TENSOR:
        columns["a_scale"] = a.scale.shape[-1] if a.scale.shape else 1
    if batch <= 1 or batch * m > _MOST_ROWS:
        return None
    tall = {}
    for name, matrices in placed.items():
        shared = matrices if matrices.batch_stride == 0 else None
        folded = matrices.stacked(batch, m, columns[name]) if name in columns else shared
        if folded is None:
            return None
        tall[name] = folded
    return tall


def _stacks(view: View, shape: Shape, run: int = 1) -> bool:
    """Whether the rows of the whole batch are evenly spaced, by a multiple of `run`."""
    rows = matrices_of(view.expanded(shape), may_transpose=False)
    if rows and (batch := math.prod(shape[:-2])) > 1:
        rows = rows.stacked(batch, *shape[-2:])
    return rows is not None and rows.leading % run == 0


def _as_one_matrix(call: Call, shape: Shape, copies: dict[str, Shape]) -> Call:
    """The kernel that quantises takes aligned rows and no batch. Tensors that differ are described as their copies."""
    a, c, out = call.a.data, call.c, call.out
    if a.alignment < FULL_ALIGNMENT or not _stacks(a, a.shape, FULL_ALIGNMENT // bytes_in_unit(a.dtype)):
        copies["a"], a = a.shape, View.packed(a.shape, a.dtype)
    if c and not _stacks(c, shape):
        copies["c"], c = shape, View.packed(shape, c.dtype)
    if out and not _stacks(out, shape):
        copies["d"], out = shape, None
    return call._replace(a=call.a._replace(data=a), c=c, out=out)


def _keys_of_a(call: Call, batch: Shape) -> str:
    if not call.quantise:
        return f"a={call.a.type_name()}"
    code_type, scaling = quantised_for(call.a.dtype, call.w, batch)
    return f"a={type_name('a', code_type)} {scaling.keys('a_scale')} quantise={call.a.type_name()}"


def _quantisation_keys(call: Call, modes: dict[str, Scaling]) -> list[str]:
    keys = [scaling.keys(name) for name, scaling in modes.items() if scaling.mode != "mx"]
    if MX16 in modes.values():
        keys.append("mx_block=16")
    if call.fast_accum:
        keys.append("fast_accum=1")
    return keys


def route(call: Call) -> Route:
    shape = result_shape(call.a, call.w)
    _check_others(call, shape)
    (m, n), k, batch = shape[-2:], call.a.shape[-1], math.prod(shape[:-2])
    keys = [
        f"{_keys_of_a(call, shape[:-2])} w={call.w.type_name()}",
        f"out={type_name('out', call.out_dtype)} activation={call.activation}",
    ]
    copies: dict[str, Shape] = {}
    if call.quantise:
        call = _as_one_matrix(call, shape, copies)
    placed, modes = _place_inputs(call, shape[:-2], copies)
    keys += _quantisation_keys(call, modes)
    if call.batch_invariant:
        keys.append("batch_invariant=1")
    by_rows = partial(matrices_of, may_transpose=False)
    placed["d"] = place("d", call.out or View.packed(shape, call.out_dtype), shape, by_rows, copies)
    if call.c:
        placed["c"] = place("c", call.c, shape, by_rows, copies)
        keys.append(f"beta=1 c={type_name('c', call.c.dtype)}")
    if call.bias:
        keys.append(f"bias=1 bias_type={type_name('bias', call.bias.dtype)}")
        if n > 1 and call.bias.strides[-1] != 1:
            copies["bias"] = call.bias.shape

    if tall := _folded(call.a, placed, modes, shape):
        placed, m, batch = tall, batch * m, 1
    units = {operand.name: elements_in_unit(operand.dtype) for operand in (call.a, call.w)}
    keys += [matrices.keys(name, units.get(name, 1)) for name, matrices in placed.items()]
    return Route(f"gemm m={m} n={n} k={k} batch={batch} {' '.join(keys)}", shape, copies)
