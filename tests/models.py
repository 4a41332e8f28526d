"""Tiny models of transformers, and what tests of them share."""

import copy

import torch
import transformers

import kernwright as kw

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def tiny(device, kind=transformers.LlamaConfig, dtype=torch.bfloat16, **more):
    torch.manual_seed(0)
    config = kind(**SIZES | more, num_hidden_layers=2, vocab_size=101, initializer_range=0.1, pad_token_id=0)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).to(device).eval()


def swapped(stock, quantise=None, **options):
    model = kw.swap_linears(copy.deepcopy(stock), quantise, **options)
    model.set_attn_implementation(kw.register_attention(**options))
    return model


def tokens(device, batch=2):
    return torch.randint(1, 101, (batch, 7), generator=torch.Generator().manual_seed(1)).to(device)


def error(ours, stock):
    return ((ours.float() - stock.float()).norm() / stock.float().norm()).item()


def counts(launched):
    """Of GEMMs and of attentions."""
    gemms = sum(each.is_gemm for each in launched)
    return gemms, len(launched) - gemms
