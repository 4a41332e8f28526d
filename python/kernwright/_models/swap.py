"""`kernwright.swap_linears`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import torch
from torch import nn

from kernwright import _fallback
from kernwright._checkpoints.schemes import KEPT
from kernwright._library import Unsupported
from kernwright._models import compressed, swap_experts
from kernwright._models.expert_probe import are_experts
from kernwright._models.formats import FORMATS, MXFP4, Format, Weights, quantised
from kernwright._models.forwards import become, has_other_forward
from kernwright._models.imported import ImportedExperts, ImportedLinear
from kernwright._models.layers import Layer, Linear, TransposedLinear
from kernwright._models.quantised_experts import QuantisedExperts
from kernwright._models.quantised_layers import EightBitLinear, Mxfp4Linear, Quantised
from kernwright._tensors import target_for


def _has_foreign_forward(layer: nn.Module) -> bool:
    return has_other_forward(layer, nn.Linear.forward, Layer.forward) and not compressed.is_compressed(layer)


def hold(layer: nn.Module, weights: Weights, dtype: torch.dtype, target: str | None) -> None:
    """Nothing changes if the target refuses the weights."""
    kind = Mxfp4Linear if weights.format is MXFP4 else EightBitLinear
    layout = kind.laid_out(weights, target_for(target, weights.codes))
    compressed.release_layer(layer)
    become(layer, kind)
    assert isinstance(layer, Quantised)
    layer.hold(*layout)
    layer.freeze(weights.codes.new_empty(0, dtype=dtype))
    layer.kernwright_format = weights.format.name


def _quantise(name: str, layer: nn.Linear, format: Format, target: str | None) -> None:
    try:
        if [key for key, _ in layer.named_parameters(recurse=False) if key != "bias"] != ["weight"]:
            raise Unsupported("it has parameters besides its weight and bias, as after pruning. Remove those first.")
        hold(layer, quantised(layer.weight, format), layer.weight.dtype, target)
    except Unsupported as refusal:
        warnings.warn(f"{name} stays in {layer.weight.dtype}: {refusal}", stacklevel=3)


def _formats_held(model: nn.Module) -> dict[str, Format]:
    """Of the layers that are quantised already."""
    held = {}
    for name, module in model.named_modules():
        if isinstance(module, Quantised | QuantisedExperts):
            held[name] = module.format
        elif compressed.is_compressed(module):
            format = compressed.format_of(module)
            if format is None:
                raise Unsupported(
                    f"{name} was loaded in a compressed-tensors scheme that no layer of ours has. Those are fp8 and "
                    "int8 with a scale for each channel and dynamic ones for tokens, and MXFP4 weights. Load the model "
                    "with CompressedTensorsConfig(dequantize=True)."
                )
            held[name] = format
    return held


def _formats_imported(model: nn.Module, target: str | None) -> dict[str, str]:
    """Of the layers that only `load_model` makes."""
    imported = {
        name: each for name, each in model.named_modules() if isinstance(each, ImportedLinear | ImportedExperts)
    }
    for name, module in imported.items():
        if target != module.target:
            raise ValueError(
                f"target is {target!r}, but {name} was loaded for {module.target!r}. Give it to load_model."
            )
    return {name: module.scheme.element for name, module in imported.items()}


def _require_ready(layers: dict[str, nn.Module], changed: Iterable[str]) -> None:
    for name in changed:
        if any(tensor.is_meta for tensor in layers[name].parameters(recurse=False)):
            raise ValueError(
                f"{name or 'the layer'} has no weights to quantise yet. Load the model first, and offload none of it."
            )


def swap_linears(
    model: nn.Module,
    quantise: str | None = None,
    *,
    keep: Iterable[str] = KEPT,
    batch_invariant: bool = False,
    target: str | None = None,
) -> nn.Module:
    """Makes every `nn.Linear` of `model` run on Kernwright, in place, and returns the model. Subclasses are left alone.
    The fused experts of transformers are swapped too, if a trial shows that `moe` computes what they do.

    `quantise` is None, "fp8", "int8" or "mxfp4", and replaces the weights. Layers whose names end in one of `keep` are
    swapped but not quantised. Layers that were loaded in one of these formats keep their codes and scales. A call that
    no kernel can serve falls back to PyTorch, with a warning.
    """
    if quantise not in (None, *FORMATS):
        raise ValueError(f"quantise is {quantise!r}. Give None, 'fp8', 'int8' or 'mxfp4'.")
    kept = tuple(f".{name}" for name in ([keep] if isinstance(keep, str) else keep))
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and (type(layer) is nn.Linear or isinstance(layer, Layer))
    }
    held = _formats_held(model)
    experts = {name: module for name, module in model.named_modules() if are_experts(module)}
    wanted = {name for name in (*layers, *experts) if quantise and not f".{name}".endswith(kept)}
    wanted -= {name for name, layer in layers.items() if isinstance(layer, TransposedLinear)}
    imported = _formats_imported(model, target)
    for name, element in ({name: format.name for name, format in held.items()} | imported).items():
        if name in wanted and (element != quantise or name in imported):
            raise ValueError(
                f"quantise is {quantise!r}, but {name or 'the layer'} is in {element} already. Leave quantise "
                "out, or start from weights that are not quantised."
            )
    _require_ready({**layers, **experts}, wanted | held.keys())

    saved_in = {format.name for name, format in held.items() if compressed.is_compressed(model.get_submodule(name))}
    for name, module in experts.items():
        if swap_experts.take_over(name or "the module", module, batch_invariant, target) and name not in held:
            for format in [str(quantise)] if name in wanted else sorted(saved_in):
                if swap_experts.quantise(
                    name or "the module", module, FORMATS[format], only_if_exact=name not in wanted
                ):
                    break

    dtype = next((each.dtype for each in model.parameters() if each.dtype.itemsize > 1), torch.get_default_dtype())
    for name, layer in layers.items():
        if _has_foreign_forward(layer):
            _fallback.leave(
                f"{name or 'the layer'} has a forward of its own. Swap it before wrapping it.", batch_invariant
            )
            continue
        if isinstance(layer, Quantised):
            if target != layer.target:
                hold(layer, layer.weights(), layer.like_weight.dtype, target)
        elif name in held:
            hold(layer, compressed.weights_of(layer, held[name]), dtype, target)
        elif not isinstance(layer, Layer):
            become(layer, Linear)
        vars(layer).update(batch_invariant=batch_invariant, target=target)
        if name in wanted and name not in held:
            _quantise(name or "the layer", layer, FORMATS[str(quantise)], target)
    if held:
        compressed.release_model(model)
    return model
