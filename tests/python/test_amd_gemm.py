"""GEMM for AMD's targets, on the emulator."""

import dataclasses
import math

import pytest
from quantised import (
    E4M3,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    E8M0,
    KINDS,
    LAYOUTS,
    U8,
    Quantised,
    assert_same,
    check_product,
    code_values,
    depth_for,
    drawn,
    every_code,
    operands,
    product,
)
from routes import keys_of, route_of
from tensors import BF16, F16, F32, assert_right, embedded, normal, poisoned, torch

import kernwright as kw

TARGETS = ["gfx942", "gfx950", "gfx1201", "gfx1250"]
SCALED = ["gfx950", "gfx1250"]


def flavour(target, dtype):
    return {E4M3: E4M3FNUZ, E5M2: E5M2FNUZ}.get(dtype, dtype) if target == "gfx942" else dtype


def has(target, kind):
    return not kind.startswith("mx") or target == "gfx1250" or (target == "gfx950" and kind != "mxfp8_16")


def operands_for(target, kind, m, n, k):
    (a_type, a_mode), (w_type, w_mode) = KINDS[kind]
    return drawn(flavour(target, a_type), a_mode, m, k), drawn(flavour(target, w_type), w_mode, n, k)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_any_strides_and_the_whole_epilogue(target, dtype):
    a, w = normal(2, 71, 37, dtype=dtype).mT, normal(45, 71, dtype=dtype)
    epilogue = {"bias": normal(45, dtype=dtype), "c": normal(2, 37, 45, dtype=dtype), "alpha": 0.5, "beta": 2.0}
    for weights in (w, kw.pack_weight(w, target=target), kw.shuffle_weight(w)):
        result = kw.gemm(a, weights, out=poisoned(2, 37, 45, dtype=dtype), activation="gelu", target=target, **epilogue)
        assert_right(result, a, w, activation="gelu", **epilogue)


@pytest.mark.parametrize(("target", "kind"), [(t, kind) for t in TARGETS for kind in KINDS if has(t, kind)])
def test_every_type_and_mode_of_scales(target, kind):
    a, w = operands_for(target, kind, 37, 150, depth_for(kind, 384 if "block" in kind else 419))
    for layout, parts in zip(LAYOUTS, (1, 2, 3), strict=True):
        check_product(a, w, layout=layout, target=target, config=f"split_k={parts}", bias=normal(150))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_fp8_code_means_what_the_targets_flavour_says(target, dtype):
    dtype = flavour(target, dtype)
    result = kw.gemm(every_code(dtype)[:, None], torch.ones(1, 1).to(dtype), out_dtype=F32, target=target)
    assert_same(result[:, 0], code_values(dtype))


@pytest.mark.parametrize("target", SCALED)
def test_every_scale_code_means_what_the_specification_says(target):
    ones = torch.eye(1, 32).to(E4M3)
    a = Quantised(ones.view(U8).repeat(256, 1).view(E4M3), every_code(U8)[:, None], "mx32")
    w = Quantised(ones, torch.tensor([[127]], dtype=U8), "mx32")
    assert_same(product(a, w, target=target)[:, 0], code_values(E8M0))


@pytest.mark.parametrize("target", SCALED)
@pytest.mark.parametrize("k", [32, 96, 288, 1504, 1664, 1824, 1856])
def test_a_k_tail_of_mxfp4_ignores_garbage_in_the_padding(target, k):
    a, w = operands("mxfp4", 40, 72, k)
    options = {"layout": "aiter", "target": target, "config": "tile=32x32x256"}
    assert torch.equal(check_product(a, w, padding=0xFF, **options), product(a, w, padding=0, **options))


@pytest.mark.parametrize("target", SCALED)
def test_scales_may_start_at_any_byte(target):
    a, w = operands("mxfp8", 20, 20, 256)
    moved = torch.cat([torch.zeros(1, dtype=U8), a.scales.flatten()])[1:].view_as(a.scales)
    check_product(dataclasses.replace(a, scales=moved), w, target=target)


@pytest.mark.parametrize("target", SCALED)
def test_packed_mxfp4_needs_no_conversion(target):
    a, w = operands("mxfp4", 20, 50, 256)
    arguments = {"a_scale": a.scales, "target": target, "config": "split_k=1", "max_workspace_bytes": 0}
    for source in ((w.codes, w.scales), (kw.shuffle_weight(w.codes), kw.shuffle_scale(w.scales))):
        packed = kw.pack_weight(*source, target=target)
        assert keys_of(route_of(a.codes, packed, **arguments))["preshuffled"] == "1"
        assert_right(kw.gemm(a.codes, packed, **arguments), a.values(), w.values())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("m", [1, 83])
def test_a_partial_block_of_scales(target, m):
    check_product(*operands_for(target, "fp8_block", m, 576, 1024), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_empty_sizes_and_an_odd_pitch(target):
    for m, n, k in (0, 4, 8), (4, 0, 8), (3, 4, 0):
        assert torch.equal(kw.gemm(normal(m, k), normal(n, k), target=target), torch.zeros(m, n, dtype=BF16))
    a, w = (torch.arange(3 * rows).view(rows, 3).to(F16) for rows in (2, 4))
    assert kw.gemm(a, w, target=target).tolist() == [[5, 14, 23, 32], [14, 50, 86, 122]]


@pytest.mark.parametrize("target", TARGETS)
def test_partial_sums_are_rounded_once(target):
    a, w = (torch.randint(-3, 5, (rows, 14336)).to(BF16) for rows in (16, 32))
    exact = (a.double() @ w.double().T).to(F32)
    assert torch.equal(kw.gemm(a, w, target=target, config="split_k=4"), exact.to(BF16))


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_mx_is_refused_by_name(target):
    a, w = operands("mxfp4", 4, 4, 64)
    with pytest.raises(kw.Unsupported, match=f"{target}.*mxfp4"):
        product(a, w, target=target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", ["staged", "skinny"])
def test_packed_rows_of_any_length_are_read_in_place(target, family):
    a, w = normal(5, 77), normal(300, 77)
    options = {"target": target, "config": f"family={family} split_k=1", "max_workspace_bytes": 2048}  # A's copy.
    assert_right(kw.gemm(a, kw.pack_weight(w, target=target), **options), a, w)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("tile", ["16x64x64 waves=1x4", "16x256x32 waves=1x2"])
def test_transposed_weights_are_read_in_place(target, tile):
    a, w = normal(5, 104), normal(104, 296).mT
    epilogue = {"bias": normal(296), "c": normal(5, 296), "beta": 2.0}
    result = kw.gemm(a, w, target=target, config=f"tile={tile} split_k=1", max_workspace_bytes=0, **epilogue)
    assert_right(result, a, w, **epilogue)


STAGED = {"config": "tile=16x32x128 waves=1x2 copy=buffer split_k=1"}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("transposed", [False, True])
def test_the_staged_family_reads_rows_that_end_at_any_byte_of_a_vector_in_place(target, transposed):
    for beyond in range(16):
        a, w = operands_for(target, "i8_row", 1, 48 + beyond, 144 + beyond)
        w = w.embedded(transposed=transposed, pad=1, offset=3)
        check_product(a, w, target=target, max_workspace_bytes=1024, **STAGED)


@pytest.mark.parametrize("target", TARGETS)
def test_a_last_load_that_moves_back_counts_once_and_keeps_infinities(target):
    a, w = torch.ones(1, 261, dtype=F16), torch.ones(4, 261, dtype=F16)
    w[1, 255], w[2, 256], w[3, 260] = math.inf, -math.inf, 3
    result = kw.gemm(a, w, target=target, max_workspace_bytes=1024, **STAGED)
    assert result.tolist() == [[261, math.inf, -math.inf, 263]]


IN_PLACE = {"config": "family=skinny tile=16x16x256 waves=1x1 k_groups=2 split_k=1", "max_workspace_bytes": 0}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("k", [*range(1, 10), 263, 1024, 1029])
def test_decode_reads_rows_of_any_length_and_alignment_in_place(target, transposed, k):
    a, w = embedded(normal(2, 19, k), pad=2, offset=1), embedded(normal(37, k), transposed=transposed, pad=1, offset=3)
    assert_right(kw.gemm(a, w, target=target, **IN_PLACE), a, w)


@pytest.mark.parametrize(("target", "kind"), [(t, kind) for t in TARGETS for kind in KINDS if has(t, kind)])
@pytest.mark.parametrize("k", [143, 641])
def test_decode_reads_every_type_in_place(target, kind, k):
    a, w = operands_for(target, kind, 19, 150, depth_for(kind, k))
    a = a.embedded(pad=2, offset=1)
    check_product(a, w, layout="aiter", target=target, **IN_PLACE)
    for transposed in (False, w.codes.dtype != U8):
        check_product(a, w.embedded(transposed=transposed, pad=1, offset=3), target=target, **IN_PLACE)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("parts", [1, 3])
def test_the_tail_of_k_counts_once_and_keeps_infinities(target, parts):
    a, w = torch.ones(3, 1029, dtype=F16), torch.ones(4, 1029, dtype=F16)
    w[1, 1023], w[2, 1024], w[3, 1028] = math.inf, -math.inf, 3
    result = kw.gemm(a, w, target=target, config=f"family=skinny k_groups=2 split_k={parts}")
    assert result.tolist() == [[1029, math.inf, -math.inf, 1031]] * 3
