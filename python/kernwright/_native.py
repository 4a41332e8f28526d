"""The launch path in the library: src/python/launch.cpp."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_void_p, py_object
from typing import TYPE_CHECKING, Any, NamedTuple

from kernwright._library import Plan, Unsupported, find_library
from kernwright._trace import Step

if TYPE_CHECKING:
    from torch import Tensor

    Launch = Callable[..., tuple[Tensor, ...] | None]


class _Description(ctypes.Structure):
    _fields_ = (
        ("held", py_object),
        ("plan", c_void_p),
        ("steps", POINTER(c_int64)),
        ("step_count", c_size_t),
        *((name, c_char_p) for name in ("tensors", "scalars", "sizes", "results")),
        ("allocators", py_object),
        ("schedule_length", c_int64),
        ("only_schedules", c_bool),
    )


@functools.cache
def _library() -> ctypes.PyDLL:
    library = ctypes.PyDLL(find_library())
    library.kw_python_launcher.argtypes = (py_object,) * 3
    library.kw_python_admit.argtypes = (py_object, py_object, POINTER(_Description))
    library.kw_python_observe.argtypes = (py_object,)
    library.kw_python_launcher.restype = library.kw_python_admit.restype = library.kw_python_observe.restype = py_object
    return library


@functools.cache
def launcher() -> Launch:
    """`launch(options, scalars, *tensors)`, where the last tensor is the caller's output or None.

    It gives the results that it allocated, or None if `admit` has not had such a call. It knows `options` by identity.
    """
    import torch

    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        raise RuntimeError(
            f"PyTorch is {torch.__version__}, which lacks DLPack's C exchange API. Install 2.10 or later."
        )
    launch: Launch = _library().kw_python_launcher(torch.Tensor, None, (ValueError, Unsupported, RuntimeError))
    return launch


def admit(
    options: object,
    tensors: tuple[Tensor | None, ...],
    plan: Plan,
    steps: Sequence[Step],
    names: Sequence[str],
    allocators: tuple[Callable[..., Tensor], ...],
    scheduling: tuple[int, bool],
) -> None:
    """`names` are the four texts of the library's `Description`, and `scheduling` its last two members."""
    held = (plan, options, allocators, *map(type, tensors))
    numbers = (c_int64 * (3 * len(steps)))(*(number for step in steps for number in step))
    description = _Description(held, plan.handle, numbers, len(steps), *map(str.encode, names), allocators, *scheduling)
    _library().kw_python_admit(options, tensors, description)


class Launched(NamedTuple):
    plan: Plan  # Of the layer.
    sizes: str

    @property
    def is_gemm(self) -> bool:
        """A grouped one counts, and so does a layer of experts."""
        return self.sizes.startswith("m=") or "stride_gate_up=" in self.sizes


@contextlib.contextmanager
def launches() -> Iterator[list[Launched]]:
    """Lists what this thread launches meanwhile."""
    launcher()
    listed: list[Launched] = []

    def note(held: tuple[Any, ...], sizes: str) -> None:
        listed.append(Launched(held[0], sizes))
        if outer is not None:
            outer(held, sizes)

    outer = _library().kw_python_observe(note)
    try:
        yield listed
    finally:
        _library().kw_python_observe(outer)
