"""Lets a call that is just like an earlier one go straight to its plan. Checking the arguments takes far longer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kernwright import _launch
from kernwright._layout import FULL_ALIGNMENT, Shape
from kernwright._library import Plan
from kernwright._tensors import view_of

if TYPE_CHECKING:
    from torch import Tensor, dtype


class Shortcut(NamedTuple):
    """What is known of a call that needed no copies."""

    plan: Plan
    device: int
    shape: Shape  # Of the result, as are the next two.
    strides: Shape
    dtype: dtype
    spans: tuple[int, ...]  # The bytes of each tensor, gaps included.

    def new_result(self, beside: Tensor) -> Tensor:
        """The fastest of PyTorch's ways. A keyword costs it time."""
        if beside.dtype is self.dtype:
            return beside.new_empty_strided(self.shape, self.strides)
        return beside.new_empty_strided(self.shape, self.strides, dtype=self.dtype)

    def clobbers(self, addresses: Sequence[int]) -> bool:
        """Whether the last tensor, which is `out`, may overlap another."""
        start = addresses[-1]
        end = start + self.spans[-1]
        for index in range(len(addresses) - 1):
            if addresses[index] < end and start < addresses[index] + self.spans[index]:
                return True
        return False


_known: dict[Hashable, Shortcut] = {}


def sight(tensors: Sequence[Tensor | None], options: Hashable) -> tuple[Hashable, list[int], Shortcut | None]:
    """The call's key, its tensors' addresses, and its shortcut if it has one. Faulty arguments get no key."""
    marks: list[Hashable] = [options, _launch.settings()]
    addresses = []
    try:
        for tensor in tensors:
            if tensor is None:
                marks.append(None)
                addresses.append(0)
                continue
            address = tensor.data_ptr()
            layout = tensor.shape, tensor.stride(), address % FULL_ALIGNMENT, getattr(tensor, "is_shuffled", False)
            marks.append((layout, tensor.dtype, tensor.device, tensor.is_neg()))
            addresses.append(address)
        key = tuple(marks)
        return key, addresses, _known.get(key)
    except (AttributeError, RuntimeError, TypeError):
        return None, addresses, None


def remember(key: Hashable, tensors: Sequence[Tensor | None], plan: Plan, device: int, result: Tensor) -> None:
    if key is None:
        return
    if len(_known) >= _launch.KEPT_PLANS:
        _known.clear()
    spans = tuple(0 if tensor is None else view_of(tensor).span() * tensor.element_size() for tensor in tensors)
    _known[key] = Shortcut(plan, device, tuple(result.shape), result.stride(), result.dtype, spans)
