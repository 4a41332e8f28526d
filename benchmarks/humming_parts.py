"""Makes layers of Humming 0.1.21 as vLLM does."""

import importlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def humming_layer(
    n: int, k: int, of_weights: Mapping[str, object], of_inputs: Mapping[str, object], **tensors: Tensor
) -> Any:
    """`tensors` hold the bytes of the layer's parameters. `weight` is a matrix, or one for each expert."""
    weight = tensors["weight"]
    with torch.device(weight.device):
        made = importlib.import_module("humming.layer").HummingLayer(
            n,
            k,
            dict(of_weights),
            dict(of_inputs),
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
            num_experts=len(weight) if weight.dim() == 3 else None,
            torch_dtype=torch.bfloat16,
        )
        for name, tensor in tensors.items():
            parameter = getattr(made, name)
            parameter.data = tensor.view(parameter.dtype)
        made.transform()
    return made


def chosen_kernel(layer: Any, rows: int, kind: str, **how: object) -> tuple[dict[str, str], int]:
    """The keywords that make a call run what Humming's heuristics choose, and the rows of that kernel's block.

    Without them it would compile the kernels for every number of rows. On Hopper they leave dependent launch off.
    """
    choose = importlib.import_module("humming.tune").get_heuristics_config
    tuning = choose(layer.humming_config, shape_m=rows, gemm_type=kind, **how) | {"use_pdl": True}
    keywords = {"compute_config": json.dumps({"gemm_type": kind, **how}), "tuning_config": json.dumps(tuning)}
    return keywords, tuning["block_shape"][0]
