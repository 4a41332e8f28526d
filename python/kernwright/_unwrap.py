"""From an argument, which may be packed or in aiter's layout, to its tensors and what is known of their layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

from kernwright._aiter import AiterScale, AiterWeight, refuse_marked
from kernwright._library import Unsupported, target_name
from kernwright._operand import Layouts, Operand, Shuffled
from kernwright._packed import PackedWeight
from kernwright._tensors import view_of
from kernwright._wrapping import scale_of

if TYPE_CHECKING:
    from torch import Tensor

    Scale = Tensor | AiterScale | None

_PLAIN = Layouts()


class Unwrapped(NamedTuple):
    data: Tensor
    scale: Tensor | None
    shuffled: Shuffled | None
    aiter_block: int | None

    def tensors(self, name: str, scale_name: str) -> dict[str, Tensor]:
        return {name: self.data} if self.scale is None else {name: self.data, scale_name: self.scale}

    def operand(self, name: str) -> Operand:
        scale = None if self.scale is None else view_of(self.scale)
        return Operand(name, view_of(self.data), scale, self.shuffled, self.aiter_block)


def _check_plain_shape(data: Tensor, scale: AiterScale, shuffled: Shuffled | None) -> None:
    """The padding would hide the difference."""
    if scale.plain_shape is None or len(getattr(data, "shape", ())) < 2:
        return
    rows, k = Operand("", view_of(data), None, shuffled).shape[-2:]
    if scale.plain_shape != (rows, k // scale.block) and k % scale.block == 0:
        raise ValueError(
            f"the scales had the shape {list(scale.plain_shape)} before their shuffle, but {rows} x {k} elements in "
            f"blocks of {scale.block} take {[rows, k // scale.block]}. Check the scales, and shuffle_scale's mx_block."
        )


def _plain_scale(data: Tensor, scale: Scale, shuffled: Shuffled | None) -> tuple[Tensor | None, int | None]:
    if not isinstance(scale, AiterScale):
        return scale, None
    _check_plain_shape(data, scale, shuffled)
    return scale.data, scale.block


def plain_tensors(
    a: Tensor, w: Tensor | PackedWeight | AiterWeight, a_scale: Scale, w_scale: Scale
) -> tuple[Tensor, Tensor | None, Tensor | None, Layouts]:
    """Gives w, a_scale and w_scale without their wrappers."""
    layouts = _PLAIN
    if isinstance(w, PackedWeight):
        w_scale, layouts = scale_of(w, w_scale), w._layouts
        w = w.data
    elif isinstance(w, AiterWeight):
        layouts = Layouts(Shuffled("aiter", w.n, w.k, str(w.data.dtype)))
        w = w.data
    if not isinstance(a_scale, AiterScale) and not isinstance(w_scale, AiterScale):
        return w, a_scale, w_scale, layouts
    (of_a, a_block), (of_w, w_block) = _plain_scale(a, a_scale, None), _plain_scale(w, w_scale, layouts.w)
    return w, of_a, of_w, layouts._replace(a_block=a_block, w_block=w_block)


def require_packed_for(layouts: Layouts, target: str | None, name: str = "w") -> None:
    if layouts.packed_for not in (None, target_name(target)):
        raise ValueError(
            f"{name} was packed for {layouts.packed_for}, but this call is for {target_name(target)}. "
            f"Pack it again with target={target_name(target)!r}."
        )


def require_unmarked(tensors: Mapping[str, object], layouts: Layouts = _PLAIN) -> None:
    """Only a wrapper may say that a tensor is shuffled."""
    refuse_marked("a", tensors.get("a"), "Only w may be shuffled: give a plain tensor.")
    if layouts.w is None:
        refuse_marked("w", tensors.get("w"))
    for name, block in (("a_scale", layouts.a_block), ("w_scale", layouts.w_block)):
        if block is None:
            refuse_marked("a tensor of scales", tensors.get(name), "Wrap it in kernwright.aiter_scale.")


def require_no_shuffle(name: str, *arguments: object) -> None:
    for argument in arguments:
        if isinstance(argument, AiterWeight | AiterScale):
            raise Unsupported(
                f"{name} or its scales are in aiter's layout, which the kernels for groups and experts do not read. "
                "Give them to kernwright.pack_weight first."
            )


def expert_tensors(name: str, w: Tensor | PackedWeight, scale: Tensor | None) -> tuple[Tensor, Scale, Layouts]:
    """Gives the matrices of groups or experts, and their scales, without their wrapper."""
    if isinstance(w, PackedWeight):
        return w.data, scale_of(w, scale, name), w._layouts
    return w, scale, _PLAIN


def unwrap_w(w: Tensor | PackedWeight | AiterWeight, w_scale: Scale, target: str | None) -> Unwrapped:
    data, _, scale, layouts = plain_tensors(cast("Tensor", None), w, None, w_scale)
    require_packed_for(layouts, target)
    require_unmarked({"w": data, "w_scale": scale}, layouts)
    return Unwrapped(data, scale, layouts.w, layouts.w_block)
