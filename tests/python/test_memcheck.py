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

QUANTISED = """
from quantised import check_product, operands
for kind in {kinds}:
    for m, n, k in (1, 8, 256), (131, 75, 1120), (300, 200, 544):
        a, w = operands(kind, m, n, k, device="cuda")
        for layout in "plain", "packed", "aiter":
            check_product(a, w, layout=layout)
        if k > 1000:
            check_product(a, w, layout="packed", config="split_k=3")
"""

ATTENTION = """
from attending import check_attention, int32, normal, paged, qkv
seq, dim = {sizes}
q, k, v = qkv("cuda", batch=3, heads=(6, 2), seq=seq, dim=dim)
check_attention(q, k, v, causal=True)
check_attention(q, k, v, bias=normal(*seq, device="cuda"), window=50, split_kv=3)
lengths = int32([-5, 77, 2**31 - 1], "cuda")
check_attention(q, k, v, kv_lens=lengths)
k, v, table = paged(k, v, 16)
table[:, 1], table[:, 2] = -7, 2**31 - 1
check_attention(q, k.nan_to_num(), v.nan_to_num(), kv_lens=lengths, page_table=table)
"""

RAGGED = """
from steps import check_step, int32, kw, latent_step, step
check_step(latent_step("cuda", [(1, 900), (2, 17)], 128))
for page_size in None, 16:
    call = step("cuda", [(1, 900), (70, 70), (2, 17)], page_size=page_size, pad=1)
    call |= {name: call[name].clone() for name in "kv"}
    check_step(call, schedule=kw.attention_schedule(**call, return_lse=True))
    garbage = int32([7, -(2**31), 2**31 - 1, 2], "cuda")
    call["cu_seqlens_q"] = garbage
    if page_size:
        call["kv_lens"], call["page_table"][:, :4] = garbage[1:].clone(), garbage
    else:
        call["cu_seqlens_k"] = garbage
    kw.varlen_attention(**call, return_lse=True)[0].cpu()
"""

# The same run must be able to fail: here the problem claims more rows than the output has.
OVERRUN = """
from c_api import Plan
from tensors import normal, torch
a, w, d = normal(512, 64, device="cuda"), normal(64, 64, device="cuda"), normal(500, 64, device="cuda")
Plan("gemm m=512 n=64 k=64", "cuda", "family=staged").run_gemm(a, w, d)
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


def assert_clean(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "ERROR SUMMARY: 0 errors" in done.stdout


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
    assert_clean(memcheck(PRODUCTS.format(configs=configs)))


@pytest.mark.parametrize(
    "kinds", [["fp8_tensor", "fp8_row", "fp8_block", "i8_row"], ["mxfp8_16", "bf16_mxfp4", "mxfp8_mxfp4", "mxfp4"]]
)
def test_quantised_kernels_pass_memcheck(gpu, kinds):
    assert_clean(memcheck(QUANTISED.format(kinds=kinds)))


@pytest.mark.parametrize("sizes", [((1, 333), 128), ((131, 333), 128), ((19, 101), 41)])
def test_attention_passes_memcheck(gpu, sizes):
    assert_clean(memcheck(ATTENTION.format(sizes=sizes)))


def test_ragged_attention_passes_memcheck(gpu):
    assert_clean(memcheck(RAGGED))


def test_memcheck_sees_our_kernels(gpu):
    assert "Invalid __global__ write" in memcheck(OVERRUN).stdout
