"""Every quantised format computes the whole operation, on the emulator and on the card."""

import random
from dataclasses import replace

import pytest
from quantised import (
    E8M0,
    FP4,
    I8,
    I32,
    KINDS,
    LAYOUTS,
    MAIN_KINDS,
    assert_product,
    check_product,
    depth_for,
    in_layout,
    operands,
    product,
)
from tensors import ACTIVATIONS, BF16, F16, F32, embedded, normal, poisoned, torch

import kernwright as kw

SPLITS = ["split_k=3", "split_k=3 reduce=workspace"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_in_every_layout_with_odd_sizes(device, kind, layout):
    check_product(*operands(kind, 37, 139, depth_for(kind, 309), device=device), layout=layout)


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("m", [1, 300])
def test_one_row_and_several_tiles_of_rows(device, kind, layout, m):
    n, k = (1160, 1152) if device == "cuda" else (136, 256)
    check_product(*operands(kind, m, n, k, device=device), layout=layout, out_dtype=BF16)


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_the_output_defaults_to_bf16(device, kind):
    a, w = operands(kind, 5, 24, 64, device=device)
    result = kw.gemm(**in_layout(a, w, "plain"))
    assert result.dtype == BF16
    assert_product(result, a, w)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_fp4_and_e8m0_types_mean_what_uint8_does(device, layout):
    pair = operands("mxfp4", 5, 24, 64, device=device)
    typed = [replace(of, codes=of.codes.view(FP4), scales=of.scales.view(E8M0)) for of in pair]
    expected = check_product(*pair, layout=layout)
    assert torch.equal(product(*typed, layout=layout), expected)
    check_product(*(of.embedded(transposed=True) for of in typed), layout=layout)


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("transposed", ["a", "w"])
def test_codes_and_scales_may_be_transposed(device, kind, transposed):
    a, w = operands(kind, 48, 144, 288, device=device)
    check_product(a.embedded(transposed=transposed == "a"), w.embedded(transposed=transposed == "w"))


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize(("pad", "offset"), [(3, 1), (16, 0)])
def test_any_pitch_and_alignment_leaves_the_gaps_alone(device, kind, pad, offset):
    a, w = operands(kind, 35, 75, depth_for(kind, 181), device=device)
    out = embedded(poisoned(35, 75, device=device), pad=3, offset=offset)
    check_product(a.embedded(pad=pad, offset=offset), w.embedded(pad=pad, offset=2 * offset), out=out)
    assert (~out._base.isnan()).sum() == out.numel()


@pytest.mark.parametrize("kind", ["fp8_row", "e5m2_e4m3_block", "i8_row", "mxfp8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("pad", "offset"), [(0, 0), (4, 4), (2, 2), (3, 1)])
@pytest.mark.parametrize("tile", ["16x32x128 waves=1x4", "32x72x64 waves=2x3"])
def test_the_staged_family_reads_any_8_bit_weights_in_place(device, kind, transposed, pad, offset, tile):
    a, w = operands(kind, 19, 400, 288, device=device, a_batch=(2,), w_batch=(2,))
    room = w.codes.numel() // 4 if kind == "mxfp8" else 0  # For the factors of its scales.
    options = {"config": f"family=staged tile={tile} split_k=1", "max_workspace_bytes": room}
    check_product(a, w.embedded(transposed=transposed, pad=pad, offset=offset), **options)


@pytest.mark.parametrize("kind", ["fp8_row", "e5m2_e4m3_block", "i8_row", "mxfp8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("pad", "offset"), [(0, 0), (8, 8), (4, 4), (2, 2), (3, 1)])
@pytest.mark.parametrize("tile", ["24x64x256 k_groups=2", "8x128x128 k_groups=1"])
def test_loader_warps_read_any_8_bit_weights_in_place(device, kind, transposed, pad, offset, tile):
    a, w = operands(kind, 19, 400, 288, device=device, a_batch=(2,), w_batch=(2,))
    room = w.codes.numel() // 4 if kind == "mxfp8" else 0  # For A in bf16.
    options = {"config": f"family=skinny copy=registers tile={tile} split_k=1", "max_workspace_bytes": room}
    check_product(a, w.embedded(transposed=transposed, pad=pad, offset=offset), **options)


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "mxfp8", "mxfp4"])
@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.repeat_interleave(2, -2).repeat_interleave(3, -1)[..., ::2, ::3],
        lambda t: t[..., :1, :].expand(t.shape),
        lambda t: t[..., :1].expand(t.shape),
        lambda t: t[:1].expand(t.shape),
        lambda t: t[0],
        lambda t: t.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    ],
)
def test_scales_may_have_any_strides(device, kind, view):
    pair = operands(kind, 9, 136, 160, device=device, a_batch=(2,), w_batch=(2,))
    check_product(*(replace(of, scales=view(of.scales)) for of in pair))


@pytest.mark.parametrize("kind", ["fp8_tensor", "fp8_row", "fp8_block", "mxfp8", "bf16_mxfp4", "mxfp4"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("a_batch", "w_batch"), [((3,), ()), ((), (3,)), ((2, 1), (1, 2))])
def test_batch_dimensions_broadcast(device, kind, layout, a_batch, w_batch):
    check_product(*operands(kind, 5, 24, 160, device=device, a_batch=a_batch, w_batch=w_batch), layout=layout)


@pytest.mark.parametrize("kind", ["fp8_tensor", "fp8_row", "fp8_block", "mxfp8"])
@pytest.mark.parametrize("m", [1, 6])
def test_a_batch_on_shared_weights_keeps_its_own_or_its_shared_scales(device, kind, m):
    a, w = operands(kind, m, 24, 160, device=device, a_batch=(3,))
    shared = replace(a, scales=a.scales[0])
    for of_a in (a, shared):
        check_product(of_a, w, layout="packed")
    check_product(a, replace(w, scales=operands(kind, m, 24, 160, device=device, w_batch=(3,))[1].scales))


def test_a_batch_of_whole_tiles_of_aiter_scales(device):
    check_product(*operands("mxfp4", 256, 16, 64, device=device, a_batch=(2,)), layout="aiter")


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (1, 1, 200), (7, 1, 128), (7, 128, 100), (1, 129, 128), (7, 300, 16), (1, 5, 129)]
)
@pytest.mark.parametrize("kind", ["fp8_tensor", "fp8_row", "fp8_block"])
def test_shapes_that_fit_several_modes(device, kind, m, n, k):
    check_product(*operands(kind, m, n, k, device=device))


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("config", SPLITS)
@pytest.mark.parametrize("layout", ["plain", "packed"])
def test_a_split_applies_scales_and_the_epilogue_once(device, kind, config, layout):
    a, w = operands(kind, 19, 72, depth_for(kind, 1140), device=device)
    check_product(a, w, layout=layout, config=config, alpha=0.5, bias=16 * normal(72, device=device))


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize(("out_dtype", "activation"), [(BF16, "silu"), (F16, "relu"), (F32, "gelu")])
def test_the_whole_epilogue_on_a_batch(device, kind, out_dtype, activation):
    a, w = operands(kind, 20, 40, 160, device=device, a_batch=(2,), w_batch=(2,))
    c, bias = normal(2, 20, 40, device=device, dtype=out_dtype), normal(40, device=device, dtype=out_dtype)
    check_product(a, w, c=c, out=c, bias=bias, alpha=0.125, beta=-0.5, activation=activation)


@pytest.mark.parametrize("kind", ["fp8", "fp8_tensor", "fp8_row", "e4m3_tensor_e5m2_row"])
def test_fast_accumulation_is_right_on_short_sums(device, kind):
    check_product(*operands(kind, 37, 75, 150, device=device), fast_accum=True)


@pytest.mark.parametrize("config", [None, *SPLITS])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_int8_sums_are_exact_beyond_what_float32_holds(device, config, layout):
    a, w = operands("i8", 9, 40, 4099, device=device)
    a.codes[:6], w.codes[:30] = a.codes[:6] | 0x60, w.codes[:30] | 0x60
    a.codes[:6] &= 0x7F
    w.codes[:30] &= 0x7F
    a.codes[0] = w.codes[0] = -128
    exact = a.values() @ w.values().T
    assert (exact.float() != exact).sum() > 50
    out = torch.full((9, 40), -(2**31), dtype=I32, device=device)
    assert torch.equal(product(a, w, layout=layout, out=out, config=config).double(), exact)


def test_out_dtype_asks_for_the_int8_sums(device):
    a = torch.full((2, 3), -128, dtype=I8, device=device)
    result = kw.gemm(a, a, out_dtype=I32)
    assert (result.dtype, result.tolist()) == (I32, [[3 * 2**14] * 2] * 2)


@pytest.mark.parametrize("name", ["a_scale", "w_scale"])
def test_an_output_that_overlaps_scales_is_still_right(device, name):
    a, w = operands("fp8_row", 150, 150, 64, device=device)
    out = poisoned(150, 150, device=device, dtype=F32)
    inside = out[:, :1] if name == "w_scale" else out[:1].T
    inside.copy_((a if name == "a_scale" else w).scales)
    check_product(a, w, out=out, **{name: inside})


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_with_the_default_kernel(device, seed):
    draw = random.Random(seed)
    most = 1500 if device == "cuda" else 200
    m, n, k = (draw.choice([1, draw.randint(2, 40), draw.randint(40, most)]) for _ in "mnk")
    kind, batch = draw.choice(list(KINDS)), draw.choice([(), (), (3,)])
    k = depth_for(kind, k) or depth_for(kind, 96)
    a, w = (
        of.embedded(transposed=draw.random() < 0.2, pad=draw.choice([0, 0, 1, 16]), offset=draw.choice([0, 0, 1, 4]))
        for of in operands(kind, m, n, k, device=device, a_batch=batch, w_batch=draw.choice([(), batch]))
    )
    out_dtype = draw.choice([BF16, F32])
    check_product(
        a,
        w,
        layout=draw.choice(LAYOUTS),
        out_dtype=out_dtype,
        c=normal(*batch, m, n, device=device, dtype=out_dtype),
        bias=draw.choice([None, normal(n, device=device)]),
        alpha=draw.choice([1.0, -0.25]),
        beta=draw.choice([0.0, 0.0, 1.5]),
        activation=draw.choice(list(ACTIVATIONS)),
    )
