"""Quantised test data, and its float64 values by the formats' definitions. None of it uses the package's decoding."""

import functools
import math
from dataclasses import dataclass, replace

from tensors import BF16, F32, assert_right, embedded, poisoned, torch

import kernwright as kw

U8, I8, I32, F64 = torch.uint8, torch.int8, torch.int32, torch.float64
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
E4M3FNUZ, E5M2FNUZ = torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
FP4, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
E2M1 = [sign * value for sign in (1, -1) for value in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)]
LAYOUTS = ["plain", "packed", "aiter"]

# The rows and the depth that one scale covers; None is all.
BLOCKS = {
    "tensor": (None, None),
    "row": (1, None),
    "1x128": (1, 128),
    "128x128": (128, 128),
    "mx32": (1, 32),
    "mx16": (1, 16),
}

# The type and the scales of A, and those of W. uint8 is fp4.
KINDS = {
    "fp8": ((E4M3, None), (E4M3, None)),
    "fp8_tensor": ((E4M3, "tensor"), (E4M3, "tensor")),
    "fp8_row": ((E4M3, "row"), (E4M3, "row")),
    "fp8_block": ((E4M3, "1x128"), (E4M3, "128x128")),
    "e5m2_row": ((E5M2, "row"), (E5M2, "row")),
    "e5m2_e4m3_block": ((E5M2, "1x128"), (E4M3, "128x128")),
    "e4m3_tensor_e5m2_row": ((E4M3, "tensor"), (E5M2, "row")),
    "fp8_a_alone": ((E4M3, "row"), (E4M3, None)),
    "i8": ((I8, None), (I8, None)),
    "i8_tensor": ((I8, "tensor"), (I8, "tensor")),
    "i8_row": ((I8, "row"), (I8, "row")),
    "i8_w_alone": ((I8, None), (I8, "row")),
    "mxfp8": ((E4M3, "mx32"), (E4M3, "mx32")),
    "mxfp8_16": ((E4M3, "mx16"), (E4M3, "mx16")),
    "mxfp8_mixed": ((E4M3, "mx32"), (E5M2, "mx32")),
    "bf16_mxfp4": ((BF16, None), (U8, "mx32")),
    "mxfp8_mxfp4": ((E4M3, "mx32"), (U8, "mx32")),
    "mxfp8_e5m2_mxfp4": ((E5M2, "mx32"), (U8, "mx32")),
    "mxfp4": ((U8, "mx32"), (U8, "mx32")),
}
MAIN_KINDS = ["fp8_tensor", "fp8_row", "fp8_block", "i8_row", "mxfp8", "mxfp8_16", "bf16_mxfp4", "mxfp8_mxfp4", "mxfp4"]


def _fp8_value(code, dtype):
    bits, bias = {E4M3: (3, 7), E4M3FNUZ: (3, 8), E5M2: (2, 15), E5M2FNUZ: (2, 16)}[dtype]
    sign, (exponent, mantissa) = -1 if code & 0x80 else 1, divmod(code & 0x7F, 2**bits)
    if (dtype in (E4M3FNUZ, E5M2FNUZ) and code == 0x80) or (dtype == E4M3 and code & 0x7F == 0x7F):
        return math.nan
    if dtype == E5M2 and exponent == 31:
        return math.nan if mantissa else sign * math.inf
    return sign * ((exponent > 0) + mantissa / 2**bits) * 2.0 ** (max(exponent, 1) - bias)


@functools.cache
def code_values(dtype):
    """The value of each of the 256 codes."""
    if dtype == E8M0:
        return torch.tensor([2.0 ** (code - 127) for code in range(255)] + [math.nan], dtype=F64)
    return torch.tensor([_fp8_value(code, dtype) for code in range(256)], dtype=F64)


def every_code(dtype, device="cpu"):
    return torch.arange(256, device=device).to(U8).view(dtype)


def _looked_up(table, codes):
    return table.to(codes.device)[codes.view(U8).long()]


def depth_for(kind, k):
    """The largest K up to `k` that the format allows."""
    return k - k % {"mx32": 32, "mx16": 16}.get(KINDS[kind][1][1], 1)


@dataclass
class Quantised:
    codes: torch.Tensor
    scales: torch.Tensor | None
    mode: str | None

    def unscaled(self):
        if self.codes.dtype in (U8, FP4):
            pairs = torch.tensor([(E2M1[byte % 16], E2M1[byte // 16]) for byte in range(256)], dtype=F64)
            return _looked_up(pairs, self.codes).flatten(-2)
        if self.codes.dtype in (BF16, I8):
            return self.codes.double()
        return _looked_up(code_values(self.codes.dtype), self.codes)

    def factors(self):
        """Each element's scale."""
        scales = self.scales.double() if self.scales.dtype == F32 else _looked_up(code_values(E8M0), self.scales)
        rows, columns = (
            torch.arange(size, device=scales.device) // (block or 2**40)
            for size, block in zip(self.unscaled().shape[-2:], BLOCKS[self.mode], strict=True)
        )
        return scales[..., rows[:, None], columns]

    def values(self):
        return self.unscaled() if self.scales is None else self.unscaled() * self.factors()

    def embedded(self, **layout):
        scales = None if self.scales is None else embedded(self.scales, **layout)
        return replace(self, codes=embedded(self.codes, **layout), scales=scales)


def drawn(dtype, mode, *shape, device="cpu"):
    """Random codes for `shape` elements, with another scale for each block."""
    *batch, rows, k = shape
    if dtype in (U8, I8):
        codes = torch.randint(256, (*batch, rows, k // 2 if dtype == U8 else k), dtype=U8, device=device).view(dtype)
    else:
        codes = torch.randn(shape, device=device).to(dtype)
    if mode is None:
        return Quantised(codes, None, None)
    blocks = [-(-size // block) if block else 1 for size, block in zip((rows, k), BLOCKS[mode], strict=True)]
    if mode.startswith("mx"):
        return Quantised(codes, torch.randint(124, 130, (*batch, *blocks), dtype=U8, device=device), mode)
    scales = (torch.rand(*batch, *blocks, device=device) * 2 + 0.25) / (64 if dtype == I8 else 1)
    return Quantised(codes, scales, mode)


def operands(kind, m, n, k, *, device="cpu", a_batch=(), w_batch=()):
    of_a, of_w = KINDS[kind]
    return drawn(*of_a, *a_batch, m, k, device=device), drawn(*of_w, *w_batch, n, k, device=device)


def aiter_weight_offset(n, k, columns, e):
    return n // 16 * 16 * columns + k // e * 16 * e + n % 16 * e + k % e


def aiter_scale_offset(r, c, columns):
    return r // 32 * 32 * columns + c // 8 * 256 + c % 4 * 64 + r % 16 * 4 + c // 4 % 2 * 2 + r // 16 % 2


def _scattered(plain, multiples, offset, padding):
    *batch, rows, columns = plain.shape
    height, width = (-(-size // multiple) * multiple for size, multiple in zip((rows, columns), multiples, strict=True))
    bits = plain.view({1: U8, 2: torch.int16}[plain.element_size()])
    buffer = torch.full((*batch, height * width), padding, dtype=U8, device=plain.device).view(I8).to(bits.dtype)
    row, column = torch.arange(rows, device=plain.device)[:, None], torch.arange(columns, device=plain.device)
    buffer[..., offset(row, column, width)] = bits
    return buffer.view(*batch, height, width).view(plain.dtype)


def weight_as_aiter(codes, padding=0xFF):
    return _scattered(codes, (16, 32), functools.partial(aiter_weight_offset, e=16 // codes.element_size()), padding)


def scales_as_aiter(scales, padding=0xFF):
    return _scattered(scales, (256, 8), aiter_scale_offset, padding)


def in_layout(a, w, layout, padding=0xFF, target=None):
    """The arguments of `gemm`. The layout "aiter" is that of the weights and of all e8m0 scales."""
    arguments = {"a": a.codes, "w": w.codes, "a_scale": a.scales, "w_scale": w.scales}
    if layout == "packed":
        arguments |= {"w": kw.pack_weight(w.codes, w.scales, target=target), "w_scale": None}
    if layout == "aiter":
        n, k = w.unscaled().shape[-2:]
        arguments["w"] = kw.aiter_weight(weight_as_aiter(w.codes, padding), n=n, k=k)
        for name, of in (("a_scale", a), ("w_scale", w)):
            if of.mode in ("mx32", "mx16"):
                arguments[name] = kw.aiter_scale(scales_as_aiter(of.scales, padding), mx_block=BLOCKS[of.mode][1])
    return arguments


def assert_product(result, a, w, **epilogue):
    """The tensor cores for fp8 keep about 14 bits of each partial sum; the others keep those of a float32."""
    precision = 2**-11 if a.codes.dtype in (E4M3, E5M2) else 2**-19
    assert_right(result, a.values(), w.values(), precision=precision, **epilogue)


def product(a, w, *, layout="plain", padding=0xFF, out_dtype=F32, **options):
    """Into an output full of NaN."""
    batch = torch.broadcast_shapes(a.codes.shape[:-2], w.codes.shape[:-2])
    out = poisoned(*batch, a.codes.shape[-2], w.codes.shape[-2], device=a.codes.device, dtype=out_dtype)
    return kw.gemm(**in_layout(a, w, layout, padding, options.get("target")) | {"out": out} | options)


def check_product(a, w, **options):
    epilogue = {name: options[name] for name in ("bias", "c", "alpha", "beta", "activation") if name in options}
    if epilogue.get("c") is not None:
        epilogue["c"] = epilogue["c"].clone()
    result = product(a, w, **options)
    assert_product(result, a, w, **epilogue)
    return result


def assert_same(got, expected):
    """Equal, with NaN in the same places."""
    torch.testing.assert_close(got.double(), expected.double().to(got.device), rtol=0, atol=0, equal_nan=True)
