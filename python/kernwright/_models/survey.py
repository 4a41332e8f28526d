"""What a model multiplies and how it attends, from its own modules. No weight is read or allocated."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from kernwright._checkpoints.schemes import Scheme
from kernwright._library import Unsupported
from kernwright._models.formats import FORMATS
from kernwright._models.imported import ImportedExperts, ImportedLinear
from kernwright._models.layers import TransposedLinear

_RECORDER = "kernwright_survey"

# Modules that take the same input, which servers fuse into one product.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
)

# "linear" is an nn.Linear, which is all that swap_linears changes, and "other" is a class of the model's own.
Holder = Literal["linear", "other", "experts", "router"]


class Product(NamedTuple):
    modules: tuple[str, ...]  # Several, if they are fused.
    outputs: int
    inputs: int
    bias: bool
    holder: Holder
    held: Scheme | None = None  # If it is quantised already.
    has_halves: bool = False  # It is an expert's gate and up.


class Attention(NamedTuple):
    heads_q: int
    heads_kv: int
    head_dim: int
    head_dim_v: int
    longest: int | None
    window: int | None  # The keys before a query's own.
    causal: bool
    latent: bool  # Servers decode from a compressed cache.
    softcap: float | None
    sinks: bool
    plain: bool  # It has no position bias.


def class_for(config: Any) -> Any:
    import transformers

    for name in config.architectures or ():
        if getattr(getattr(transformers, name, None), "config_class", None) is type(config):
            return getattr(transformers, name)
    for task in ("IMAGE_TEXT_TO_TEXT_", "SEQ_TO_SEQ_CAUSAL_LM_", "CAUSAL_LM_"):
        if type(config) in (classes := getattr(transformers, f"MODEL_FOR_{task}MAPPING")):
            return classes[type(config)]
    if type(config) in transformers.MODEL_MAPPING:
        found = transformers.MODEL_MAPPING[type(config)]
        return found[0] if isinstance(found, tuple) else found
    raise ValueError(f"transformers has no model for a {type(config).__name__}. Build the model, and give that.")


def skeleton(config: Any, kind: Any = None) -> nn.Module:
    """The model on the meta device."""
    with torch.device("meta"):
        model: nn.Module = (kind or class_for(config))._from_config(
            copy.deepcopy(config), attn_implementation="eager", dtype=torch.bfloat16
        )
    return model.eval()


def pretrained_within(model: nn.Module) -> Any:
    """The transformers model, which may be wrapped, as by torch.compile. None if there is none."""
    return next((part for part in model.modules() if hasattr(type(part), "_from_config")), None)


def holds_experts(module: nn.Module) -> bool:
    return getattr(getattr(module, "down_proj", None), "ndim", 0) == 3


def scheme_held_by(module: nn.Module) -> Scheme | None:
    if isinstance(module, ImportedLinear | ImportedExperts):
        return module.scheme
    return FORMATS[name].scheme if (name := vars(module).get("kernwright_format")) else None


def _experts(name: str, module: Any) -> Iterator[Product]:
    weights = {key: weight for key, weight in module.named_parameters(recurse=False) if weight.dim() == 3}
    weights |= {key: getattr(module, key) for key in vars(module).get("shapes", ())}
    # Each is [experts, outputs, inputs] or its transpose. Only the gate and up together have twice the inner width.
    transposed = getattr(module, "is_transposed", None)
    if transposed is None:
        transposed = "gate_up_proj" in weights and weights["gate_up_proj"].shape[2] == 2 * module.down_proj.shape[1]
    for key, weight in weights.items():
        outputs, inputs = (weight.mT if transposed else weight).shape[1:]
        bias = getattr(module, f"{key}_bias", None) is not None
        modules = (f"{name}.0.{key.replace('gate_up', 'up')}",)
        yield Product(modules, outputs, inputs, bias, "experts", scheme_held_by(module), key == "gate_up_proj")


def _product(name: str, module: Any) -> Product | None:
    kind = type(module)
    routes = kind.__name__.endswith("Router")
    bias = getattr(module, "bias", None) is not None
    if isinstance(module, nn.Linear):
        swapped = kind is nn.Linear or (kind.__module__.startswith("kernwright.") and kind is not TransposedLinear)
        holder: Holder = "linear" if swapped else "router" if routes else "other"
        return Product((name,), module.out_features, module.in_features, bias, holder, scheme_held_by(module))
    if getattr(getattr(module, "weight", None), "ndim", 0) != 2:
        return None
    rows, columns = module.weight.shape
    if kind.__name__ == "Conv1D":  # GPT-2's linear layer.
        return Product((name,), columns, rows, bias, "other")
    return Product((name,), rows, columns, bias, "router") if routes else None


def _fusions(parent: str, products: dict[str, Product]) -> Iterator[Product]:
    for group in _FUSED:
        parts = [products[name] for child in group if (name := f"{parent}.{child}".lstrip(".")) in products]
        if len(parts) == len(group) and len({(part.inputs, part.bias, part.holder, part.held) for part in parts}) == 1:
            names = tuple(part.modules[0] for part in parts)
            yield parts[0]._replace(modules=names, outputs=sum(part.outputs for part in parts))


def products_of(model: nn.Module) -> list[Product]:
    """One for each module and each fusion, however many are alike. One expert stands for all of a layer."""
    modules = dict(model.named_modules())
    single = {name: product for name, module in modules.items() if (product := _product(name, module))}
    products: list[Product] = []
    for name, module in modules.items():
        products += _fusions(name, single)
        if name in single:
            products.append(single[name])
        if holds_experts(module):
            products += _experts(name, module)
    return [product for product in products if product.outputs > 0 and product.inputs > 0]


def _mask(batch_size: int, q_length: int, kv_length: int, local_size: int | None = None, **_: Any) -> Tensor:
    mask = torch.empty(batch_size, 1, q_length, kv_length, dtype=torch.bool, device="meta")
    vars(mask)["local_size"] = local_size
    return mask


def _attend(module: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **others: Any) -> tuple[Tensor, None]:
    """Leaves what it was given on the module."""
    config = getattr(module, "config", None)
    mask = rest[0] if rest else others.get("attention_mask")
    longest = getattr(config, "max_position_embeddings", None)
    reach = getattr(mask, "local_size", others.get("sliding_window"))
    if reach and "chunked_attention" in (getattr(config, "layer_types", None) or ()):
        longest, reach = min(longest or reach, reach), None
    causal = others.get("is_causal")
    attention = Attention(
        heads_q=q.shape[1],
        heads_kv=k.shape[1],
        head_dim=q.shape[3],
        head_dim_v=v.shape[3],
        longest=longest,
        window=reach - 1 if reach else None,
        causal=bool(getattr(module, "is_causal", True) if causal is None else causal),
        latent=hasattr(module, "kv_b_proj"),
        softcap=others.get("softcap") or None,
        sinks=others.get("s_aux") is not None,
        plain=others.get("position_bias") is None,
    )
    vars(module).setdefault(_RECORDER, []).append(attention)
    return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3]), None


class _AllZero(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Answers a model that asks for a value, which a meta tensor lacks, as whether any token is padding or an image."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return torch.zeros((), dtype=args[0].dtype, device="cpu").item()
        return func(*args, **(kwargs or {}))


def _unchanged(hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden_states


def attentions_of(model: Any) -> list[Attention]:
    """Runs a skeleton, which this uses up, on two tokens. Empty if the model has attention code of its own."""
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

    if not any(part._can_set_attn_implementation() for part in model.modules() if isinstance(part, PreTrainedModel)):
        return []
    AttentionInterface.register(_RECORDER, _attend)
    AttentionMaskInterface.register(_RECORDER, _mask)
    model.set_attn_implementation(_RECORDER)
    for module in filter(holds_experts, model.modules()):
        module.forward = _unchanged  # Routing reads values, and the meta device has none.
    tokens = torch.zeros(1, 2, dtype=torch.long, device="meta")
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "use_cache": False}
    if model.config.is_encoder_decoder:
        inputs |= {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
    try:
        with torch.no_grad(), torch.device("meta"), _AllZero():  # type: ignore[no-untyped-call]
            model(**inputs)
    except Exception as error:
        raise Unsupported(
            f"{type(model).__name__} does not run on text alone without its weights, so its attention is unknown: "
            f"{error}. Run it with KERNWRIGHT_RECORD=problems.txt, which writes its problems to that file."
        ) from error
    return [attention for module in model.modules() for attention in vars(module).get(_RECORDER, ())]
