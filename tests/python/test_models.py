"""Whole models: swapped linear layers, and attention for transformers."""

import copy
from unittest import mock

import pytest
import torch
import transformers
from torch import nn

import kernwright as kw
from kernwright._library import Plan

pytestmark = pytest.mark.filterwarnings("error:kernwright falls back")

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def tiny(device, kind=transformers.LlamaConfig, **more):
    torch.manual_seed(0)
    config = kind(**SIZES, num_hidden_layers=2, vocab_size=101, initializer_range=0.1, pad_token_id=0, **more)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(device).eval()


def swapped(stock, quantise=None, **options):
    model = kw.swap_linears(copy.deepcopy(stock), quantise, **options)
    model.set_attn_implementation(kw.register_attention(**options))
    return model


def tokens(device, batch=2):
    return torch.randint(1, 101, (batch, 7), generator=torch.Generator().manual_seed(1)).to(device)


def error(ours, stock):
    return ((ours.float() - stock.float()).norm() / stock.float().norm()).item()


def counted(method):
    return mock.patch.object(Plan, method, autospec=True, side_effect=getattr(Plan, method))


# A product's inputs are off by about 2^-9 in bf16, 2^-7 in int8, 2^-5 in e4m3 and 2^-3 in fp4, and 14 products follow.
@pytest.mark.parametrize(("quantise", "bound"), [(None, 0.02), ("int8", 0.05), ("fp8", 0.15), ("mxfp4", 0.45)])
@torch.no_grad()
def test_logits_agree_with_stock_pytorch(device, quantise, bound):
    stock = tiny(device, attention_bias=True)
    model = swapped(stock, quantise)
    with counted("run") as gemms, counted("run_attention") as attentions:
        logits = model(tokens(device)).logits
    assert (gemms.call_count, attentions.call_count) == (15, 2)
    assert error(logits, stock(tokens(device)).logits) < bound
    assert model.lm_head.weight.dtype == torch.bfloat16


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padded", [False, True])
@torch.no_grad()
def test_decoding_with_a_cache_a_window_and_padding(device, cache, padded):
    stock = tiny(device, transformers.MistralConfig, sliding_window=5 if padded else None)
    mask = torch.ones(2, 9, dtype=torch.long, device=device)
    mask[0, :3] = not padded

    def last_logits(model):
        past = transformers.StaticCache(model.config, 12) if cache == "static" else None
        steps = []
        for step, ids in enumerate([tokens(device), tokens(device)[:, :1], tokens(device)[:, 1:2]]):
            output = model(ids, attention_mask=mask[:, : 7 + step], past_key_values=past, use_cache=True)
            past = output.past_key_values
            steps.append(output.logits[:, -1])
        return torch.stack(steps)

    assert error(last_logits(swapped(stock)), last_logits(stock)) < 0.02


@pytest.mark.parametrize("quantise", [None, "fp8", "mxfp4"])
@torch.no_grad()
def test_a_model_compiles_to_one_graph(device, quantise):
    model = swapped(tiny(device), quantise)
    torch.compiler.reset()
    fast = torch.compile(model, fullgraph=True, backend="aot_eager")
    with counted("run") as gemms:
        logits = fast(tokens(device), use_cache=False).logits
    assert gemms.call_count == 15
    assert error(logits, model(tokens(device)).logits) < 0.02


@torch.no_grad()
def test_batch_invariance_holds_through_a_model(device):
    model = swapped(tiny(device), "fp8", batch_invariant=True)
    assert torch.equal(model(tokens(device, 5)).logits[3], model(tokens(device, 5)[3:4]).logits[0])


def test_gradients_hooks_and_checkpoints_are_kept():
    layer, seen = nn.Linear(32, 8, dtype=torch.bfloat16), []
    layer.register_forward_hook(lambda *_: seen.append(1))
    keys = list(layer.state_dict())
    kw.swap_linears(layer)(torch.ones(32, dtype=torch.bfloat16)).sum().backward()
    assert (seen, list(layer.state_dict())) == ([1], keys)
    assert torch.equal(layer.weight.grad, torch.ones_like(layer.weight))


@pytest.mark.parametrize("quantise", ["fp8", "mxfp4"])
@pytest.mark.parametrize("target", ["sm_90a", "gfx950"])
def test_quantised_weights_survive_a_cast_and_a_checkpoint(quantise, target):
    first, second = (kw.swap_linears(nn.Linear(64, 8, bias=False), quantise, target=target) for _ in range(2))
    second.load_state_dict(first.state_dict())
    x = torch.randn(64).bfloat16()
    assert torch.equal(second.half()(x), first(x))
    assert not first(torch.zeros_like(x)).any()


@torch.no_grad()
def test_a_refusal_falls_back_with_one_warning(monkeypatch):
    stock, x = nn.Linear(33, 8, dtype=torch.bfloat16), torch.randn(3, 33).bfloat16()
    with pytest.warns(UserWarning, match="stays in torch.bfloat16: its 33 inputs"):
        kw.swap_linears(copy.deepcopy(stock), "mxfp4")
    monkeypatch.setenv("KERNWRIGHT_MAX_WORKSPACE_BYTES", "0")  # Unaligned fp8 needs a workspace.
    layer = kw.swap_linears(copy.deepcopy(stock), "fp8")
    with pytest.warns(UserWarning, match="falls back to PyTorch") as warnings:
        results = [layer(x), layer(x)]
    assert len(warnings) == 1
    assert error(results[1], stock(x)) < 0.1
    with pytest.raises(kw.Unsupported):
        kw.swap_linears(stock, "fp8", batch_invariant=True)(x)


@torch.no_grad()
def test_a_model_that_needs_what_we_lack_is_refused():
    with pytest.raises(kw.Unsupported, match="a cap on the scores"):
        swapped(tiny("cpu", transformers.Gemma2Config, head_dim=16))(tokens("cpu"))
