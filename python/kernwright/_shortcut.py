"""Lets a call that is just like an earlier one go straight to its plan. Checking the arguments takes far longer.

A Python call costs about a hundredth of a launch's whole time, so this file and its callers make few.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from kernwright import _launch
from kernwright._layout import FULL_ALIGNMENT, Shape
from kernwright._library import Plan
from kernwright._tensors import view_of

if TYPE_CHECKING:
    from torch import Tensor, dtype


def allocator(shape: Shape, strides: Shape, of_type: dtype, like: Tensor) -> Callable[[Tensor], Tensor]:
    """Makes such tensors beside the one that it is given, which is on the device of `like`."""
    import torch

    # What PyTorch's own compiler calls. It takes half the time, but knows only the current device and no subclass.
    direct = getattr(getattr(torch._C._dynamo, "guards", None), f"_empty_strided_{like.device.type}", None)
    index, plain = like.device.index, torch.Tensor
    current = torch._C._cuda_getDevice if like.is_cuda else lambda: None

    def allocate(beside: Tensor) -> Tensor:
        if direct and type(beside) is plain and current() == index:
            return direct(shape, strides, of_type)  # type: ignore[no-any-return]
        return beside.new_empty_strided(shape, strides, dtype=of_type)

    return allocate


class Shortcut:
    """What is known of a call that needed no copies. Its last tensor is `out`."""

    __slots__ = ("_spans", "new_result", "new_workspace", "plan", "stream")

    def __init__(self, tensors: Sequence[Tensor | None], plan: Plan, device: int, result: Tensor) -> None:
        import torch

        self.plan = plan
        self.stream = _launch.stream_finder(device)
        self.new_result = allocator(tuple(result.shape), result.stride(), result.dtype, result)
        size = plan.workspace_bytes
        self.new_workspace = allocator((size,), (1,), torch.uint8, result) if size else None
        self._spans = [  # In bytes, gaps included.
            (index, view_of(tensor).span() * tensor.element_size())
            for index, tensor in enumerate(tensors)
            if tensor is not None
        ]

    def clobbers(self, addresses: Sequence[int], same: int = -1) -> bool:
        """Whether `out` may overlap another tensor. The one at `same` is `out` itself, and may be."""
        *inputs, (_, span) = self._spans
        start = addresses[-1]
        for index, length in inputs:  # noqa: SIM110 (a generator is slower)
            if -length < addresses[index] - start < span and index != same:
                return True
        return False


_known: dict[Hashable, Shortcut] = {}


def sight(tensors: Sequence[Tensor | None], options: Hashable) -> tuple[Hashable, list[int], Shortcut | None]:
    """The call's key, its tensors' addresses, and its shortcut if it has one. Faulty arguments get no key."""
    marks: list[Hashable] = [options, _launch.settings()]
    addresses = [0] * len(tensors)
    try:
        for index, tensor in enumerate(tensors):
            if tensor is not None:
                addresses[index] = address = tensor.data_ptr()
                marks += (
                    index,
                    tensor.shape,
                    tensor.stride(),
                    address % FULL_ALIGNMENT,
                    tensor.dtype,
                    tensor.device,
                    tensor.is_neg(),
                    getattr(tensor, "is_shuffled", False),
                )
        key = tuple(marks)
        return key, addresses, _known.get(key)
    except (AttributeError, RuntimeError, TypeError):
        return None, addresses, None


def remember(key: Hashable, tensors: Sequence[Tensor | None], plan: Plan, device: int, result: Tensor) -> None:
    if key is None:
        return
    if len(_known) >= _launch.KEPT_PLANS:
        _known.clear()
    _known[key] = Shortcut(tensors, plan, device, result)
