"""From a tensor's shape and strides to what kernels take: matrices with one unit stride, evenly spaced."""

from __future__ import annotations

import math
from typing import NamedTuple

FULL_ALIGNMENT = 16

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

    def keys(self, name: str) -> str:
        text = f"ld{name}={self.leading} stride_{name}={self.batch_stride}"
        if self.transposed:
            text += f" trans_{name}=1"
        return text if name == "c" else f"{text} align_{name}={self.alignment}"

    def stacked(self, rows: int, columns: int) -> Matrices | None:
        """The whole batch as one tall matrix, if its rows are evenly spaced."""
        leading = self.batch_stride if rows == 1 else self.leading
        if self.transposed or leading < columns or self.batch_stride != rows * leading:
            return None
        return self._replace(leading=leading, batch_stride=0)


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
