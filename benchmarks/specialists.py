"""The dense kernels that servers run, from vLLM's wheel and Humming's.

Each takes all the operands that a lap goes through, since it must repack their weights before the lap is captured.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from humming_parts import chosen_kernel, humming_layer
from marlin_parts import dense_product, repacked_mxfp4
from operands import Attention, Gemm
from torch import Tensor
from torch.nn.functional import pad
from vllm_parts import FLASH_ATTENTION_3, operators, part, third_party, with_none_for_the_rest

Kept = TypeVar("Kept")
GemmCall = Callable[[Gemm], Tensor]

_BLOCK = 128
_PANEL = 64
_FP8 = {"dtype": "float8e4m3"}
_MXFP4 = {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}


def _for_each(launches: Sequence[Gemm], repack: Callable[[Gemm], Kept]) -> Callable[[Gemm], Kept]:
    """Repacked weights then leave L2 as plain ones do."""
    kept = {key: repack(each) for key, each in {id(each): each for each in launches}.items()}
    return lambda operands: kept[id(operands)]


def _into_out(write: Callable[[Gemm], object]) -> GemmCall:
    def call(operands: Gemm) -> Tensor:
        write(operands)
        return operands.out

    return call


def _scales(operands: Gemm) -> tuple[Tensor, Tensor]:
    assert operands.a_scale is not None
    assert operands.w_scale is not None
    return operands.a_scale, operands.w_scale.contiguous()


def _deep_gemm(launches: Sequence[Gemm]) -> GemmCall:
    library = third_party("deep_gemm")
    library.set_pdl(True)
    if launches[0].a_scale is None:
        return _into_out(lambda of: library.bf16_gemm_nt(of.a, of.w, of.out))
    of_a, of_w = _scales(launches[0])
    of_a = library.get_mn_major_tma_aligned_tensor(of_a)
    return _into_out(lambda of: library.fp8_gemm_nt((of.a, of_a), (of.w, of_w), of.out))


def _cutlass(launches: Sequence[Gemm]) -> GemmCall:
    multiply, (of_a, of_w) = operators("_C").cutlass_scaled_mm, _scales(launches[0])
    return _into_out(lambda of: multiply(of.out, of.a, of.w.T, of_a, of_w.T, None))


def _padded(rows: Tensor, multiple: int) -> Tensor:
    """With more rows of zero bytes, as vLLM pads a layer that a kernel does not take."""
    return pad(rows.view(torch.uint8), (0, 0, 0, -len(rows) % multiple)).view(rows.dtype)


def _humming_layer(kind: str, of: Gemm) -> Any:
    n, k = of.w.shape
    if of.mxfp4:
        codes, exponents = (_padded(rows, _PANEL) for rows in (of.mxfp4.codes, of.mxfp4.exponents))
        return humming_layer(len(codes), k, _MXFP4, {}, weight=codes, weight_scale=exponents)
    if kind == "fp8_row":  # It takes these scales only in bf16, which is well within the race's tolerance.
        return humming_layer(n, k, _FP8, _FP8, weight=of.w, weight_scale=_scales(of)[1].bfloat16())
    of_inputs, w = _FP8 | {"group_size": _BLOCK}, _padded(of.w, _BLOCK)
    return humming_layer(
        len(w), k, of_inputs | {"group_size_n": _BLOCK}, of_inputs, weight=w, weight_scale=_scales(of)[1]
    )


def _humming(kind: str, launches: Sequence[Gemm]) -> GemmCall:
    first, by_blocks = launches[0], kind == "fp8_block"
    layer_of, m, scale = _for_each(launches, partial(_humming_layer, kind)), len(first.a), first.a_scale
    keywords, _ = chosen_kernel(layer_of(first), m, "dense", use_m_major_input_scale=by_blocks)
    if by_blocks:
        scale = pad(_scales(first)[0].T, (0, -m % 4)).contiguous()
    return lambda of: layer_of(of)(of.a, input_scale=scale, **keywords)[:, : len(of.w)]


def _marlin(launches: Sequence[Gemm]) -> GemmCall:
    a, (n, k) = launches[0].a, launches[0].w.shape
    multiple = _BLOCK if k % _BLOCK else _PANEL  # Its least tiles are 64 by 128, either way round.

    def repacked(of: Gemm) -> dict[str, Tensor | None]:
        assert of.mxfp4
        codes, scales = repacked_mxfp4(_padded(of.mxfp4.codes, multiple), _padded(of.mxfp4.exponents, multiple))
        return {"b_q_weight": codes, "b_scales": scales.view(torch.float8_e8m0fnu), "b_zeros_or_none": None}

    multiply = dense_product(part("scalar_type").scalar_types.float4_e2m1f.id, len(a), n + -n % multiple, k, a.device)
    weights_of = _for_each(launches, repacked)
    return lambda of: multiply(a=of.a, **weights_of(of))[:, :n]


FOR_GEMM: dict[str, dict[str, Callable[[Sequence[Gemm]], GemmCall]]] = {
    "bf16": {"DeepGEMM": _deep_gemm},
    "fp8_row": {"CUTLASS": _cutlass, "Humming": partial(_humming, "fp8_row")},
    "fp8_block": {"DeepGEMM": _deep_gemm, "CUTLASS": _cutlass, "Humming": partial(_humming, "fp8_block")},
    "mxfp4": {"Marlin": _marlin, "Humming": partial(_humming, "mxfp4")},
}


def flash_attention_3(first: Attention) -> Callable[[Attention], Tensor]:
    """vLLM's build takes only lengths on the device. It chooses its own splits, in a schedule that is not timed."""
    library = operators(FLASH_ATTENTION_3)
    batch, heads, queries, dim = first.q.shape
    _, heads_kv, keys, _ = first.k.shape
    common = {
        "seqused_k": torch.full((batch,), keys, dtype=torch.int32, device=first.q.device),
        "max_seqlen_q": queries,
        "max_seqlen_k": keys,
        "is_causal": first.causal and queries > 1,
        **dict.fromkeys(("window_size_left", "window_size_right"), -1),
        **dict.fromkeys(("num_splits", "sm_margin"), 0),
    }
    sizes = {"batch_size": batch, "num_heads": heads, "num_heads_k": heads_kv, "headdim": dim, "headdim_v": dim}
    schedule = with_none_for_the_rest(
        library.get_scheduler_metadata,
        **sizes,
        qkv_dtype=first.q.dtype,
        max_seqlen_k_new=0,
        has_softcap=False,
        **common,
    )

    def call(operands: Attention) -> Tensor:
        with_none_for_the_rest(
            library.fwd,
            **{name: getattr(operands, name).transpose(1, 2) for name in ("q", "k", "v", "out")},
            softmax_scale=dim**-0.5,
            softcap=0.0,
            is_rotary_interleaved=True,
            scheduler_metadata=schedule,
            cp_rank=0,
            cp_world_size=1,
            **common,
        )
        return operands.out

    return call
