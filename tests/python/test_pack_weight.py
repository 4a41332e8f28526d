"""`kernwright.pack_weight`. The products of packed quantised weights are tested with the other layouts."""

import pytest
from quantised import E4M3, E4M3FNUZ, MAIN_KINDS, U8, assert_product, in_layout, operands
from tensors import BF16, F16, assert_right, embedded, normal, poisoned, torch

import kernwright as kw


def assert_same_packing(first, second):
    assert (first.shape, first.dtype, first.wide_scales) == (second.shape, second.dtype, second.wide_scales)
    assert torch.equal(first.data, second.data)
    assert first.scale is second.scale or torch.equal(first.scale, second.scale)


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_16_bit_weights_pack_from_any_strides(device, dtype, batch):
    a, w = normal(*batch, 9, 75, device=device, dtype=dtype), normal(*batch, 21, 75, device=device, dtype=dtype)
    packed = kw.pack_weight(embedded(w, transposed=True, pad=1, offset=1))
    assert (packed.shape, packed.dtype, packed.device, packed.target) == (w.shape, dtype, w.device, "sm_90a")
    assert_right(kw.gemm(a, packed, out=poisoned(*batch, 9, 21, device=device, dtype=dtype)), a, w)


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_the_layout_of_the_source_changes_no_byte(device, kind):
    a, w = operands(kind, 1, 75, 160, device=device, w_batch=(2,))
    expected = kw.pack_weight(w.codes, w.scales)
    assert expected.shape == (2, 75, 160)
    for moved in (w.embedded(transposed=True, pad=1), w.embedded(pad=3, offset=1), w.embedded(offset=1)):
        assert_same_packing(kw.pack_weight(moved.codes, moved.scales), expected)
    shuffled = in_layout(a, w, "aiter")
    assert_same_packing(kw.pack_weight(shuffled["w"], shuffled["w_scale"]), expected)


def test_mxfp4_scales_broadcast_over_the_batch(device):
    _, w = operands("mxfp4", 1, 5, 64, device=device, w_batch=(2, 3))
    shared = w.scales[0]
    assert_same_packing(kw.pack_weight(w.codes, shared), kw.pack_weight(w.codes, shared.repeat(2, 1, 1, 1)))


@pytest.mark.parametrize("kind", ["fp8_row", "mxfp8", "bf16_mxfp4"])
def test_a_packed_weight_does_not_alias_its_source(device, kind):
    _, w = operands(kind, 1, 64, 128, device=device)
    packed, expected = kw.pack_weight(w.codes, w.scales), kw.pack_weight(w.codes.clone(), w.scales.clone())
    w.codes.view(U8).zero_()
    w.scales.zero_()
    assert_same_packing(packed, expected)


@pytest.mark.parametrize("kind", ["fp8_row", "mxfp8"])
def test_scales_may_come_with_the_call_instead(device, kind):
    a, w = operands(kind, 5, 24, 64, device=device)
    assert_product(kw.gemm(a.codes, kw.pack_weight(w.codes), a_scale=a.scales, w_scale=w.scales), a, w)


@pytest.mark.parametrize(("code", "wide"), [(2, True), (3, False), (136, False), (137, True), (255, True)])
def test_the_slower_decode_is_chosen_only_for_scales_that_need_it(code, wide):
    _, w = operands("mxfp4", 1, 70, 64)
    w.scales[69, 1] = code
    assert kw.pack_weight(w.codes, w.scales).wide_scales == wide


def test_a_quantised_block_of_zeros_keeps_the_fast_decode():
    assert not kw.pack_weight(*kw.quantise(torch.zeros(4, 64), "mxfp4")).wide_scales


@pytest.mark.parametrize("kind", ["fp8_block", "bf16_mxfp4"])
def test_weights_packed_on_the_host_move_to_the_card(gpu, kind):
    a, w = operands(kind, 5, 200, 256, device=gpu)
    packed = kw.pack_weight(w.codes.cpu(), w.scales.cpu())
    with pytest.raises(ValueError, match="w is on cpu"):
        kw.gemm(a.codes, packed, a_scale=a.scales)
    assert_product(kw.gemm(a.codes, packed.to(gpu), a_scale=a.scales), a, w)


def test_the_default_device_does_not_matter():
    _, w = operands("mxfp4", 1, 5, 64)
    with torch.device("meta"):
        packed = kw.pack_weight(w.codes, w.scales)
    assert_same_packing(packed, kw.pack_weight(w.codes, w.scales))


def test_a_packed_weight_holds_for_its_target_alone():
    a, w = normal(4, 16), normal(8, 16)
    with pytest.raises(ValueError, match="packed for gfx950, but this call is for sm_90a"):
        kw.gemm(a, kw.pack_weight(w, target="gfx950:xnack-"))
    with pytest.raises(ValueError, match="packed for sm_90a, but this call is for gfx942"):
        kw.gemm(a, kw.pack_weight(w), target="gfx942")
    assert_right(kw.gemm(a, kw.pack_weight(w), target="sm_90a"), a, w)


@pytest.mark.parametrize("kind", ["fp8_row", "bf16_mxfp4"])
def test_scales_cannot_be_given_twice(kind):
    a, w = operands(kind, 4, 8, 64)
    with pytest.raises(ValueError, match=r"carries them\. Leave w_scale out"):
        kw.gemm(**in_layout(a, w, "packed") | {"w_scale": w.scales})


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"w": torch.zeros(8, 16, dtype=U8)}, ValueError, r"w_scale is not given.*\[8, 1\]"),
        ({"w": normal(8, 16, dtype=E4M3), "w_scale": torch.ones(7, 1)}, ValueError, r"\[7, 1\].*\[8, 1\]"),
        ({"w": normal(8, 16), "w_scale": torch.ones(1)}, kw.Unsupported, "scaled"),
        ({"w": normal(8, 16, dtype=E4M3FNUZ)}, kw.Unsupported, "sm_90a has no e4m3fnuz"),
        ({"w": normal(8, 16, dtype=E4M3), "target": "gfx942"}, kw.Unsupported, "gfx942 has no e4m3"),
        ({"w": normal(8, 16, dtype=torch.int32)}, kw.Unsupported, "i32"),
        ({"w": normal(16)}, ValueError, "at least two dimensions"),
        ({"w": normal(8, 16), "target": "sm_1"}, ValueError, "sm_1"),
        ({"w": normal(8, 16), "target": 90}, TypeError, "target is 90"),
        ({"w": [[1.0]]}, TypeError, "w is a list"),
    ],
)
def test_bad_arguments_are_named(arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        kw.pack_weight(**arguments)
    assert raised.type is kind


def test_weights_cannot_be_packed_twice():
    with pytest.raises(ValueError, match="packed already"):
        kw.pack_weight(kw.pack_weight(normal(8, 16)))
