"""Graphs, streams and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from tensors import assert_right, normal, torch

import kernwright as kw


@pytest.mark.parametrize(("k", "config"), [(512, None), (509, None), (2048, "split_k=4 reduce=workspace")])
def test_a_call_can_be_captured_after_one_warm_up(gpu, k, config):
    a, w = normal(48, k, device=gpu), normal(640, k, device=gpu)
    kw.gemm(a, w, config=config)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kw.gemm(a, w, config=config)
    for _ in range(3):
        a.normal_()
        graph.replay()
        assert_right(out, a, w)


@pytest.mark.parametrize("family", ["specialised", "skinny", "staged"])
def test_each_kernel_of_a_chain_sees_the_result_before_it(gpu, family):
    """Kernels start early, so this fails if one reads or writes before it waits. Both operands are results in turn."""
    order = torch.randperm(1024, device=gpu)
    shuffle = torch.eye(1024, device=gpu, dtype=torch.bfloat16)[order]
    start = normal(1024, 1024, device=gpu)
    x, y = start.clone(), torch.empty_like(start)

    def chain():
        for _ in range(20):
            kw.gemm(x, shuffle, out=y, config=f"family={family}")
            kw.gemm(shuffle, y, out=x, config=f"family={family}")

    chain()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain()
    graph.replay()
    for _ in range(40):
        start = start[:, order].T[order]
    assert torch.equal(x, start)


def test_threads_may_call_at_once(device):
    operands = [(normal(16 + 8 * (i % 3), 256, device=device), normal(64, 256, device=device)) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: kw.gemm(*pair), operands))
    for result, pair in zip(results, operands, strict=True):
        assert_right(result, *pair)
