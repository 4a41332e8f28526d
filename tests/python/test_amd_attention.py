"""Attention for AMD's targets, on the emulator."""

import math

import pytest
from attending import assert_attention, int32, paged, qkv, visible
from tensors import BF16, F16, normal

import kernwright as kw

pytestmark = pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "gfx1250"])


def check(target, q, k, v, *, split_kv=None, config=None, **operation):
    out, lse = kw.attention(q, k, v, target=target, split_kv=split_kv, config=config, return_lse=True, **operation)
    assert_attention(out, lse, q, k, v, **operation)


@pytest.mark.parametrize(("dim", "dim_v", "dtype"), [(128, 128, BF16), (3, 77, F16), (512, 512, BF16)])
def test_any_head_size_up_to_512(target, dim, dim_v, dtype):
    check(target, *qkv(dim=dim, dim_v=dim_v, dtype=dtype), causal=True)


@pytest.mark.parametrize("direct", [False, True])
def test_unseen_keys_may_hold_nan_with_every_copy(target, direct):
    copy = {"gfx950": "direct", "gfx1250": "tdm"}.get(target) if direct else "buffer"
    q, k, v = qkv(batch=3, seq=(19, 150), dim=72)
    masks = {"causal": True, "window": 70, "kv_lens": int32([150, 0, 7], "cpu")}
    unseen = ~visible(q, 150, **masks).any(2).unsqueeze(3)
    k, v = (x.masked_fill(unseen, math.nan) for x in (k, v))
    check(target, q, k, v, split_kv=3 if direct else 1, config=copy and f"copy={copy}", **masks)


def test_a_paged_cache_is_decoded_in_parts(target):
    q, k, v = qkv(batch=2, heads=(8, 2), seq=(1, 300), dtype=F16)
    k_pages, v_pages, table = paged(k, v, 24)
    check(target, q, k_pages, v_pages, page_table=table, kv_lens=int32([300, 49], "cpu"), split_kv=4)


def test_transposed_keys_take_a_bias_and_a_score_scale(target):
    q, k, v = qkv(dim=40)
    check(target, q, k.mT.contiguous().mT, v, bias=normal(1, 2, 19, 70), score_scale=normal(19, 70))
