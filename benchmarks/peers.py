"""What a user could call instead of Kernwright."""

from collections.abc import Callable
from functools import partial

import cublaslt
import torch
import triton_gemm
from operands import Attention, Gemm
from suites import Problem
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention

GemmCall = Callable[[Gemm], Tensor]
AttentionCall = Callable[[Attention], Tensor]


def pytorch(operands: Gemm) -> Tensor:
    if operands.a_scale is None or operands.w_scale is None:
        return linear(operands.a, operands.w)
    return torch._scaled_mm(operands.a, operands.w.T, operands.a_scale, operands.w_scale.T, out_dtype=torch.bfloat16)


def cublaslt_algorithms(problem: Problem, operands: Gemm) -> dict[str, GemmCall]:
    """The first is its default."""
    operation = cublaslt.Operation(problem.kind, operands)
    return {f"suggestion {rank}": partial(operation.run, each) for rank, each in enumerate(operation.suggestions, 1)}


def triton_tilings(problem: Problem) -> dict[str, GemmCall]:
    return {str(tiling): partial(triton_gemm.run, problem.kind, tiling) for tiling in triton_gemm.tilings(problem)}


def _attend(backend: SDPBackend, operands: Attention) -> Tensor:
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(
            operands.q, operands.k, operands.v, is_causal=operands.causal, enable_gqa=True
        )


def _attend_with_packed_heads(operands: Attention) -> Tensor:
    """The heads that share their keys become the rows of one head, so that those keys are read once."""
    q, k, v = operands.q, operands.k, operands.v
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q.view(*k.shape[:2], -1, q.shape[3]), k, v).reshape(q.shape)


def for_attention(operands: Attention) -> dict[str, AttentionCall]:
    peers: dict[str, AttentionCall] = {
        "cuDNN": partial(_attend, SDPBackend.CUDNN_ATTENTION),
        "FlashAttention-2": partial(_attend, SDPBackend.FLASH_ATTENTION),
    }
    if operands.q.shape[2] == 1:
        peers["cuDNN with packed heads"] = _attend_with_packed_heads
    return peers
