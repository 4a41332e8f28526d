"""GEMM on float32 tensors."""

import math

import pytest
from tensors import BF16, F16, F32, assert_right, check, embedded, normal, poisoned, torch

import kernwright as kw


def floats(*shape, device="cpu"):
    return normal(*shape, device=device, dtype=F32)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (130, 70, 100), (3, 200, 1031), (5, 7, 0), (0, 7, 9)])
def test_any_sizes_give_float32(device, m, n, k):
    assert check(floats(m, k, device=device), floats(n, k, device=device)).dtype == F32


@pytest.mark.parametrize("transposed_a", [False, True])
@pytest.mark.parametrize("transposed_w", [False, True])
@pytest.mark.parametrize(("pad", "offset"), [(4, 0), (2, 2), (1, 3)])
def test_any_layout_is_read_within_its_bounds(device, transposed_a, transposed_w, pad, offset):
    a = embedded(floats(2, 36, 44, device=device), transposed=transposed_a, pad=pad, offset=offset)
    w = embedded(floats(2, 68, 44, device=device), transposed=transposed_w, pad=pad, offset=offset)
    out = embedded(poisoned(2, 36, 68, device=device, dtype=F32), pad=pad, offset=offset)
    check(a, w, out=out, config="tile=32x64x16 waves=2x2 split_k=1")


@pytest.mark.parametrize("out_dtype", [F32, F16, BF16])
@pytest.mark.parametrize("parts", [1, 3])
def test_the_whole_epilogue_with_and_without_a_split(device, out_dtype, parts):
    a, w, c, bias = (floats(*shape, device=device) for shape in ((19, 150), (40, 150), (19, 40), (40,)))
    terms = {"c": c.to(out_dtype), "bias": bias, "alpha": -0.3, "beta": 1.5, "activation": "gelu"}
    assert check(a, w, out_dtype=out_dtype, config=f"split_k={parts}", **terms).dtype == out_dtype


def test_every_bit_of_either_input_reaches_the_result(device):
    values, identity = floats(40, 40, device=device), torch.eye(40, device=device)
    values[0, :2] = torch.tensor([2**-149, torch.finfo(F32).max])
    assert torch.equal(kw.gemm(values, identity), values)
    assert torch.equal(kw.gemm(identity, values), values.mT)


def test_infinity_and_nan_stay_in_their_rows(device):
    a, w = floats(9, 21, device=device), floats(17, 21, device=device).abs() + 1
    a[2, 20], a[5, 0] = math.inf, math.nan
    result = kw.gemm(a, w)
    assert (result[2] == math.inf).all()
    assert result[5].isnan().all()
    others = [0, 1, 3, 4, 6, 7, 8]
    assert_right(result[others], a[others], w)


def test_packed_weights_give_the_same_bits(device):
    a, w = floats(2, 9, 45, device=device), floats(2, 45, 23, device=device).mT
    packed, config = kw.pack_weight(w), "tile=16x32x16 split_k=1"
    assert torch.equal(kw.gemm(a, packed, config=config), check(a, w, config=config))


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_amds_targets_with_plain_and_packed_weights(target):
    a, w, bias = floats(2, 71, 37).mT, floats(45, 71), floats(45)
    for weights in (w, kw.pack_weight(w, target=target)):
        assert_right(kw.gemm(a, weights, bias=bias, target=target), a, w, bias=bias)


def test_float32_takes_no_scales():
    with pytest.raises(kw.Unsupported, match="only fp8, int8 and fp4 are scaled"):
        kw.gemm(floats(4, 8), floats(4, 8), a_scale=floats(1))
