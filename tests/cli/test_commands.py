import json
import os
import subprocess
from pathlib import Path

import pytest
from program import NO_GPU, PROGRAM, ROOT, refusal, rows, run

PROBLEM = "gemm m=256 n=4096 k=4096"
AITER = ROOT.parent / "shared" / "inputs" / "aiter" / "gptoss_bf16_untuned_gemm.csv"


@pytest.mark.parametrize(
    ("target", "kib"), [("sm_90a", 227), ("gfx942", 64), ("gfx950", 160), ("gfx1201", 64), ("gfx1250", 320)]
)
def test_info_gives_the_tables_limit_without_a_device(target, kib):
    [report] = rows("info", "--target", target, env=NO_GPU)
    assert (report["target"], report["shared_bytes"], report["workspace_limit"]) == (target, kib << 10, 3 << 29)
    assert report["shared_bytes_source"] == "the target table"


def test_info_gives_the_devices_limit(gpu):
    assert rows("info")[0]["shared_bytes_source"].startswith("device 0")


def test_problems_counts_repeats_across_inputs(tmp_path):
    (tmp_path / "shapes.csv").write_text("M,N,K\n256,4096,4096\n1,2,3\n256,4096,4096\n")
    listed = rows("problems", tmp_path / "shapes.csv", PROBLEM)
    assert [(row["m"], row["a"], row["count"]) for row in listed] == [(256, "bf16", 3), (1, "bf16", 1)]


@pytest.mark.skipif(not AITER.exists(), reason="needs aiter's gptoss_bf16_untuned_gemm.csv")
def test_a_real_aiter_file_tunes_whole(tmp_path):
    stored = rows("tune", AITER, "-o", tmp_path / "t.jsonl", env=NO_GPU)
    assert len({row["problem"] for row in stored}) == 89
    assert all(row["problem"].endswith("bias=1") for row in stored)


def test_a_config_that_does_not_fit_is_rejected_with_both_amounts():
    config = "family=specialised tile=128x256x64 waves=8x1 stages=6 split_k=1 cluster=1x1 schedule=plain"
    [row] = rows("candidates", PROBLEM, "--config", config)
    assert row["rejected"]["code"] == "shared_memory"
    assert row["rejected"]["needed"] == row["shared_bytes"] > 6 * (128 + 256) * 64 * 2
    assert row["rejected"]["limit"] == 232448
    message = refusal("compile", PROBLEM, "--config", config, "--out", os.devnull)
    assert f"{row['shared_bytes']} bytes" in message
    assert "232448 bytes" in message


def test_a_skinny_config_that_only_just_fits_does_without_store_groups():
    config = "family=skinny tile=64x40x128 waves=1x4 stages=8 schedule=plain split_k=2 reduce=cluster"
    [row] = rows("verify", "gemm m=64 n=2560 k=8192", "--config", config)
    assert row["verdict"] == "PASS"


def test_a_workspace_over_the_limit_is_rejected_and_an_automatic_split_avoids_it():
    tight = {"KERNWRIGHT_MAX_WORKSPACE_BYTES": "1000"}
    message = refusal("explain", PROBLEM, "--config", "split_k=16", env=tight)
    assert "KERNWRIGHT_MAX_WORKSPACE_BYTES" in message
    assert rows("explain", "gemm m=255 n=255 k=32767", env=tight)[0]["workspace_bytes"] == 0


@pytest.mark.parametrize("problem", [PROBLEM, "gemm m=3 n=1000 k=1001 bias=1", "gemm m=4097 n=4096 k=512 trans_w=1"])
def test_every_candidate_passes_on_the_emulator(problem):
    verdicts = [row["verdict"] for row in rows("verify", problem, "--all")]
    assert verdicts.count("PASS") >= 20
    assert "FAIL" not in verdicts


@pytest.mark.parametrize("pins", ["waves=3x4", "family=staged waves=1x3", "waves=1x12 stages=8", "stages=40"])
def test_pins_that_no_usual_tile_suits_get_a_tile_that_does(pins):
    [row] = rows("verify", "gemm m=4096 n=4096 k=4096", "--config", pins)
    assert row["verdict"] == "PASS"
    assert set(pins.split()) <= set(row["config"].split())


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        assert subprocess.run([PROGRAM, "problems", PROBLEM], stdout=full, stderr=subprocess.DEVNULL).returncode == 1


def test_compile_writes_all_that_a_launcher_needs(compiler, tmp_path):
    config = "family=skinny split_k=4 reduce=workspace copy=async"
    [row] = rows("compile", "gemm m=16 n=512 k=4095", "--config", config, "--out", tmp_path)
    assert row["spills"] == 0 < row["registers"]
    assert "wgmma" in Path(row["source"]).read_text()
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert plan["workspace_bytes"] >= (16 + 512) * 4096 * 2 + 4 * 16 * 512 * 4
    assert len(plan["launches"]) == 4  # Two repacks, the product, and the sum of the parts.
    for launch in plan["launches"]:
        assert (tmp_path / launch["binary"]).read_bytes().startswith(b"\x7fELF")
        assert all(argument["offset"] < launch["argument_bytes"] for argument in launch["arguments"])


def test_a_kernel_that_spills_is_refused(compiler, tmp_path):
    config = "tile=128x216x64 schedule=pingpong cluster=2x1"
    assert "local memory" in refusal("compile", "gemm m=4096 n=4096 k=4096", "--config", config, "--out", tmp_path)


def test_the_cache_serves_a_run_that_may_not_compile_and_damage_costs_only_time(compiler, tmp_path):
    cached = {"KERNWRIGHT_CACHE": str(tmp_path / "cache")}
    frozen = cached | {"KERNWRIGHT_NO_COMPILE": "1"}
    command = ("compile", PROBLEM, "--out", tmp_path / "out")
    assert "KERNWRIGHT_NO_COMPILE" in refusal(*command, env=frozen)
    first = rows(*command, env=cached)
    binary = Path(first[0]["binary"]).read_bytes()
    assert rows(*command, env=frozen) == first
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert rows(*command, env=cached) == first
    assert Path(first[0]["binary"]).read_bytes() == binary


@pytest.mark.skipif("KERNWRIGHT_OTHER_BUILD" not in os.environ, reason="needs a build by another host compiler")
def test_both_host_compilers_give_the_same_keys_and_names():
    types = ["activation=silu", "a=e4m3 scale=block128 quantise=bf16", "a=mxfp8", "w=int4 reordered=1", "w=nvfp4"]
    lines = [f"gemm m=70 n=99 k={3001 if 'silu' in keys else 3008} {keys}" for keys in types]
    arguments = ["candidates", ROOT / "examples" / "problems.txt", *lines, "--json"]
    ours, other = (subprocess.check_output([at, *arguments]) for at in (PROGRAM, os.environ["KERNWRIGHT_OTHER_BUILD"]))
    assert ours.splitlines() == other.splitlines() != []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["problems", "no-such-file.csv"], "no-such-file.csv"),
        (["problems", ROOT / "examples"], "examples"),
        (["problems", PROGRAM], "not a text file"),
        (["problems", "gemm m=-1 n=1 k=1"], "-1"),
        (["problems", "gemm m=99999999999999999999 n=1 k=1"], "99999999999999999999"),
        (["problems", "gemm m=2000000000 n=2000000000 k=1 batch=9"], "overflow"),
        (["problems", "gemm m=1 n=1"], "k is missing"),
        (["problems", "gemm m=1 n=1 k=1 a=bf17"], "bf17"),
        (["problems", "gemm m=1 n=1 k=1 colour=red"], "colour"),
        (["problems", "gemm m=1 n=1 k=8 lda=4"], "lda=4"),
        (["explain", "gemm m=1 n=1 k=32 a=e4m3fnuz"], "e4m3"),
        (["explain", PROBLEM, "--target", "gfx9000"], "gfx9000"),
        (["explain", PROBLEM, "--config", "tiles=1"], "tiles"),
        (["explain", PROBLEM, "--config", "tile=64x64"], "64x64"),
        (["explain", PROBLEM, "--tables", "no-such-table"], "no-such-table"),
        (["explain", f"{PROBLEM} out=f32", "--config", "schedule=defer"], "16-bit output"),
        (["tune", PROBLEM], "--output"),
        (["tune", PROBLEM, "-o", "no-such-folder/t.jsonl"], "no-such-folder"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_bad_input_gets_one_message_that_names_the_cause(arguments, cause):
    assert cause in refusal(*arguments)


def test_a_malformed_limit_names_its_variable():
    assert "KERNWRIGHT_MAX_WORKSPACE_BYTES" in refusal("info", env={"KERNWRIGHT_MAX_WORKSPACE_BYTES": "lots"})


def test_bench_says_that_it_needs_a_gpu():
    assert "needs a GPU" in refusal("bench", PROBLEM, env=NO_GPU)


def test_help_names_every_command():
    text = run("--help").stdout
    assert all(name in text for name in ("info", "problems", "candidates", "verify", "compile", "tune", "bench"))


@pytest.mark.parametrize(
    "keys",
    [
        "seq_q=1 head_dim=512",
        "seq_q=35 head_dim=505 causal=1 lse=1",
        "seq_q=35 head_dim=384 trans_q=1 trans_k=1 align_v=2 bias=1 score_scale=1 window=40 page_size=24 split_kv=2",
    ],
)
def test_large_heads_have_a_kernel_that_does_not_spill(compiler, tmp_path, keys):
    run("compile", f"attention heads_q=8 heads_kv=2 seq_kv=2000 {keys}", "--out", tmp_path)
    assert list(tmp_path.glob("*.cubin"))


@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize(
    ("keys", "family"), [("seq_q=4096 causal=1 lse=1", "specialised"), ("seq_q=1 kv_lens=1 page_size=16", "skinny")]
)
def test_the_tuned_head_sizes_compile_in_their_fast_families(compiler, tmp_path, head_dim, keys, family):
    problem = f"attention batch=4 heads_q=32 heads_kv=8 seq_kv=4096 head_dim={head_dim} {keys}"
    assert family in run("compile", problem, "--out", tmp_path).stdout
