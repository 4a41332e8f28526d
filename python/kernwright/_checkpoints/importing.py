"""`kernwright.import_weight`, and the reading of one layer in whatever scheme its config gives it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from kernwright._checkpoints import floats, integers
from kernwright._checkpoints.configs import Quantisation
from kernwright._checkpoints.entries import FLOATS, Entries
from kernwright._checkpoints.schemes import Refusal, Scheme
from kernwright._checkpoints.stored import Stored
from kernwright._library import Unsupported
from kernwright._packed import PackedWeight

_READERS = {
    "awq": integers.read_awq,
    "gptq": integers.read_gptq,
    "gptq_v2": integers.read_gptq,
    "gpt-oss": floats.read_gpt_oss,
    "int4": integers.read_compressed,
    "nvfp4": floats.read_nvfp4,
    "mxfp4": floats.read_mxfp4,
    "e4m3": floats.read_eight_bits,
    "i8": floats.read_eight_bits,
}


def split_key(key: str) -> tuple[str, str]:
    """Into the layer's name and the tensor's. gpt-oss joins the two with an underscore."""
    if found := re.fullmatch(r"(.*_proj)_(blocks|scales|bias)", key):
        return found[1], found[2]
    layer, _, tensor = key.rpartition(".")
    return layer, tensor


def refused(refusal: Refusal, layer: str) -> Unsupported:
    return Unsupported(
        f"{layer} is quantised by {refusal.what}, which Kernwright does not read. Use a checkpoint in one of the "
        "formats that docs/checkpoints.md lists."
    )


def _read_as(scheme: Scheme, layer: str, tensors: Mapping[str, Tensor]) -> Stored:
    entries = Entries(layer, tensors)
    if entries.dtype("weight") in FLOATS:
        raise Unsupported(
            f"{entries.layer} has a weight in {entries.dtype('weight')}, so it is not quantised or was saved without "
            "compression. Give plain weights to pack_weight, or save the checkpoint compressed."
        )
    reader = _READERS.get(scheme.maker) or _READERS[scheme.element]
    if scheme.maker == "compressed-tensors" and scheme.element == "i8" and scheme.scaling != "tensor":
        reader = integers.read_compressed
    if scheme.maker == "fp8" and scheme.scaling == "tensor" and entries.size("weight_scale_inv") > 1:
        scheme = scheme._replace(scaling="block128", inputs="block128")  # transformers' default for weight_block_size.
    stored = reader(entries, scheme)
    key = entries.first_of("input_scale", "activation_scale")
    if scheme.inputs == "tensor" and key in entries:
        stored = stored._replace(input_scale=entries.scalar(key))
    entries.require_all_taken()
    return stored


def read_layer(quantisation: Quantisation, tensors: Mapping[str, Tensor], layer: str, *aliases: str) -> Stored:
    """The tensors show that it is quantised. If the config does not say how, they must fit just one of its schemes."""
    named = quantisation.of(layer, *aliases) if layer else None
    label = layer or "the layer"
    schemes: dict[Scheme, Scheme] = {}
    for scheme in [named] if named else quantisation.schemes:
        if isinstance(scheme, Refusal):
            raise refused(scheme, label)
        schemes.setdefault(scheme._replace(inputs=None), scheme)
    found, faults = [], []
    for scheme in schemes.values():
        try:
            found.append(_read_as(scheme, layer, tensors))
        except ValueError as fault:
            if len(schemes) == 1:
                raise
            faults.append(f" As {scheme.element}: {fault}")
    if len(found) != 1:
        raise ValueError(
            f"the tensors of {label} fit {len(found)} of the config's {len(schemes)} schemes. Give them the keys that "
            f"they have in the checkpoint, or give the layer's name.{''.join(faults)}"
        )
    return found[0]


@contextlib.contextmanager
def naming(layer: str) -> Iterator[None]:
    """Puts the layer into the errors of code that does not know it."""
    try:
        yield
    except ValueError as error:
        raise (Unsupported if isinstance(error, Unsupported) else ValueError)(f"{layer}: {error}") from error


def import_weight(
    tensors: Mapping[str, Tensor], quantization_config: Any, *, target: str | None = None, name: str | None = None
) -> PackedWeight:
    """Packs one layer of a quantised checkpoint, on its tensors' device, to be passed to `gemm` as `w`.

    `tensors` has the keys of the checkpoint, whole or without the layer's name: {"qweight": ..., "scales": ...}.
    `quantization_config` is that of config.json, or transformers' object for it. `name` is the layer's, for errors and
    for a config with several schemes. A bias is not part of the result, and nor are the scales of activations.

    Raises `Unsupported` for a scheme, an option or a tensor that Kernwright does not follow, and `ValueError` if a
    tensor is missing or does not fit the others.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"tensors is a {type(tensors).__name__}. Give a dict of one layer's tensors, by their keys.")
    split = {split_key(key): tensor for key, tensor in tensors.items()}
    layers = sorted({layer for layer, _ in split})
    if len(layers) > 1:
        raise ValueError(
            f"tensors has those of several layers: {', '.join(map(repr, layers[:3]))}. Give one at a time."
        )
    layer = name or "".join(layers)
    stored = read_layer(Quantisation(quantization_config), {key: each for (_, key), each in split.items()}, layer)
    with naming(layer or "the layer"):
        return stored.packed(target)
