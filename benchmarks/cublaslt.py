"""The algorithms that cuBLASLt suggests for a GEMM, through ctypes. The numbers are those of cublasLt.h."""

import ctypes
import functools
import weakref
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch
from operands import Gemm

_SUGGESTIONS = 16
_WORKSPACE_BYTES = 128 * 2**20

_TYPES = {torch.float32: 0, torch.bfloat16: 14, torch.float8_e4m3fn: 28}
_COMPUTE_F32 = 68
_TRANSPOSE_FIRST = 3
_MAX_WORKSPACE = 1
_SCALE_POINTERS = (17, 18)  # These and the modes are of the first operand, and of the second.
_SCALE_MODES = (31, 32)
_MODES_OF_KIND = {"fp8_row": (3, 3), "fp8_block": (5, 4)}


class _Suggestion(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("status", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    """The copy that PyTorch has loaded, so that both peers are of one version."""
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    name = f"libcublasLt.so.{str(torch.version.cuda).partition('.')[0]}"
    library = ctypes.CDLL(next((path for path in mapped if name in path), name))
    library.cublasLtGetVersion.restype = c_size_t
    return library


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cublasLt{function}")(*arguments):
        raise RuntimeError(f"cublasLt{function} gave the status {status}")


@functools.cache
def _handle_and_workspace() -> tuple[c_void_p, torch.Tensor]:
    workspace, handle = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda"), c_void_p()
    _call("Create", byref(handle))
    return handle, workspace


def version() -> str:
    number = _library().cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


class Operation:
    """cuBLASLt is column-major, so it is asked for the transposed result, and W is its first operand."""

    def __init__(self, kind: str, operands: Gemm) -> None:
        self._operation = self._create("MatmulDesc", _COMPUTE_F32, _TYPES[torch.float32])
        self._set(_TRANSPOSE_FIRST, c_int(1))
        for index, scale in enumerate((operands.w_scale, operands.a_scale)):
            if scale is not None:
                self._set(_SCALE_POINTERS[index], c_void_p(scale.data_ptr()))
                self._set(_SCALE_MODES[index], c_int(_MODES_OF_KIND[kind][index]))
        self._w, self._a, self._out = map(self._layout_of, (operands.w, operands.a, operands.out))
        self.suggestions = self._suggest()

    def run(self, suggestion: _Suggestion, operands: Gemm) -> torch.Tensor:
        handle, workspace = _handle_and_workspace()
        w, a, out, scratch = (c_void_p(of.data_ptr()) for of in (operands.w, operands.a, operands.out, workspace))
        product = (byref(c_float(1)), w, self._w, a, self._a)
        result = (byref(c_float(0)), out, self._out, out, self._out)
        means = (byref(suggestion), scratch, c_size_t(_WORKSPACE_BYTES))  # A suggestion starts with its algorithm.
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        _call("Matmul", handle, self._operation, *product, *result, *means, stream)
        return operands.out

    def _create(self, type_name: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        _call(f"{type_name}Create", byref(created), *arguments)
        weakref.finalize(self, _call, f"{type_name}Destroy", created)
        return created

    def _set(self, attribute: int, value: c_int | c_void_p) -> None:
        _call("MatmulDescSetAttribute", self._operation, attribute, byref(value), c_size_t(ctypes.sizeof(value)))

    def _layout_of(self, tensor: torch.Tensor) -> c_void_p:
        rows, columns = tensor.shape
        return self._create("MatrixLayout", _TYPES[tensor.dtype], c_uint64(columns), c_uint64(rows), c_int64(columns))

    def _suggest(self) -> list[_Suggestion]:
        preference, limit = self._create("MatmulPreference"), c_uint64(_WORKSPACE_BYTES)
        _call("MatmulPreferenceSetAttribute", preference, _MAX_WORKSPACE, byref(limit), c_size_t(ctypes.sizeof(limit)))
        found, count = (_Suggestion * _SUGGESTIONS)(), c_int()
        problem = (self._operation, self._w, self._a, self._out, self._out)
        handle, _ = _handle_and_workspace()
        _call("MatmulAlgoGetHeuristic", handle, *problem, preference, _SUGGESTIONS, found, byref(count))
        if count.value == 0:
            raise RuntimeError("cuBLASLt suggests no algorithm")
        return list(found[: count.value])
