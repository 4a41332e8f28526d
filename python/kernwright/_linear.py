"""`kernwright.swap_linears`, and the layers that it leaves in a model."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from kernwright import _fallback, ops  # noqa: F401 (it registers the operators)
from kernwright._gemm import gemm
from kernwright._library import Unsupported, target_name, version
from kernwright._pack import pack_weight
from kernwright._packed import PackedWeight
from kernwright._quantise import quantise as quantised
from kernwright._tensors import target_for

_MX_BLOCK = 32


class _Layer(nn.Linear):
    batch_invariant: bool
    target: str | None

    def _product(
        self, x: Tensor, weight: Tensor, scales: tuple[Tensor | None, Tensor | None], out_dtype: torch.dtype
    ) -> Tensor:
        run = torch.ops.kernwright.linear if torch.compiler.is_compiling() else _fallback.linear
        return run(x, weight, self.bias, *scales, out_dtype, self.batch_invariant, self.target)

    def _rows_times_weight(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, input: Tensor) -> Tensor:
        return self._rows_times_weight(input[None])[0] if input.dim() == 1 else self._rows_times_weight(input)


class Linear(_Layer):
    """The same parameters. PyTorch still serves gradients, autocast, and float32, for which it is faster."""

    def _rows_times_weight(self, x: Tensor) -> Tensor:
        weight = self.weight
        trained = weight.requires_grad or x.requires_grad or (self.bias is not None and self.bias.requires_grad)
        narrow = x.dtype in (torch.bfloat16, torch.float16)
        stock = (trained and torch.is_grad_enabled()) or x.dtype != weight.dtype or torch._C._is_any_autocast_enabled()
        if stock or not (narrow or self.batch_invariant):
            return nn.functional.linear(x, weight, self.bias)
        return self._product(x, weight, (None, None), x.dtype)


class EightBitLinear(_Layer):
    """fp8 or int8 with a scale for each row, of the weights and of every input.

    The buffers hold bits as integers, which `model.to(dtype)` leaves alone.
    """

    codes: Tensor
    scales: Tensor
    code_type: torch.dtype

    def _rows_times_weight(self, x: Tensor) -> Tensor:
        integers = self.code_type == torch.int8
        largest = 127.0 if integers else torch.finfo(self.code_type).max
        # As few operations as may be, since without torch.compile each is a launch.
        values = x.detach().float() if x.dtype == torch.float64 else x.detach()
        peak = torch.linalg.vector_norm(values, math.inf, -1, keepdim=True, dtype=torch.float32)
        scale = peak.clamp_min(2.0**-100) / largest
        codes = ((values / scale).round() if integers else values / scale).to(self.code_type)
        return self._product(codes, self.codes.view(self.code_type), (scale, self.scales.view(torch.float32)), x.dtype)


class Mxfp4Linear(_Layer):
    """Packed MXFP4 weights, for inputs in bfloat16.

    The buffer's name says how it is packed, so that a checkpoint of another version or target does not load.
    """

    packing: str
    wide_scales: bool
    in_aiter_layout: bool
    packed_for: str
    scales: Tensor | None

    def _rows_times_weight(self, x: Tensor) -> Tensor:
        shape = (self.out_features, self.in_features)
        data = getattr(self, self.packing)
        w = PackedWeight(data, self.scales, shape, torch.uint8, self.packed_for, self.wide_scales, self.in_aiter_layout)
        return gemm(
            x.bfloat16(), w, bias=self.bias, out_dtype=x.dtype, batch_invariant=self.batch_invariant, target=self.target
        )


def _to_eight_bits(layer: nn.Linear, format: str, target: str | None) -> None:
    fnuz = target_name(target_for(target, layer.weight)) == "gfx942"
    codes, scales = quantised(layer.weight, "i8" if format == "int8" else "e4m3fnuz" if fnuz else "e4m3")
    layer.register_buffer("codes", codes.view(torch.uint8))
    layer.register_buffer("scales", scales.view(torch.int32))
    vars(layer).update(code_type=codes.dtype)
    layer.__class__ = EightBitLinear


def _to_mxfp4(layer: nn.Linear, target: str | None) -> None:
    if layer.in_features % _MX_BLOCK != 0:
        raise Unsupported(f"its {layer.in_features} inputs are no multiple of {_MX_BLOCK}.")
    packed = pack_weight(*quantised(layer.weight, "mxfp4"), target=target)
    packing = re.sub(r"\W", "_", f"mxfp4_{packed.target}_{version()}{'_wide' if packed.wide_scales else ''}")
    layer.register_buffer(packing, packed.data)
    layer.register_buffer("scales", packed.scale)
    vars(layer).update(
        packing=packing,
        wide_scales=packed.wide_scales,
        in_aiter_layout=packed.in_aiter_layout,
        packed_for=packed.target,
    )
    layer.__class__ = Mxfp4Linear


def _quantise_layer(name: str, layer: nn.Linear, format: str, target: str | None) -> None:
    try:
        if format == "mxfp4":
            _to_mxfp4(layer, target)
        else:
            _to_eight_bits(layer, format, target)
    except Unsupported as refusal:
        warnings.warn(f"{name or 'the layer'} stays in {layer.weight.dtype}: {refusal}", stacklevel=3)
    else:
        del layer.weight


def swap_linears(
    model: nn.Module,
    quantise: str | None = None,
    *,
    keep: Iterable[str] = ("lm_head", "gate", "router"),
    batch_invariant: bool = False,
    target: str | None = None,
) -> nn.Module:
    """Makes every `nn.Linear` of `model` run on Kernwright, in place, and returns the model. Subclasses are left alone.

    `quantise` is None, "fp8", "int8" or "mxfp4", and replaces the weights. Layers whose names end in one of `keep` are
    swapped but not quantised. A call that no kernel can serve falls back to PyTorch, with a warning.
    """
    if quantise not in (None, "fp8", "int8", "mxfp4"):
        raise ValueError(f"quantise is {quantise!r}. Give None, 'fp8', 'int8' or 'mxfp4'.")
    kept = tuple(f".{name}" for name in ([keep] if isinstance(keep, str) else keep))
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and type(layer) in (nn.Linear, Linear)
    }
    unloaded = [name for name, layer in layers.items() if layer.weight.is_meta]
    if quantise and unloaded:
        raise ValueError(f"{unloaded[0] or 'the layer'} has no weights to quantise yet. Load the model first.")
    for name, layer in layers.items():
        # Changing the class, and not the object, keeps its hooks and every reference to it.
        layer.__class__ = Linear
        vars(layer).update(batch_invariant=batch_invariant, target=target)
        if quantise and not f".{name}".endswith(kept):
            _quantise_layer(name, layer, quantise, target)
    return model
