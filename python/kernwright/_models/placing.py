"""Finds which module of a model each quantised layer of a checkpoint belongs to, by transformers' own renaming."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from kernwright._activations import GATE_FUNCTIONS
from kernwright._checkpoints.files import Shards
from kernwright._checkpoints.importing import split_key
from kernwright._library import Unsupported
from kernwright._models.expert_probe import activation_of, are_experts, matrix_names

_MARKS = {"qweight", "qzeros", "weight_packed", "blocks", "weight_scale", "weight_scale_inv", "weight_global_scale"}
_CODE_TYPES = ("F8", "F4", "I8", "U8")
_LINEAR = ("Linear", "FalconLinear", "Conv1D")


@dataclass
class Source:
    """A quantised layer of the checkpoint."""

    name: str
    keys: dict[str, str]  # By the tensor's own name.
    parameter: str = ""  # The model's, which it is, or is a part of.
    place: tuple[int, int] | None = None  # Within fused experts: the expert, and the part of its rows.


@dataclass
class Placing:
    linear: dict[str, Source] = field(default_factory=dict)  # By the module's name.
    experts: dict[str, list[list[Source]]] = field(default_factory=dict)  # The sources of each of its two matrices.
    others: list[Source] = field(default_factory=list)  # No layer of ours can hold them.
    strays: list[Source] = field(default_factory=list)  # The model has no place for them.


def quantised_layers(shards: Shards) -> list[Source]:
    layers: dict[str, dict[str, str]] = defaultdict(dict)
    for key in shards.keys:
        layer, tensor = split_key(key)
        layers[layer][tensor] = key
    return [
        Source(name, keys)
        for name, keys in layers.items()
        if _MARKS & keys.keys() or ("weight" in keys and shards.type_name(keys["weight"]).startswith(_CODE_TYPES))
    ]


class Renaming:
    """From the keys of a checkpoint to those of a model, which may be on the meta device."""

    def __init__(self, model: Any) -> None:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter, WeightRenaming

        steps = get_model_conversion_mapping(model)
        self._renamings = [step for step in steps if isinstance(step, WeightRenaming)]
        self._converters = [step for step in steps if isinstance(step, WeightConverter)]
        self._prefix, self.state = model.base_model_prefix, model.state_dict()

    def of(self, key: str) -> tuple[str, str | None]:
        """The model's key, and the pattern that matched if the tensor is changed on the way."""
        from transformers.core_model_loading import rename_source_key

        renamed, pattern = rename_source_key(key, self._renamings, self._converters, self._prefix, self.state)
        return (key, None) if renamed not in self.state and key in self.state else (renamed, pattern)

    def part_of_an_expert(self, pattern: str) -> tuple[int, int] | None:
        """Its index and the number of parts, if all that happens is that experts are stacked and their rows joined."""
        converter = next(each for each in self._converters if pattern in each.source_patterns)
        operations = [(type(each).__name__, getattr(each, "dim", None)) for each in converter.operations]
        if operations not in ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)]):
            return None
        return converter.source_patterns.index(pattern), len(converter.source_patterns)


@functools.lru_cache(1)  # A module has hundreds of matrices, which come together.
def _activation(module: nn.Module) -> str | None:
    """None for experts that cannot be taken over."""
    try:
        return activation_of(module)
    except Unsupported:
        return None


def _part_by_its_name(model: nn.Module, renaming: Renaming, source: Source) -> tuple[int, int] | None:
    """Quantisers split even the experts of a model that is published with them fused. transformers cannot undo it."""
    found = re.fullmatch(r"(.*)\.\d+\.(gate|up|down)_proj", source.name)
    down = renaming.of(f"{found[1]}.down_proj")[0] if found else None
    if found is None or down not in renaming.state:
        return None
    name = str(down).rpartition(".")[0]
    if _activation(model.get_submodule(name)) not in GATE_FUNCTIONS:
        raise Unsupported(
            f"{source.name} is a quantised expert, but Kernwright cannot run those of {type(model).__name__} from "
            "separate matrices. Use a checkpoint whose experts are not quantised."
        )
    source.parameter = f"{name}.{'down' if found[2] == 'down' else 'gate_up'}_proj"
    return {"gate": (0, 2), "up": (1, 2), "down": (0, 1)}[found[2]]


def _require_every_expert(sources: list[Source], experts: int, parts: int) -> None:
    found = {source.place for source in sources}
    if wrong := sorted(found ^ {(expert, part) for expert in range(experts) for part in range(parts)}):  # type: ignore[type-var]
        expert, part = wrong[0] or (0, 0)
        raise ValueError(
            f"{sources[0].parameter} has {experts} experts of {parts} matrices each, but the checkpoint "
            f"{'also has' if wrong[0] in found else 'lacks'} matrix {part} of expert {expert}, beside "
            f"{sources[0].name}. Check that the config and the tensors belong together."
        )


def place(model: nn.Module, renaming: Renaming, sources: list[Source], plain_keys: Iterable[str]) -> Placing:
    placing, of_experts, parts = Placing(), defaultdict[str, list[Source]](list), dict[str, int]()
    for source in sources:
        is_batch = "blocks" in source.keys
        source.parameter, pattern = renaming.of(source.name if is_batch else f"{source.name}.weight")
        named = None if source.parameter in renaming.state else _part_by_its_name(model, renaming, source)
        if source.parameter not in renaming.state:
            placing.strays.append(source)
            continue
        name = source.parameter.rpartition(".")[0]
        module = model.get_submodule(name)
        is_by_rows = pattern and not getattr(module, "is_transposed", True)
        part = named or (renaming.part_of_an_expert(pattern) if pattern and is_by_rows else None)
        if pattern is None and type(module).__name__ in _LINEAR:
            placing.linear[name] = source
        elif are_experts(module) and (is_batch or part):
            if part:
                source.place = int(re.findall(r"\.(\d+)\.", source.name)[-1]), part[0]
                parts[source.parameter] = part[1]
            of_experts[name].append(source)
        else:
            placing.others.append(source)

    partly_plain = {renaming.of(key)[0] for key in plain_keys} if of_experts else set()
    for name, found in of_experts.items():
        module = model.get_submodule(name)
        wanted = [f"{name}.{matrix}" for matrix in matrix_names(module)] if _activation(module) else []
        if not wanted or partly_plain.intersection(wanted):
            placing.others += found
            continue
        placing.experts[name] = [[source for source in found if source.parameter == key] for key in wanted]
        for key, own in zip(wanted, placing.experts[name], strict=True):
            if not own:
                raise ValueError(f"the checkpoint lacks {key}. Check that the config and the tensors belong together.")
            if key in parts:
                _require_every_expert(own, len(renaming.state[key]), parts[key])
    return placing
