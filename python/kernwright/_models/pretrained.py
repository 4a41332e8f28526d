"""Makes `save_pretrained` of transformers say which layers are quantised, as compressed-tensors does."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from kernwright._library import Unsupported
from kernwright._models.expert_probe import are_experts
from kernwright._models.formats import FORMATS, INT8, MXFP4, Format
from kernwright._models.held import Held

_FUSED_EXPERTS = r".*\.experts(\..*)?$"


def _formats_in(model: nn.Module) -> dict[str, Format]:
    """Of its linear layers."""
    modules = model.named_modules(remove_duplicate=False)
    named = {name: vars(layer).get("kernwright_format") for name, layer in modules if isinstance(layer, nn.Linear)}
    return {name: FORMATS[format] for name, format in named.items() if format}


def quantization_config(model: nn.Module) -> dict[str, Any] | None:
    """None if no layer is quantised."""
    formats = _formats_in(model)
    if not formats:
        return None
    kinds = [format for format in FORMATS.values() if format in formats.values()]
    modules = dict(model.named_modules(remove_duplicate=False))
    ignored = [name for name, layer in modules.items() if isinstance(layer, nn.Linear) and name not in formats]
    # Checkpoints hold fused experts as linear layers, which a server would take for quantised ones.
    experts = [name for name in modules if re.match(_FUSED_EXPERTS, name)]
    if experts and formats.keys().isdisjoint(experts):
        ignored.append(f"re:{_FUSED_EXPERTS}")
    groups = {
        f"group_{number}": {
            "targets": ["Linear"] if len(kinds) == 1 else [name for name, format in formats.items() if format is kind],
            "format": kind.checkpoint_format,
            "weights": dict(kind.weights),
            "input_activations": kind.inputs and dict(kind.inputs),
        }
        for number, kind in enumerate(kinds)
    }
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": kinds[0].checkpoint_format if len(kinds) == 1 else "mixed-precision",
        "config_groups": groups,
        "ignore": ignored,
    }


def _survives_original_format(model: Any) -> bool:
    """By default transformers undoes what it did to a checkpoint when loading, such as renaming a tensor or splitting a
    fused projection. It may not do the same to the scales, and beside packed weights it cannot redo every change."""
    from transformers.core_model_loading import revert_weight_conversion

    formats = _formats_in(model)
    if MXFP4 in formats.values():
        return False
    if INT8 in formats.values() and any(are_experts(module) for module in model.modules()):
        return False  # It would take the experts, once split, for packed ones.
    layers = {name: model.get_submodule(name) for name in formats}
    probes = {
        f"{name}.weight": torch.empty(layer.out_features, layer.in_features, device="meta")
        for name, layer in layers.items()
    }
    try:
        undone = revert_weight_conversion(model, probes)
    except (KeyError, ValueError, RuntimeError):  # It wanted to join one with a tensor that is not quantised.
        return False
    only_renamed = sorted(map(id, undone.values())) == sorted(map(id, probes.values()))
    return only_renamed and all(key.endswith(".weight") for key in undone)


def _split_llama4_experts(model: nn.Module, state: dict[str, Tensor]) -> None:
    """For compressed-tensors, transformers builds those as linear layers, and would not find them fused."""
    for name, module in model.named_modules():
        if type(module).__name__ == "Llama4TextExperts":
            gate, up = state.pop(f"{name}.gate_up_proj").chunk(2, -1)
            for role, stack in {"gate": gate, "up": up, "down": state.pop(f"{name}.down_proj")}.items():
                state |= {f"{name}.{i}.{role}_proj.weight": each.T.contiguous() for i, each in enumerate(stack)}


def _with_experts_as_values(model: nn.Module, keywords: dict[str, Any]) -> dict[str, Any]:
    """transformers holds fused experts only in the model's type, and for most has no way to load codes."""
    modules = model.named_modules(remove_duplicate=False)
    quantised: dict[str, Any] = {name: module for name, module in modules if hasattr(type(module), "put_values_into")}
    if not quantised:
        return keywords
    state = dict(keywords.get("state_dict") or model.state_dict())
    for name, module in quantised.items():
        module.put_values_into(state, f"{name}.")
    return keywords | {"state_dict": state}


def _breaks_a_tie(model: Any) -> bool:
    """Whether a quantised layer once shared its weight, as a head may with the embeddings. Loading would tie them."""
    tied = model.all_tied_weights_keys
    return any(f"{name}.weight" in (*tied, *tied.values()) for name in _formats_in(model))


@contextlib.contextmanager
def _setting(config: Any, key: str, value: Any) -> Iterator[None]:
    before = dict(vars(config))
    vars(config)[key] = value
    try:
        yield
    finally:
        del vars(config)[key]
        vars(config).update({key: before[key]} if key in before else {})


def describe_when_saving() -> None:
    """transformers has no hook for this, so its method is wrapped. A config that was changed at the swap would not do:
    other models may share it, and a swap may be given only a part of a model."""
    if modeling := sys.modules.get("transformers.modeling_utils"):
        _wrap(modeling.PreTrainedModel)


@functools.cache
def _wrap(base: Any) -> None:
    save = base.save_pretrained

    @functools.wraps(save)
    def save_pretrained(model: Any, *arguments: Any, **keywords: Any) -> Any:
        for module in model.modules():  # Before any file is written, which may be the checkpoint's own.
            if isinstance(module, Held):
                raise module.refusal_to_save()
        description, keywords = quantization_config(model), _with_experts_as_values(model, keywords)
        if description is None:
            return save(model, *arguments, **keywords)
        if getattr(model, "hf_quantizer", None) is not None:
            raise Unsupported(
                f"some layers were quantised by swap_linears and others by {type(model.hf_quantizer).__name__}, and a "
                "config can name only one method. Save the model before the swap, or save its state dict."
            )
        if not _survives_original_format(model):
            keywords["save_original_format"] = False
        with contextlib.ExitStack() as changes:
            changes.enter_context(_setting(model.config, "quantization_config", description))
            state = dict(keywords.get("state_dict") or model.state_dict())
            _split_llama4_experts(model, state)
            if _breaks_a_tie(model):
                for config in {id(each): each for each in (model.config, model.config.get_text_config())}.values():
                    changes.enter_context(_setting(config, "tie_word_embeddings", False))
                state |= {key: state[key].clone() for key in model.all_tied_weights_keys if key in state}
            keywords["state_dict"] = state
            return save(model, *arguments, **keywords)

    base.save_pretrained = save_pretrained
