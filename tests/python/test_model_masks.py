"""`register_attention` replaces a mask by lengths or offsets, if those hide exactly the same keys."""

import math
import random

import pytest
import torch
import transformers
from attending import assert_attention, qkv
from models import error, tiny, tokens
from torch import nn
from transformers import masking_utils

import kernwright as kw
from kernwright import _launch
from kernwright._models import masks
from kernwright._models.spans import as_documents, as_lengths, spans_of
from kernwright._native import launches

pytestmark = pytest.mark.filterwarnings("error:kernwright falls back")

CPU = torch.device("cpu")
LEFT, RIGHT = [[0, 0, 0, 1, 1, 1, 1], [1] * 7], [[1, 1, 0, 0, 0, 0, 0], [1] * 7]
GAP = [[1, 0, 0, 1, 1, 1, 1], [1] * 7]
PACKED = [[0, 1, 2, 3, 4, 0, 1], [0, 0, 1, 2, 3, 4, 5]]


def forms(launched):
    return {"bias" if "ldbias" in each.sizes else "offsets" if "tokens" in each.sizes else "dense" for each in launched}


def ours(stock, **options):
    model = type(stock)._from_config(type(stock.config)(**stock.config.to_dict()), dtype=stock.dtype)
    model.load_state_dict(stock.state_dict())
    model.set_attn_implementation(kw.register_attention(**options))
    return model.to(stock.device).eval()


def assert_same_logits(stock, inputs, form, **options):
    """At every token, those that pad the batch too."""
    inputs = {name: torch.tensor(values, device=stock.device) for name, values in inputs.items()}
    with launches() as launched:
        logits = ours(stock, **options)(tokens(stock.device), use_cache=False, **inputs).logits
    assert forms(launched) == {form}
    # On a GPU, what PyTorch gives a query that sees no key depends on which of its kernels it picks.
    expected = stock.cpu()(tokens(CPU), use_cache=False, **{name: each.cpu() for name, each in inputs.items()}).logits
    assert max(map(error, logits.cpu().flatten(0, 1), expected.flatten(0, 1))) < 0.04


@pytest.mark.parametrize("window", [None, 3])
@pytest.mark.parametrize(
    ("inputs", "form"),
    [
        ({}, "dense"),
        ({"attention_mask": RIGHT}, "dense"),
        ({"attention_mask": LEFT}, "offsets"),
        ({"position_ids": PACKED}, "offsets"),
        ({"attention_mask": GAP}, "bias"),
    ],
)
@torch.inference_mode()
def test_padding_windows_and_documents_need_no_bias(device, window, inputs, form):
    assert_same_logits(tiny(device, transformers.MistralConfig, sliding_window=window), inputs, form)


@pytest.mark.parametrize("options", [{"target": "gfx942"}, {"batch_invariant": True}])
@torch.no_grad()
def test_amd_and_batch_invariance_keep_the_bias(options):
    assert_same_logits(tiny("cpu"), {"attention_mask": LEFT}, "bias", **options)


@torch.no_grad()
def test_heads_that_ragged_attention_refuses_keep_the_bias():
    assert_same_logits(tiny("cpu", head_dim=12), {"attention_mask": LEFT}, "bias")


@torch.no_grad()
def test_a_model_with_added_masks_and_sinks_needs_no_bias(device):
    experts = {"num_local_experts": 1, "num_experts_per_tok": 1}
    stock = tiny(device, transformers.GptOssConfig, head_dim=16, sliding_window=3, **experts)
    assert_same_logits(stock, {"attention_mask": LEFT}, "offsets")


@torch.no_grad()
def test_only_decoding_from_a_static_cache_keeps_the_bias(device):
    model, mask = ours(tiny(device)), torch.tensor(LEFT, device=device)
    steps = {"attention_mask": mask, "min_new_tokens": 2, "max_new_tokens": 2, "disable_compile": True}
    for cache, of_decoding in (("dynamic", "offsets"), ("static", "bias")):
        with launches() as launched:
            model.generate(tokens(device), cache_implementation=cache, **steps)
        assert [forms([each]) for each in launched] == [{"offsets"}] * 2 + [{of_decoding}] * 2


def test_gradients_are_those_of_the_mask(device):
    stock, mask = tiny(device), torch.tensor(LEFT, device=device)
    model = ours(stock)
    with launches() as launched:
        for each in (model, stock):
            each(tokens(device), attention_mask=mask).logits[mask.bool()].float().square().mean().backward()
    assert forms(launched) == {"offsets"}
    assert error(*(each.model.layers[0].self_attn.k_proj.weight.grad for each in (model, stock))) < 0.05


@torch.no_grad()
def test_a_compiled_model_serves_any_padding(device):
    stock = tiny("cpu")  # As in assert_same_logits.
    torch.compiler.reset()
    compiled = torch.compile(ours(stock).to(device), fullgraph=True, backend="aot_eager")
    for padding in (LEFT, RIGHT):
        mask = torch.tensor(padding)
        logits = compiled(tokens(device), attention_mask=mask.to(device), use_cache=False).logits
        assert error(logits.cpu(), stock(tokens(CPU), attention_mask=mask, use_cache=False).logits) < 0.02


@torch.no_grad()
def test_a_call_without_a_bias_readies_the_one_with_it(monkeypatch):
    model, mask = ours(tiny("cpu")), torch.tensor(LEFT)
    _launch.require_kernel.cache_clear()
    with launches() as launched:
        model(tokens(CPU), attention_mask=mask, use_cache=False)
    assert forms(launched) == {"offsets"}
    readied = _launch.require_kernel.cache_info().misses
    monkeypatch.setattr(masks, "_form_of", lambda *_: None)  # As during a capture.
    with launches() as launched:
        model(tokens(CPU), attention_mask=mask, use_cache=False)
    assert forms(launched) == {"bias"}
    assert _launch.require_kernel.cache_info().misses == readied > 0


@torch.no_grad()
def test_a_graph_serves_any_padding(gpu):
    stock, ids, mask = tiny(gpu), tokens(gpu), torch.tensor(LEFT, device=gpu)
    model, graph = ours(stock), torch.cuda.CUDAGraph()
    model(ids, attention_mask=mask, use_cache=False)
    with torch.cuda.graph(graph):
        logits = model(ids, attention_mask=mask, use_cache=False).logits
    for padding in (RIGHT, GAP):
        mask.copy_(torch.tensor(padding))
        graph.replay()
        assert error(logits, stock(ids, attention_mask=mask, use_cache=False).logits) < 0.02


def registered():
    name = kw.register_attention()
    return transformers.AttentionMaskInterface()[name], transformers.AttentionInterface()[name]


@pytest.mark.parametrize("layout", ["by head", "by token", "unlike", "shared", "sliced"])
def test_keys_in_any_layout_get_their_offsets(device, layout):
    (make_mask, attend), (q, k, v) = registered(), qkv(device, batch=2, heads=(4, 2), seq=(3, 7), dim=16)
    k_by_token, v_by_token = (each.transpose(1, 2).contiguous().transpose(1, 2) for each in (k, v))
    k, v = {
        "by head": (k, v),
        "by token": (k_by_token, v_by_token),
        "unlike": (k, v_by_token),
        "shared": (k[:1].expand_as(k), v[:1].expand_as(v)),
        "sliced": [torch.nn.functional.pad(each, (0, 0, 1, 2), value=math.nan)[:, :, 1:-2] for each in (k, v)],
    }[layout]
    padding = torch.tensor(LEFT[::-1], device=device).bool()
    mask = make_mask(batch_size=2, q_length=3, kv_length=7, q_offset=4, attention_mask=padding, device=device)
    with launches() as launched:
        out, _ = attend(nn.Module(), q, k, v, mask)
    assert forms(launched) == {"offsets"}
    assert_attention(out.transpose(1, 2), None, q, k, v, bias=torch.where(mask, 0.0, -math.inf))


@torch.inference_mode()
def test_a_mask_that_was_changed_is_not_taken_for_what_it_was():
    (make_mask, attend), (q, k, v) = registered(), qkv(batch=2, heads=(4, 2), seq=(7, 7), dim=16)
    mask = make_mask(batch_size=2, q_length=7, kv_length=7, attention_mask=torch.tensor(LEFT).bool())
    attend(nn.Module(), q, k, v, mask)
    mask[1, 0, 5, 2] = False
    out, _ = attend(nn.Module(), q, k, v, mask)
    assert_attention(out.transpose(1, 2), None, q, k, v, bias=torch.where(mask, 0.0, -math.inf))


def seen_by(form, batch, queries, keys):
    """The mask that a form stands for, by the rules of the two calls."""
    seen = torch.zeros(batch * queries, batch * keys, dtype=torch.bool)
    if hasattr(form, "kv_lens"):
        lengths = [keys] * batch if form.kv_lens is None else form.kv_lens.tolist()
        parts = [
            (row * queries, (row + 1) * queries, row * keys, row * keys + each) for row, each in enumerate(lengths)
        ]
    else:
        of_queries, of_keys = form.cu_seqlens_q.tolist(), (form.rows * keys + form.keys).tolist()
        assert of_keys == sorted(of_keys)
        parts = zip(of_queries, of_queries[1:], of_keys, of_keys[1:], strict=False)
    causal = getattr(form, "causal", True)
    for first_query, end_query, first_key, end_key in parts:
        for query in range(first_query, end_query):
            position = first_key + query - first_query if causal == "top_left" else end_key + query - end_query
            first = first_key if form.window is None else max(first_key, position - form.window)
            seen[query, first : max(min(position + 1, end_key) if causal else end_key, first)] = True
    return seen


def test_whatever_form_is_found_hides_the_same_keys():
    rng, found = random.Random(0), []
    for _ in range(1500):
        batch, queries, keys = rng.randint(1, 3), rng.randint(1, 6), rng.randint(1, 8)
        size = rng.randint(1, 4)
        function = rng.choice(
            [
                masking_utils.causal_mask_function,
                masking_utils.bidirectional_mask_function,
                masking_utils.sliding_window_causal_mask_function(size),
                masking_utils.sliding_window_causal_mask_function(size + 1),
                masking_utils.chunked_causal_mask_function(size, torch.zeros(batch, dtype=torch.long)),
            ]
        )
        ends = [(rng.choice([0, rng.randint(0, keys)]), rng.choice([keys, rng.randint(0, keys)])) for _ in range(batch)]
        padding = torch.tensor(
            [[first <= key < end and rng.random() > 0.02 for key in range(keys)] for first, end in ends]
        )
        sizes = (batch, queries, keys, rng.choice([0, max(keys - queries, 0)]), 0)
        mask = masking_utils.sdpa_mask(*sizes, function, padding, allow_is_causal_skip=False)[:, 0]
        spans = spans_of(mask)
        for form in filter(None, [spans and find(spans, size - 1, CPU) for find in (as_lengths, as_documents)]):
            assert torch.equal(seen_by(form, batch, queries, keys), torch.block_diag(*mask))
            found.append((type(form), form.window is None))
    assert len(set(found)) == 4
