"""Times `kernwright.pack_weight` on the linear layers of Llama 3 8B in each format, and measures its temporaries."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import kernwright as kw

_BLOCK = [(4096, 4096), (1024, 4096), (1024, 4096), (4096, 4096), (14336, 4096), (14336, 4096), (4096, 14336)]
_BLOCKS = 32
_VOCABULARY = [(128256, 4096)] * 2  # The embedding counts too, to make 8 billion weights.

Packing = Callable[[], kw.PackedWeight]


def _bytes(n: int, k: int, device: str, low: int = 0, high: int = 256) -> Tensor:
    return torch.randint(low, high, (n, k), dtype=torch.uint8, device=device)


def _bf16(n: int, k: int, device: str) -> Packing:
    return partial(kw.pack_weight, _bytes(n, 2 * k, device).view(torch.bfloat16))


def _e4m3(n: int, k: int, device: str, *, shuffled: bool = False) -> Packing:
    codes = _bytes(n, k, device).view(torch.float8_e4m3fn)
    return partial(kw.pack_weight, kw.aiter_weight(codes) if shuffled else codes, torch.rand(n, 1, device=device))


def _mxfp4(n: int, k: int, device: str) -> Packing:
    return partial(kw.pack_weight, _bytes(n, k // 2, device), _bytes(n, k // 32, device, 120, 130))


def _nvfp4(n: int, k: int, device: str) -> Packing:
    scales = _bytes(n, k // 16, device, 0, 127).view(torch.float8_e4m3fn)
    return partial(kw.pack_weight, _bytes(n, k // 2, device), scales, global_scale=0.01)


def _int4(n: int, k: int, device: str, *, reordered: bool = False) -> Packing:
    options: dict[str, Any] = {"zeros": _bytes(n, k // 128, device, 0, 16)}
    if reordered:
        options["group_index"] = torch.randperm(k, device=device) // 128
    return partial(kw.pack_weight, _bytes(n, k // 2, device), torch.rand(n, k // 128, device=device).half(), **options)


FORMATS: dict[str, Callable[[int, int, str], Packing]] = {
    "bf16": _bf16,
    "e4m3": _e4m3,
    "e4m3_aiter": partial(_e4m3, shuffled=True),
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
    "int4": _int4,
    "int4_reordered": partial(_int4, reordered=True),
}


def measure(format: str, shapes: list[tuple[int, int]]) -> tuple[float, int]:
    """The seconds for all the matrices, and the most bytes that any needed beyond its source and its result."""
    packings = {shape: FORMATS[format](*shape, "cuda") for shape in set(shapes)}
    torch.cuda.synchronize()
    start, most = time.perf_counter(), 0
    for shape in shapes:
        torch.cuda.reset_peak_memory_stats()
        packed = packings[shape]()
        most = max(most, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
        del packed
    torch.cuda.synchronize()
    return time.perf_counter() - start, most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    formats, shapes = parser.parse_args().formats, _BLOCK * _BLOCKS + _VOCABULARY
    if not torch.cuda.is_available():
        parser.error("there is no GPU. Run this on a Hopper machine.")
    weights = sum(n * k for n, k in shapes)
    print(f"{weights / 1e9:.2f} billion weights in {len(shapes)} matrices, on {torch.cuda.get_device_name()}")
    print(f"{'format':<16}{'seconds':>8}{'temporaries, MiB':>18}")
    for format in formats:
        seconds, most = measure(format, shapes)
        print(f"{format:<16}{seconds:>8.2f}{most / 2**20:>18.0f}", flush=True)


if __name__ == "__main__":
    main()
