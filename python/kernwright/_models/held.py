"""Weights from a checkpoint, held as the kernels read them."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from kernwright._calls import gemm
from kernwright._checkpoints.stored import Stored
from kernwright._convert import convert_fp8
from kernwright._library import Unsupported, packed_bytes, target_name
from kernwright._models.layers import NARROW
from kernwright._packed import PackedWeight
from kernwright._quantise import dequantise
from kernwright._tensors import movable, target_for

_ROWS_AT_A_TIME = 1024
# FNUZ has twice the scale, and so must saturate at half the code.
_RANGES = {torch.int8: (-128, 127), torch.float8_e4m3fn: (-448, 448), torch.float8_e4m3fnuz: (-224, 224)}


def _bits(scales: Tensor | None) -> Tensor | None:
    return scales if scales is None or scales.dtype != torch.float32 else scales.contiguous().view(torch.int32)


def _scales(bits: Tensor | None) -> Tensor | None:
    return bits if bits is None or bits.dtype != torch.int32 else bits.view(torch.float32)


class Held(nn.Module):
    """One matrix, or one for each expert. Its buffers hold bits as integers, which `model.to(dtype)` leaves alone."""

    codes: Tensor
    scales: Tensor | None
    input_scale: Tensor | None

    def __init__(self, stored: Stored, target: str | None, source: str, *, plain: bool = False) -> None:
        """Weights of 8 bits are always `plain`, and MXFP4 may be. `source` names the checkpoint."""
        super().__init__()
        self.scheme, self.shape, self.target, self.source = stored.scheme, stored.shape, target, source
        self.packed: PackedWeight | None = None
        codes, input_scale, own = stored.codes, stored.input_scale, target_for(target, stored.codes)
        scales: Tensor | None = stored.scales.contiguous()
        if self.scheme.inputs == "tensor" and input_scale is None:
            raise ValueError("input_scale is missing, though the config says that activations have a stored scale.")
        if not self.scheme.has_eight_bits and not plain:
            self.packed = stored.packed(own)
            codes, scales = self.packed.data, self.packed.scale
        elif self.scheme.has_eight_bits and self.scheme.inputs is None:
            packed_bytes(f"gemm m=1 n=1 k=16 a=bf16 w={self.scheme.element}", own)  # It refuses a target without them.
        elif self.scheme.element == "e4m3" and target_name(own) == "gfx942":
            codes, scales = convert_fp8(codes, scales, torch.float8_e4m3fnuz)
            input_scale = None if input_scale is None else 2 * input_scale
        self.code_type = codes.dtype
        self.register_buffer("codes", movable(codes).contiguous(), persistent=False)
        self.register_buffer("scales", _bits(scales), persistent=False)
        self.register_buffer("input_scale", _bits(input_scale), persistent=False)
        self._follow_buffers()

    def extra_repr(self) -> str:
        return f"{self.scheme.element}, {list(self.shape)}"

    def _follow_buffers(self) -> None:
        if self.packed is not None:
            self.packed = dataclasses.replace(self.packed, data=self.codes, scale=_scales(self.scales))

    def _apply(self, *arguments: Any, **keywords: Any) -> Held:
        super()._apply(*arguments, **keywords)  # type: ignore[no-untyped-call]
        self._follow_buffers()
        return self

    def refusal_to_save(self) -> Unsupported:
        return Unsupported(
            f"the model holds {self.scheme.element} weights from load_model, which have no state dict. They cannot "
            f"have changed, so copy the checkpoint instead: {self.source}. Save what you trained from its "
            "named_parameters()."
        )

    def _save_to_state_dict(self, *_: Any) -> None:
        raise self.refusal_to_save()

    def operand(self) -> tuple[Tensor | PackedWeight, Tensor | None]:
        """The weights and their scales, as `gemm` and `moe` take them."""
        if self.packed is not None:
            return self.packed, None
        return self.codes.view(self.code_type), _scales(self.scales)

    def working_type(self, x: Tensor) -> torch.dtype:
        return x.dtype if x.dtype in NARROW and self.scheme.element != "mxfp4" else torch.bfloat16

    def _input(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """With its scale, if the checkpoint stores one. What lies beyond that scale's range saturates."""
        if (scale := _scales(self.input_scale)) is not None:
            scaled = (x / scale).clamp(*_RANGES[self.code_type])
            return (scaled.round() if self.code_type == torch.int8 else scaled).to(self.code_type), scale
        if limit := self.scheme.input_limit:
            x = x.clamp(-limit, limit)
        return x.to(self.working_type(x)), None

    def product(self, x: Tensor, bias: Tensor | None, batch_invariant: bool) -> Tensor:
        (a, a_scale), (w, w_scale) = self._input(x), self.operand()
        options: dict[str, Any] = {"out_dtype": x.dtype, "batch_invariant": batch_invariant, "target": self.target}
        options["quantise"] = self.scheme.inputs in ("row", "block128")
        return gemm(a, w, a_scale=a_scale, w_scale=w_scale, bias=bias, **options)

    def values(self, dtype: torch.dtype) -> Tensor:
        """Those of packed weights are their product with the identity, so no layout is read a second way."""
        w, scales = self.operand()
        if not isinstance(w, PackedWeight):
            run = torch.ops.kernwright.dequantise if torch.compiler.is_compiling() else dequantise
            return run(w, scales, dtype=dtype)
        columns = torch.arange(self.shape[-1], device=w.device)
        narrow = self.working_type(columns.new_empty(0, dtype=dtype))
        parts = [
            gemm((rows[:, None] == columns).to(narrow), w, out_dtype=dtype, target=self.target).mT
            for rows in torch.split(columns, _ROWS_AT_A_TIME)
        ]
        return torch.cat(parts, -1)
