"""Graphs, streams and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from quantised import assert_product, in_layout, operands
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


@pytest.mark.parametrize("kind", ["fp8_tensor", "fp8_row", "fp8_block", "i8_row", "mxfp8", "bf16_mxfp4", "mxfp4"])
@pytest.mark.parametrize("layout", ["plain", "packed", "aiter"])
def test_a_graph_reads_the_scales_when_it_replays(gpu, kind, layout):
    a, w = operands(kind, 48, 640, 512, device=gpu)
    arguments = in_layout(a, w, layout)
    kw.gemm(**arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kw.gemm(**arguments)
    for _ in range(3):
        a, _ = operands(kind, 48, 640, 512, device=gpu)
        fresh = in_layout(a, w, layout)
        for name in ("a", "a_scale"):
            if fresh[name] is not None:
                arguments[name].data.view(torch.uint8).copy_(fresh[name].data.view(torch.uint8))
        graph.replay()
        assert_product(out, a, w)


@pytest.mark.parametrize("format", ["e4m3", "i8", "mxfp8", "mxfp4"])
def test_quantising_can_be_captured_with_the_product(gpu, format):
    x = normal(48, 512, device=gpu)
    w = kw.pack_weight(*kw.quantise(normal(640, 512, device=gpu), format))

    def layer():
        codes, scales = kw.quantise(x, format)
        return kw.gemm(codes, w, a_scale=scales)

    layer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer()
    x.normal_()
    graph.replay()
    assert torch.equal(out, layer())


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
    pairs = [(normal(16 + 8 * (i % 3), 256, device=device), normal(64, 256, device=device)) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: kw.gemm(*pair), pairs))
    for result, pair in zip(results, pairs, strict=True):
        assert_right(result, *pair)
