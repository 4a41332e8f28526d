"""`kernwright.pack_weight`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kernwright._aiter import AiterScale, AiterWeight, shuffle_weight
from kernwright._layout import Shape
from kernwright._library import pack, packed_bytes, target_name
from kernwright._operand import Operand
from kernwright._packed import PackedWeight
from kernwright._scaling import MX16, ROW, W_BLOCKS, as_matrices, readings
from kernwright._tensors import device_of, movable, packed_copy, require_matrix, target_for
from kernwright._types import F32, FP4, elements_in_unit
from kernwright._unwrap import Unwrapped, unwrap_w

if TYPE_CHECKING:
    from torch import Tensor

_WIDE_SCALES_BYTE = 12  # Of a header.


def _problem(operand: Operand) -> str:
    """A line for the weights, without their batch and their layout."""
    *batch, n, k = operand.shape
    block = 16 if readings(operand, tuple(batch))[0] == MX16 else 32
    return f"gemm m=1 n={n} k={k} w={operand.type_name()} mx_block={block}"


def _with_scales_as_matrices(source: Unwrapped) -> Unwrapped:
    """Those of experts may come as [experts] or [experts, N]. A shape that `gemm` reads keeps its meaning."""
    *batch, n, k = source.operand("w").shape
    scale = source.scale
    if scale is None or str(scale.dtype) != F32 or len(batch) != 1:
        return source
    by_expert = scale.shape in ((batch[0],), (batch[0], 1), (batch[0], n))
    if not by_expert or scale.shape in (ROW.shape(n, k), W_BLOCKS.shape(n, k)):
        return source
    return source._replace(scale=scale[:, None, None] if scale.dim() == 1 else scale[..., None])


def _on_host(source: Unwrapped) -> tuple[dict[str, Tensor], str]:
    """The tensors that packing reads, and the keys of their layout."""

    def fetched(tensor: Tensor) -> Tensor:
        return movable(tensor).contiguous().cpu().view(tensor.dtype)

    scale = source.scale if str(source.data.dtype) in FP4 else None
    host = source._replace(data=fetched(source.data), scale=None if scale is None else fetched(scale))
    operand, tensors = host.operand("w"), host.tensors("w", "w_scale")
    batch = operand.shape[:-2]
    copies: dict[str, Shape] = {}
    keys = operand.place_data(batch, copies).keys("w", elements_in_unit(operand.dtype))
    if operand.scale:
        keys += " " + operand.place_scale(as_matrices(operand.scale), batch, copies).keys("w_scale")
    tensors |= {name: packed_copy(tensors[name], shape) for name, shape in copies.items()}
    return tensors, f"batch={math.prod(batch)} {keys}"


def _pack_into(packed: Tensor, source: Unwrapped, problem: str, target: str | None) -> bool:
    """Returns whether the scales turned out to be wide."""
    tensors, layout = _on_host(source)
    w_scale = tensors["w_scale"].data_ptr() if "w_scale" in tensors else 0
    pack(f"{problem} {layout}", target, tensors["w"].data_ptr(), w_scale, packed.data_ptr(), packed.nbytes)
    return "w_scale" in tensors and bool(packed.view(-1)[_WIDE_SCALES_BYTE])


def _kept_scale(source: Unwrapped, operand: Operand) -> Tensor | None:
    if source.scale is None:
        return None
    if source.aiter_block:
        return movable(AiterScale(source.scale, source.aiter_block).unshuffled(*operand.shape[-2:]))
    return packed_copy(movable(source.scale))


def _for_scaled_instructions(source: Unwrapped, operand: Operand, target: str) -> PackedWeight:
    """AMD's matrix cores take MXFP4 as it is, and its kernels read aiter's layout in place."""
    *_, n, k = operand.shape
    plain = AiterWeight(source.data, n, k).unshuffled() if source.shuffled else source.data
    return PackedWeight(
        data=shuffle_weight(plain).data,
        scale=_kept_scale(source, operand),
        shape=operand.shape,
        dtype=source.data.dtype,
        target=target,
        in_aiter_layout=True,
    )


def pack_weight(
    w: Tensor | AiterWeight, w_scale: Tensor | AiterScale | None = None, *, target: str | None = None
) -> PackedWeight:
    """Copies weights [..., N, K] and their scales into the layout that `target` reads fastest, to be passed as `w`.

    The result is on the device of `w`, but is made on the host: this waits for the GPU, so call it when loading a
    model. MXFP4 needs its scales here. Those of other types may instead be given to each `gemm`.
    """
    import torch

    if not isinstance(target, str | None):
        raise TypeError(f"target is {target!r}. Give a string or None.")
    if isinstance(w, PackedWeight):
        raise ValueError(f"w is packed already, for {w.target}. Give the weights that it was made from.")
    source = unwrap_w(w, w_scale, target)
    target = target_for(target, source.data)
    device_of(source.tensors("w", "w_scale"))
    require_matrix("w", tuple(source.data.shape))
    source = _with_scales_as_matrices(source)
    operand = source.operand("w")
    problem = _problem(operand)

    used = packed_bytes(problem, target)
    if operand.dtype in FP4 and target_name(target).startswith("gfx"):
        return _for_scaled_instructions(source, operand, target_name(target))
    # A matrix may end before the padding of its last row does, so the distance between two is what each one gets.
    size = packed_bytes(f"{problem} batch=2", target) - used
    unit = movable(source.data).dtype
    packed = torch.empty((*operand.shape[:-2], 1, size // unit.itemsize), dtype=unit, device="cpu")
    packed[..., used // unit.itemsize :] = 0
    wide_scales = packed.numel() > 0 and _pack_into(packed, source, problem, target)
    return PackedWeight(
        data=packed.to(source.data.device),
        scale=None if operand.dtype in FP4 else _kept_scale(source, operand),
        shape=operand.shape,
        dtype=source.data.dtype,
        target=target_name(target),
        wide_scales=wide_scales,
    )
