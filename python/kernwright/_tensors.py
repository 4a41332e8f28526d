"""Looking at tensors and copying them, whatever their type."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernwright._layout import FULL_ALIGNMENT, Shape, View, round_up
from kernwright._library import EMULATOR, Unsupported

if TYPE_CHECKING:
    from torch import Tensor, dtype


def view_of(tensor: Tensor) -> View:
    address = tensor.data_ptr() | FULL_ALIGNMENT
    return View(tuple(tensor.shape), tensor.stride(), str(tensor.dtype), address & -address)


def holds_its_data(tensor: Tensor) -> bool:
    """A DTensor, or any other subclass that intercepts operators, may have a null pointer or mean something else."""
    import torch

    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def require_dense(name: str, tensor: Tensor) -> None:
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}. Give a torch.Tensor.")
    if not holds_its_data(tensor):
        raise Unsupported(f"{name} is a {type(tensor).__name__}, which has no data of its own. Give a plain tensor.")
    if tensor.is_nested or tensor.layout != torch.strided or tensor.is_neg():
        raise Unsupported(f"{name} is nested, sparse or lazily negated. Give a plain dense tensor.")


def require_matrix(name: str, shape: Shape) -> None:
    if len(shape) < 2:
        rows = {"a": "M", "w": "N"}.get(name, "rows")
        raise ValueError(f"{name} has the shape {list(shape)}. Give at least two dimensions: [..., {rows}, K].")


def device_of(tensors: dict[str, Tensor]) -> int:
    """The library's number for the device that all of them must share."""
    first, device = next(iter(tensors)), None
    for name, tensor in tensors.items():
        require_dense(name, tensor)
        device = device or tensor.device
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but {first} is on {device}. Move them together.")
    if device is None or device.type not in ("cpu", "cuda"):
        raise Unsupported(f"{first} is on {device}. Give tensors on a GPU, or on the CPU for the emulator.")
    return EMULATOR if device.type == "cpu" else device.index


def target_for(target: str | None, tensor: object) -> str | None:
    """`target`, else the architecture of the AMD GPU that holds `tensor`. PyTorch calls those devices "cuda" too."""
    import torch

    if target is not None or not getattr(torch.version, "hip", None) or not isinstance(tensor, torch.Tensor):
        return target
    return str(torch.cuda.get_device_properties(tensor.device).gcnArchName) if tensor.is_cuda else None


def movable(tensor: Tensor) -> Tensor:
    """The same bits in a type that PyTorch can copy, pad and fill, which it cannot do to all of its 8-bit ones."""
    import torch

    return tensor.detach().view(torch.uint8) if tensor.element_size() == 1 else tensor.detach()


def packed_copy(tensor: Tensor, shape: Shape | None = None) -> Tensor:
    """A contiguous copy, broadcast to `shape`."""
    source = movable(tensor)
    return source.new_empty(source.shape if shape is None else shape).copy_(source).view(tensor.dtype)


def padded_copy(tensor: Tensor) -> Tensor:
    """A copy whose rows are contiguous and aligned to 16 bytes."""
    source, columns = movable(tensor), tensor.shape[-1]
    padded = source.new_empty((*source.shape[:-1], round_up(columns, FULL_ALIGNMENT // source.element_size())))
    return padded[..., :columns].copy_(source).view(tensor.dtype)


def zero_padded(tensor: Tensor, row_multiple: int, column_multiple: int) -> Tensor:
    """A contiguous copy in a `movable` type."""
    *batch, rows, columns = tensor.shape
    source = movable(tensor)
    padded = source.new_zeros((*batch, round_up(rows, row_multiple), round_up(columns, column_multiple)))
    padded[..., :rows, :columns] = source
    return padded


def narrowed(words: Tensor) -> Tensor:
    """int64 as int32, and anything else as it is. Clamped, so that a value out of range cannot wrap round into it."""
    import torch

    return words.clamp(-1, 2**31 - 1).int() if isinstance(words, torch.Tensor) and words.dtype == torch.int64 else words


def result_type(a: Tensor) -> dtype:
    """Of a product, unless its caller chooses."""
    import torch

    return a.dtype if a.element_size() > 1 else torch.bfloat16


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    """For a result that could not be written in place."""
    if out is None:
        return result
    if out.shape != result.shape or out.dtype != result.dtype:
        raise ValueError(f"out is {out.dtype} {list(out.shape)}. Give {result.dtype} {list(result.shape)}.")
    return out.copy_(result)


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether the two may share bytes. Tensors that interleave without sharing any count too."""
    if first.data_ptr() > second.data_ptr():
        first, second = second, first
    span = first.numel() if first.is_contiguous() else view_of(first).span()
    return second.data_ptr() < first.data_ptr() + span * first.element_size()
