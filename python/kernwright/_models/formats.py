"""The formats that `swap_linears` quantises to, as compressed-tensors checkpoints hold and describe them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernwright._checkpoints.schemes import Scheme
from kernwright._library import Unsupported
from kernwright._quantise import quantise_to_fit
from kernwright._scaling import MX32, ROW

MX_BLOCK = 32
SCALE_KEY = "weight_scale"


@dataclass(frozen=True)
class Format:
    name: str  # As `swap_linears` takes it.
    element: str  # As `quantise` does.
    code_type: torch.dtype
    code_key: str
    checkpoint_format: str
    weights: Mapping[str, Any]
    inputs: Mapping[str, Any] | None

    @property
    def scheme(self) -> Scheme:
        if self is MXFP4:
            return Scheme("compressed-tensors", self.element, group=MX_BLOCK)
        return Scheme("compressed-tensors", self.element, "row", inputs="row")

    def shapes(self, outputs: int, inputs: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """Of a layer's codes and of its scales."""
        if self is MXFP4:
            return (outputs, inputs // 2), (outputs, inputs // MX_BLOCK)
        return (outputs, inputs), (outputs, 1)


def _eight_bits(name: str, element: str, code_type: torch.dtype, kind: str) -> Format:
    common = {"num_bits": 8, "type": kind, "symmetric": True}
    weights = common | {"strategy": "channel", "dynamic": False}
    inputs = common | {"strategy": "token", "dynamic": True}
    return Format(name, element, code_type, "weight", f"{kind}-quantized", weights, inputs)


FP8 = _eight_bits("fp8", "e4m3", torch.float8_e4m3fn, "float")
INT8 = _eight_bits("int8", "i8", torch.int8, "int")
MXFP4 = Format(
    "mxfp4",
    "mxfp4",
    torch.uint8,
    "weight_packed",
    "mxfp4-pack-quantized",
    {"num_bits": 4, "type": "float", "symmetric": True, "strategy": "group", "group_size": MX_BLOCK, "dynamic": False},
    None,
)
FORMATS = {format.name: format for format in (FP8, INT8, MXFP4)}


class Weights(NamedTuple):
    """A layer's weights in no target's layout."""

    format: Format
    codes: Tensor
    scales: Tensor


def quantised(weight: Tensor, format: Format) -> Weights:
    if format is MXFP4 and weight.shape[1] % MX_BLOCK != 0:
        raise Unsupported(f"its {weight.shape[1]} inputs are no multiple of {MX_BLOCK}.")
    # compressed-tensors loads scales in the model's type, which must not round them.
    exact_in = (torch.bfloat16, torch.float16) if weight.dtype == torch.float16 else (torch.bfloat16,)
    return Weights(format, *quantise_to_fit(weight, format.element, MX32 if format is MXFP4 else ROW, exact_in))


def weights_in(tensors: Mapping[str, Tensor]) -> Weights | None:
    """What one layer's entries in a checkpoint hold, if it is in one of these formats."""
    for format in FORMATS.values():
        codes = tensors.get(format.code_key)
        if codes is not None and codes.dtype == format.code_type and SCALE_KEY in tensors:
            return Weights(format, codes.detach(), tensors[SCALE_KEY].detach())
    return None
