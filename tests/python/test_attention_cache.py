"""Decoding from a cache: lengths on the device, pages, splits and graphs."""

import math

import pytest
from attending import assert_attention, check_attention, int32, paged, qkv, visible
from tensors import F16, torch

import kernwright as kw


@pytest.mark.parametrize("masks", [{}, {"causal": True, "window": 20}, {"causal": "top_left"}])
@pytest.mark.parametrize("seq_q", [1, 19])
def test_positions_align_to_the_lengths_and_unseen_keys_may_hold_nan(device, masks, seq_q):
    q, k, v = qkv(device, batch=4, seq=(seq_q, 150))
    masks = masks | {"kv_lens": int32([150, 0, 7, 129], device)}
    unseen = ~visible(q, 150, **masks).any(2).unsqueeze(3)
    check_attention(q, k.masked_fill(unseen, math.nan), v.masked_fill(unseen, math.nan), **masks)


def test_a_length_out_of_range_counts_as_the_nearest_in_range(device):
    q, k, v = qkv(device, batch=4, seq=(19, 150))
    check_attention(q, k, v, kv_lens=int32([-1, 151, -(2**31), 2**31 - 1], device), causal=True)
    check_attention(q, k, v, kv_lens=torch.tensor([2**32 + 5, 5 - 2**32, 40, 2**62], device=device), causal=True)


@pytest.mark.parametrize("page_size", [1, 16, 24, 256])
@pytest.mark.parametrize("seq_q", [1, 19])
def test_pages_may_be_shuffled_and_entries_past_a_length_are_not_used(device, page_size, seq_q):
    q, k, v = qkv(device, batch=3, seq=(seq_q, 300))
    lengths = int32([300, 49, 0], device)
    k_pages, v_pages, table = paged(k, v, page_size)
    table[1, -(-49 // page_size) :], table[2] = 2**31 - 1, -(2**31)
    out, lse = kw.attention(q, k_pages, v_pages, kv_lens=lengths, page_table=table, causal=True, return_lse=True)
    assert_attention(out, lse, q, k, v, kv_lens=lengths, causal=True)


def test_a_page_out_of_range_counts_as_the_nearest_in_range(device):
    q, _, _ = qkv(device, batch=2, seq=(1, 0))
    _, k, v = qkv(device, batch=5, seq=(0, 16))
    check_attention(q, k, v, page_table=int32([[-1, 5, 2, 2], [2**31 - 1, 1, -(2**31), 3]], device))


def test_pages_may_hold_their_heads_innermost(device):
    q, k, v = qkv(device, batch=2, heads=(4, 2), seq=(1, 96), dim=128, dtype=F16)
    k, v, table = paged(k, v, 16)
    k, v = torch.stack((k.transpose(1, 2), v.transpose(1, 2)), 1).transpose(2, 3).unbind(1)
    check_attention(q, k, v, page_table=table, window=40, split_kv=3)


def test_lengths_and_tables_may_have_any_strides_or_be_int64(device):
    q, k, v = qkv(device, batch=2, seq=(1, 64))
    k, v, table = paged(k, v, 16)
    lengths = int32([50, 1, 33, 1], device)[::2]
    for each in (table.long(), table.T.contiguous().T, table.repeat(1, 2)[:, 4:], table[:1].expand(2, 4)):
        check_attention(q, k, v, kv_lens=lengths, page_table=each)
    check_attention(q, k, v, kv_lens=lengths[1:].expand(2), page_table=table.long().T.contiguous().T)


@pytest.mark.parametrize(("split_kv", "seq_kv"), [(1, 600), (3, 600), (8, 600), (8, 5), (100, 70)])
@pytest.mark.parametrize("seq_q", [1, 19])
def test_splits_are_combined_to_the_same_bits_each_time(device, split_kv, seq_kv, seq_q):
    q, k, v = qkv(device, seq=(seq_q, seq_kv))
    first, second = (check_attention(q, k, v, split_kv=split_kv, causal=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("split_kv", [None, 8])
@pytest.mark.parametrize("page_size", [None, 16])
def test_one_graph_serves_all_lengths(gpu, split_kv, page_size):
    q, k, v = qkv(gpu, batch=3, heads=(8, 2), seq=(1, 2048), dim=128)
    operation = {"kv_lens": torch.tensor([1, 2, 3], device=gpu, dtype=torch.int64 if split_kv else torch.int32)}
    if page_size:
        k, v, operation["page_table"] = paged(k, v, page_size)
    kw.attention(q, k, v, split_kv=split_kv, return_lse=True, **operation)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, lse = kw.attention(q, k, v, split_kv=split_kv, return_lse=True, **operation)
    for lengths in ([2048, 0, 1], [17, 1025, 2047], [0, 0, 0]):
        q.normal_()
        operation["kv_lens"].copy_(int32(lengths, gpu))
        if page_size:
            operation["page_table"].copy_(operation["page_table"].flip(0, 1))
        graph.replay()
        assert_attention(out, lse, q, k, v, **operation)
