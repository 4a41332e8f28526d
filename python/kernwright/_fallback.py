"""A linear layer, experts and an attention that run our kernels where there are any, and otherwise PyTorch's."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from kernwright import _attention, _launch, _moe, _products, _stock_experts
from kernwright._library import Unsupported
from kernwright._quantise import dequantise
from kernwright._tensors import holds_its_data

_refused: set[Hashable] = set()


def leave(cause: str, batch_invariant: bool) -> None:
    """Says that PyTorch does the work. It cannot stand in where bits must not vary."""
    if batch_invariant:
        raise Unsupported(f"{cause} PyTorch cannot stand in, since it is not batch-invariant.")
    if not torch.compiler.is_compiling():
        warnings.warn(f"kernwright falls back to PyTorch: {cause}", stacklevel=3)


def serves_types(batch_invariant: bool, *tensors: Tensor) -> bool:
    """Whether our kernels can read the tensors. If not, it says so."""
    for tensor in tensors:
        if not holds_its_data(tensor):
            leave(f"a {type(tensor).__name__} has no data of its own for a kernel to read.", batch_invariant)
            return False
    return True


def _ours(signature: Callable[[], Hashable], call: Callable[[], Tensor], batch_invariant: bool) -> Tensor | None:
    """A refusal takes a search to find, so it is remembered."""
    if _refused and not batch_invariant and (signature(), _launch.settings()) in _refused:
        return None
    try:
        return call()
    except Unsupported as refusal:
        leave(str(refusal), batch_invariant)
        if len(_refused) >= _launch.KEPT_LAYERS:
            _refused.clear()
        _refused.add((signature(), _launch.settings()))
        return None


def _signature(target: str | None, *tensors: Tensor | None) -> Hashable:
    return target, *(None if each is None else (each.shape, each.stride(), each.dtype, each.device) for each in tensors)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    x_scale: Tensor | None,
    weight_scale: Tensor | None,
    out_dtype: torch.dtype,
    batch_invariant: bool,
    target: str | None,
    quantise: bool = False,
) -> Tensor:
    """`x` is [..., M, K]. With `x_scale`, both scales are for rows. Without it, only `quantise` quantises `x`."""
    given = (x, weight, None, bias, x_scale, weight_scale, None)
    choices = (None, out_dtype, False, batch_invariant, None, target, None)
    result = _ours(
        lambda: (quantise, _signature(target, x, weight, bias, weight_scale)),
        lambda: _products.run(given, (1.0, 0.0), choices, quantise),
        batch_invariant,
    )
    if result is not None:
        return result
    with torch.no_grad():
        if x_scale is not None and weight_scale is not None:
            x, weight = (x.float() * x_scale).to(out_dtype), (weight.float() * weight_scale).to(out_dtype)
        elif weight_scale is not None:
            x, weight = x.to(out_dtype), dequantise(weight, weight_scale, dtype=out_dtype)
        return torch.nn.functional.linear(x, weight, bias).contiguous()


def experts(*arguments: Any) -> Tensor:
    """`arguments` are the tensors of `_moe.run` as far as the routes' weights, then the activation, whether bits must
    not vary, the target, and `weight_only` if it is set."""
    tensors, (activation, batch_invariant, target), weight_only = arguments[:9], arguments[9:12], any(arguments[12:])
    result = _ours(
        lambda: (activation, weight_only, _signature(target, *tensors)),
        lambda: _moe.run((*tensors, None, None), (activation, None, target, None), weight_only),
        batch_invariant,
    )
    if result is not None:
        return result
    x, gate_up, down, gate_up_scale, down_scale, gate_up_bias, down_bias, ids, weights = tensors

    def matrices(expert: int) -> tuple[Tensor, Tensor]:
        if down_scale is None:
            return gate_up[expert], down[expert]
        first = dequantise(gate_up[expert], gate_up_scale[expert], dtype=x.dtype)
        return first, dequantise(down[expert], down_scale[expert], dtype=x.dtype)

    with torch.no_grad():
        return _stock_experts.result(x, (ids, weights), len(down), matrices, (gate_up_bias, down_bias), activation)


def stock_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float | None,
    causal: bool,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
) -> Tensor:
    if not softcap and sinks is None:
        result = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, dropout, is_causal=causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
        )
        return result.transpose(1, 2).contiguous()
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32)) * (
        q.shape[3] ** -0.5 if scale is None else scale
    )
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if causal:
        mask = torch.ones_like(scores[0, 0], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    # Without sinks, this one gives a row that sees no key the result 0.
    last = scores.new_full((1,), torch.finfo(scores.dtype).min) if sinks is None else sinks.to(scores.dtype)
    weights = torch.cat([scores, last[:, None, None].expand(*scores.shape[:3], 1)], 3).softmax(3)[..., :-1]
    return (torch.nn.functional.dropout(weights, dropout).to(v.dtype) @ v).transpose(1, 2).contiguous()


def tensors_with_bias(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, sinks: Tensor | None
) -> tuple[tuple[Tensor | None, ...], Tensor]:
    """Those of a masked call, and its result as [batch, length, heads, dim]."""
    bias = mask
    if mask is not None and mask.dtype == torch.bool:
        bias = torch.where(mask, q.new_zeros(()), -math.inf)
    result = q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3])
    return (q, k, v, None, bias, None, None, None, sinks, *[None] * 5, result.transpose(1, 2)), result


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float | None,
    causal: bool,
    batch_invariant: bool,
    target: str | None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """Returns [batch, length, heads, dim]. `causal` is only for as many keys as queries."""
    tensors, result = tensors_with_bias(q, k, v, mask, sinks)
    choices = (None, softcap, None, False, batch_invariant, None, target, None)
    done = _ours(
        lambda: (softcap, _signature(target, q, k, v, mask, sinks)),
        lambda: _attention.run(tensors, scale, causal, choices)[0],
        batch_invariant,
    )
    if done is not None:
        return result
    with torch.no_grad():
        return stock_attention(q, k, v, mask, scale, causal, softcap, sinks)
