"""Checks and launches a grouped GEMM or a layer of experts that is not like any earlier call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from kernwright import _launch, _native
from kernwright._aiter import refuse_marked
from kernwright._expert_call import Route
from kernwright._layout import View
from kernwright._operand import Layouts
from kernwright._tensors import device_of, overlap, packed_copy, padded_copy, result_type, target_for
from kernwright._unwrap import require_no_shuffle, require_packed_for

if TYPE_CHECKING:
    from torch import Tensor, dtype


class Options(Hashable, Protocol):
    @property
    def layouts(self) -> Mapping[str, Layouts]:
        """Of each tensor of weights."""

    @property
    def out_dtype(self) -> dtype | None: ...

    @property
    def plan(self) -> _launch.PlanOptions: ...


class Operation(NamedTuple):
    slots: _launch.Slots  # The activations come first.
    required: tuple[str, ...]
    route: Callable[[Any, str, Sequence[View | None]], Route]  # Of the options, the result's type and the tensors.


@functools.lru_cache(_launch.KEPT_LAYERS)
def _remembered_route(operation: Operation, options: Options, out_dtype: str, views: tuple[View | None, ...]) -> Route:
    """For calls with copies, which come every time."""
    return operation.route(options, out_dtype, views)


def _checked_device(operation: Operation, options: Options, tensors: dict[str, Any]) -> int:
    for name in options.layouts:
        require_no_shuffle(name, tensors[name], tensors[f"{name}_scale"])
    given = {name: each for name, each in tensors.items() if each is not None or name in operation.required}
    device = device_of(given)
    for name, tensor in given.items():
        refuse_marked(name, tensor, "Wrap weights in kernwright.aiter_weight, and give that to kernwright.pack_weight.")
    for name, layouts in options.layouts.items():
        require_packed_for(layouts, target_for(options.plan.target, tensors[name]), name)
    return device


def check_and_run(operation: Operation, options: Options, scalars: tuple[float, ...], given: tuple[Any, ...]) -> Tensor:
    (*names, result), (*inputs, out) = operation.slots.tensors, given
    tensors = dict(zip((*names, "out"), given, strict=True))
    device = _checked_device(operation, options, tensors)
    out_dtype = options.out_dtype or result_type(given[0])
    chosen = _remembered_route(operation, options, str(out_dtype), tuple(_launch.views_of(given)))
    _launch.require_kernel(chosen.problem, device, options.plan)

    for name in chosen.copies - {"out"}:
        is_matrix = name == names[0] or name in options.layouts
        tensors[name] = (padded_copy if is_matrix else packed_copy)(tensors[name])
    if out is not None and ("out" in chosen.copies or any(each is not None and overlap(each, out) for each in inputs)):
        tensors["out"] = None

    def traced(views: Sequence[View | None]) -> Route:
        routed = operation.route(options, str(out_dtype), views)
        if routed.copies:
            raise AssertionError("kernels take any copy")
        return routed

    ready, launch = tuple(tensors.values()), _native.launcher()
    while (results := launch(options, scalars, *ready)) is None:
        wanted = {result: (out_dtype, None)} if ready[-1] is None else {}
        _launch.admit(operation.slots, options, ready, traced, wanted, device, options.plan)
    if out is None:
        return results[0]
    return out.copy_(results[0]) if results else _launch.written(out)
