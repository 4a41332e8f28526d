"""The soft cap, ALiBi and sinks, and merging results."""

import math

import pytest
from attending import assert_attention, check_attention, int32, paged, qkv
from tensors import BF16, F16, F32, normal, poisoned, torch

import kernwright as kw
from kernwright._fallback import stock_attention

FAMILIES = ["family=staged", "family=skinny", "family=specialised"]


def slopes(heads, device):
    return 2 ** -torch.arange(1.0, heads + 1, device=device)


@pytest.mark.parametrize("config", FAMILIES)
@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("softcap", [0.5, 30, 1e9])
def test_a_cap_comes_before_the_mask(device, config, dtype, softcap):
    q, k, v = qkv(device, seq=(70, 150), dtype=dtype)
    k[:, :, 140:], v[:, :, 140:] = math.nan, math.nan
    check_attention(8 * q, k, v, softcap=softcap, causal=True, kv_lens=int32([140], device), config=config)


@pytest.mark.parametrize("size", [2, 3, 6, 10])
def test_every_form_of_the_cap_is_exact(device, size):
    q, k, v = qkv(device, seq=(70, 150))
    check_attention(size * q, k, v, softcap=30, config="family=specialised")


@pytest.mark.parametrize("config", FAMILIES)
@pytest.mark.parametrize("sinks_type", [F32, BF16])
def test_sinks_join_the_denominator_and_the_lse(device, config, sinks_type):
    q, k, v = qkv(device, batch=2, heads=(4, 2), seq=(19, 70))
    sinks = torch.tensor([3, -2, -math.inf, 90], device=device, dtype=sinks_type)
    out, lse = check_attention(q, k, v, sinks=sinks, causal=True, kv_lens=int32([70, 0], device), config=config)
    assert not out[1].any()
    torch.testing.assert_close(lse[1, :, 0], sinks.float())


@pytest.mark.parametrize("config", FAMILIES[:2])
def test_a_sink_counts_once_among_empty_splits(device, config):
    q, k, v = qkv(device, seq=(1, 1))
    out, lse = check_attention(q * 0, k, v, sinks=torch.zeros(2, device=device), split_kv=8, config=config)
    assert torch.equal(out[:, :1], v / 2)
    torch.testing.assert_close(lse, torch.full_like(lse, math.log(2)))


@pytest.mark.parametrize("config", FAMILIES[:2])
@pytest.mark.parametrize("causal", [False, True, "top_left"])
def test_alibi_counts_from_the_querys_position(device, config, causal):
    q, k, v = qkv(device, batch=2, heads=(6, 2), seq=(5, 90))
    lengths = int32([90, 37], device)
    check_attention(q, k, v, alibi_slopes=slopes(6, device), causal=causal, kv_lens=lengths, config=config)


def test_all_of_them_go_with_pages_a_window_and_a_split(device):
    q, k, v = qkv(device, batch=2, heads=(4, 1), seq=(37, 1037))
    k, v, table = paged(k, v, 16)
    terms = {"softcap": 30.0, "sinks": normal(8, device=device)[::2], "alibi_slopes": slopes(4, device)}
    lengths = int32([1037, 500], device)
    check_attention(4 * q, k, v, causal=True, window=128, kv_lens=lengths, page_table=table, split_kv=2, **terms)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_amds_kernels_have_them_too(target):
    q, k, v = qkv(heads=(4, 2))
    terms = {"softcap": 5.0, "sinks": normal(4), "alibi_slopes": slopes(4, "cpu"), "causal": True}
    assert_attention(*kw.attention(4 * q, k, v, return_lse=True, target=target, **terms), 4 * q, k, v, **terms)


def test_they_are_compiled_to_the_same_bits(device):
    q, k, v = qkv(device)

    def attend(sinks, alibi_slopes):
        return kw.attention(q, k, v, softcap=2.0, sinks=sinks, alibi_slopes=alibi_slopes, return_lse=True)

    terms = normal(2, device=device), slopes(2, device)
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*terms), attend(*terms)))


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ({"softcap": -1}, ValueError, r"softcap=-1 is out of range.*2\^-32"),
        ({"softcap": "30"}, TypeError, "positive number"),
        ({"sinks": torch.zeros(1)}, ValueError, r"each head of q: \[2\]"),
        ({"sinks": torch.zeros(2).double()}, kw.Unsupported, "float64"),
        ({"alibi_slopes": torch.zeros(2).half()}, ValueError, "float32"),
    ],
)
def test_bad_ones_are_refused(terms, error, message):
    with pytest.raises(error, match=message):
        kw.attention(*qkv(), **terms)


@pytest.mark.parametrize("terms", [{"softcap": 2.0}, {"sinks": torch.tensor([1.0, -1])}])
def test_pytorchs_stand_in_has_them_too(terms):
    q, k, v = qkv(seq=(9, 9))
    stock = stock_attention(q.float(), k.float(), v.float(), None, None, True, **terms)
    assert_attention(stock.transpose(1, 2).bfloat16(), None, q, k, v, causal=True, **terms)


def test_merged_parts_are_the_whole(device):
    q, k, v = qkv(device, dtype=F16)
    sinks = normal(2, device=device)
    first = kw.attention(q, k[:, :, :9], v[:, :, :9], return_lse=True, sinks=sinks)
    second = kw.attention(q, k[:, :, 9:], v[:, :, 9:], return_lse=True)
    merged, whole = (
        kw.merge_attention(*zip(first, second, strict=True)),
        kw.attention(q, k, v, return_lse=True, sinks=sinks),
    )
    torch.testing.assert_close(merged[0], whole[0], atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(merged[1], whole[1])


def test_a_part_that_saw_no_key_adds_nothing_whatever_it_holds(device):
    out, lse = normal(3, 2, 8, device=device), normal(3, 2, device=device, dtype=F32)
    lse[0], out[0] = -math.inf, 0
    merged = kw.merge_attention([poisoned(3, 2, 8, device=device), out], [torch.full_like(lse, -math.inf), lse])
    assert all(map(torch.equal, merged, (out, lse)))
    with pytest.raises(ValueError, match="part 1 has the shapes"):
        kw.merge_attention([out, out], [lse, lse.T])
