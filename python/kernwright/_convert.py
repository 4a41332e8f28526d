"""`kernwright.convert_fp8`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernwright._blocks import largest_in_blocks, plain_blocks, spread_over_blocks
from kernwright._codes import E8M0_NAN, ELEMENTS, decode, encode
from kernwright._tensors import movable, packed_copy
from kernwright._types import E8M0, FP8

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from kernwright._aiter import AiterScale, AiterWeight


def _divided(scales: Tensor, exponent: int) -> tuple[Tensor, Tensor]:
    """The scales over 2^exponent, and where their type holds that exactly."""
    if str(scales.dtype) in E8M0:
        old = movable(scales).int()
        new = old - exponent
        return new.byte(), (old != E8M0_NAN) & (new >= 0) & (new < E8M0_NAN)
    new = scales.detach() * 2.0**-exponent
    return new, new * 2.0**exponent == scales


def convert_fp8(
    codes: Tensor | AiterWeight, scales: Tensor | AiterScale | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Converts between FNUZ and OCP fp8 of the same widths. Returns new codes and scales, both in the plain layout.

    The same bits mean twice as much in OCP, so a block keeps its bits and halves or doubles its scale, which is exact.
    Minus zero becomes zero and an infinity NaN, since FNUZ has neither. Absent scales count as a single 1.

    The largest FNUZ codes are NaN or infinite in OCP. A block that holds one keeps its scale and is rounded anew, as
    is one whose scale cannot move. To OCP that changes only codes below the least normal number, by 2^-10 of the scale
    for e4m3 and 2^-17 for e5m2. To FNUZ, e4m3 saturates at 240 under a scale too large to double.
    """
    codes, scales, scaling = plain_blocks(codes, scales)
    names = FP8.get(str(codes.dtype), ""), FP8.get(str(dtype), "")
    if not all(names) or names[0].removesuffix("fnuz") != names[1].removesuffix("fnuz"):
        raise ValueError(
            f"codes is {codes.dtype} and dtype is {dtype}. Give float8_e4m3fn and float8_e4m3fnuz, or float8_e5m2 and "
            "float8_e5m2fnuz. For another format, dequantise and quantise."
        )
    if codes.dtype == dtype:
        return packed_copy(codes), packed_copy(scales)
    source, target = (ELEMENTS[name] for name in names)
    exponent = target.least_exponent - source.least_exponent
    values = decode(codes)
    same_bits = values * 2.0**exponent
    too_large = largest_in_blocks((same_bits.isfinite() & (same_bits.abs() > target.largest)).int(), scaling)
    moved_scales, moves = _divided(scales, exponent)
    moves &= too_large.sum_to_size(scales.shape) == 0
    values = same_bits.where(spread_over_blocks(moves, scaling, values.shape), values)
    return encode(values, target).view(dtype), moved_scales.where(moves, movable(scales)).view(scales.dtype)
