"""The C API of include/kernwright/kernwright.h, through ctypes."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import weakref
from collections.abc import Sequence
from ctypes import POINTER, addressof, byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

EMULATOR = -1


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


# kw_gemm_arguments and kw_attention_arguments. Packing them takes a tenth of the time that a ctypes structure does.
_GEMM = struct.Struct("N6PN4P")
_ATTENTION = struct.Struct("N10PNP")
_Factors = c_float * 2
_PLAIN_FACTORS = _Factors(1, 0)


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
    library.kw_prepare.argtypes = (c_char_p, POINTER(_Options), POINTER(c_void_p))
    library.kw_workspace_bytes.argtypes = (c_void_p, POINTER(c_size_t))
    library.kw_packed_bytes.argtypes = (c_char_p, c_char_p, POINTER(c_size_t))
    library.kw_pack_weight.argtypes = (c_char_p, c_char_p, c_void_p, c_void_p, c_void_p, c_size_t)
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


def pack(problem: str, target: str | None, w: int, w_scale: int, packed: int, size: int) -> None:
    """The addresses are the host's."""
    _check(_library().kw_pack_weight(problem.encode(), _encoded("target", target), w, w_scale, packed, size))


class Plan:
    """A prepared problem: its kernel is chosen, verified and loaded."""

    def __init__(
        self, problem: str, device: int, target: str | None, config: str | None, max_workspace_bytes: int | None = None
    ) -> None:
        library = _library()
        options = _Options(ctypes.sizeof(_Options), device, _encoded("target", target), _encoded("config", config))
        if max_workspace_bytes is not None:
            options.max_workspace_bytes = ctypes.pointer(c_size_t(max_workspace_bytes))
        self._handle = c_void_p()
        _check(library.kw_prepare(problem.encode(), byref(options), byref(self._handle)))
        weakref.finalize(self, library.kw_destroy, self._handle).atexit = False  # Other threads may still run it.
        size = c_size_t()
        _check(library.kw_workspace_bytes(self._handle, byref(size)))
        self.workspace_bytes = size.value
        # These two have no argtypes, which take time. So an address must be a c_void_p, or None.
        self._run_gemm, self._run_attention = library.kw_run_gemm, library.kw_run_attention

    def run(
        self, addresses: Sequence[int], alpha: float, beta: float, stream: int, scales: Sequence[int] = (0, 0)
    ) -> None:
        """The addresses are those of a, w, c, bias, d and the workspace, and `scales` those of a's and w's scales."""
        factors = _PLAIN_FACTORS if alpha == 1 and beta == 0 else _Factors(alpha, beta)
        first = addressof(factors)
        (a, w, c, bias, d, workspace), (of_a, of_w) = addresses, scales
        packed = _GEMM.pack(_GEMM.size, a, w, c, bias, d, workspace, self.workspace_bytes, first, first + 4, of_a, of_w)
        if status := self._run_gemm(self._handle, packed, c_void_p(stream) if stream else None):
            _check(status)

    def run_attention(self, addresses: Sequence[int], scale: float | None, stream: int) -> None:
        """The addresses are those of q, k, v, score_scale, bias, kv_lens, page_table, o, lse and the workspace."""
        factor = None if scale is None else c_float(scale)
        of_scale = 0 if factor is None else addressof(factor)
        arguments = _ATTENTION.pack(_ATTENTION.size, *addresses, self.workspace_bytes, of_scale)
        if status := self._run_attention(self._handle, arguments, c_void_p(stream) if stream else None):
            _check(status)
