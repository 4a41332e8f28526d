"""Each family under compute-sanitizer, on tensors that are allocations of exactly their size."""

import os
import shutil
import subprocess
import sys

import pytest
from program import ROOT

PRODUCTS = """
from tensors import check, normal
for config in {configs}:
    for m, n, k in (1, 8, 256), (131, 200, 520), (257, 75, 197), (1400, 1800, 264):
        a, w = normal(m, k, device="cuda"), normal(n, k, device="cuda")
        check(a, w, config=config)
        bias, c = normal(n, device="cuda"), normal(m, n, device="cuda")
        check(a.T.contiguous().T, w, bias=bias, c=c, beta=1.0, config=config)
"""

# The same run must be able to fail: here the problem claims more rows than the output has.
OVERRUN = """
from kernwright._library import Plan
from tensors import normal, torch
a, w, d = normal(512, 64, device="cuda"), normal(64, 64, device="cuda"), normal(500, 64, device="cuda")
Plan("gemm m=512 n=64 k=64", 0, None, "family=staged").run([a.data_ptr(), w.data_ptr(), 0, 0, d.data_ptr(), 0], 1, 0, 0)
torch.cuda.synchronize()
"""


def memcheck(script):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    settings = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'tests'}"}
    tool = ["compute-sanitizer", "--error-exitcode=9", "--padding=512", "--kernel-name=kns=kernwright"]
    return subprocess.run(
        [*tool, sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "configs",
    [
        ["", "schedule=defer cluster=2x1", "schedule=pingpong cluster=1x2"],
        ["family=specialised split_k=3 reduce=cluster", "family=specialised split_k=2 reduce=workspace"],
        [f"family=skinny tile=40x88x128 {split}" for split in ("split_k=1", "split_k=4 reduce=cluster", "split_k=9")],
        ["family=staged", "family=staged copy=registers split_k=2"],
    ],
)
def test_kernels_pass_memcheck(gpu, configs):
    done = memcheck(PRODUCTS.format(configs=configs))
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "ERROR SUMMARY: 0 errors" in done.stdout


def test_memcheck_sees_our_kernels(gpu):
    assert "Invalid __global__ write" in memcheck(OVERRUN).stdout
