"""Between real numbers and the codes of the narrow formats. All of it runs on the tensor's device without waiting."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from kernwright._tensors import movable
from kernwright._types import E8M0, FP4

if TYPE_CHECKING:
    import torch
    from torch import Tensor

E8M0_BIAS, E8M0_NAN = 127, 255


class Element(NamedTuple):
    """A floating-point format with a sign, subnormals and at most eight bits."""

    torch_name: str
    mantissa_bits: int
    least_exponent: int  # Of a normal number.
    largest: float
    sign: int = 0x80
    nan: int | None = None
    infinity: int | None = None

    @property
    def dtype(self) -> torch.dtype:
        import torch

        dtype: torch.dtype = getattr(torch, self.torch_name)
        return dtype

    @property
    def fnuz(self) -> bool:
        """Whether the code of minus zero means NaN."""
        return self.nan == self.sign


ELEMENTS = {
    "e4m3": Element("float8_e4m3fn", 3, -6, 448, nan=0x7F),
    "e5m2": Element("float8_e5m2", 2, -14, 57344, nan=0x7F, infinity=0x7C),
    "e4m3fnuz": Element("float8_e4m3fnuz", 3, -7, 240, nan=0x80),
    "e5m2fnuz": Element("float8_e5m2fnuz", 2, -15, 57344, nan=0x80),
    "e2m1": Element("uint8", 1, 0, 6, sign=0x8),
}


def power_of_two(exponents: Tensor) -> Tensor:
    """Exact, as exp2 need not be, in float64."""
    import torch

    return ((exponents.long() + 1023) << 52).view(torch.float64)


def floor_log2(magnitudes: Tensor) -> Tensor:
    return magnitudes.frexp().exponent - 1


def encode(values: Tensor, element: Element) -> Tensor:
    """The nearest code of each value, or at a tie the even one, as uint8. Finite values saturate.

    An infinity becomes NaN in a format that has none. One without NaN gives 0 for both.
    """
    import torch

    finite = values.isfinite()
    magnitudes = values.abs().where(finite, 0).clamp_(max=element.largest)
    normal = magnitudes.clamp(min=2.0**element.least_exponent)
    fractions, exponents = normal.frexp()
    # normal / fractions is the power of two above the value, so this counts units in the last place.
    steps = (magnitudes / (normal / fractions) * 2 ** (element.mantissa_bits + 1)).round_().int()
    codes: Tensor = ((exponents - 1 - element.least_exponent) << element.mantissa_bits) + steps
    if element.infinity is not None:
        codes.masked_fill_(values.isinf(), element.infinity)
        finite = ~values.isnan()
    negative = values.signbit() & (codes != 0) if element.fnuz else values.signbit()
    codes = codes.where(~negative, codes + element.sign)
    return codes.masked_fill_(~finite, element.nan or 0).to(torch.uint8)


def paired(nibbles: Tensor) -> Tensor:
    """Two codes to a byte, with the even one low."""
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def unpaired(pairs: Tensor) -> Tensor:
    import torch

    return torch.stack((pairs & 0xF, pairs >> 4), -1).flatten(-2)


def decode(codes: Tensor) -> Tensor:
    """The float32 values of a tensor of fp8, int8, or fp4 in pairs."""
    import torch

    if str(codes.dtype) not in FP4:
        return codes.detach().float()
    nibbles = unpaired(movable(codes)).to(torch.int16)
    # In the same places of a float16, the three bits of a magnitude mean 2^-14 of its value.
    return ((nibbles & 7) << 9 | (nibbles & 8) << 12).view(torch.float16).float() * 2**14


def scale_values(scales: Tensor) -> Tensor:
    """The float64 values of float32 or e8m0 scales."""
    if str(scales.dtype) not in E8M0:
        return scales.detach().double()
    codes = movable(scales).int()
    return power_of_two(codes - E8M0_BIAS).masked_fill_(codes == E8M0_NAN, math.nan)
