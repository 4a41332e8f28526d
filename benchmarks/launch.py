"""The host's time for one call from Python.

Without a GPU it runs on the mock driver of the tests' build. That leaves out the driver, the GPU's allocator and the
look-up of the stream, and so shows only what Kernwright adds to them.
"""

import time
from collections.abc import Callable
from statistics import median
from unittest import mock

import torch
from program import use_the_mock_driver

import kernwright as kw

CALLS = 200  # Few enough for the driver's queue, so that no call waits for the GPU.


def microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(101):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    return median(times)


def zero(_: object) -> int:
    return 0


def use_the_mock() -> None:
    use_the_mock_driver()
    for module in ("_gemm", "_attention"):
        mock.patch(f"kernwright.{module}.device_of", zero).start()
    mock.patch("kernwright._launch.stream_finder", return_value=int).start()


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        use_the_mock()
    a, w, out = (torch.ones(shape, device=device).bfloat16() for shape in ((16, 256), (256, 256), (16, 256)))
    (codes, scales), (w_codes, w_scales) = kw.quantise(a, "e4m3"), kw.quantise(w, "e4m3")
    q, k = torch.ones(1, 8, 1, 64, device=device).bfloat16(), torch.ones(1, 2, 64, 64, device=device).bfloat16()
    calls: dict[str, Callable[[], object]] = {
        "gemm": lambda: kw.gemm(a, w),
        "gemm with out": lambda: kw.gemm(a, w, out=out),
        "gemm with scales": lambda: kw.gemm(codes, w_codes, a_scale=scales, w_scale=w_scales),
        "attention": lambda: kw.attention(q, k, k),
    }
    print(torch.cuda.get_device_name() if device == "cuda" else "a mock driver")
    for name, call in calls.items():
        print(f"{name}: {microseconds(call):.1f} us")


if __name__ == "__main__":
    main()
