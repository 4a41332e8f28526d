"""`kernwright.moe`. The library launches a call that is like an earlier one; any other is checked first."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kernwright import _launch, _native
from kernwright._activations import activation_name
from kernwright._expert_call import Route
from kernwright._expert_launch import Operation, check_and_run
from kernwright._layout import View
from kernwright._moe_route import Call, route
from kernwright._operand import Layouts, Operand
from kernwright._tensors import narrowed
from kernwright._unwrap import expert_tensors

if TYPE_CHECKING:
    from torch import Tensor

    from kernwright._packed import PackedWeight


class _Options(NamedTuple):
    of_gate_up: Layouts
    of_down: Layouts
    activation: str
    weight_only: bool
    plan: _launch.PlanOptions
    out_dtype: None = None  # It is that of x.

    @property
    def layouts(self) -> dict[str, Layouts]:
        return {"gate_up": self.of_gate_up, "down": self.of_down}


@functools.lru_cache(_launch.KEPT_LAYERS)
def _options(of_gate_up: Layouts, of_down: Layouts, choices: tuple[Any, ...], weight_only: bool) -> _Options:
    activation, *plan = choices
    return _Options(of_gate_up, of_down, activation_name(activation), weight_only, _launch.options_of(*plan))


def _route(options: _Options, _out_dtype: str, views: Sequence[View | None]) -> Route:
    x, gate_up, down, gate_up_scale, down_scale, *others = views
    assert gate_up
    assert down
    first = Operand("gate_up", gate_up, gate_up_scale, options.of_gate_up.w)
    second = Operand("down", down, down_scale, options.of_down.w)
    return route(Call._make((x, first, second, *others, options.activation, options.weight_only)))


_SLOTS = _launch.Slots(("x", "gate_up", "down", "gate_up_scale", "down_scale", *Call._fields[3:-2]), ())
_OPERATION = Operation(_SLOTS, ("x", "gate_up", "down", "topk_ids", "topk_weights"), _route)


def _of_one_kind(first: Any, second: Any, rows: tuple[int, int]) -> tuple[Any, Any]:
    """NVFP4's outer scales. Those of gate and up often differ, and so are for rows, while down has one."""
    if first is None or second is None or (first.shape[-2] == 1) == (second.shape[-2] == 1):
        return first, second
    first, second = (
        each.expand(*each.shape[:-2], n, 1).contiguous() for each, n in zip((first, second), rows, strict=True)
    )
    return first, second


def run(given: tuple[Any, ...], choices: tuple[Any, ...], weight_only: bool = False) -> Tensor:
    """`given` is in the order of the slots, and `choices` are as `_options` reads them."""
    x, gate_up, down, gate_up_scale, down_scale, *others, out = given
    gate_up, gate_up_scale, of_gate_up = expert_tensors("gate_up", gate_up, gate_up_scale)
    down, down_scale, of_down = expert_tensors("down", down, down_scale)
    if of_gate_up.w and of_down.w and of_gate_up.w.encoding == of_down.w.encoding == "nvfp4":
        gate_up_scale, down_scale = _of_one_kind(gate_up_scale, down_scale, (of_gate_up.w.n, of_down.w.n))
    options = _options(of_gate_up, of_down, choices, weight_only)
    tensors = (x, gate_up, down, gate_up_scale, down_scale, *others, out)
    if out is not None:
        _launch.require_writable("moe", out)
    results = _native.launcher()(options, (), *tensors)
    if results is None:
        return check_and_run(_OPERATION, options, (), tensors)
    return results[0] if out is None else _launch.written(out)


def moe(
    x: Tensor,
    gate_up: Tensor | PackedWeight,
    down: Tensor | PackedWeight,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: str | None = "swiglu",
    expert_map: Tensor | None = None,
    weight_only: bool = False,
    out: Tensor | None = None,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor:
    """Sends each token through the MLPs of the experts that it names, and returns the weighted sum of their results.

    `x` is [tokens, hidden] in 16 bits. `gate_up` is [experts, 2 * inner, hidden], or [experts, inner, hidden] if the
    activation has no gate, and `down` is [experts, hidden, inner]. Each is plain or packed, and a bias has one value
    for each of its rows. Scales are as for `grouped_gemm`. With 8-bit weights the layer quantises its activations,
    unless `weight_only` keeps them in 16 bits, as they always are with weights of four bits.

    `topk_ids`, in int32 or int64, and `topk_weights` are [tokens, top_k]. `expert_map` gives each id's place in the
    weights. An id of -1, or one that maps to -1, adds nothing, and a repeated id counts twice. Only the device reads
    these three, so one captured graph serves all their values.

    Above `max_workspace_bytes`, or the default limit, the layer works in chunks of tokens. A token's bits never depend
    on that or on the other tokens, so `batch_invariant` changes nothing.

    Raises `Unsupported` if no kernel can serve the call, and `ValueError` if the arguments do not fit together.
    """
    import torch

    routes = (narrowed(topk_ids), topk_weights, None if expert_map is None else narrowed(expert_map))
    given = (x, gate_up, down, gate_up_scale, down_scale, gate_up_bias, down_bias, *routes, out)
    choices = (activation, max_workspace_bytes, target, config)
    if torch.compiler.is_compiling():
        from kernwright import ops

        return ops.traced_moe(given, choices, bool(weight_only))
    return run(given, choices, bool(weight_only))
