"""Calls that are like earlier ones, and results that must not vary."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import kernwright as kw


def normal(*shape, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).bfloat16().to(device)


def integers(*shape, device="cpu"):
    return normal(*shape, device=device).round()


def test_a_repeated_call_still_sees_every_difference(device):
    storage, w = integers(1024, device=device), integers(16, 16, device=device)
    plain, shifted = storage[:256].view(16, 16), storage[1:257].view(16, 16)
    for a in [plain, plain, shifted, shifted, plain.t(), plain.t(), storage[:512].view(16, 32)[:, ::2]] * 2:
        for alpha in (1, 2):
            assert torch.equal(kw.gemm(a, w, alpha=alpha), alpha * a @ w.t())
    with pytest.raises(kw.Unsupported, match="negated"):
        kw.gemm(plain._neg_view(), w)
    w.is_shuffled = True
    with pytest.raises(ValueError, match="w has is_shuffled"):
        kw.gemm(plain, w)


def test_a_repeated_call_notices_an_output_that_now_overlaps(device):
    storage, w = integers(3, 200, 200, device=device), integers(200, 200, device=device)
    for a, c, out in [(0, 1, 2), (0, 1, 2), (0, 2, 2), (0, 1, 0)]:
        tensors = storage.clone().unbind()
        expected = (storage[a].float() @ w.float().t() + storage[c]).bfloat16()
        result = kw.gemm(tensors[a], w, c=tensors[c], beta=1, out=tensors[out], config="family=staged tile=64x64x32")
        assert torch.equal(result, expected)
    q, k = normal(1, 2, 40, 16, device=device), normal(2, 1, 2, 40, 16, device=device)
    expected = kw.attention(q, k[0], k[0], out=k[1]).clone()
    assert torch.equal(kw.attention(q, k[0], k[0], out=k[0]), expected)


def test_a_call_that_gave_one_tensor_twice_says_nothing_of_one_that_gives_two(device):
    a, w = integers(16, 16, device=device), integers(32, 16, device=device)[::2]
    other = integers(16, 16, 2, device=device).flatten()[:256].view(16, 16).t()
    for c in [a, a, w, w, other, other, a, w]:
        assert torch.equal(kw.gemm(a, w, c=c, beta=1), (a.float() @ w.float().t() + c).bfloat16())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_repeated_call_is_not_checked_again(device, mode):
    with mode():
        a, q = integers(16, 16, device=device), normal(1, 2, 8, 16, device=device)
        first = kw.gemm(a, a), kw.attention(q, q, q)
        with mock.patch("kernwright._launch.views_of", side_effect=AssertionError):
            assert all(map(torch.equal, (kw.gemm(a, a), kw.attention(q, q, q)), first))


def test_threads_share_a_plan(device):
    w, inputs = normal(24, 512, device=device), normal(8, 5, 512, device=device).unbind()

    def product(a):
        return kw.gemm(a, w, config="split_k=4 reduce=workspace")

    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack(list(pool.map(product, inputs))), torch.stack(list(map(product, inputs))))


@pytest.mark.parametrize("target", ["sm_90a", "gfx950"])
@pytest.mark.parametrize("format", ["bf16", "e4m3", "mxfp4"])
def test_a_batch_invariant_row_has_the_same_bits_in_any_batch(format, target):
    a, w, a_scale, w_scale = normal(300, 2048), normal(40, 2048), None, None
    if format == "e4m3":
        (a, a_scale), (w, w_scale) = kw.quantise(a, format), kw.quantise(w, format)
    elif format == "mxfp4":
        w = kw.pack_weight(*kw.quantise(w, format), target=target)

    def product(some):
        scale = None if a_scale is None else a_scale[some]
        options = {"out_dtype": torch.float32, "batch_invariant": True, "target": target}
        return kw.gemm(a[some], w, a_scale=scale, w_scale=w_scale, **options)

    whole = product(slice(None))
    for some in (slice(299, 300), slice(7, 24), slice(100, 229)):
        assert torch.equal(product(some), whole[some])


@pytest.mark.parametrize("queries", [1, 70])
def test_a_batch_invariant_sequence_has_the_same_bits_in_any_batch(device, queries):
    q, (k, v) = normal(5, 4, queries, 64, device=device), normal(2, 5, 1, 700, 64, device=device)
    lengths = torch.tensor([700, 90, 333, 71, 512], dtype=torch.int32, device=device)
    options = {"causal": True, "return_lse": True, "batch_invariant": True}
    together = kw.attention(q, k, v, kv_lens=lengths, **options)
    alone = kw.attention(q[2:3], k[2:3, :, :400], v[2:3, :, :400], kv_lens=lengths[2:3], **options)
    for of_all, of_one in zip(together, alone, strict=True):
        assert torch.equal(of_all[2], of_one[0])


@pytest.mark.parametrize(("parts", "paged"), [(3, False), (13, True), (32, False)])
def test_parts_of_the_keys_give_the_same_bits_in_one_block_as_in_many(device, parts, paged):
    q, (k, v) = normal(4, 7, 1, 64, device=device), normal(2, 4, 1, 1216, 64, device=device)
    options = {"kv_lens": torch.tensor([1216, 90, 0, 433], dtype=torch.int32, device=device), "return_lse": True}
    if paged:
        k, v = (tensor.view(-1, 1, 16, 64) for tensor in (k, v))
        options["page_table"] = torch.arange(len(k), dtype=torch.int32, device=device).flip(0).view(4, -1)
    pins = f"family=skinny tile=8x32x64 waves=1x2 split_k={parts}"
    many, one = (kw.attention(q, k, v, config=f"{pins} reduce={where}", **options) for where in ("workspace", "block"))
    assert many[0].unique().numel() > 100
    for of_many, of_one in zip(many, one, strict=True):
        assert torch.equal(of_many.view(torch.int16), of_one.view(torch.int16))


def test_a_batch_invariant_decode_keeps_its_bits_where_a_large_batch_needs_no_split(gpu):
    q, (k, v) = normal(32, 32, 1, 128, device=gpu), normal(2, 32, 8, 2048, 128, device=gpu)
    options = {"return_lse": True, "batch_invariant": True}
    together, alone = kw.attention(q, k, v, **options), kw.attention(q[7:8], k[7:8], v[7:8], **options)
    for of_all, of_one in zip(together, alone, strict=True):
        assert torch.equal(of_all[7], of_one[0])
