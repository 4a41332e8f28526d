"""What every operation does around its launch: its options, its layer's plan, and the caller's output."""

from __future__ import annotations

import functools
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kernwright import _native
from kernwright._layout import Shape, View
from kernwright._library import Plan
from kernwright._tensors import view_of
from kernwright._trace import Trace

if TYPE_CHECKING:
    from torch import Tensor, dtype

    # A tensor to allocate: its type, and how many of the route's first dimensions it takes, or which of them.
    Result = tuple[dtype, int | tuple[int, ...] | None]

KEPT_LAYERS = 1024

_MOST_BYTES = 2**63 - 1
# What one layer's calls may differ in.
_SIZE_KEY = re.compile(r"m|batch|seq_q|tokens|seq_kv|pages|positions|slot_count|ld\w+|(head_)?stride_\w+")


class PlanOptions(NamedTuple):
    target: str | None
    config: str | None
    max_workspace_bytes: int | None


class Slots(NamedTuple):
    """An operation's arguments, by the names that its plans know. The last tensor is the caller's output."""

    tensors: tuple[str, ...]
    scalars: tuple[str, ...]


class Routed(Protocol):
    @property
    def problem(self) -> str: ...

    @property
    def shape(self) -> Shape: ...


def settings() -> tuple[tuple[str, str], ...]:
    """The library reads these itself. They are part of a plan's key so that changing one prepares afresh."""
    return tuple((name, os.environ[name]) for name in list(os.environ) if name.startswith(("KERNWRIGHT_", "ROCMLIR_")))


def optional_count(name: str, value: int | None, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or hasattr(value, "data_ptr"):
        raise TypeError(f"{name} is {value!r}. Give an int of {least} or more, or None.")
    if value < least:
        raise ValueError(f"{name} is {value}. Give an int of {least} or more, or None.")
    return operator.index(value)


def options_of(max_workspace_bytes: int | None, target: str | None, config: str | None) -> PlanOptions:
    if not isinstance(target, str | None) or not isinstance(config, str | None):
        raise TypeError(f"target is {target!r} and config is {config!r}. Give a string or None for each.")
    limit = optional_count("max_workspace_bytes", max_workspace_bytes, 0)
    return PlanOptions(target, config, limit and min(limit, _MOST_BYTES))


def views_of(tensors: Sequence[Tensor | None]) -> list[View | None]:
    return [None if tensor is None else view_of(tensor) for tensor in tensors]


def _split(problem: str) -> tuple[list[str], dict[str, str]]:
    """The words that all the calls of a layer have, and this one's sizes."""
    layer, sizes = [], {}
    for word in problem.split():
        name, _, value = word.partition("=")
        if _SIZE_KEY.fullmatch(name):
            sizes[name] = value
        layer.append(name if name in sizes else word)
    return layer, sizes


@functools.lru_cache(KEPT_LAYERS)
def _place_for_plan(*_layer: object) -> list[Plan]:
    """A plan is made from a problem with sizes, which its key leaves out."""
    return []


def _plan_of_layer(problem: str, device: int, options: PlanOptions) -> Plan:
    place = _place_for_plan(*_split(problem)[0], device, options, settings())
    if not place:
        place.append(Plan.of_layer(problem, device, *options))
    return place[0]


@functools.lru_cache(KEPT_LAYERS)
def require_kernel(problem: str, device: int, options: PlanOptions) -> None:
    """So that a call is refused before it makes any copies."""
    sizes = " ".join(f"{name}={value}" for name, value in _split(problem)[1].items())
    _plan_of_layer(problem, device, options).resized(sizes)


def _allocator(of_type: dtype, beside: Tensor) -> Callable[..., Tensor]:
    import torch

    allocate = torch.Tensor.new_empty_strided
    return allocate if of_type == beside.dtype else functools.partial(allocate, dtype=of_type)


def _dimensions(shape: Shape, taken: int | tuple[int, ...] | None) -> Shape:
    return tuple(shape[i] for i in taken) if isinstance(taken, tuple) else shape[:taken]


def admit(
    slots: Slots,
    key: object,
    tensors: tuple[Tensor | None, ...],
    route: Callable[[Sequence[View | None]], Routed],
    results: Mapping[str, Result],
    device: int,
    options: PlanOptions,
    only_schedules: bool = False,
) -> None:
    """Lets the library launch this call, and all that differ from it only in sizes that `route` treats alike.

    The call needs no copies.
    """
    import torch

    trace, views = Trace(), views_of(tensors)
    followed = trace.follow(views)
    routed = route(followed)
    schedule = dict(zip(slots.tensors, followed, strict=True)).get("schedule")
    scheduling = (trace.register_of(schedule.shape[0]) if schedule else -1, only_schedules)
    layer, written = _split(routed.problem)
    trace.fix(" ".join(layer))
    sizes = [f"{name}={trace.register_written(value)}" for name, value in written.items()]
    shapes = [
        f"{slot}={','.join(str(trace.register_of(size)) for size in _dimensions(routed.shape, taken))}"
        for slot, (_, taken) in results.items()
    ]
    plan = _plan_of_layer(route(views).problem, device, options)
    first = tensors[0]
    assert first is not None
    allocators = tuple(_allocator(of_type, first) for of_type, _ in (*results.values(), (torch.uint8, None)))
    names = [" ".join(words) for words in (slots.tensors, slots.scalars, sizes, shapes)]
    _native.admit(key, tensors, plan, trace.steps(), names, allocators, scheduling)


def require_writable(operation: str, out: Tensor) -> None:
    if not getattr(out, "requires_grad", False):
        return
    import torch

    if torch.is_grad_enabled():
        raise ValueError(f"out requires a gradient, which {operation} cannot give. Detach it, or use torch.no_grad().")


def written(out: Tensor) -> Tensor:
    """Autograd must learn that whatever it saved of this tensor is gone."""
    import torch

    torch.autograd.graph.increment_version(out)  # type: ignore[no-untyped-call, unused-ignore]
    return out
