"""MXFP8 reaches past bf16 at both ends, and the skinny family decodes it to bf16."""

import pytest
from tensors import torch

import kernwright as kw

SKINNY = "family=skinny tile=8x64x128 waves=1x4 k_groups=2 split_k=1"
TYPES = [torch.float8_e4m3fn, torch.float8_e5m2]


def product(device, a, a_scale, w, w_scale):
    """Ours, and the same in float64."""
    a_scale, w_scale = a_scale.to(torch.uint8), w_scale.to(torch.uint8)

    def values(codes, scales):
        factors = torch.exp2(scales.double() - 127).masked_fill(scales == 255, torch.nan)
        return codes.double() * factors.repeat_interleave(32, 1)

    scales = {"a_scale": a_scale.to(device), "w_scale": w_scale.to(device)}
    ours = kw.gemm(a.to(device), w.to(device), **scales, out_dtype=torch.float32, config=SKINNY)
    return ours.cpu().double(), values(a, a_scale) @ values(w, w_scale).T


def small_integers(rows, dtype, unit=1.0):
    drawn = torch.randint(-3, 4, (rows, 256), generator=torch.Generator().manual_seed(rows))
    return (drawn * unit).to(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_scales_at_opposite_ends_cancel_block_by_block(device, dtype):
    of_a = torch.tensor([254, 0, 127, 250, 1, 143, 142, 9]).repeat(5, 1)
    ours, exact = product(
        device, small_integers(5, dtype), of_a, small_integers(70, dtype), 254 - of_a[:1].repeat(70, 1)
    )
    assert exact.abs().max() > 50
    assert torch.equal(ours, exact)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_least_codes_with_the_least_scale_are_not_lost(device, dtype):
    least = torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
    a, w = small_integers(5, dtype, least), small_integers(70, dtype, 128)
    ours, exact = product(device, a, torch.zeros(5, 8), w, torch.full((70, 8), 142))
    assert 0 < exact.abs().max() < 2**-100
    assert torch.equal(ours, exact)


def test_a_nan_scale_spoils_its_own_row_and_column_alone(device):
    of_a, of_w = torch.full((5, 8), 127), torch.full((70, 8), 127)
    of_a[1, 3] = of_w[66, 7] = 255
    of_a[4] = 235  # Its sums are worked out again, beside a NaN.
    ours, exact = product(device, small_integers(5, TYPES[0]), of_a, small_integers(70, TYPES[0]), of_w)
    assert exact.isnan().sum() == 74
    torch.testing.assert_close(ours, exact.float().double(), rtol=0, atol=0, equal_nan=True)
