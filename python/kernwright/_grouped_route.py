"""Checks the tensors of a GEMM with groups or a gate, and decides its problem line and which need a copy first."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernwright import _expert_call as common
from kernwright._activations import columns_after
from kernwright._expert_call import Route
from kernwright._layout import FULL_ALIGNMENT, Shape, View, matrices_of
from kernwright._library import Unsupported
from kernwright._operand import Operand
from kernwright._route import check_bias, check_out, result_shape
from kernwright._scaling import scalings
from kernwright._types import F32, type_name


class Call(NamedTuple):
    a: Operand
    w: Operand
    offsets: View | None  # Without them, `w` is one matrix.
    bias: View | None
    out: View | None
    out_dtype: str
    activation: str
    fast_accum: bool


def _in_groups(call: Call, offsets: View, copies: set[str]) -> Call:
    """The same call, with its scales as matrices."""
    a, w = call.a, call.w
    if len(a.data.shape) != 2 or len(w.data.shape) != 3 or w.data.shape[0] == 0:
        raise ValueError(
            f"a has the shape {list(a.data.shape)} and w has {list(w.data.shape)}. Give [rows, K] and [groups, N, K], "
            "with at least one group."
        )
    common.place_words("offsets", offsets, w.shape[:1], "where each group's rows end, with no leading 0", copies)
    if call.bias:
        common.place_biases("bias", call.bias, w, copies)
    if a.scale and a.scale.dtype == F32 and a.scale.shape == a.shape[:1]:
        a = a._replace(scale=common.as_column(a.scale))
    if a.scale and len(a.scale.shape) > 2 and math.prod(a.scale.shape) != 1:
        raise ValueError(f"a_scale has the shape {list(a.scale.shape)}. Give at most two dimensions, as a has.")
    return call._replace(a=a, w=common.with_scales_by_expert(w))


def _scale_keys(call: Call, copies: set[str]) -> list[str]:
    keys = ["fast_accum=1"] if call.fast_accum else []
    for operand, scaling in zip((call.a, call.w), scalings(call.a, call.w, call.w.shape[:-2]), strict=True):
        if operand.scale:
            keys += [] if scaling.mode == "mx" else [scaling.keys(operand.scale_name)]
            keys.append(common.place_scale(operand, copies).keys(operand.scale_name))
    return keys


def _out_keys(call: Call, shape: Shape, copies: set[str]) -> str:
    if call.out:
        check_out(call.out, shape, call.out_dtype)
        if matrices := matrices_of(call.out, may_transpose=False):
            return f"ldd={matrices.leading} align_d={matrices.alignment}"
        copies.add("out")
    return f"ldd={shape[1]} align_d={FULL_ALIGNMENT}"


def route(call: Call) -> Route:
    copies: set[str] = set()
    if call.offsets:
        call = _in_groups(call, call.offsets, copies)
    a, w = call.a, call.w
    m, n = result_shape(a, w)[-2:]
    shape = (m, columns_after(call.activation, "w", n))
    keys = [f"gemm m={m} n={n} k={a.shape[-1]}", *([f"groups={w.shape[0]}"] if call.offsets else [])]
    keys.append(f"a={a.type_name()} w={w.type_name()} out={type_name('out', call.out_dtype)}")
    keys.append(f"activation={call.activation} lda={common.leading_of('a', a.data, copies)}")
    keys += [common.weight_keys(w, call.activation, copies), *_scale_keys(call, copies)]
    keys.append(_out_keys(call, shape, copies))
    if call.bias:
        keys.append(f"bias=1 bias_type={type_name('bias', call.bias.dtype)}")
        if not call.offsets:
            check_bias(call.bias, n)
            common.place_without_gaps("bias", call.bias, copies)
    if "w" in copies and not call.offsets:
        raise Unsupported(f"w has the strides {list(w.data.strides)}, which only an ordinary GEMM reads in place.")
    return Route(" ".join(keys), shape, copies)
