"""The emulator runs the IR. These tests run the printed source, with AMD's builtins stood in for on the host."""

from functools import partial

import pytest
from attending import assert_attention, qkv
from experts import layer
from outside_launcher import run_plan
from program import run
from quantised import (
    E4M3,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    I8,
    U8,
    assert_product,
    drawn,
    scales_as_aiter,
    weight_as_aiter,
)
from steps import assert_step, quantised, step
from tensors import BF16, F16, F32, assert_right, normal, poisoned, torch
from weight_only import int4, mxfp4, nvfp4

import kernwright as kw

M, N = 41, 24
TILE = "tile=32x16x{} waves=2x1 split_k=1"


@pytest.fixture
def launch(clang, tmp_path):
    torch.manual_seed(0)

    def compile_and_run(problem, target, config, tensors, **scalars):
        run("compile", problem, "--target", target, "--config", config, "--out", tmp_path)
        run_plan(tmp_path, tensors, **{"alpha": 1.0} | scalars)

    return compile_and_run


@pytest.mark.parametrize(
    ("target", "dtype", "k", "config"),
    [
        ("gfx942", BF16, 77, "tile=32x16x32 waves=2x1 split_k=2"),
        ("gfx942", F16, 72, f"{TILE.format(16)} copy=direct"),
        ("gfx950", BF16, 200, f"{TILE.format(64)} local_prefetch=1"),
        ("gfx950", BF16, 200, "tile=64x64x64 waves=1x1 split_k=1 stages=2 local_prefetch=1"),
        ("gfx950", BF16, 72, "tile=64x32x32 waves=2x1 split_k=1 mma=m32n32k16"),
        ("gfx950", BF16, 141, "family=skinny tile=32x16x64 waves=1x1 k_groups=2 split_k=2"),
        ("gfx1201", F16, 72, TILE.format(32)),
        ("gfx1201", F16, 75, f"family=staged {TILE.format(32)} copy=buffer"),
        ("gfx1201", F16, 77, "family=skinny tile=16x32x32 waves=1x2 k_groups=1 split_k=1"),
        ("gfx1250", BF16, 200, f"{TILE.format(64)} tdm_split=1 pad=16"),
        ("gfx1250", F16, 200, f"{TILE.format(96)} tdm_split=1 tdm_share=0 tdm_iterate=1 pad=48"),
    ],
)
def test_a_product_with_its_epilogue(launch, target, dtype, k, config):
    a, w, c, bias = (normal(*shape, dtype=dtype) for shape in ((M, k), (N, k), (M, N), (N,)))
    d = poisoned(M, N, dtype=dtype)
    problem = f"gemm m={M} n={N} k={k} a={'f16' if dtype == F16 else 'bf16'} bias=1 beta=2 activation=gelu"
    launch(problem, target, config, {"a": a, "w": w, "c": c, "bias": bias, "d": d}, beta=2.0)
    assert_right(d, a, w, bias=bias, c=c, beta=2.0, activation="gelu")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_a_product_in_f32(launch, target):
    a, w, c, bias = (normal(*shape, dtype=F32) for shape in ((M, 37), (37, N), (M, N), (N,)))
    d = poisoned(M, N, dtype=F32)
    problem = f"gemm m={M} n={N} k=37 a=f32 trans_w=1 bias=1 beta=2"
    launch(
        problem, target, "tile=32x32x8 waves=2x1 split_k=2", {"a": a, "w": w, "c": c, "bias": bias, "d": d}, beta=2.0
    )
    assert_right(d, a, w.mT, bias=bias, c=c, beta=2.0)


@pytest.mark.parametrize(
    ("target", "keys", "of_a", "of_w"),
    [
        ("gfx942", "a=e4m3fnuz w=e5m2fnuz scale=block128", (E4M3FNUZ, "1x128"), (E5M2FNUZ, "128x128")),
        ("gfx942", "a=i8 scale=row", (I8, "row"), (I8, "row")),
        ("gfx950", "a=e5m2 w=e4m3 scale=row", (E5M2, "row"), (E4M3, "row")),
        ("gfx950", "a=mxfp8_e5m2 w=mxfp4", (E5M2, "mx32"), (U8, "mx32")),
        ("gfx950", "a=bf16 w=mxfp4", (BF16, None), (U8, "mx32")),
        ("gfx1201", "a=e4m3 w=e5m2 scale=tensor", (E4M3, "tensor"), (E5M2, "tensor")),
        ("gfx1201", "a=i8 scale=row", (I8, "row"), (I8, "row")),
        ("gfx1250", "a=e4m3 w=e5m2 scale=block128", (E4M3, "1x128"), (E5M2, "128x128")),
        ("gfx1250", "a=i8 scale=row", (I8, "row"), (I8, "row")),
        ("gfx1250", "a=mxfp8 w=mxfp8_e5m2 mx_block=16", (E4M3, "mx16"), (E5M2, "mx16")),
        ("gfx1250", "a=mxfp8 w=mxfp4", (E4M3, "mx32"), (U8, "mx32")),
    ],
)
def test_a_quantised_product(launch, target, keys, of_a, of_w):
    a, w, d = drawn(*of_a, M, 384), drawn(*of_w, N, 384), poisoned(M, N, dtype=F32)
    tensors = {"a": a.codes, "w": w.codes, "a_scale": a.scales, "w_scale": w.scales, "d": d}
    launch(f"gemm m={M} n={N} k=384 out=f32 {keys}", target, TILE.format(128), tensors)
    assert_product(d, a, w)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_mxfp4_in_aiters_layouts(launch, target):
    a, w, d = drawn(U8, "mx32", M, 320), drawn(U8, "mx32", N, 320), poisoned(M, N, dtype=F32)
    scales = {"a_scale": scales_as_aiter(a.scales), "w_scale": scales_as_aiter(w.scales)}
    problem = f"gemm m={M} n={N} k=320 a=mxfp4 out=f32 preshuffled=aiter shuffle_a_scale=aiter shuffle_w_scale=aiter"
    tensors = {"a": a.codes, "w": weight_as_aiter(w.codes), "d": d} | scales
    launch(problem, target, "tile=32x32x256 waves=2x1 split_k=1", tensors)
    assert_product(d, a, w)


@pytest.mark.parametrize(
    ("target", "dtype", "make", "config"),
    [
        ("gfx942", BF16, mxfp4, "k_groups=2"),
        ("gfx942", F16, partial(int4, zeros=True, dtype=F16), TILE.format(32)),
        ("gfx950", BF16, partial(nvfp4, outer=None), TILE.format(64)),
        ("gfx1201", BF16, partial(int4, group=32), "k_groups=2"),
        ("gfx1250", F16, partial(nvfp4, outer=None), "k_groups=2"),
    ],
)
def test_packed_4_bit_weights(launch, target, dtype, make, config):
    a, w, d = normal(M, 160, dtype=dtype), make(N, 160), poisoned(M, N, dtype=F32)
    packed = w.packed(target=target)
    keys = f"a={'f16' if dtype == F16 else 'bf16'} w={packed.encoding or 'mxfp4'} preshuffled=1"
    launch(f"gemm m={M} n={N} k=160 out=f32 {keys}", target, config, {"a": a, "w": packed.data, "d": d})
    assert_right(d, a, w.values(dtype))


@pytest.mark.parametrize(
    ("target", "copy", "parts"),
    [("gfx942", "buffer", 2), ("gfx950", "direct", 1), ("gfx1201", "buffer", 1), ("gfx1250", "tdm", 3)],
)
def test_attention(launch, target, copy, parts):
    q, k, v = (x.contiguous() for x in qkv(batch=1, heads=(2, 1), seq=(19, 70), dim=64))
    o, lse = poisoned(1, 2, 19, 64, dtype=BF16), poisoned(1, 2, 19, dtype=F32)
    problem = f"attention heads_q=2 heads_kv=1 seq_q=19 seq_kv=70 head_dim=64 causal=1 lse=1 split_kv={parts}"
    launch(
        problem,
        target,
        f"tile=32x32x64 waves=2x1 copy={copy}",
        {"q": q, "k": k, "v": v, "o": o, "lse": lse},
        scale=0.125,
    )
    assert_attention(o, lse, q, k, v, causal=True)


@pytest.mark.parametrize(("target", "dtype", "family"), [("gfx942", E4M3FNUZ, "skinny"), ("gfx1201", E4M3, "staged")])
def test_a_ragged_step_over_an_fp8_cache(launch, target, dtype, family):
    call = quantised(step(sequences=[(1, 70), (9, 20)], page_size=None, heads=(2, 1), pad=1), 0.25, 2.0, dtype)
    call |= {name: call[name].contiguous() for name in "kv"}
    o, lse = poisoned(11, 2, 64, dtype=BF16), poisoned(11, 2, dtype=F32)
    cache = f"kv_type={'e4m3' if dtype == E4M3 else 'e4m3fnuz'} k_scale=tensor v_scale=tensor"
    problem = f"attention batch=2 tokens=11 heads_q=2 heads_kv=1 seq_kv=90 head_dim=64 causal=1 lse=1 {cache}"
    tensors = {name: each for name, each in call.items() if name != "causal"} | {"o": o, "lse": lse}
    launch(problem, target, f"family={family} split_k=2", tensors, scale=0.125)
    assert_step(o, lse, call)


def test_a_layer_of_experts(launch):
    experts, out = layer("cpu", tokens=5, experts=3, inner=32), poisoned(5, 128, dtype=BF16)
    problem = "moe tokens=5 experts=3 top_k=2 hidden=128 inner=32"
    launch(problem, "gfx942", "tile=16x64x32 waves=1x2", experts.arguments() | {"out": out})
    experts.assert_right(out)


def test_a_launcher_passes_packed_weights_whole(launch):
    a, w, d = normal(M, 64), normal(N, 64), poisoned(M, N, dtype=F32)
    tensors = {"a": a, "w": kw.pack_weight(w, target="gfx942").data, "d": d}
    launch(f"gemm m={M} n={N} k=64 out=f32 preshuffled=1", "gfx942", TILE.format(32), tensors)
    assert_right(d, a, w)
