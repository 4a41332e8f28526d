"""The operation: sizes, masks, and what is done to the scores."""

import math

import pytest
from attending import assert_attention, check_attention, qkv, visible
from tensors import BF16, F16, F32, normal, torch

import kernwright as kw


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("seq", [(1, 200), (130, 150)])
def test_the_plain_call_gives_a_contiguous_result(device, dtype, seq):
    q, k, v = qkv(device, seq=seq, dtype=dtype)
    out = kw.attention(q, k, v)
    assert out.is_contiguous()
    assert_attention(out, None, q, k, v)


def test_the_reference_agrees_with_pytorch_and_catches_a_missing_key():
    q, k, v = qkv(heads=(6, 2), seq=(19, 19))
    out = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True, enable_gqa=True
    ).to(BF16)
    assert_attention(out, None, q, k, v, causal=True)
    with pytest.raises(AssertionError, match="of the output wrong"):
        assert_attention(out, None, q, k, v, causal=True, window=17)


@pytest.mark.parametrize("heads", [(3, 3), (6, 2), (5, 1), (33, 1)])
@pytest.mark.parametrize("seq_q", [1, 5])
def test_heads_may_be_grouped_in_any_ratio(device, heads, seq_q):
    check_attention(*qkv(device, batch=2, heads=heads, seq=(seq_q, 40)), causal=True)


@pytest.mark.parametrize(
    ("dim", "dim_v"), [(1, 1), (40, 40), (80, 80), (128, 128), (256, 256), (512, 512), (192, 128), (64, 7), (3, 512)]
)
@pytest.mark.parametrize(("seq_q", "dtype"), [(1, F16), (35, BF16)])
def test_any_head_size_up_to_512(device, dim, dim_v, seq_q, dtype):
    check_attention(*qkv(device, seq=(seq_q, 70), dim=dim, dim_v=dim_v, dtype=dtype))


@pytest.mark.parametrize("causal", [True, "top_left"])
@pytest.mark.parametrize("seq", [(19, 150), (140, 140), (150, 19)])
def test_a_causal_mask_has_either_alignment(device, causal, seq):
    check_attention(*qkv(device, heads=(1, 1), seq=seq), causal=causal)


@pytest.mark.parametrize("causal", [False, True, "top_left"])
@pytest.mark.parametrize("window", [0, 37, 2**40])
def test_a_window_hides_earlier_keys_and_they_may_hold_nan(device, causal, window):
    q, k, v = qkv(device, heads=(1, 1), seq=(70, 200))
    unseen = ~visible(q, 200, causal=causal, window=window).any(2).unsqueeze(3)
    check_attention(q, k.masked_fill(unseen, math.nan), v.masked_fill(unseen, math.nan), causal=causal, window=window)


@pytest.mark.parametrize(("dtype", "of_scores"), [(BF16, BF16), (F16, F16), (BF16, F32), (F16, BF16)])
def test_scores_are_scaled_and_then_biased(device, dtype, of_scores):
    bias, score_scale = (normal(2, 2, 19, 70, device=device, dtype=of_scores) for _ in range(2))
    check_attention(*qkv(device, batch=2, dtype=dtype), bias=bias, score_scale=score_scale, causal=True)


def test_a_score_scale_needs_no_bias(device):
    check_attention(*qkv(device), score_scale=normal(19, 70, device=device), window=30)


@pytest.mark.parametrize("split_kv", [1, 3])
def test_a_bias_of_minus_infinity_hides_keys(device, split_kv):
    bias = normal(19, 200, device=device).masked_fill(torch.rand(19, 200, device=device) < 0.5, -math.inf)
    bias[3], bias[4, :150], bias[5, 10:] = -math.inf, -math.inf, -math.inf
    out, lse = check_attention(*qkv(device, seq=(19, 200)), bias=bias, split_kv=split_kv)
    assert not out[:, :, 3].any()
    assert lse[:, :, 3].isneginf().all()


@pytest.mark.parametrize("of_bias", [BF16, F32])
@pytest.mark.parametrize("split_kv", [1, 3])
def test_the_least_finite_bias_on_a_whole_row_gives_a_uniform_softmax(device, of_bias, split_kv):
    q, k, v = qkv(device, seq=(19, 200))
    bias = normal(19, 200, device=device, dtype=of_bias)
    bias[3] = bias[4, :150] = bias[5, 10:] = torch.finfo(of_bias).min
    out, _ = check_attention(q, k, v, bias=bias, split_kv=split_kv)
    torch.testing.assert_close(out[0, 0, 3].float(), v[0, 0].float().mean(0), atol=2**-9, rtol=2**-7)


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("seq", [(1, 200), (70, 200)])
def test_the_scale_may_be_negative_zero_or_huge(device, dtype, seq):
    q, k, v = qkv(device, heads=(1, 1), seq=seq, dtype=dtype)
    for scale in (-0.3, 0, 1, 50.0, -1e4, 1e20):
        check_attention(q, k, v, scale=scale, causal=True)


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("slope", [1, -1])
def test_scores_may_run_away_in_every_block(device, dtype, slope):
    q, k, v = qkv(device, heads=(1, 1), seq=(70, 400), dtype=dtype)
    q[..., 0], k[..., 0] = 8 * slope, torch.arange(400, device=device) - 200
    check_attention(q, k, v)


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"heads": (0, 1)}, {"seq": (0, 70)}, {"seq": (0, 0)}])
def test_an_empty_size_gives_an_empty_output(device, sizes):
    q, k, v = qkv(device, **sizes)
    out, lse = kw.attention(q, k, v, return_lse=True, bias=normal(k.shape[2], device=device))
    assert (out.shape, lse.shape) == (q.shape, q.shape[:3])


@pytest.mark.parametrize("split_kv", [None, 3])
def test_no_keys_give_zero_and_minus_infinity(device, split_kv):
    out, lse = check_attention(*qkv(device, seq=(19, 0)), split_kv=split_kv)
    assert not out.any()
    assert lse.isneginf().all()
