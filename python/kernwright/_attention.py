"""`kernwright.attention`."""

from __future__ import annotations

import functools
import numbers
from typing import TYPE_CHECKING, Literal, overload

from kernwright import _launch, _shortcut
from kernwright._attention_route import Call, Route, route
from kernwright._layout import View
from kernwright._library import Plan
from kernwright._tensors import device_of, overlap, packed_copy, view_of

if TYPE_CHECKING:
    from torch import Tensor

Causal = bool | Literal["top_left"]

_INPUTS = ("q", "k", "v", "score_scale", "bias", "kv_lens", "page_table")  # In the order of the C API.
_CAUSAL: dict[object, str] = {False: "0", True: "1", "top_left": "top_left"}
_LARGEST_FLOAT32 = (2 - 2**-23) * 2**127


@functools.lru_cache(_launch.KEPT_PLANS)
def _prepare(call: Call, device: int, options: _launch.Options, _settings: _launch.Settings) -> tuple[Route, Plan]:
    chosen = route(call)
    return chosen, Plan(chosen.problem, device, *options)


def _checked_scale(scale: object) -> float:
    if not isinstance(scale, float) and not isinstance(scale, numbers.Real):
        raise TypeError(f"scale is a {type(scale).__name__}. Give a number or None, and a tensor as score_scale.")
    if not abs(float(scale)) <= _LARGEST_FLOAT32:
        raise ValueError(f"scale is {scale}. Give a number that is finite in float32, or None.")
    return float(scale)


def _spelled(causal: Causal) -> str:
    if not isinstance(causal, int | str) or causal not in _CAUSAL:
        raise ValueError(f"causal is {causal!r}. Give False, True (the last query sees the last key) or 'top_left'.")
    return _CAUSAL[causal]


def _copy_of(tensor: Tensor, view: View) -> Tensor:
    source = tensor.detach().as_strided(view.shape, view.strides)
    if view.dtype == "torch.int64":  # Clamped, so that a value out of range cannot wrap round into it.
        return source.clamp(0, 2**31 - 1).int().contiguous()
    return packed_copy(source)


def _new_lse(result: Tensor) -> Tensor:
    import torch

    return result.new_empty(result.shape[:3], dtype=torch.float32)


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: int | None = None,
    bias: Tensor | None = None,
    score_scale: Tensor | None = None,
    kv_lens: Tensor | None = None,
    page_table: Tensor | None = None,
    split_kv: int | None = None,
    return_lse: Literal[False] = False,
    out: Tensor | None = None,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: int | None = None,
    bias: Tensor | None = None,
    score_scale: Tensor | None = None,
    kv_lens: Tensor | None = None,
    page_table: Tensor | None = None,
    split_kv: int | None = None,
    return_lse: Literal[True],
    out: Tensor | None = None,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> tuple[Tensor, Tensor]: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: int | None = None,
    bias: Tensor | None = None,
    score_scale: Tensor | None = None,
    kv_lens: Tensor | None = None,
    page_table: Tensor | None = None,
    split_kv: int | None = None,
    return_lse: bool,
    out: Tensor | None = None,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: int | None = None,
    bias: Tensor | None = None,
    score_scale: Tensor | None = None,
    kv_lens: Tensor | None = None,
    page_table: Tensor | None = None,
    split_kv: int | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Returns softmax(scale * q @ k.mT * score_scale + bias) @ v, and with `return_lse` each row's log-sum-exp too.

    `q`, `k` and `v` are [batch, heads, length, dim], with any strides. The heads of `k` and `v` divide those of `q`,
    and `v` may have its own dim. `scale` defaults to 1/sqrt(dim). `score_scale` and `bias` broadcast to the scores.

    `causal` is True (the last query sees the last key) or "top_left". `window` hides the keys more than that before a
    query's position. `kv_lens` holds each sequence's length, and positions align to it. With `page_table`
    [batch, pages], `k` and `v` are [page count, heads, page size, dim]. Only the device reads those two, so one
    captured graph serves all their values. A row that sees no key gives 0, and an LSE of minus infinity.

    `split_kv` is the number of parts that the keys are split into, and None lets the library choose. A split whose
    workspace is over `max_workspace_bytes`, or the default limit, is refused before anything is allocated.
    `batch_invariant` makes a sequence's bits the same whatever other sequences come with it.

    Raises `Unsupported` if no kernel can serve the call, and `ValueError` if the arguments do not fit together.
    """
    import torch

    tensors = (q, k, v, score_scale, bias, kv_lens, page_table, out)
    choices = (window, split_kv, bool(return_lse), batch_invariant, max_workspace_bytes, target, config)
    if torch.compiler.is_compiling():
        from kernwright import ops

        return ops.traced_attention(tensors, (scale, _spelled(causal), *choices), bool(return_lse))

    unusual_scale = None
    if scale is not None:
        scale = _checked_scale(scale)
        unusual_scale = None if 2.0**-64 <= scale <= 2.0**64 else scale
    key, addresses, known = _shortcut.sight(tensors, (choices, causal, unusual_scale))
    if known and (out is None or not known.clobbers(addresses)):
        if out is None:
            result = known.new_result(q)
            addresses[-1] = result.data_ptr()
        else:
            _launch.require_writable("attention", result := out)
        lse = _new_lse(result) if return_lse else None
        workspace = known.new_workspace(q) if known.new_workspace else None
        addresses += (0 if lse is None else lse.data_ptr(), 0 if workspace is None else workspace.data_ptr())
        known.plan.run_attention(addresses, scale, known.stream())
        if out is not None:
            _launch.delivered(out, out)
        return result if lse is None else (result, lse)

    options = _launch.options_of(target, config, max_workspace_bytes)
    inputs = {"q": q, "k": k, "v": v}
    inputs |= {name: tensor for name, tensor in zip(_INPUTS[3:], tensors[3:-1], strict=True) if tensor is not None}
    device = device_of(inputs if out is None else inputs | {"out": out})
    _launch.require_writable("attention", out)
    call = Call._make(
        (
            *[None if tensor is None else view_of(tensor) for tensor in tensors],
            out is not None and any(overlap(tensor, out) for tensor in inputs.values()),
            _spelled(causal),
            _launch.optional_count("window", window, 0),
            _launch.optional_count("split_kv", split_kv, 1),
            bool(return_lse),
            bool(batch_invariant),
            unusual_scale,
        )
    )
    chosen, plan = _prepare(call, device, options, _launch.settings())

    for name, view in chosen.copies.items():
        inputs[name] = _copy_of(inputs[name], view)
    result = out if out is not None and chosen.writes_out else q.new_empty(chosen.shape)
    if not chosen.copies and (out is None or chosen.writes_out):
        _shortcut.remember(key, tensors, plan, device, result)
    lse, workspace = _new_lse(result) if return_lse else None, _launch.workspace_for(plan, result)
    addresses = _launch.addresses_of(*map(inputs.get, _INPUTS), result, lse, workspace)
    plan.run_attention(addresses, scale, _launch.current_stream(device))
    result = _launch.delivered(result, out)
    return result if lse is None else (result, lse)
