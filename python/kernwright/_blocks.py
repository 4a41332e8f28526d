"""Between the elements of a matrix and the blocks that its scales cover."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernwright._aiter import AiterScale, AiterWeight
from kernwright._layout import Shape, ceil_div
from kernwright._packed import PackedWeight
from kernwright._scaling import TENSOR, Scaling, readings
from kernwright._tensors import device_of, require_matrix
from kernwright._types import EIGHT_BIT, FP4
from kernwright._unwrap import unwrap_w

if TYPE_CHECKING:
    from torch import Tensor


def largest_in_blocks(magnitudes: Tensor, scaling: Scaling) -> Tensor:
    """One value for each block of each matrix, and 0 for an empty one."""
    import torch

    for dim, block in ((-1, scaling.depth), (-2, scaling.rows)):
        length = magnitudes.shape[dim]
        count, size = (ceil_div(length, block), block) if block else (1, max(length, 1))
        if padding := count * size - length:
            magnitudes = torch.nn.functional.pad(magnitudes, (0, padding) if dim == -1 else (0, 0, 0, padding))
        magnitudes = torch.unflatten(magnitudes, dim, (count, size)).amax(dim)
    return magnitudes


def spread_over_blocks(values: Tensor, scaling: Scaling, shape: Shape) -> Tensor:
    """One value for each block, as a tensor that broadcasts to `shape`."""
    for dim, block in ((-2, scaling.rows), (-1, scaling.depth)):
        if block > 1:
            values = values.repeat_interleave(block, dim).narrow(dim, 0, shape[dim])
    return values


def plain_blocks(
    codes: Tensor | AiterWeight, scales: Tensor | AiterScale | None, format: str | None = None
) -> tuple[Tensor, Tensor, Scaling]:
    """Checks codes against their scales, and returns both as plain matrices. Absent scales become a single 1."""
    import torch

    if isinstance(codes, PackedWeight):
        raise TypeError("codes is a PackedWeight, which only gemm reads. Give the weights that it was made from.")
    given = unwrap_w(codes, scales, None)
    device_of(given.tensors("codes", "scales"))
    operand = given.operand("codes")
    require_matrix("codes", operand.data.shape)
    if operand.dtype not in (*EIGHT_BIT, *FP4):
        raise ValueError(f"codes is {operand.dtype}. Give float8, int8, or fp4 as uint8 or float4_e2m1fn_x2.")
    operand.require_format(format)
    scaling = readings(operand, operand.shape[:-2], weight_only=True)[0]
    data = AiterWeight(given.data, *operand.shape[-2:]).unshuffled() if given.shuffled else given.data
    if given.scale is None:
        return data, data.new_ones((1, 1), dtype=torch.float32), TENSOR
    if given.aiter_block:
        return data, AiterScale(given.scale, given.aiter_block).unshuffled(*operand.shape[-2:]), scaling
    return data, given.scale.reshape(1, 1) if given.scale.numel() == 1 else given.scale, scaling
