"""Inputs that have broken other kernel libraries."""

import ctypes

import pytest
from c_api import Plan
from program import rows
from tensors import BF16, F16, F32, assert_right, check, embedded, normal, poisoned, torch

import kernwright as kw

FAMILIES = ["family=specialised", "family=skinny", "family=staged"]
PAST_2_31 = "gemm m=175000 n=256 k=12288"


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layout", ["", "trans_a=1", "lda=12289"])
def test_offsets_past_2_to_the_31_pass_on_the_corner_blocks(family, layout):
    limit = {"KERNWRIGHT_MAX_WORKSPACE_BYTES": str(8 << 30)}
    [row] = rows("verify", f"{PAST_2_31} {layout}", "--config", family, env=limit)
    assert row["verdict"] == "PASS"


@pytest.mark.parametrize("family", FAMILIES)
def test_offsets_past_2_to_the_31_give_every_row_right(gpu, family):
    a, w = torch.randn(175000, 12288, device=gpu, dtype=BF16), normal(256, 12288, device=gpu)
    out = kw.gemm(a, w, out=poisoned(175000, 256, device=gpu), config=family)
    for first in range(0, 175000, 25000):
        assert_right(out[first : first + 25000], a[first : first + 25000], w)


@pytest.mark.parametrize("layout", ["ldw=12289", "trans_w=1 ldw=175001", "a=i8 trans_w=1"])
def test_loader_warps_reach_past_2_to_the_31(layout):
    [row] = rows("verify", f"gemm m=8 n=175000 k=12288 {layout}", "--config", "family=skinny copy=registers")
    assert row["verdict"] == "PASS"


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("pad", "offset"), [(4, 4), (2, 2), (3, 1)])
@pytest.mark.parametrize("tile", ["24x40x192 split_k=2", "8x136x64 persistent=1 split_k=1"])
def test_loader_warps_read_16_bit_weights_of_any_pitch_in_place(device, transposed, pad, offset, tile):
    a = normal(2, 19, 456, device=device)
    w = embedded(normal(2, 300, 456, device=device), transposed=transposed, pad=pad, offset=offset)
    assert_right(kw.gemm(a, w, config=f"family=skinny tile={tile}", max_workspace_bytes=0), a, w)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_past_the_grid_limit_of_65535(gpu, family):
    check(normal(65536 + 3, 1, 64, device=gpu), normal(65536 + 3, 32, 64, device=gpu), config=family)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_past_the_grid_limit_passes_on_the_corner_blocks(family):
    assert rows("verify", "gemm m=1 n=32 k=64 batch=65539", "--config", family)[0]["verdict"] == "PASS"


@pytest.mark.parametrize(
    ("a_shape", "w_shape"), [((0, 8), (4, 8)), ((4, 8), (0, 8)), ((0, 3, 8), (4, 8)), ((0, 0), (0, 0))]
)
def test_an_empty_size_gives_an_empty_output(device, a_shape, w_shape):
    result = kw.gemm(normal(*a_shape, device=device), normal(*w_shape, device=device))
    assert result.shape == (*a_shape[:-1], w_shape[0])


def test_k_of_zero_gives_the_epilogue_of_zero(device):
    a, w, bias, c = (normal(*shape, device=device) for shape in ((5, 0), (7, 0), (7,), (5, 7)))
    assert (kw.gemm(a, w, out=poisoned(5, 7, device=device)) == 0).all()
    check(a, w, bias=bias, c=c, beta=2.0, activation="relu")


@pytest.mark.parametrize("family", FAMILIES)
def test_an_odd_pitch_gives_the_exact_product(device, family):
    a = torch.arange(6, device=device).view(2, 3).to(F16)
    w = torch.arange(12, device=device).view(4, 3).to(F16)
    assert kw.gemm(a, w, config=family).tolist() == [[5, 14, 23, 32], [14, 50, 86, 122]]


def split_plan(device, family):
    plan = Plan("gemm m=64 n=256 k=5120", device, f"{family} split_k=13")
    assert plan.workspace_bytes >= 13 * 64 * 256 * ctypes.sizeof(ctypes.c_float)
    a, w = normal(64, 5120, device=device), normal(256, 5120, device=device)

    def run(out, workspace):
        plan.run_gemm(a, w, out, workspace)
        return out

    def buffers(fill):
        return poisoned(64, 256, device=device), torch.full(
            (plan.workspace_bytes,), fill, device=device, dtype=torch.uint8
        )

    clean = run(*buffers(0))
    assert_right(clean, a, w)
    return run, buffers, clean


@pytest.mark.parametrize("family", FAMILIES)
def test_a_dirty_workspace_changes_no_bit(device, family):
    run, buffers, clean = split_plan(device, family)
    for fill in (2, 255):
        assert torch.equal(run(*buffers(fill)), clean)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_split_replays_from_graphs_on_two_streams(gpu, family):
    run, buffers, clean = split_plan(gpu, family)
    lanes = [(torch.cuda.Stream(), torch.cuda.CUDAGraph(), *buffers(2)) for _ in range(2)]
    for _, graph, out, workspace in lanes:
        with torch.cuda.graph(graph):
            run(out, workspace)
    for _ in range(4):
        for stream, graph, out, _ in lanes:
            with torch.cuda.stream(stream):
                out.fill_(torch.nan)
                graph.replay()
        torch.cuda.synchronize()
        assert all(torch.equal(out, clean) for _, _, out, _ in lanes)


@pytest.mark.parametrize(
    "config", ["family=specialised", "family=skinny", "family=skinny reduce=workspace", "family=staged"]
)
def test_partial_sums_are_rounded_once(device, config):
    """On small integers every f32 partial sum is exact, while one in bf16 would not be."""
    n = 4096 if device == "cuda" else 64
    a, w = (torch.randint(-3, 5, (rows, 14336), device=device).to(BF16) for rows in (64, n))
    exact = (a.double() @ w.double().T).to(F32)
    assert torch.equal(kw.gemm(a, w, config=f"{config} split_k=4"), exact.to(BF16))
