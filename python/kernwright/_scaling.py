"""From the type and the shape of scales to their mode."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from kernwright._layout import (
    AITER_SCALE_COLUMNS,
    AITER_SCALE_ROWS,
    Shape,
    View,
    broadcast,
    ceil_div,
    matrices_of,
    round_up,
)
from kernwright._library import Unsupported
from kernwright._operand import Operand
from kernwright._types import E8M0, EIGHT_BIT, F32, FP4, FP8, MXFP8, SIXTEEN_BIT


class Scaling(NamedTuple):
    """A mode, and the block that one scale covers. An extent of 0 stands for the whole dimension."""

    mode: str
    rows: int = 0
    depth: int = 0

    def shape(self, rows: int, k: int) -> Shape:
        return (ceil_div(rows, self.rows) if self.rows else 1, ceil_div(k, self.depth) if self.depth else 1)

    def keys(self, name: str) -> str:
        return f"{name}={self.mode} group={self.depth}" if self.mode == "group" else f"{name}={self.mode}"

    def described(self) -> str:
        if self.depth:
            return f"for blocks of {self.rows}x{self.depth}"
        return {"tensor": "for the tensor", "row": "for each row", "none": "absent"}[self.mode]


NONE, TENSOR, ROW = Scaling("none"), Scaling("tensor"), Scaling("row", 1)
A_BLOCKS, W_BLOCKS = Scaling("block128", 1, 128), Scaling("block128", 128, 128)
MX32, MX16 = Scaling("mx", 1, 32), Scaling("mx", 1, 16)
GROUP_SIZES = (32, 64, 128)
GROUPS = tuple(Scaling("group", 1, size) for size in GROUP_SIZES)


def as_matrices(scale: View) -> View:
    """One element is one element, however many dimensions hold it."""
    return scale._replace(shape=(1, 1), strides=(1, 1)) if math.prod(scale.shape) == 1 else scale


def require_whole_blocks(name: str, k: int, block: int) -> None:
    if k % block != 0:
        raise ValueError(
            f"{name} has K={k}, which splits a block: MX scales cover {block} elements each, so K must be a multiple "
            f"of {block}. Pad it with zeros to {round_up(k, block)}."
        )


def _missing_mx(operand: Operand, reason: str) -> ValueError:
    rows, k = operand.shape[-2:]
    came = f"is {operand.scale.dtype}" if operand.scale else "is not given"
    others = " int4 and NVFP4 must go through kernwright.pack_weight." if operand.dtype in FP4 else ""
    return ValueError(
        f"{reason}, but {operand.scale_name} {came}. Give e8m0 scales, as uint8 or float8_e8m0fnu, of the shape "
        f"{list(MX32.shape(rows, k))}.{others if operand.is_weight else ''}"
    )


def _check_scale_type(operand: Operand, scale: View) -> None:
    name, dtype = operand.name, operand.dtype
    if dtype not in (*EIGHT_BIT, *FP4):
        raise Unsupported(
            f"{operand.scale_name} is given, but {name} is {dtype}, and only fp8, int8 and fp4 are scaled. "
            "Leave it out, and use alpha for one factor."
        )
    if scale.dtype != F32 and (scale.dtype not in E8M0 or dtype == "torch.int8"):
        mx = "" if dtype == "torch.int8" else ", or for MX e8m0 as uint8 or float8_e8m0fnu"
        raise ValueError(f"{operand.scale_name} is {scale.dtype}, and {name} is {dtype}. Give float32 scales{mx}.")


def _check_aiter_shape(operand: Operand, scale: View, scaling: Scaling) -> None:
    rows, columns = scaling.shape(*operand.shape[-2:])
    least = (round_up(rows, AITER_SCALE_ROWS), round_up(columns, AITER_SCALE_COLUMNS))
    if scale.shape[-2] < least[0] or scale.shape[-1] < least[1]:
        raise ValueError(
            f"{operand.scale_name} has the shape {list(scale.shape)}, but in aiter's layout the scales of "
            f"{operand.described()} take at least {list(least)}. Give the whole tensor, with its padding."
        )
    # Only weights have a K of their own that may be padded.
    stored_k = operand.data.shape[-1] * (2 if operand.dtype in FP4 else 1) if operand.shuffled else operand.shape[-1]
    most = round_up(ceil_div(stored_k, scaling.depth), AITER_SCALE_COLUMNS)
    if scale.shape[-1] > max(most, least[1]):
        raise ValueError(
            f"{operand.scale_name} has {scale.shape[-1]} columns, but in aiter's layout the scales of "
            f"{operand.described()} in blocks of {scaling.depth} have {least[1]}. Check the scales and their mx_block."
        )
    # aiter shuffles the scales of a batch as one matrix, which broadcasting would misread without a word.
    if math.prod(scale.shape[:-2]) < math.prod(operand.shape[:-2]):
        raise ValueError(
            f"{operand.scale_name} has the shape {list(scale.shape)} in aiter's layout, and {operand.name} is "
            f"{operand.described()}. Give one shuffled matrix for each of the batch, or reshape {operand.name} to two "
            "dimensions."
        )


def _mx_candidates(operand: Operand, scale: View) -> list[Scaling]:
    k = operand.shape[-1]
    candidates = [MX32] if operand.dtype in FP4 else [MX32, MX16]
    if operand.aiter_block:
        if operand.aiter_block not in (each.depth for each in candidates):
            raise ValueError(f"{operand.scale_name} has blocks of {operand.aiter_block}, but mxfp4 has blocks of 32.")
        candidates = [MX32._replace(depth=operand.aiter_block)]
    alike = [each for each in candidates if scale.shape[-1:] == (ceil_div(k, each.depth),)] or candidates[:1]
    meant = min(alike, key=lambda each: k % each.depth)
    require_whole_blocks(operand.name, k, meant.depth)
    return [each for each in candidates if k % each.depth == 0]


def _f32_candidates(operand: Operand, weight_only: bool) -> list[Scaling]:
    if operand.encoding:
        return [TENSOR, ROW]
    blocks = [W_BLOCKS] if operand.is_weight else [A_BLOCKS] if operand.name == "a" else [A_BLOCKS, W_BLOCKS]
    groups = [each for each in GROUPS if weight_only and (operand.is_weight or each.depth != A_BLOCKS.depth)]
    return [TENSOR, ROW, *blocks, *groups]


def readings(operand: Operand, batch: Shape, *, weight_only: bool = False) -> list[Scaling]:
    """Every mode that the scales fit. There are several only where they give each element the same scale.

    With `weight_only`, the activations stay in 16 bits, so that 8-bit weights may have scales for groups.
    """
    if operand.is_packed_mxfp4:
        return [MX32]
    if operand.dtype in FP4 and not operand.encoding and not (operand.scale and operand.scale.dtype in E8M0):
        raise _missing_mx(operand, f"{operand.name} is {operand.dtype}, which stands for mxfp4")
    if operand.scale is None:
        return [NONE]
    _check_scale_type(operand, operand.scale)
    scale, extents = as_matrices(operand.scale), operand.shape[-2:]
    candidates = _f32_candidates(operand, weight_only) if scale.dtype == F32 else _mx_candidates(operand, scale)

    if operand.aiter_block:
        _check_aiter_shape(operand, scale, candidates[0])
    fitting = [each for each in candidates if operand.aiter_block or scale.shape[-2:] == each.shape(*extents)]
    if not fitting:
        expected = ", or ".join(
            f"{'one element' if each == TENSOR else list(each.shape(*extents))} {each.described()}"
            for each in candidates
        )
        padded = " Wrap scales that aiter shuffled in kernwright.aiter_scale." if scale.dtype in E8M0 else ""
        if (
            operand.is_weight
            and scale.dtype == F32
            and any(scale.shape[-2:] == each.shape(*extents) for each in GROUPS)
        ):
            padded = (
                " For weights, quantise takes weight=True. Scales for groups go only with 16-bit activations, which in "
                "moe is weight_only=True."
            )
        raise ValueError(
            f"{operand.scale_name} has the shape {list(operand.scale.shape)}, and {operand.name} is "
            f"{operand.described()}. Give {expected}.{padded}"
        )
    if broadcast(scale.shape[:-2], batch) != batch:
        raise ValueError(
            f"{operand.scale_name} has the shape {list(scale.shape)}. Give batch dimensions that broadcast to "
            f"{list(batch)}."
        )
    return fitting


def _foldable(a: Operand, fitting: list[Scaling]) -> list[Scaling]:
    """For a batch of single rows, keeps the reading that stays true when the batch becomes one matrix."""
    if a.scale is None or not {TENSOR, ROW} <= set(fitting) or math.prod(a.shape[:-1]) == 1:
        return fitting
    return [each for each in fitting if each != (ROW if math.prod(a.scale.shape) == 1 else TENSOR)]


def _check_mx_partners(a: Operand, w: Operand, of_a: Scaling, of_w: Scaling) -> None:
    for operand, own, partner, other in ((a, of_a, w, of_w), (w, of_w, a, of_a)):
        if own.mode == "mx" and operand.dtype in FP8 and operand.dtype not in MXFP8:
            raise Unsupported(
                f"{operand.name} is {FP8[operand.dtype]} with e8m0 scales, but MXFP8 holds OCP fp8, whose codes mean "
                "other values. Convert with kernwright.convert_fp8."
            )
        if other.mode == "mx" and own.mode != "mx" and operand.dtype in MXFP8:
            raise _missing_mx(operand, f"{partner.name} is {partner.type_name()}, so {operand.name} must be MX too")


def scalings(a: Operand, w: Operand, batch: Shape) -> tuple[Scaling, Scaling]:
    """The modes of both. Where the shapes leave a choice, it falls on equal modes, since those are what people tune."""
    weight_only = a.dtype in SIXTEEN_BIT
    of_a, of_w = _foldable(a, readings(a, batch)), readings(w, batch, weight_only=weight_only)
    if weight_only:
        return of_a[0], of_w[0]
    _check_mx_partners(a, w, of_a[0], of_w[0])
    pairs = [
        (x, y)
        for x, y in itertools.product(of_a, of_w)
        if (x.mode == "block128") == (y.mode == "block128") and not (x.mode == y.mode == "mx" and x != y)
    ]
    if not pairs:
        rule = "both need the same MX block" if of_a[0].mode == "mx" else "1x128 goes only with 128x128"
        raise Unsupported(
            f"a_scale is {of_a[0].described()} and w_scale is {of_w[0].described()}, but {rule}. "
            "Give both inputs scales of that kind; coarser ones can be repeated to match."
        )
    return min(pairs, key=lambda pair: (pair[0].mode == "block128", pair[0].mode != pair[1].mode))


def quantised_for(a_type: str, w: Operand, batch: Shape) -> tuple[str, Scaling]:
    """The type of codes and the mode that activations are quantised to, for these weights."""
    if a_type not in (*SIXTEEN_BIT, F32):
        raise ValueError(f"a is {a_type}, but quantise=True takes bfloat16, float16 or float32. Leave quantise out.")
    if w.dtype not in EIGHT_BIT or (w.scale and w.scale.dtype in E8M0):
        raise Unsupported(
            f"w is {w.type_name().partition(' ')[0]}, but quantise=True is for fp8 or int8 with float32 scales. Leave "
            "it out, or quantise a with kernwright.quantise."
        )
    scaling = A_BLOCKS if readings(w, batch)[0] == W_BLOCKS else ROW
    if w.dtype not in FP8:
        return w.dtype, scaling
    return "torch.float8_e4m3fnuz" if w.dtype.endswith("fnuz") else "torch.float8_e4m3fn", scaling


def simplified(scale: View, scaling: Scaling, batch: Shape) -> tuple[View, Scaling]:
    """A column with the stride 0, which no problem line can describe, is one scale for the tensor."""
    scale = as_matrices(scale)
    if scaling == ROW and scale.shape[-2] > 1 and scale.strides[-2] == 0:
        single = scale._replace(shape=(*scale.shape[:-2], 1, 1))
        if matrices_of(single.expanded((*batch, 1, 1)), may_transpose=False):
            return single, TENSOR
    return scale, scaling
