"""Lets a call that is just like an earlier one go straight to its plan. Checking the arguments takes far longer.

A Python call costs about a hundredth of a launch's whole time, so this file and its callers make few.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from kernwright import _launch
from kernwright._aiter import is_marked
from kernwright._layout import FULL_ALIGNMENT, Shape
from kernwright._library import Plan
from kernwright._tensors import view_of

if TYPE_CHECKING:
    from torch import Tensor, dtype

_MOST_OF_A_KEY = 8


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

    __slots__ = ("_spans", "guards", "new_result", "new_workspace", "plan", "slots", "stream")

    def __init__(self, tensors: Sequence[Tensor | None], plan: Plan, device: int, result: Tensor) -> None:
        import torch

        given = {index: tensor for index, tensor in enumerate(tensors) if tensor is not None}
        firsts = {id(tensor): index for index, tensor in reversed(given.items())}
        distinct = [given[index] for index in sorted(firsts.values())]
        # These compare type, device, shape, strides and the negative bit at once, but refuse a tensor that comes twice.
        new_guards: Any = torch._C._dynamo.guards.TensorGuards  # Its stub has the wrong types.
        self.guards = new_guards(
            *distinct,
            dynamic_dims_sizes=[list(tensor.shape) for tensor in distinct],
            dynamic_dims_strides=[list(tensor.stride()) for tensor in distinct],
        )
        self.slots = [
            (index, firsts[id(tensor)], tensor.data_ptr() % FULL_ALIGNMENT, is_marked(tensor))
            for index, tensor in given.items()
        ]
        self._spans = [(index, view_of(tensor).span() * tensor.element_size()) for index, tensor in given.items()]
        self.plan = plan
        self.stream = _launch.stream_finder(device)
        self.new_result = allocator(tuple(result.shape), result.stride(), result.dtype, result)
        size = plan.workspace_bytes
        self.new_workspace = allocator((size,), (1,), torch.uint8, result) if size else None

    def clobbers(self, addresses: Sequence[int], same: int = -1) -> bool:
        """Whether `out` may overlap another tensor. The one at `same` is `out` itself, and may be."""
        *inputs, (_, span) = self._spans
        start = addresses[-1]
        for index, length in inputs:  # noqa: SIM110 (a generator is slower)
            if -length < addresses[index] - start < span and index != same:
                return True
        return False


_known: dict[Hashable, tuple[Shortcut, ...]] = {}


def sight(tensors: Sequence[Any], options: Hashable) -> tuple[Hashable, list[int], Shortcut | None]:
    """The call's key, and its tensors' addresses and its shortcut if it has one. Faulty arguments get no key."""
    addresses = [0] * len(tensors)
    try:
        key = (options, _launch.settings(), tensors[0].shape, tensors[1].shape, *map(type, tensors))
        for known in _known.get(key, ()):
            distinct = []
            for index, first, skew, marked in known.slots:
                tensor = tensors[index]
                addresses[index] = address = tensor.data_ptr()
                if address % FULL_ALIGNMENT != skew or getattr(tensor, "is_shuffled", False) != marked:
                    break
                if index == first:
                    distinct.append(tensor)
                elif tensor is not tensors[first]:
                    break
            else:
                if known.guards.check(*distinct):
                    return key, addresses, known
    except (AttributeError, RuntimeError, TypeError):
        return None, addresses, None
    return key, addresses, None


def remember(key: Hashable, tensors: Sequence[Tensor | None], plan: Plan, device: int, result: Tensor) -> None:
    if key is None:
        return
    if len(_known) >= _launch.KEPT_PLANS:
        _known.clear()
    with contextlib.suppress(AttributeError, TypeError):  # A PyTorch without such guards checks every call in full.
        _known[key] = (Shortcut(tensors, plan, device, result), *_known.get(key, ()))[:_MOST_OF_A_KEY]
