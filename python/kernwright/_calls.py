"""`kernwright.gemm` and `kernwright.attention`: an operator while they are compiled, and otherwise a launch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

from kernwright import _attention, _gemm, _products
from kernwright._attention import Causal

if TYPE_CHECKING:
    from torch import Tensor, dtype

    from kernwright._aiter import AiterScale, AiterWeight
    from kernwright._packed import PackedWeight


def gemm(
    a: Tensor,
    w: Tensor | PackedWeight | AiterWeight,
    *,
    a_scale: Tensor | AiterScale | None = None,
    w_scale: Tensor | AiterScale | None = None,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    activation: str | None = None,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    quantise: bool = False,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    max_workspace_bytes: int | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor:
    """Returns activation(alpha * a @ w.mT + beta * c + bias), summed in float32.

    `a` is [..., M, K] and `w` is [..., N, K], with any strides; batch dimensions broadcast. GPU tensors run on the
    current stream, and CPU tensors on the emulator. Kernels come from the tables in KERNWRIGHT_TABLES, or from the
    cost model. The first call that needs one compiles it; later calls can be captured in a CUDA graph.

    `activation` is relu, relu2, gelu, gelu_tanh or silu. Or it is gated, and the result has N/2 columns: swiglu, geglu
    and geglu_tanh take their gates from the first half of the rows of `w`, and swiglu_oai from the even rows.

    Inputs in fp8, int8 or fp4 stand for their codes times their scales, whose type and shape give their mode. float32:
    one element; [rows, 1]; or [M, ceil(K/128)] with [ceil(N/128), ceil(K/128)]. e8m0: [rows, K/32] or [rows, K/16].
    A 16-bit `a` is multiplied unrounded by packed int4, NVFP4 or MXFP4, or by 8-bit weights, whose float32 scales may
    then also be [N, ceil(K/group)] for a group of 32, 64 or 128.
    With `quantise`, it is instead quantised for 8-bit weights: by blocks if their scales are, and otherwise by rows.
    `fast_accum` leaves fp8 sums in the tensor cores, which is faster and loses accuracy as K grows.
    `batch_invariant` makes a row's bits the same whatever other rows come with it.
    `max_workspace_bytes` replaces the default limit on a split's workspace.

    Raises `Unsupported` if no kernel can serve the call, and `ValueError` if the arguments do not fit together.
    """
    import torch

    if c is not None or beta != 0:
        c, beta = _gemm.added(c, beta)
    scalars = (float(alpha), float(beta))
    given = (a, w, c, bias, a_scale, w_scale, out)
    choices = (activation, out_dtype, fast_accum, batch_invariant, max_workspace_bytes, target, config)
    if torch.compiler.is_compiling():
        from kernwright import ops

        return ops.traced_gemm(given, scalars, choices, bool(quantise))
    return _products.run(given, scalars, choices, bool(quantise))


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
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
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
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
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
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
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
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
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

    `softcap` makes a score softcap * tanh(score / softcap), before any bias. `alibi_slopes` [heads] takes slope *
    |position - key| from it. `sinks` [heads] are logits that join the softmax and the LSE, and have no value.

    On Hopper, `k` and `v` may be float8_e4m3fn. They stand for their codes times `k_scale` and `v_scale`, which are
    float32 tensors of one element, or of one for each of their heads.

    `split_kv` is the number of parts that the keys are split into, and None lets the library choose. A split whose
    workspace is over `max_workspace_bytes`, or the default limit, is refused before anything is allocated.
    `batch_invariant` makes a sequence's bits the same whatever other sequences come with it.

    Raises `Unsupported` if no kernel can serve the call, and `ValueError` if the arguments do not fit together.
    """
    import torch

    terms = (alibi_slopes, sinks, k_scale, v_scale)
    tensors = (q, k, v, score_scale, bias, kv_lens, page_table, *terms, None, None, None, out)
    choices = (window, softcap, split_kv, bool(return_lse), batch_invariant, max_workspace_bytes, target, config)
    if torch.compiler.is_compiling():
        from kernwright import ops

        return ops.traced_attention(tensors, scale, _attention.spelled(causal), choices)
    results = _attention.run(tensors, scale, causal, choices)
    return (results[0], results[1]) if return_lse else results[0]
