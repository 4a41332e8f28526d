"""`kernwright.quantise`, `dequantise` and `convert_fp8`."""

import math

import pytest
from quantised import (
    E2M1,
    E4M3,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    E8M0,
    F64,
    FP4,
    I8,
    MAIN_KINDS,
    U8,
    Quantised,
    assert_product,
    assert_same,
    code_values,
    drawn,
    every_code,
    in_layout,
    operands,
)
from tensors import BF16, F32, normal, torch

import kernwright as kw

FP8 = {"e4m3": E4M3, "e5m2": E5M2, "e4m3fnuz": E4M3FNUZ, "e5m2fnuz": E5M2FNUZ}
TYPES = FP8 | {"i8": I8, "mxfp8": E4M3, "mxfp8_e5m2": E5M2, "mxfp4": U8}
OPTIONS = {
    "tensor": {"scale": "tensor"},
    "row": {"scale": "row"},
    "1x128": {"scale": "block128"},
    "128x128": {"scale": "block128", "weight": True},
    "mx32": {},
    "mx16": {"mx_block": 16},
}
CASES = [
    *((format, mode) for format in FP8 for mode in ("tensor", "row", "1x128", "128x128")),
    *(("i8", mode) for mode in ("tensor", "row")),
    *((format, mode) for format in ("mxfp8", "mxfp8_e5m2") for mode in ("mx32", "mx16")),
    ("mxfp4", "mx32"),
]
TWINS = [(E4M3, E4M3FNUZ), (E5M2, E5M2FNUZ)]


def magnitudes(format):
    """The finite ones, in the order of their codes."""
    if format in ("i8", "mxfp4"):
        return torch.tensor(E2M1[:8] if format == "mxfp4" else range(128), dtype=F64)
    values = code_values(TYPES[format])[:128]
    return values[values.isfinite()]


def quantised(x, format, mode):
    return Quantised(*kw.quantise(x, format, **OPTIONS[mode]), mode)


@pytest.mark.parametrize(("format", "mode"), CASES)
def test_each_value_gets_the_nearest_code_under_a_tight_scale(device, format, mode):
    x = normal(2, 130, 160, device=device, dtype=F32) * torch.logspace(-3, 3, 130, device=device)[:, None]
    result = quantised(x.mT.contiguous().mT, format, mode)
    assert result.codes.dtype == TYPES[format]
    assert result.codes.is_contiguous()
    grid, scaled = magnitudes(format).to(device), x.double() / result.factors()
    nearest = (scaled.abs()[..., None] - grid).abs().amin(-1)
    assert ((result.unscaled() - scaled).abs() <= nearest + 2**-22 * scaled.abs()).all()

    numbers = torch.arange(result.scales.numel(), device=device).float().view(result.scales.shape)
    block = Quantised(result.codes, numbers, mode).factors().long().expand(x.shape)
    largest = scaled.new_zeros(numbers.numel()).scatter_reduce(0, block.flatten(), scaled.abs().flatten(), "amax")
    if mode.startswith("mx"):
        assert (largest.log2().floor() == grid[-1].log2().floor()).all()
    else:
        assert ((largest / grid[-1] - 1).abs() < 2**-22).all()


@pytest.mark.parametrize("format", TYPES)
@pytest.mark.parametrize("sign", [1, -1])
def test_ties_go_to_the_even_code(device, format, sign):
    grid = magnitudes(format)
    middles, lower = (grid[:-1] + grid[1:]) / 2, torch.arange(len(grid) - 1)
    x = torch.zeros(len(lower), 32, dtype=F64)
    x[:, :4] = torch.stack([middles, middles * (1 - 2**-40), middles * (1 + 2**-40), grid[-1].expand(len(lower))], 1)
    result = quantised(sign * x.to(device), format, "mx32" if format.startswith("mx") else "row")
    assert_same(result.values()[:, :3], sign * grid[torch.stack([lower + lower % 2, lower, lower + 1], 1)])


@pytest.mark.parametrize("format", ["mxfp8", "mxfp8_e5m2", "mxfp4"])
def test_mx_saturates_and_keeps_its_scales_in_range(device, format):
    largest = magnitudes(format)[-1].item()
    top = math.floor(math.log2(largest))
    x = torch.tensor([1.999, 0, 2.0**-140, 1e300], dtype=F64, device=device)[:, None].expand(4, 32)
    result = quantised(x, format, "mx32")
    assert result.scales.flatten().tolist() == [127 - top, 0, 0, 254]
    assert result.unscaled()[[0, 1, 3], 0].tolist() == [largest, 0, largest]


@pytest.mark.parametrize(("format", "mode"), CASES)
def test_zeros_and_the_ends_of_float32_stay_finite(device, format, mode):
    for value in (0.0, 1e-44, 1e-36, -3.4e38):
        values = quantised(torch.full((2, 32), value, device=device), format, mode).values()
        assert ((values - value).abs() <= max(abs(value) / 4, 2e-44)).all()


@pytest.mark.parametrize("format", TYPES)
def test_nan_and_infinity_never_become_numbers(device, format):
    x = torch.ones(4, 32, device=device)
    x[:3, 5] = torch.tensor([math.nan, math.inf, -math.inf])
    expected = x.clone()
    if format in ("i8", "mxfp4"):
        expected[:3] = math.nan
    elif TYPES[format] != E5M2:
        expected[:3, 5] = math.nan
    values = quantised(x, format, "mx32" if format.startswith("mx") else "row").values()
    torch.testing.assert_close(values.float(), expected, equal_nan=True)


@pytest.mark.parametrize(("format", "mode"), CASES)
@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (0, 3, 32)])
def test_empty_tensors_go_there_and_back(device, format, mode, shape):
    assert kw.dequantise(*kw.quantise(torch.zeros(shape, device=device), format, **OPTIONS[mode])).shape == shape


@pytest.mark.parametrize(("format", "mode"), [*CASES, ("e4m3", None), ("i8", None)])
def test_dequantising_is_exact_in_float64(device, format, mode):
    given = drawn(TYPES[format], mode, 2, 130, 160, device=device).embedded(transposed=True, pad=1)
    assert_same(kw.dequantise(given.codes, given.scales, dtype=F64), given.values())
    assert torch.equal(kw.dequantise(given.codes, given.scales), given.values().float())


@pytest.mark.parametrize("dtype", [*FP8.values(), FP4])
def test_every_code_under_every_scale_code(device, dtype):
    codes = every_code(U8, device).repeat(256, 1).view(dtype)
    scales = every_code(U8, device)[:, None].repeat(1, 16 if dtype == FP4 else 8).view(E8M0)
    exact = Quantised(codes, scales, "mx32").values()
    assert_same(kw.dequantise(codes, scales, dtype=F64), exact)
    assert_same(kw.dequantise(codes, scales), exact.float())


def test_the_flavours_of_fp8_are_never_read_as_each_other():
    codes = torch.tensor([[0x38, 0x80]], dtype=U8)
    assert str(kw.dequantize(codes.view(E4M3)).tolist()) == "[[1.0, -0.0]]"
    assert str(kw.dequantize(codes.view(E4M3FNUZ)).tolist()) == "[[0.5, nan]]"


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_aiter_layouts_dequantise(device, kind):
    a, w = operands(kind, 1, 21, 96, device=device)
    shuffled = in_layout(a, w, "aiter")
    assert_same(kw.dequantise(shuffled["w"], shuffled["w_scale"], dtype=F64), w.values())


@pytest.mark.parametrize(
    ("format", "of_a", "of_w"),
    [("e4m3", "tensor", "row"), ("e5m2", "1x128", "128x128"), ("i8", "row", "row"), ("mxfp4", "mx32", "mx32")],
)
def test_gemm_takes_what_quantise_gives(device, format, of_a, of_w):
    a = quantised(normal(2, 5, 160, device=device), format, of_a)
    w = quantised(normal(130, 160, device=device), format, of_w)
    assert_product(kw.gemm(**in_layout(a, w, "plain")), a, w)


@pytest.mark.parametrize(("ocp", "fnuz"), TWINS)
def test_ocp_becomes_fnuz_with_the_same_bits_and_twice_the_scale(device, ocp, fnuz):
    codes, scales = kw.convert_fp8(every_code(ocp, device)[None], None, fnuz)
    assert (codes.dtype, scales.tolist()) == (fnuz, [[2.0]])
    values = code_values(ocp)
    assert_same(Quantised(codes, scales, "tensor").values()[0], values.where(values.isfinite(), math.nan))


@pytest.mark.parametrize(("ocp", "fnuz"), TWINS)
@pytest.mark.parametrize("mode", ["row", "mx32"])
def test_every_fnuz_code_alone_keeps_its_value(device, ocp, fnuz, mode):
    given = drawn(fnuz, mode, 256, 32, device=device)
    given.codes.view(U8)[:] = every_code(U8, device)[:, None]
    assert_same(Quantised(*kw.convert_fp8(given.codes, given.scales, ocp), mode).values(), given.values())


@pytest.mark.parametrize(("ocp", "fnuz", "error"), [(E4M3, E4M3FNUZ, 2**-10), (E5M2, E5M2FNUZ, 2**-17)])
def test_beside_the_largest_fnuz_code_only_the_smallest_are_rounded(device, ocp, fnuz, error):
    codes, scales = kw.convert_fp8(every_code(fnuz, device)[None], torch.ones((), device=device), ocp)
    values, exact = Quantised(codes, scales, "tensor").values()[0].cpu(), code_values(fnuz)
    small = exact.abs() < torch.finfo(ocp).smallest_normal
    assert_same(values[~small], exact[~small])
    assert (values - exact)[small].abs().max() == error


@pytest.mark.parametrize("mode", ["tensor", "row", "1x128", "128x128", "mx16"])
def test_converting_there_and_back_keeps_every_value(device, mode):
    given = drawn(E4M3, mode, 2, 130, 160, device=device)
    given.scales = given.scales[0]
    there = Quantised(*kw.convert_fp8(given.codes, given.scales, E4M3FNUZ), mode)
    back = Quantised(*kw.convert_fp8(there.codes, there.scales, E4M3), mode)
    for converted in (there, back):
        assert_same(converted.values(), given.values())


@pytest.mark.parametrize(("source", "target"), [(E4M3, E4M3FNUZ), (E4M3FNUZ, E4M3), (E4M3, E4M3)])
def test_a_scale_at_the_end_of_its_range_stays_there(device, source, target):
    ones = torch.ones(3, 32, device=device).to(source)
    for mode, scales in ("mx32", torch.tensor([0, 254, 255], dtype=U8)), ("row", torch.tensor([1e-45, 3e38, math.nan])):
        given = Quantised(ones, scales[:, None].to(device), mode)
        assert_same(Quantised(*kw.convert_fp8(ones, given.scales, target), mode).values(), given.values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kw.quantize(normal(4, 32), "fp8"), "'fp8'. Give one of e4m3"),
        (lambda: kw.quantise(normal(4, 48), "mxfp4"), "K=48, which splits a block"),
        (lambda: kw.quantise(normal(4, 32), "mxfp4", mx_block=16), "mx_block is 16 for mxfp4"),
        (lambda: kw.quantise(normal(4, 32), "mxfp8", scale="row"), "Leave scale out"),
        (lambda: kw.quantise(normal(4, 32), "i8", scale="block128"), "Give one of tensor, row"),
        (lambda: kw.quantise(normal(32), "i8"), "two dimensions"),
        (lambda: kw.quantise(normal(4, 32, dtype=E4M3), "i8"), "x is torch.float8_e4m3fn"),
        (lambda: kw.dequantise(normal(4, 32)), "codes is torch.bfloat16"),
        (lambda: kw.dequantise(normal(4, 32, dtype=E4M3), torch.ones(3, 1)), r"scales has the shape \[3, 1\]"),
        (lambda: kw.dequantise(normal(4, 32, dtype=E4M3), dtype=I8), "dtype is torch.int8"),
        (lambda: kw.convert_fp8(normal(4, 32, dtype=E4M3), None, E5M2), "dtype is torch.float8_e5m2"),
        (lambda: kw.convert_fp8(normal(4, 32, dtype=E4M3), None, BF16), "dtype is torch.bfloat16"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_one_block_of_16_is_not_taken_for_half_a_block_of_32():
    codes, scales = kw.quantise(torch.ones(2, 16), "mxfp8", mx_block=16)
    assert kw.dequantise(codes, scales).unique().tolist() == [1]
    assert kw.gemm(codes, codes, a_scale=scales, w_scale=scales).unique().tolist() == [16]
