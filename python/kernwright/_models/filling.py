"""Fills a model from the tensors of a checkpoint.

transformers loads all that is not quantised. For each quantised weight it gets a stand-in that takes no memory, and
then the layers are read and packed one at a time, on the device.
"""

from __future__ import annotations

import itertools
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kernwright._checkpoints.configs import Quantisation
from kernwright._checkpoints.files import Shards
from kernwright._checkpoints.importing import naming, read_layer
from kernwright._checkpoints.stored import Stored
from kernwright._library import Unsupported
from kernwright._models import swap
from kernwright._models.expert_probe import activation_of
from kernwright._models.experts import joined
from kernwright._models.formats import FP8, INT8, MXFP4, Format, Weights
from kernwright._models.forwards import become
from kernwright._models.held import Held
from kernwright._models.imported import ImportedExperts, ImportedLinear
from kernwright._models.layers import Linear, TransposedLinear
from kernwright._models.placing import Placing, Renaming, Source, place, quantised_layers
from kernwright._models.survey import class_for, skeleton

# The scales of a quantised cache, and of the inputs of layers that were left in 16 bits after all.
_UNUSED_SCALES = r"\.((q|k|v|kv|prob)_(scale|zero_point)|(k|v)_proj\.(k|v)_bias|input_scale)$"


def _listed(names: Iterable[str]) -> str:
    first, *rest = sorted(names)
    return f"{first} and {len(rest)} more" if rest else first


def _own_format(stored: Stored) -> Format | None:
    """That of `swap_linears` which computes the same, and whose layers can be saved."""
    scheme = stored.scheme._replace(maker="compressed-tensors")
    return MXFP4 if scheme.element == "mxfp4" else next((each for each in (FP8, INT8) if each.scheme == scheme), None)


def _require_shape(source: Source, found: Sequence[int], wanted: Sequence[int]) -> None:
    if tuple(found) != tuple(wanted):
        raise ValueError(
            f"{source.name} holds weights of {list(found)}, but the model's {source.parameter} takes {list(wanted)}. "
            "Check that the config and the tensors belong together."
        )


def _as_linear(layer: Any) -> None:
    """Gives GPT-2's Conv1D the attributes of an `nn.Linear`."""
    if not isinstance(layer, nn.Linear):
        layer.in_features, layer.out_features = layer.weight.shape


class Filler:
    def __init__(
        self, shards: Shards, quantisation: Quantisation | None, device: torch.device, target: str | None, origin: str
    ) -> None:
        self._shards, self._quantisation = shards, quantisation
        self._device, self._target, self._origin = device, target, origin
        self._added_biases: dict[str, Tensor] = {}

    def model(self, config: Any, drop: Sequence[str], **options: Any) -> Any:
        """`options` are for `from_pretrained`."""
        dropped = [re.compile(pattern) for pattern in drop]
        state = {key: self._shards.lazy(key) for key in self._shards.keys if not any(p.search(key) for p in dropped)}
        sources = [source for source in quantised_layers(self._shards) if state.keys() & source.keys.values()]
        placing = self._set_aside(config, sources, state) if sources else Placing()
        if codes := [key for key in state if key in self._shards.keys and self._is_fp8(key, state[key])]:
            raise Unsupported(f"{_listed(codes)} is quantised, in a layout that Kernwright does not read.")
        # With a device, transformers reserves room for all the weights in 16 bits.
        direct = self._device if self._device.type != "cpu" and not sources else None
        model, report = class_for(config).from_pretrained(
            None, config=config, state_dict=state, device_map=direct, output_loading_info=True, **options
        )
        if missing := report["missing_keys"]:
            raise ValueError(f"{self._origin} lacks {_listed(missing)}, which {type(model).__name__} needs.")
        if unused := report["unexpected_keys"]:
            raise ValueError(
                f"{self._origin} has {_listed(unused)}, for which {type(model).__name__} has no place. If the model is "
                "right without them, give `drop` patterns of their keys."
            )
        self._pack(model, placing)
        self._settle(model)
        return model

    def _is_fp8(self, key: str, given: object) -> bool:
        return not isinstance(given, Tensor) and self._shards.type_name(key).startswith("F8")

    def _set_aside(self, config: Any, sources: list[Source], state: dict[str, Any]) -> Placing:
        """Leaves in `state` what transformers is to load."""
        if self._quantisation is None:
            raise ValueError(
                f"{_listed(source.name for source in sources)} is quantised, but {self._origin} has no "
                "quantization_config. Give load_model the one that it was made with."
            )
        twin = skeleton(config)
        renaming = Renaming(twin)
        for key in [key for source in sources for key in source.keys.values()]:
            state.pop(key, None)
        for key in [key for key in state if re.search(_UNUSED_SCALES, key)]:
            if renaming.of(key)[0] not in renaming.state:
                del state[key]
        placing = place(twin, renaming, sources, state)

        def stand_in(shape: Sequence[int]) -> Tensor:
            """NaN equals nothing, so transformers does not take a quantised head for the embeddings' twin."""
            return torch.full((1,) * len(shape), math.nan, dtype=config.dtype, device="cpu").expand(*shape)

        for source in placing.strays:  # transformers knows which of these a model does without.
            state[f"{source.name}.weight"] = stand_in((1, 1))
        for source in placing.others:
            values = self._read(source).values(config.dtype).cpu()
            state |= {source.name: values.mT} if values.dim() == 3 else {f"{source.name}.weight": values}
        if placing.others:
            names = _listed(source.name for source in placing.others)
            warnings.warn(f"{names} is held in {config.dtype}, since no quantised layer fits there.", stacklevel=4)
        held = [*placing.linear.values(), *(each[0] for matrices in placing.experts.values() for each in matrices)]
        state |= {source.parameter: stand_in(renaming.state[source.parameter].shape) for source in held}
        for source in sources:
            if (bias := source.keys.get("bias")) and source.parameter in renaming.state:
                self._place_bias(source, bias, renaming.of(bias)[0] in renaming.state, placing, state)
        return placing

    def _place_bias(self, source: Source, key: str, expected: bool, placing: Placing, state: dict[str, Any]) -> None:
        """AutoGPTQ gave every layer one, of zeros, and a quantiser may add one to make up for its rounding."""
        if not expected and not (bias := self._shards.read(key, self._device)).any():
            return
        if not expected and (name := source.parameter.rpartition(".")[0]) in placing.linear:
            self._added_biases[name] = bias
        else:
            state[key] = self._shards.lazy(key)

    def _read(self, source: Source) -> Stored:
        assert self._quantisation
        tensors = {name: self._shards.read(key, self._device) for name, key in source.keys.items() if name != "bias"}
        return read_layer(self._quantisation, tensors, source.name, source.parameter.removesuffix(".weight"))

    def _pack(self, model: nn.Module, placing: Placing) -> None:
        from transformers.utils.logging import tqdm

        names = [name for name, _ in model.named_modules() if name in placing.linear or name in placing.experts]
        for name in tqdm(names, desc="Packing weights") if names else ():
            if name in placing.linear:
                self._fill_linear(name, model.get_submodule(name), placing.linear[name])
            else:
                self._fill_experts(name, model.get_submodule(name), placing.experts[name])

    def _fill_linear(self, name: str, layer: Any, source: Source) -> None:
        _as_linear(layer)
        stored, dtype = self._read(source), layer.weight.dtype
        _require_shape(source, stored.shape, (layer.out_features, layer.in_features))
        if (bias := self._added_biases.get(name)) is not None:
            _require_shape(source, bias.shape, (layer.out_features,))
            layer.bias = nn.Parameter(bias.to(dtype))
        with naming(source.name):
            if format := _own_format(stored):
                swap.hold(layer, Weights(format, stored.codes, stored.scales), dtype, self._target)
            else:
                del layer.weight
                become(layer, ImportedLinear)
                layer.hold(Held(stored, self._target, self._origin), dtype)
        layer.target = self._target

    def _fill_experts(self, name: str, module: Any, matrices: list[list[Source]]) -> None:
        vars(module).update(kernwright_activation=activation_of(module), target=self._target)
        become(module, joined(ImportedExperts, module.__class__))
        read: list[Stored | list[list[Stored]]] = []
        for sources in matrices:
            shape = module.turned(getattr(module, sources[0].parameter.rpartition(".")[2])).shape
            if sources[0].place is None:
                read.append(whole := self._read(sources[0]))
                _require_shape(sources[0], whole.shape, shape)
                continue
            experts: list[list[Stored]] = [[] for _ in range(shape[0])]
            for source in sorted(sources, key=lambda source: source.place or ()):
                part = self._read(source)
                _require_shape(source, part.shape, (shape[0] * shape[1] // len(sources), shape[2]))
                experts[(source.place or (0,))[0]].append(part)
            read.append(experts)
        with naming(name):
            module.hold(name, read, self._origin)

    def _settle(self, model: nn.Module) -> None:
        """What is on the host may still be a view of a file."""
        for tensor in itertools.chain(
            model.parameters(), (each for each in model.buffers() if each.is_floating_point())
        ):
            if tensor.device.type == "cpu":
                tensor.data = tensor.data.to(self._device, copy=True)
        model.to(self._device)
        for layer in model.modules():
            if type(layer).__name__ == "Conv1D":
                _as_linear(layer)
                weight = layer.get_parameter("weight")
                weight.data = weight.data.mT.contiguous().mT  # As the kernels read it fastest.
                become(layer, TransposedLinear)
            elif type(layer).__name__ == "FalconLinear":
                become(layer, Linear)
