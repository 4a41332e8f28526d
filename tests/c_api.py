"""The C API's plans, for tests that choose a workspace's content or a problem's keys themselves."""

import ctypes
import struct

import torch

from kernwright._library import EMULATOR, find_library

library = ctypes.CDLL(find_library())
library.kw_last_error.restype = ctypes.c_char_p


def _check(status):
    assert status == 0, library.kw_last_error().decode()


class Plan:
    """Its structs are those of the first release."""

    def __init__(self, problem, device, config=""):
        self.device, self.handle, size = device, ctypes.c_void_p(), ctypes.c_size_t()
        text, layout = ctypes.create_string_buffer(config.encode()), struct.Struct("Ni4P")
        options = layout.pack(layout.size, EMULATOR if device == "cpu" else 0, 0, ctypes.addressof(text), 0, 0)
        _check(library.kw_prepare(problem.encode(), options, ctypes.byref(self.handle)))
        _check(library.kw_workspace_bytes(self.handle, ctypes.byref(size)))
        self.workspace_bytes = size.value

    def new_workspace(self):
        return torch.empty(self.workspace_bytes, dtype=torch.uint8, device=self.device)

    def _run(self, function, tensors, others):
        layout = struct.Struct(f"N{len(tensors)}PN{others}P")
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        stream = None if self.device == "cpu" else torch.cuda.current_stream().cuda_stream
        arguments = layout.pack(layout.size, *addresses, self.workspace_bytes, *[0] * others)
        _check(function(self.handle, arguments, ctypes.c_void_p(stream)))

    def run_gemm(self, a, w, d, workspace=None):
        self._run(library.kw_run_gemm, (a, w, None, None, d, workspace), 4)

    def run_attention(self, q, k, v, kv_lens, o, lse, workspace):
        self._run(library.kw_run_attention, (q, k, v, None, None, kv_lens, None, o, lse, workspace), 1)


def packed_on_the_host(problem, function, *tensors, target=None):
    """The bytes that `kw_pack_weight` or `kw_pack_int4` makes of tight copies of the tensors."""
    line, name, size = problem.encode(), target and target.encode(), ctypes.c_size_t()
    _check(library.kw_packed_bytes(line, name, ctypes.byref(size)))
    tight = [None if each is None else each.contiguous().view(torch.uint8).cpu() for each in tensors]
    packed = torch.full((size.value,), 0xAA, dtype=torch.uint8)
    addresses = [ctypes.c_void_p(None if each is None else each.data_ptr()) for each in (*tight, packed)]
    _check(getattr(library, function)(line, name, *addresses, size))
    return packed
