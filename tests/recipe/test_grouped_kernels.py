"""The kernels of grouped GEMMs and of layers of experts, through the commands."""

import json
import re

import pytest
from program import NO_GPU, refusal, rows

QWEN = "experts=128 top_k=8 hidden=2048 inner=768"
GATED = "gemm m=512 n=28672 k=4096 activation=swiglu"
BLOCKS = "w=e4m3 scale=block128"


def explained(problem, *more):
    return rows("explain", problem, *more, env=NO_GPU)[0]


def plan_of(problem, folder, *more, env=NO_GPU):
    [row] = rows("compile", problem, "--out", folder, *more, env=env)
    assert row["spills"] == 0
    return json.loads((folder / "plan.json").read_text())


@pytest.mark.parametrize(("operation", "samples"), [("grouped", 60), ("moe", 24)])
def test_a_sweep_finds_no_fault(operation, samples):
    verdicts = [row["verdict"] for row in rows("sweep", operation, "--samples", samples, "--target", "sm_90a")]
    assert "FAIL" not in verdicts
    assert verdicts.count("PASS") > 0.7 * samples


@pytest.mark.parametrize(
    "problem",
    [
        "gemm m=65536 n=4096 k=7168 groups=256 a=e4m3 scale=block128 activation=swiglu",
        f"moe tokens=8192 experts=256 top_k=8 hidden=7168 inner=2048 {BLOCKS}",
        f"moe tokens=1 experts=256 top_k=8 hidden=7168 inner=2048 {BLOCKS}",
    ],
)
def test_the_last_expert_of_weights_past_32_bits_is_reached_without_overflow(problem):
    [report] = rows("verify", problem, "--target", "sm_90a")
    assert (report["verdict"], report["findings"]) == ("PASS", [])


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        ("moe tokens=1100 experts=600 top_k=8 hidden=16 inner=8", "tile=96x128x64"),  # The sort takes two rounds.
        ("moe tokens=3 experts=12 top_k=37 hidden=4200 inner=16 w=i8 scale=row preshuffled=1", "tile=8x128x128"),
    ],
)
def test_sizes_past_the_witnesses_are_right_in_full(problem, config):
    [report] = rows("verify", problem, "--config", config, "--target", "sm_90a", "--full")
    assert (report["verdict"], report["findings"]) == ("PASS", [])


@pytest.mark.parametrize(
    ("problem", "launches"),
    [
        ("gemm m=16 n=28672 k=4096 activation=swiglu", 1),
        ("gemm m=128 n=1536 k=2048 groups=128", 2),
        (f"moe tokens=1 {QWEN}", 3),
        (f"moe tokens=16 {QWEN}", 4),
        (f"moe tokens=8192 {QWEN} {BLOCKS}", 5),
    ],
)
def test_launches_are_few_and_overlap(compiler, tmp_path, problem, launches):
    plan = plan_of(problem, tmp_path)
    assert [launch["dependent_launch"] for launch in plan["launches"]] == [True] * launches


@pytest.mark.parametrize("keys", ["", "a=e4m3 scale=row", "a=e4m3 scale=row fast_accum=1"])
def test_a_gate_takes_the_dense_kernel_and_costs_little(compiler, tmp_path, keys):
    for m in (1, 32, 64, 600, 8192):
        dense = f"gemm m={m} n=28672 k=4096 {keys}"
        plain, gated = (rows("candidates", line, env=NO_GPU)[0] for line in (dense, f"{dense} activation=swiglu"))
        assert "family=specialised" in gated["config"]
        assert gated["estimated_us"] < 1.05 * plain["estimated_us"]
    assert len(plan_of(f"{dense} activation=swiglu", tmp_path)["launches"]) == 1


@pytest.mark.parametrize("keys", ["w=e4m3 scale=row", BLOCKS, "w=int4"])
def test_the_best_of_the_tall_tiles_do_not_spill(compiler, tmp_path, keys):
    problem = f"moe tokens=2048 {QWEN} {keys}"
    proposed = [row["config"] for row in rows("candidates", problem, env=NO_GPU) if not row["rejected"]]
    tall = [config for config in proposed if re.search("family=skinny tile=(128|160)x", config)]
    assert tall
    for config in tall[:3]:
        plan_of(problem, tmp_path, "--config", config)


def test_the_workspace_is_the_activations_the_results_and_the_routes():
    routes = 8192 * 8
    needed = rows("candidates", f"moe tokens=8192 {QWEN}", env=NO_GPU)[0]["workspace_bytes"]
    assert 0 < needed - routes * 2 * (768 + 2048) <= routes * 9


def test_above_the_limit_the_chunks_are_as_large_as_fit():
    limit = 40 << 20
    limited = NO_GPU | {"KERNWRIGHT_MAX_WORKSPACE_BYTES": str(limit)}
    best = rows("candidates", f"moe tokens=8192 {QWEN}", env=limited)[0]
    assert 0.99 * limit < best["workspace_bytes"] <= limit
    assert "chunk=" in best["config"]
    assert "the limit is 40.0 MiB" in refusal("explain", f"moe tokens=8192 {QWEN}", "--config", "chunk=0", env=limited)


def test_tiles_grow_with_the_rows_of_an_expert():
    def height(tokens):
        return int(explained(f"moe tokens={tokens} {QWEN}")["config"].split("tile=")[1].split("x")[0])

    assert height(16) <= 16 <= height(128) <= 64 <= height(1024) <= height(8192)


@pytest.mark.parametrize(
    ("problem", "more", "cause"),
    [
        (f"moe tokens=16 {QWEN}", ("--config", "split_k=2"), "Leave the other keys out"),
        (f"moe tokens=16 {QWEN}", ("--config", "tile=16x64x64 waves=1x4"), "with gates in one half of W"),
        (f"moe tokens=16 {QWEN}", ("--config", "family=specialised"), "needs block scales"),
        ("gemm m=16 n=64 k=64 groups=2", ("--config", "chunk=4"), "Leave the other keys out"),
        (GATED, ("--config", "family=specialised split_k=2"), "Leave the other keys out"),
        (GATED, ("--config", "family=specialised tile=128x104x64"), "with gates in one half of W, the tile's N"),
        (GATED, ("--config", "family=specialised cluster=3x1"), "with gates in one half of W, the cluster's M"),
        ("gemm m=16 n=64 k=64", ("--config", "widths=2"), "no use for widths"),
    ],
)
def test_what_cannot_be_built_is_explained(problem, more, cause):
    assert cause in refusal("explain", problem, *more, env=NO_GPU)
