"""Sizes that no table holds: near rows, and the record of misses."""

import os
import subprocess
import sys

import pytest
from program import NO_GPU, ROOT, read_table, rows, run, table_row, write_table

QUICK = NO_GPU | {"KERNWRIGHT_NVRTC": "none", "KERNWRIGHT_NO_SHIPPED_TABLE": "1"}
SKINNY = "family=skinny tile=16x32x256 waves=1x4 stages=4"


def gemm(m, keys=""):
    return f"gemm m={m} n=4096 k=4096 {keys}"


def explained(table, *problems):
    return rows("explain", *problems, "--tables", table, env=QUICK)


def test_a_near_row_serves_a_new_m_with_the_same_binary(tmp_path):
    table = write_table(tmp_path / "table", table_row(gemm(16), SKINNY))
    exact, near, far, other = explained(table, gemm(16), gemm(11), gemm(4000), "gemm m=16 n=4096 k=2048")
    assert [row["source"] for row in (exact, near, far, other)] == ["table", "near", "model", "model"]
    assert near["key"] == exact["key"]
    assert f"{table}:1 holds this layer at other sizes (gemm m=16 " in near["reason"]
    assert "no row of this layer suits" in far["reason"]


@pytest.mark.parametrize(
    ("tuned", "asked"),
    [
        ("a=e4m3 scale=row", "a=e4m3 scale=row quantise=bf16"),
        ("a=bf16 w=mxfp4 preshuffled=1", "w=int4 zeros=1"),
        ("a=bf16 w=mxfp4 preshuffled=1", "a=f16 w=nvfp4"),
    ],
)
def test_a_row_serves_other_types_that_have_its_main_loop(tmp_path, tuned, asked):
    config = "family=skinny tile=16x64x256 waves=1x4 k_groups=2 stages=3 schedule=drain"
    table = write_table(tmp_path / "table", table_row(gemm(16, tuned), config))
    row, near = explained(table, gemm(16, tuned), gemm(16, asked))
    assert (row["source"], near["source"], near["config"]) == ("table", "near", row["config"])


def test_a_row_that_the_model_misjudges_is_trusted_only_nearby(tmp_path):
    [best] = rows("explain", gemm(1024), "--config", "family=staged", env=QUICK)
    table = write_table(tmp_path / "table", table_row(gemm(1024), best["config"], evidence="run"))
    assert [row["source"] for row in explained(table, gemm(1000), gemm(4096))] == ["near", "model"]


def test_a_tuned_layer_needs_fewer_new_binaries_and_gives_up_little_for_that(tmp_path):
    run("tune", *(gemm(2**power) for power in range(14)), "-o", tmp_path / "table", env=QUICK)
    known = {row["key"] for row in read_table(tmp_path / "table")}
    sizes = [gemm(m) for m in range(3, 8192, 97)]
    with_table, without = (explained(table, *sizes) for table in (tmp_path / "table", ""))
    assert len({row["key"] for row in with_table} - known) < len({row["key"] for row in without} - known)
    assert 1 < max(near["us"] / best["us"] for near, best in zip(with_table, without, strict=True)) <= 1.03


def serve(**env):
    script = """
import torch, kernwright as kw
w = torch.ones(24, 32).bfloat16()
for m in (3, 5, 3):
    assert kw.gemm(torch.ones(m, 32).bfloat16(), w, bias=w[:, 0]).eq(33).all()
kw.attention(*torch.ones(3, 1, 2, 4, 16).bfloat16().transpose(2, 3), causal=True)
"""
    env = os.environ | {"PYTHONPATH": str(ROOT / "python")} | {key: str(value) for key, value in env.items()}
    return subprocess.run([sys.executable, "-c", script], env=env, check=True, capture_output=True, text=True)


def test_recorded_misses_are_tomorrows_input(tmp_path):
    serve(KERNWRIGHT_RECORD=tmp_path / "today")
    assert [row["count"] for row in rows("problems", tmp_path / "today")] == [1, 1, 1]
    run("tune", tmp_path / "today", "-o", tmp_path / "table", env=QUICK)
    serve(KERNWRIGHT_RECORD=tmp_path / "tomorrow", KERNWRIGHT_TABLES=tmp_path / "table")
    assert not (tmp_path / "tomorrow").exists()


@pytest.mark.parametrize("name", ["missing/record", "table"])
def test_a_record_that_cannot_be_written_costs_one_warning(tmp_path, name):
    table = write_table(tmp_path / "table", table_row(gemm(16), SKINNY))
    done = run("explain", gemm(1), gemm(2), env=QUICK | {"KERNWRIGHT_RECORD": str(tmp_path / name)})
    [warning] = done.stderr.splitlines()
    assert "KERNWRIGHT_RECORD" in warning
    assert len(read_table(table)) == 1
