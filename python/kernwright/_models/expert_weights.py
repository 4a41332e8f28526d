"""Quantises a stack of experts' matrices, one at a time so that the temporaries stay small."""

from __future__ import annotations

import torch
from torch import Tensor

from kernwright._library import Unsupported
from kernwright._models.formats import INT8, MX_BLOCK, MXFP4, Format, Weights
from kernwright._quantise import dequantise, quantise_to_fit
from kernwright._scaling import MX32, ROW
from kernwright._tensors import movable

# How many steps of bfloat16 a row's scale may be from the one that its rounded peak suggests.
_STEPS = (0, 1, -1, 2, 3, -2, 4)


def _quantised(matrix: Tensor, format: Format) -> tuple[Tensor, Tensor]:
    return quantise_to_fit(matrix, format.element, MX32 if format is MXFP4 else ROW, (torch.bfloat16,))


def _recovered(matrix: Tensor, format: Format) -> tuple[Tensor, Tensor] | None:
    if format is MXFP4:
        found = _quantised(matrix, format)
        return found if torch.equal(dequantise(*found, dtype=matrix.dtype), matrix) else None
    values, largest = matrix.float(), 127 if format is INT8 else 448

    def codes_for(scales: Tensor) -> Tensor:
        scaled = (values / scales).clamp(-largest, largest)
        return (scaled.round() if format is INT8 else scaled).to(format.code_type)

    peaks = values.abs().amax(1, keepdim=True)
    nearest = (peaks / largest).bfloat16().masked_fill_(peaks == 0, 1).view(torch.int16)
    scales, is_found = torch.ones_like(peaks), torch.zeros_like(peaks, dtype=torch.bool)
    for step in _STEPS:
        tried = (nearest + step).view(torch.bfloat16).float()
        fits = ((codes_for(tried).float() * tried).to(matrix.dtype) == matrix).all(1, keepdim=True)
        scales, is_found = scales.where(is_found, tried), is_found | fits
        if is_found.all():
            return codes_for(scales), scales
    return None


def _stacked(parts: list[tuple[Tensor, Tensor]], format: Format) -> Weights:
    codes = torch.stack([movable(each) for each, _ in parts]).view(format.code_type)
    return Weights(format, codes, torch.stack([scales for _, scales in parts]))


def require_width(matrices: Tensor, format: Format) -> None:
    multiple = MX_BLOCK if format is MXFP4 else 16
    if matrices.shape[2] % multiple != 0:
        raise Unsupported(f"one of its matrices has {matrices.shape[2]} inputs, which is no multiple of {multiple}.")


def recovered(matrices: Tensor, format: Format) -> Weights | None:
    """The codes and scales that give exactly these values, if there are any, as there are in a saved model."""
    parts = []
    for matrix in matrices.detach():
        if (found := _recovered(matrix, format)) is None:
            return None
        parts.append(found)
    return _stacked(parts, format)


def quantised(matrices: Tensor, format: Format) -> Weights:
    return recovered(matrices, format) or _stacked([_quantised(matrix, format) for matrix in matrices], format)


def values_of(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling():
        whole: Tensor = torch.ops.kernwright.dequantise(codes, scales, dtype=dtype)
        return whole
    return torch.stack([dequantise(*each, dtype=dtype) for each in zip(codes, scales, strict=True)])
