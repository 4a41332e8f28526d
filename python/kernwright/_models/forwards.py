"""Changes a module's class, and keeps right the wrappers that others have put around its `forward`."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any

from torch import nn


def _forward_slot(module: nn.Module) -> str:
    """Where a module may keep a `forward` that comes before its class's. Wrappers that move tensors call the first two,
    which are those of compressed-tensors and accelerate."""
    return next((name for name in ("_original_forward_func", "_old_forward") if name in vars(module)), "forward")


def has_other_forward(module: nn.Module, *known: Callable[..., Any]) -> bool:
    own = vars(module).get(_forward_slot(module))
    return own is not None and getattr(own, "__func__", own) not in known


def become(module: nn.Module, kind: type[nn.Module]) -> None:
    module.__class__ = kind  # Changing the class, and not the object, keeps its hooks and every reference to it.
    slot = _forward_slot(module)
    own = vars(module).pop(slot, None)
    if slot != "forward":
        vars(module)[slot] = types.MethodType(kind.forward, module) if inspect.ismethod(own) else kind.forward
