"""Checks a call's tensors against each other, and decides its problem line and which tensors need a copy first."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernwright._layout import Matrices, Shape, View, broadcast, matrices_of
from kernwright._library import Unsupported

_TYPES = {"torch.bfloat16": "bf16", "torch.float16": "f16", "torch.float32": "f32"}
_MOST_ROWS = 2**31 - 2**16


class Call(NamedTuple):
    a: View
    w: View
    c: View | None  # None if it is not read.
    bias: View | None
    out: View | None
    out_dtype: str
    activation: str


class Route(NamedTuple):
    problem: str
    shape: Shape  # Of the result.
    copies: dict[str, Shape]  # These tensors are replaced by packed ones of these shapes.


def _type_name(name: str, dtype: str) -> str:
    if dtype not in _TYPES:
        raise Unsupported(f"{name} is {dtype}, and there are no kernels for that type. Use bfloat16 or float16.")
    return _TYPES[dtype]


def _result_shape(call: Call) -> Shape:
    for name, view, form in (("a", call.a, "[..., M, K]"), ("w", call.w, "[..., N, K]")):
        if len(view.shape) < 2:
            raise ValueError(f"{name} has the shape {list(view.shape)}. Give at least two dimensions: {form}.")
    a, w = call.a.shape, call.w.shape
    if a[-1] != w[-1]:
        raise ValueError(
            f"a is {list(a)} and w is {list(w)}: their last dimensions, K, are {a[-1]} and {w[-1]}. "
            "Give w as [..., N, K], as a linear layer holds it."
        )
    batch = broadcast(a[:-2], w[:-2])
    if batch is None:
        raise ValueError(f"a is {list(a)} and w is {list(w)}: their batch dimensions must be equal, or 1.")
    return (*batch, a[-2], w[-2])


def _check_others(call: Call, shape: Shape) -> None:
    if call.bias and (call.bias.shape[-1:] != shape[-1:] or math.prod(call.bias.shape) != shape[-1]):
        raise ValueError(f"bias has the shape {list(call.bias.shape)}. Give one value for each column: [{shape[-1]}].")
    if call.c and broadcast(call.c.shape, shape) != shape:
        raise ValueError(f"c has the shape {list(call.c.shape)}. Give the result's, {list(shape)}.")
    if call.out is None:
        return
    if call.out.shape != shape:
        raise ValueError(f"out has the shape {list(call.out.shape)}. Give the result's, {list(shape)}.")
    if call.out.dtype != call.out_dtype:
        raise ValueError(f"out is {call.out.dtype}, but out_dtype is {call.out_dtype}. Leave out_dtype out.")
    if call.out.may_repeat_elements():
        raise ValueError(f"out has the strides {list(call.out.strides)}, so elements may overlap. Give a plain tensor.")


def _place(name: str, view: View, shape: Shape, copies: dict[str, Shape]) -> Matrices:
    """The tensor as it is; else a packed copy; else, where its batch is only partly broadcast, an expanded copy."""
    for copy in (None, view.shape, shape):
        source = view if copy is None else View.packed(copy, view.dtype)
        matrices = matrices_of(source.expanded(shape), may_transpose=name in ("a", "w"))
        if matrices:
            if copy is not None:
                copies[name] = copy
            return matrices
    raise AssertionError("kernels take any packed tensor")


def route(call: Call) -> Route:
    shape = _result_shape(call)
    _check_others(call, shape)
    (m, n), k, batch = shape[-2:], call.a.shape[-1], math.prod(shape[:-2])
    keys = [
        f"a={_type_name('a', call.a.dtype)} w={_type_name('w', call.w.dtype)}",
        f"out={_type_name('out', call.out_dtype)} activation={call.activation}",
    ]
    copies: dict[str, Shape] = {}
    placed = {
        "a": _place("a", call.a, (*shape[:-1], k), copies),
        "w": _place("w", call.w, (*shape[:-2], n, k), copies),
        "d": _place("d", call.out or View.packed(shape, call.out_dtype), shape, copies),
    }
    if call.c:
        placed["c"] = _place("c", call.c, shape, copies)
        keys.append(f"beta=1 c={_type_name('c', call.c.dtype)}")
    if call.bias:
        keys.append(f"bias=1 bias_type={_type_name('bias', call.bias.dtype)}")
        if n > 1 and call.bias.strides[-1] != 1:
            copies["bias"] = call.bias.shape

    # A batch that shares its weights is one taller product, which reads them once and is the shape that people tune.
    if batch > 1 and placed["w"].batch_stride == 0 and batch * m <= _MOST_ROWS:
        tall = {name: of.stacked(m, k if name == "a" else n) for name, of in placed.items() if name != "w"}
        if all(tall.values()):
            placed.update({name: of for name, of in tall.items() if of})
            m, batch = batch * m, 1
    keys += [matrices.keys(name) for name, matrices in placed.items()]
    return Route(f"gemm m={m} n={n} k={k} batch={batch} {' '.join(keys)}", shape, copies)
