"""Reads codes that are stored as `pack_weight` takes them: 8 bits, NVFP4 and MXFP4."""

from __future__ import annotations

import torch
from torch import Tensor

from kernwright._checkpoints.entries import FLOATS, Entries
from kernwright._checkpoints.integers import with_groups
from kernwright._checkpoints.schemes import BLOCK, Scheme
from kernwright._checkpoints.stored import Stored
from kernwright._codes import scale_values
from kernwright._layout import ceil_div

_PAIRS = (torch.uint8, torch.float4_e2m1fn_x2)
_EXPONENTS = (torch.uint8, torch.float8_e8m0fnu)


def _require_symmetry(entries: Entries, codes: Tensor) -> None:
    """Early versions of compressed-tensors stored zero points that are all 0."""
    key = "weight_zero_point"
    if key in entries and entries.take(key, (codes.dtype, torch.int8, torch.float8_e4m3fn, *FLOATS)).float().any():
        raise entries.wrong(key, "is not 0, but the config says that the weights are symmetric")


def read_eight_bits(entries: Entries, scheme: Scheme) -> Stored:
    codes = entries.take("weight", (torch.int8 if scheme.element == "i8" else torch.float8_e4m3fn,), (None, None))
    n, k = codes.shape
    _require_symmetry(entries, codes)
    if scheme.scaling == "group":
        return with_groups(scheme, codes, entries.take("weight_scale", FLOATS, (n, ceil_div(k, scheme.group))))
    # Despite its name, weight_scale_inv multiplies the codes too.
    keys = ("weight_scale", "weight_scale_inv")
    key = entries.first_of(*(keys[::-1] if (scheme.maker, scheme.scaling) == ("fp8", "block128") else keys))
    if scheme.scaling == "tensor":
        return Stored(scheme, codes, entries.scalar(key))
    if scheme.scaling == "row":
        return Stored(scheme, codes, entries.take(key, FLOATS, (n, 1), (n,)).float().reshape(n, 1))
    down, across = ceil_div(n, BLOCK), ceil_div(k, BLOCK)
    shapes = [(down, across), *[(down, 1, across, 1)] * (scheme.maker == "modelopt")]
    scales = entries.take(key, (*FLOATS, *_EXPONENTS), *shapes).reshape(down, across)
    return Stored(scheme, codes, (scales if scales.dtype in FLOATS else scale_values(scales)).float())


def _pairs_and_scales(entries: Entries, scheme: Scheme, *dtypes: torch.dtype) -> tuple[Tensor, Tensor]:
    key = "weight" if scheme.maker == "modelopt" else "weight_packed"
    codes = entries.take(key, _PAIRS, (None, None)).view(torch.uint8)
    n, k = codes.shape[0], 2 * codes.shape[1]
    if k % scheme.group != 0:
        raise entries.wrong(key, f"has {k} inputs, which is no multiple of {scheme.group}")
    _require_symmetry(entries, codes)
    return codes, entries.take("weight_scale", dtypes, (n, k // scheme.group))


def read_nvfp4(entries: Entries, scheme: Scheme) -> Stored:
    codes, scales = _pairs_and_scales(entries, scheme, torch.float8_e4m3fn)
    if scheme.maker == "modelopt":
        return Stored(scheme, codes, scales, outer_scale=entries.scalar("weight_scale_2"))
    return Stored(scheme, codes, scales, outer_scale=1 / entries.scalar("weight_global_scale"))


def read_mxfp4(entries: Entries, scheme: Scheme) -> Stored:
    codes, scales = _pairs_and_scales(entries, scheme, *_EXPONENTS)
    return Stored(scheme, codes, scales.view(torch.uint8))


def read_gpt_oss(entries: Entries, scheme: Scheme) -> Stored:
    """One matrix, or those of all experts. The 16 bytes of a block have a dimension of their own."""
    blocks = entries.take("blocks", _PAIRS, (None, None, None, 16), (None, None, 16)).view(torch.uint8)
    return Stored(scheme, blocks.flatten(-2), entries.take("scales", _EXPONENTS, blocks.shape[:-1]).view(torch.uint8))
