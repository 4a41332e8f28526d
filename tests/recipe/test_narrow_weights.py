"""The plans of int4, NVFP4 and decoded 8-bit weights."""

import json

import pytest
from program import NO_GPU, rows

LAYER = "n=6144 k=4096"


@pytest.mark.parametrize("m", [1, 2048])
@pytest.mark.parametrize(
    "types",
    [
        *("w=int4 zeros=1", "a=f16 w=nvfp4", "a=bf16 w=i8 scale=group", "a=e4m3 scale=row preshuffled=aiter"),
        *(f"a=bf16 w=mxfp4 preshuffled={layout}" for layout in ("0", "1", "aiter shuffle_w_scale=aiter")),
        "a=bf16 w=e4m3 scale=row preshuffled=aiter",
    ],
)
def test_weights_are_not_converted_in_each_call(m, types):
    [row] = rows("explain", f"gemm m={m} {LAYER} {types}", "--config", "split_k=1", env=NO_GPU)
    assert row["workspace_bytes"] == 0


@pytest.mark.parametrize("m", [16, 2048])
@pytest.mark.parametrize(
    "types",
    [
        "a=mxfp4 preshuffled=aiter shuffle_a_scale=aiter shuffle_w_scale=aiter",
        "a=mxfp8 w=mxfp4",
        "a=mxfp8 w=mxfp4 preshuffled=1 trans_a=1",
        "a=mxfp8 mx_block=16",
    ],
)
def test_with_mx_activations_only_those_are(m, types):
    [row] = rows("explain", f"gemm m={m} {LAYER} {types}", "--config", "split_k=1", env=NO_GPU)
    assert row["workspace_bytes"] == 2 * m * 4096


def test_another_launcher_finds_the_order_of_columns_at_the_end_of_the_weights(compiler, tmp_path):
    rows("compile", "gemm m=16 n=256 k=512 w=int4 reordered=1", "--out", tmp_path, env=NO_GPU)
    gather = json.loads((tmp_path / "plan.json").read_text())["launches"][0]
    [order] = [argument for argument in gather["arguments"] if argument.get("tensor") == "w"]
    header, codes, scales = 128, 256 * 512 // 2, 256 * 4 * 2
    assert order["tensor_offset"] == header + codes + scales


def test_each_matrix_of_experts_has_its_order_there_too(compiler, tmp_path):
    layer = "moe tokens=1 experts=4 top_k=2 hidden=512 inner=256 w=int4 reordered=1"
    rows("compile", layer, "--out", tmp_path, env=NO_GPU)
    launches = json.loads((tmp_path / "plan.json").read_text())["launches"]
    for gather, name, weights in ((launches[0], "gate_up", 512 * 512), (launches[2], "down", 512 * 256)):
        [order] = [argument for argument in gather["arguments"] if argument.get("tensor") == name]
        assert order["tensor_offset"] == 128 + weights // 2 + weights // 128 * 2


def test_reordered_weights_with_no_rows_are_packed():
    [report] = rows("verify", "gemm m=3 n=0 k=16 w=int4 zeros=1 reordered=1", "--full")
    assert report["verdict"] == "PASS"
