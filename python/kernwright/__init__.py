"""Checked, fast GEMM and attention kernels for PyTorch tensors. The first call imports PyTorch, not this package."""

from kernwright._aiter import (
    AiterScale,
    AiterWeight,
    aiter_block_scale,
    aiter_scale,
    aiter_weight,
    shuffle_scale,
    shuffle_weight,
)
from kernwright._attention import attention
from kernwright._convert import convert_fp8
from kernwright._gemm import gemm
from kernwright._library import Unsupported, version
from kernwright._pack import pack_weight
from kernwright._packed import PackedWeight
from kernwright._quantise import dequantise, quantise

quantize, dequantize = quantise, dequantise

__all__ = [
    "AiterScale",
    "AiterWeight",
    "PackedWeight",
    "Unsupported",
    "aiter_block_scale",
    "aiter_scale",
    "aiter_weight",
    "attention",
    "convert_fp8",
    "dequantise",
    "dequantize",
    "gemm",
    "pack_weight",
    "quantise",
    "quantize",
    "shuffle_scale",
    "shuffle_weight",
    "version",
]
