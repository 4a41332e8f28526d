"""The tensors of one layer, taken out one by one and checked, so that every error names the layer and the tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from kernwright._library import Unsupported
from kernwright._tensors import device_of

FLOATS = (torch.float16, torch.bfloat16, torch.float32)

# They describe activations or a cache, and leave the weights' values alone.
_NOT_OF_WEIGHTS = {
    *("bias", "input_scale", "input_zero_point", "input_global_scale", "input_scale_ub", "activation_scale"),
    *("k_scale", "v_scale", "k_bias", "v_bias"),
}


class Entries:
    def __init__(self, layer: str, tensors: Mapping[str, Tensor]) -> None:
        self.layer, self._all, self._taken = layer or "the layer", tensors, set[str]()
        if tensors:
            device_of({f"{self.layer}'s {key}": tensor for key, tensor in tensors.items()})

    def __contains__(self, key: str) -> bool:
        return key in self._all

    def first_of(self, *keys: str) -> str:
        """The name that this checkpoint has for a tensor, or the first if it has none."""
        return next((key for key in keys if key in self), keys[0])

    def dtype(self, key: str) -> torch.dtype | None:
        return self._all[key].dtype if key in self else None

    def size(self, key: str) -> int:
        return self._all[key].numel() if key in self else 0

    def wrong(self, key: str, fault: str) -> ValueError:
        return ValueError(f"{self.layer}: {key} {fault}. Check that the config and the tensors belong together.")

    def take(self, key: str, dtypes: Sequence[torch.dtype], *shapes: Sequence[int | None]) -> Tensor:
        """It must have one of `shapes`, if any is given. None in a shape stands for any size."""
        if key not in self:
            raise self.wrong(key, f"is missing, and the tensors are {', '.join(self._all) or 'none'}")
        tensor = self._all[key].detach()
        if tensor.dtype not in dtypes:
            raise self.wrong(key, f"is {tensor.dtype}, but must be {' or '.join(map(str, dtypes))}")
        fits = (
            len(shape) == tensor.dim() and all(own == size or (size is None and own > 0) for own, size in pairs)
            for shape in shapes
            for pairs in [zip(tensor.shape, shape, strict=False)]
        )
        if shapes and not any(fits):
            wanted = " or ".join(dict.fromkeys(str(list(shape)).replace("None", "any") for shape in shapes))
            raise self.wrong(key, f"has the shape {list(tensor.shape)}, but must have {wanted}")
        self._taken.add(key)
        return tensor

    def scalar(self, key: str) -> Tensor:
        """As float32 [1, 1]."""
        return self.take(key, FLOATS, (), (1,), (1, 1)).float().reshape(1, 1)

    def require_all_taken(self) -> None:
        if others := sorted(self._all.keys() - self._taken - _NOT_OF_WEIGHTS):
            raise Unsupported(
                f"{self.layer} has {', '.join(others)}, which Kernwright does not apply, so its values would be wrong. "
                "Use a checkpoint that was quantised without that."
            )
