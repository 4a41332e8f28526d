"""The C API of include/kernwright/kernwright.h, through ctypes."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

EMULATOR = -1
HEADER_BYTES = 128  # Before each matrix of packed weights.


class Unsupported(ValueError):
    """A sensible request that no kernel can serve. The caller may fall back to something else."""


class _Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_int),
        ("target", c_char_p),
        ("config", c_char_p),
        ("tables", c_char_p),
        ("max_workspace_bytes", POINTER(c_size_t)),
    )


def find_library() -> str:
    if chosen := os.environ.get("KERNWRIGHT_LIBRARY"):
        return chosen
    package = Path(__file__).resolve().parent
    places = [package / "libkernwright.so", package.parents[1] / "build" / "libkernwright.so"]
    for place in places:
        if place.exists():
            return str(place)
    raise OSError(
        f"there is no library at {places[0]} or {places[1]}. "
        "Build it with ./run --version, or set KERNWRIGHT_LIBRARY to the path of libkernwright.so."
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(find_library())
    library.kw_prepare_layer.argtypes = (c_char_p, POINTER(_Options), POINTER(c_void_p))
    library.kw_prepare_sizes.argtypes = (c_void_p, c_char_p, POINTER(c_size_t))
    library.kw_resize.argtypes = (c_void_p, c_char_p, POINTER(c_void_p))
    library.kw_packed_bytes.argtypes = (c_char_p, c_char_p, POINTER(c_size_t))
    library.kw_destroy.argtypes = (c_void_p,)
    library.kw_destroy.restype = None
    library.kw_last_error.restype = c_char_p
    library.kw_version.restype = c_char_p
    return library


def _check(status: int) -> None:
    if status != 0:
        kind = {1: ValueError, 2: Unsupported}.get(status, RuntimeError)
        raise kind(_library().kw_last_error().decode(errors="replace"))


def _encoded(name: str, text: str | None) -> bytes | None:
    if text is None:
        return None
    if "\0" in text:
        raise ValueError(f"{name} is {text!r}, which holds a zero byte. Remove it.")
    return text.encode()


def version() -> str:
    """The version of the native library."""
    return str(_library().kw_version().decode())


def target_name(target: str | None) -> str:
    """Without the features that may follow a colon, which no layout depends on."""
    return "sm_90a" if target is None else target.partition(":")[0]


def packed_bytes(problem: str, target: str | None) -> int:
    size = c_size_t()
    _check(_library().kw_packed_bytes(problem.encode(), _encoded("target", target), byref(size)))
    return size.value


def packed_header(problem: str, target: str | None) -> bytes:
    header = ctypes.create_string_buffer(HEADER_BYTES)
    _check(_library().kw_packed_header(problem.encode(), _encoded("target", target), header))
    return header.raw


class Plan:
    """A prepared problem: its kernel is chosen, verified and loaded. A layer's plan serves other sizes too."""

    def __init__(self, make: Callable[[Any], int]) -> None:
        library = _library()
        self.handle = c_void_p()
        _check(make(byref(self.handle)))
        weakref.finalize(self, library.kw_destroy, self.handle).atexit = False  # Other threads may still run it.

    @classmethod
    def of_layer(
        cls, problem: str, device: int, target: str | None, config: str | None, max_workspace_bytes: int | None = None
    ) -> Plan:
        options = _Options(ctypes.sizeof(_Options), device, _encoded("target", target), _encoded("config", config))
        if max_workspace_bytes is not None:
            options.max_workspace_bytes = ctypes.pointer(c_size_t(max_workspace_bytes))
        return cls(functools.partial(_library().kw_prepare_layer, problem.encode(), byref(options)))

    def resized(self, sizes: str) -> Plan:
        return Plan(functools.partial(_library().kw_resize, self.handle, sizes.encode()))

    def prepare_sizes(self, most: str) -> int:
        """Gives the most bytes of workspace that a size up to `most` needs."""
        size = c_size_t()
        _check(_library().kw_prepare_sizes(self.handle, most.encode(), byref(size)))
        return size.value
