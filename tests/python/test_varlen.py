"""Ragged attention's results: layouts, heads and options."""

import math

import pytest
from attending import assert_attention, int32, paged, qkv
from steps import E4M3, MIXED, check_step, latent_step, quantised, step
from tensors import F16, F32, embedded, normal, poisoned, torch

import kernwright as kw


def slopes(heads, device):
    return 2 ** -torch.arange(1.0, heads + 1, device=device)


@pytest.mark.parametrize("page_size", [None, 1, 16, 24, 64])
def test_a_step_mixes_prefill_and_decode(device, page_size):
    check_step(step(device, page_size=page_size, pad=2))


@pytest.mark.parametrize("heads", [(2, 2), (4, 1), (7, 1)])
@pytest.mark.parametrize("sequences", [[(1, 70), (1, 300), (1, 5)], [(140, 140), (1, 9)]], ids=["decode", "prefill"])
def test_any_number_of_query_heads_share_a_key_head(device, heads, sequences):
    check_step(step(device, sequences, heads=heads))


@pytest.mark.parametrize(("dim", "dim_v"), [(72, 72), (128, 128), (192, 128), (256, 256), (512, 512)])
def test_heads_of_64_to_512(device, dim, dim_v):
    check_step(step(device, [(1, 140), (19, 70)], heads=(2, 1), dim=dim, dim_v=dim_v))


def test_without_a_mask_a_query_sees_its_own_sequence_alone(device):
    check_step(step(device, page_size=None, dtype=F16), causal=False, scale=0.3)


@pytest.mark.parametrize("window", [0, 20, 128])
def test_keys_before_a_window_may_hold_nan(device, window):
    call = step(device, [(1, 300), (37, 200), (9, 9)])
    for row, (queries, length) in zip(call["page_table"], [(1, 300), (37, 200)], strict=False):
        for key in range(length - queries - window):
            call["k"][row[key // 16], :, key % 16] = call["v"][row[key // 16], :, key % 16] = math.nan
    check_step(call, window=window)


@pytest.mark.parametrize("schedule", ["plain", "pingpong"])
def test_three_warpgroups_serve_tiles_that_they_fill_and_tiles_that_they_do_not(device, schedule):
    call = step(device, [(1, 300), (170, 400), (40, 40)])
    check_step(call, q=4 * call["q"], softcap=30.0, config=f"tile=192x64x64 schedule={schedule}")


def test_a_cap_sinks_alibi_and_a_window_go_together(device):
    call = step(device)
    sinks = torch.tensor([3, -2, -math.inf, 40], device=device)
    check_step(call, q=4 * call["q"], softcap=30.0, sinks=sinks, alibi_slopes=slopes(4, device), window=100)


@pytest.mark.parametrize(
    ("page_size", "k_scale", "v_scale"), [(16, [0.3, 0.1], [2.0, 0.5]), (None, None, [0.7])], ids=["heads", "one"]
)
def test_an_e4m3_cache_takes_a_scale_for_each_head_or_one_or_none(device, page_size, k_scale, v_scale):
    check_step(quantised(step(device, page_size=page_size), k_scale, v_scale))


@pytest.mark.parametrize("page_size", [None, 16])
def test_dense_attention_takes_an_e4m3_cache_too(device, page_size):
    q, k, v = qkv(device, batch=2, heads=(4, 2), seq=(3, 150))
    k, v = (4 * k).to(E4M3), (4 * v).to(E4M3)
    scales = {"k_scale": torch.tensor(0.02, device=device), "v_scale": torch.tensor([3, 9, 0.5], device=device)[::2]}
    exact = k.double() * scales["k_scale"].double(), v.double() * scales["v_scale"].double()[:, None, None]
    masks, pages = {"kv_lens": int32([150, 37], device), "causal": True}, {}
    if page_size:
        k, v, pages["page_table"] = paged(k.bfloat16(), v.bfloat16(), page_size)
    for each in (q, embedded(q, transposed=True)):
        out = embedded(poisoned(*q.shape, device=device), offset=0 if each is q else 1)
        results = kw.attention(each, k.to(E4M3), v.to(E4M3), out=out, return_lse=True, **scales, **masks, **pages)
        assert_attention(*results, q, *exact, **masks)


@pytest.mark.parametrize("heads", [16, 128])
def test_latent_attention_takes_v_from_k(device, heads):
    check_step(latent_step(device, [(1, 130), (1, 7)], heads))


def test_values_with_the_strides_of_the_keys_are_not_taken_for_them(device):
    call = step(device, [(1, 70)], heads=(2, 1), dim=512)
    check_step(call, v=call["k"])
    check_step(call)


def test_tensors_may_be_slices_of_a_fused_one_or_have_their_heads_outermost(device):
    call = step(device, [(20, 20), (7, 7)], page_size=None)
    q, k, v = normal(27, 8, 64, device=device).split([4, 2, 2], 1)
    check_step(call, q=q, k=k, v=v, out=poisoned(4, 27, 64, device=device).transpose(0, 1))
    check_step(call, **{name: call[name].transpose(0, 1).contiguous().transpose(0, 1) for name in "qkv"})


@pytest.mark.parametrize("layout", [{"transposed": True}, {"pad": 1}, {"offset": 1}])
def test_rows_that_the_kernel_cannot_read_go_through_a_copy(device, layout):
    call = step(device, [(1, 30), (5, 5)], page_size=None)
    out = embedded(poisoned(*call["q"].shape, device=device), **layout)
    check_step(call, out=out, **{name: embedded(call[name], **layout) for name in "qkv"})


def test_the_result_may_replace_the_queries(device):
    call = step(device)
    expected, _ = check_step(call)
    assert torch.equal(kw.varlen_attention(**call, out=call["q"], return_lse=True)[0], expected)


@pytest.mark.parametrize("page_size", [None, 16])
def test_offsets_may_be_int64_or_strided(device, page_size):
    call = step(device, MIXED[:2], page_size=page_size)
    indices = {name: each for name, each in call.items() if getattr(each, "dtype", None) == torch.int32}
    check_step(call, **{name: each.long() for name, each in indices.items()})
    check_step(call, **{name: each.repeat_interleave(2, -1)[..., ::2] for name, each in indices.items()})


@pytest.mark.parametrize("page_size", [None, 16])
@pytest.mark.parametrize("sequences", [[(0, 0)], [(0, 9), (0, 0)], [(3, 0)]])
@pytest.mark.parametrize("pad", [0, 2])
def test_a_step_may_have_no_queries_or_no_keys(device, page_size, sequences, pad):
    check_step(step(device, sequences, page_size=page_size, pad=pad))


def test_a_step_may_have_no_sequences(device):
    call = step(device, [(0, 0)], page_size=None)
    out, lse = check_step(call, cu_seqlens_q=int32([0], device), cu_seqlens_k=int32([0], device))
    assert (out.shape, lse.shape, lse.dtype) == ((0, 4, 64), (0, 4), F32)


LARGE_STEPS = {
    "one long among short": [(1, 300 + 7 * i) for i in range(63)] + [(1, 100_000)],
    "a chunk after a long prefix": [(260, 16_260)],
    "chunks among decodes": [(1, 1000 + i) for i in range(100)] + [(600, 2648), (333, 333)],
    "draft tokens": [(2 + i % 7, 2000 + 31 * i) for i in range(32)],
}


@pytest.mark.parametrize("sequences", LARGE_STEPS.values(), ids=LARGE_STEPS.keys())
@pytest.mark.parametrize("kv_type", ["bf16", "e4m3"])
def test_steps_of_a_real_size(gpu, sequences, kv_type):
    call = step(gpu, sequences, heads=(16, 4), dim=128, pad=3)
    check_step(quantised(call, 0.25, 0.5) if kv_type == "e4m3" else call)


@pytest.mark.parametrize("heads", [16, 128])
def test_latent_decode_of_a_real_size(gpu, heads):
    check_step(latent_step(gpu, [(1, 500 + 300 * i) for i in range(12)], heads))
