"""From a tensor's shape and strides to what kernels take: matrices with one unit stride, evenly spaced."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

FULL_ALIGNMENT = 16

# The tiles of aiter's layouts.
AITER_WEIGHT_ROWS, AITER_WEIGHT_BYTES = 16, 16
AITER_SCALE_ROWS, AITER_SCALE_COLUMNS = 32, 8

Shape = tuple[int, ...]


class View(NamedTuple):
    """All that matters of a tensor but its address and its content."""

    shape: Shape
    strides: Shape
    dtype: str
    alignment: int = FULL_ALIGNMENT

    @classmethod
    def packed(cls, shape: Shape, dtype: str) -> View:
        return cls(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))), dtype)

    def expanded(self, shape: Shape) -> View:
        """Broadcast to `shape`, which must allow it."""
        own = tuple(stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(own)) + own)

    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def may_repeat_elements(self) -> bool:
        """False if each stride steps over all that the smaller ones reach."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False


class Matrices(NamedTuple):
    """A strided batch, in the terms of a problem line."""

    transposed: bool
    leading: int
    batch_stride: int
    alignment: int
    shuffle: str | None = None  # "aiter" or "packed".

    def keys(self, name: str, unit: int = 1) -> str:
        """`unit` is the number of the problem's elements in one of the tensor's."""
        keys = [f"stride_{name}={self.batch_stride * unit}"]
        if self.shuffle == "packed":
            return f"preshuffled{'' if name == 'w' else f'_{name}'}=1 {keys[0]}"
        keys.append(f"ld{name}={self.leading * unit}")
        if self.shuffle:
            keys.append("preshuffled=aiter" if name == "w" else f"shuffle_{name}=aiter")
        if self.transposed:
            keys.append(f"trans_{name}=1")
        if name in ("a", "w", "d") or (name.endswith("_scale") and self.alignment < 4):
            keys.append(f"align_{name}={self.alignment}")
        return " ".join(keys)

    def stacked(self, batch: int, rows: int, columns: int) -> Matrices | None:
        """The whole batch as one tall matrix, if its rows are evenly spaced."""
        if self.transposed:
            adjacent = self.batch_stride == rows and self.leading >= batch * rows
            return self._replace(batch_stride=0) if adjacent else None
        if self.shuffle and rows % AITER_SCALE_ROWS != 0:
            return None
        leading = self.batch_stride if rows == 1 else self.leading
        if leading < columns or self.batch_stride != rows * leading:
            return None
        return self._replace(leading=leading, batch_stride=0)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def broadcast(first: Shape, second: Shape) -> Shape | None:
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def _batch_stride(view: View) -> int | None:
    stride, count = None, 1
    for size, step in reversed(list(zip(view.shape[:-2], view.strides[:-2], strict=True))):
        if size == 1:
            continue
        stride = step if stride is None else stride
        if step != stride * count:
            return None
        count *= size
    return stride or 0


def matrices_of(view: View, *, may_transpose: bool) -> Matrices | None:
    """None if no kernel can take these strides."""
    rows, columns = view.shape[-2:]
    if 0 in view.shape:
        return Matrices(False, columns, rows * columns, FULL_ALIGNMENT)
    batch_stride = _batch_stride(view)
    if batch_stride is None:
        return None
    down, across = view.strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrices(False, down if rows > 1 else columns, batch_stride, view.alignment)
    if may_transpose and (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrices(True, across if columns > 1 else rows, batch_stride, view.alignment)
    return None


def shuffled_matrices_of(view: View, shuffle: str, *, alignment: int, batch_multiple: int) -> Matrices | None:
    """A shuffle orders the elements of a whole matrix, so each must lie in one piece."""
    matrices = matrices_of(view, may_transpose=False)
    if not matrices or matrices.leading != view.shape[-1]:
        return None
    if matrices.alignment < alignment or matrices.batch_stride % batch_multiple != 0:
        return None
    return matrices._replace(shuffle=shuffle)


def place(
    name: str, view: View, shape: Shape, describe: Callable[[View], Matrices | None], copies: dict[str, Shape]
) -> Matrices:
    """The tensor as it is; else a packed copy; else, where its batch is only partly broadcast, an expanded copy."""
    for copy in (None, view.shape, shape):
        source = view if copy is None else View.packed(copy, view.dtype)
        if matrices := describe(source.expanded(shape)):
            if copy is not None:
                copies[name] = copy
            return matrices
    raise AssertionError("kernels take any packed tensor")
