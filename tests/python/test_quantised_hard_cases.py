"""Quantised inputs that have broken other kernel libraries."""

import pytest
from quantised import E4M3, LAYOUTS, MAIN_KINDS, Quantised, assert_product, check_product, operands, product
from tensors import BF16, normal, torch

import kernwright as kw


@pytest.mark.parametrize("k", [1664, 1824, 1856])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_k_tail_of_mxfp4_on_both_sides(device, k, layout):
    check_product(*operands("mxfp4", 256, 256, k, device=device), layout=layout)


@pytest.mark.parametrize("kind", ["bf16_mxfp4", "mxfp8_mxfp4", "mxfp4", "mxfp8"])
@pytest.mark.parametrize(("m", "n", "k"), [(64, 256, 1504), (3, 21, 96)])
def test_garbage_in_padding_changes_no_bit(device, kind, m, n, k):
    a, w = operands(kind, m, n, k, device=device)
    assert torch.equal(check_product(a, w, layout="aiter", padding=0xFF), product(a, w, layout="aiter", padding=0))


@pytest.mark.parametrize("m", [1, 83])
def test_a_partial_block_of_scales(device, m):
    a, w = operands("fp8_block", m, 576, 1024, device=device)
    assert w.scales.shape == (5, 8)
    check_product(a, w)


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_empty_size_gives_an_empty_output(device, kind, layout):
    for batch, m, n, k in ((), 0, 4, 64), ((), 4, 0, 64), ((), 0, 0, 0), ((0,), 3, 4, 64):
        a, w = operands(kind, m, n, k, device=device, a_batch=batch, w_batch=batch)
        assert product(a, w, layout=layout).shape == (*batch, m, n)


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_k_of_zero_gives_the_epilogue_of_zero(device, kind, layout):
    a, w = operands(kind, 5, 7, 0, device=device)
    assert (product(a, w, layout=layout) == 0).all()
    bias, c = normal(7, device=device), normal(5, 7, device=device)
    check_product(a, w, layout=layout, bias=bias, c=c, beta=2.0, activation="relu")


@pytest.mark.parametrize("kind", ["bf16_mxfp4", "mxfp4"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [32, 96, 288])
def test_a_k_that_is_a_fraction_of_a_tile(device, kind, layout, k):
    check_product(*operands(kind, 16, 64, k, device=device), layout=layout)


def test_an_odd_pitch_gives_the_exact_product(device):
    a, w = (torch.arange(3 * rows, device=device).view(rows, 3).float() for rows in (2, 4))
    for dtype in (E4M3, torch.int8):
        assert kw.gemm(a.to(dtype), w.to(dtype)).tolist() == [[5, 14, 23, 32], [14, 50, 86, 122]]


@pytest.mark.parametrize("m", [8, 136])
def test_fp8_sums_are_promoted_unless_fast_accumulation_is_asked_for(device, m):
    """On positive data the tensor cores' truncation always errs the same way."""
    a, w = (Quantised(torch.rand(rows, 14336, device=device).to(E4M3), None, None) for rows in (m, 16))
    exact = a.values() @ w.values().T
    promoted, fast = (
        (product(a, w, fast_accum=fast, config="split_k=1") / exact - 1).abs().max() for fast in (False, True)
    )
    assert promoted < 2**-10
    assert fast > 8 * promoted


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "bf16_mxfp4"])
@pytest.mark.parametrize("config", ["split_k=4", "split_k=4 reduce=workspace"])
def test_partial_sums_are_rounded_once(device, kind, config):
    a, w = operands(kind, 16, 64, 2048, device=device)
    check_product(a, w, layout="packed", config=config, out_dtype=BF16)


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "mxfp8"])
def test_offsets_past_2_to_the_31_give_every_row_right(gpu, kind):
    """Every 25000 rows repeat, so one part in float64 judges them all."""
    a, w = operands(kind, 25000, 256, 12288, device=gpu)
    tall = Quantised(a.codes.view(torch.uint8).repeat(7, 1).view(E4M3), a.scales.repeat(7, 1), a.mode)
    for part in product(tall, w).split(25000):
        assert_product(part, a, w)
