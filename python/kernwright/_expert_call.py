"""What the routes of a grouped GEMM and of a layer of experts share: where each kind of tensor lies.

A tensor that the kernels cannot take is named in `copies`, and is described as its copy will be.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from kernwright._activations import GATE_FUNCTIONS
from kernwright._layout import FULL_ALIGNMENT, Matrices, Shape, View, matrices_of, round_up
from kernwright._operand import Operand
from kernwright._scaling import W_BLOCKS, as_matrices
from kernwright._types import F32, SIXTEEN_BIT, bytes_in_unit, elements_in_unit


class Route(NamedTuple):
    problem: str
    shape: Shape  # Of the result.
    copies: set[str]  # With "out", the result is written elsewhere first.


def _run_of(view: View) -> int:
    return FULL_ALIGNMENT // bytes_in_unit(view.dtype)


def _aligned(view: View, *, may_transpose: bool = False) -> Matrices | None:
    """None unless every row starts at a multiple of 16 bytes."""
    matrices, run = matrices_of(view, may_transpose=may_transpose), _run_of(view)
    if not matrices or matrices.alignment < FULL_ALIGNMENT or matrices.batch_stride % run != 0:
        return None
    if view.shape[-1 if matrices.transposed else -2] <= 1:  # Then no row follows, and any distance is true.
        return matrices._replace(leading=round_up(matrices.leading, run))
    return matrices if matrices.leading % run == 0 else None


def _padded(name: str, view: View, copies: set[str]) -> Matrices:
    copies.add(name)
    leading = round_up(view.shape[-1], _run_of(view))
    return Matrices(False, leading, view.shape[-2] * leading, FULL_ALIGNMENT)


def leading_of(name: str, rows: View, copies: set[str]) -> int:
    """Of a matrix of activations."""
    return (_aligned(rows) or _padded(name, rows, copies)).leading


def place_without_gaps(name: str, view: View, copies: set[str]) -> None:
    packed = View.packed(view.shape, view.dtype).strides
    if any(size > 1 and own != tight for size, own, tight in zip(view.shape, view.strides, packed, strict=True)):
        copies.add(name)


def place_words(name: str, view: View, shape: Shape, meaning: str, copies: set[str]) -> None:
    """int64 has been converted by now."""
    if view.dtype != "torch.int32":
        raise ValueError(f"{name} is {view.dtype}. Give int32 or int64.")
    if view.shape != shape:
        raise ValueError(f"{name} has the shape {list(view.shape)}. Give {list(shape)}: {meaning}.")
    place_without_gaps(name, view, copies)


def place_biases(name: str, bias: View, w: Operand, copies: set[str]) -> None:
    if bias.shape != w.shape[:2]:
        raise ValueError(
            f"{name} has the shape {list(bias.shape)}. Give one value for each row of {w.name}: {list(w.shape[:2])}."
        )
    place_without_gaps(name, bias, copies)


def as_column(scale: View) -> View:
    return scale._replace(shape=(*scale.shape, 1), strides=(*scale.strides, 1))


def with_scales_by_expert(w: Operand) -> Operand:
    """Scales that lack the last dimensions get them, since the first always counts the matrices of `w`."""
    scale, (count, n, k) = w.scale, w.shape
    if scale is None or scale.dtype != F32 or math.prod(scale.shape) == 1:
        return w
    if scale.shape == (count, 1, n) and (1, n) != W_BLOCKS.shape(n, k):
        scale = scale._replace(shape=(count, n), strides=scale.strides[::2])
    if len(scale.shape) < 3 and scale.shape not in ((count,), (count, 1), (count, n)):
        raise ValueError(
            f"{w.scale_name} has the shape {list(scale.shape)}, and {w.name} is {w.described()}. Give {[count]} for "
            f"each matrix, {[count, n]} for each row, {[count, *W_BLOCKS.shape(n, k)]} for blocks of 128x128, "
            "or with 16-bit activations three dimensions for groups."
        )
    while len(scale.shape) < 3:
        scale = as_column(scale)
    return w._replace(scale=scale)


def weight_keys(w: Operand, activation: str, copies: set[str]) -> str:
    unit, batch = elements_in_unit(w.dtype), w.shape[:-2]
    if w.shuffled:
        moved: dict[str, Shape] = {}
        placed = w.place_data(batch, moved)
        copies.update(moved)
        return placed.keys(w.name, unit)
    # In a transposed matrix the second half of the rows starts within a line, where it must be aligned too.
    may_transpose = w.dtype in SIXTEEN_BIT and (activation not in GATE_FUNCTIONS or w.shape[-2] % 16 == 0)
    matrices = _aligned(w.data, may_transpose=may_transpose)
    if matrices is None or (matrices.batch_stride == 0 and math.prod(batch) > 1 and 0 not in w.shape):
        matrices = _padded(w.name, w.data, copies)
    return matrices.keys(w.name, unit)


def place_scale(operand: Operand, copies: set[str]) -> Matrices:
    assert operand.scale
    scale, moved = as_matrices(operand.scale), dict[str, Shape]()
    if scale.alignment < 4:
        copies.add(operand.scale_name)
        scale = View.packed(scale.shape, scale.dtype)
    placed = operand.place_scale(scale, operand.shape[:-2], moved)
    copies.update(moved)
    return placed
