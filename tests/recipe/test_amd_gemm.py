"""The GEMM for AMD's targets, on the emulator."""

import json
import re

import pytest
from disassembly import main_loop
from program import read_table, refusal, rows, run

TARGETS = ("gfx942", "gfx950", "gfx1201", "gfx1250")
LARGE = "gemm m=4096 n=4096 k=4096"
RAGGED = "gemm m=999 n=1000 k=4000"
ODD = "gemm m=19 n=1001 k=4001"
SHUFFLED = "preshuffled=aiter shuffle_a_scale=aiter shuffle_w_scale=aiter"
KERNELS = [
    ("gfx942", LARGE, "tile=64x64x32 waves=2x2 copy=buffer schedule=plain local_prefetch=0"),
    ("gfx942", f"{RAGGED} a=f16 bias=1 beta=1 activation=silu", "tile=32x64x16 waves=2x2 stages=3 copy=direct"),
    ("gfx942", f"{LARGE} a=e4m3fnuz w=e5m2fnuz scale=block128", "tile=32x48x128 waves=2x1 split_k=3"),
    ("gfx942", f"{RAGGED} a=i8 scale=row preshuffled=aiter", "tile=64x32x96 waves=2x2 local_prefetch=1"),
    ("gfx950", f"{RAGGED} trans_w=1 lda=4001 batch=2", "tile=96x64x64 waves=2x2 stages=3 local_prefetch=1"),
    ("gfx950", f"{LARGE} a=e4m3 scale=block128 trans_a_scale=1", "tile=32x64x256 waves=2x2 stages=3"),
    ("gfx950", f"{RAGGED} a=mxfp4 {SHUFFLED}", "tile=128x32x256 waves=2x2 stages=2 split_k=2"),
    ("gfx950", f"{RAGGED} a=mxfp8_e5m2 w=mxfp4 preshuffled=1", "tile=32x32x128 waves=1x2 copy=buffer"),
    ("gfx950", f"{RAGGED} a=bf16 w=mxfp4", "tile=48x80x64 waves=2x3 split_k=2"),
    ("gfx1201", f"{RAGGED} out=f32 bias=1", "tile=64x64x32 waves=2x2 local_prefetch=1 split_k=4"),
    ("gfx1201", f"{LARGE} a=e5m2 scale=tensor trans_a=1", "tile=32x32x48 waves=2x1"),
    ("gfx1201", f"{LARGE} a=i8 out=i32", "tile=16x64x64 waves=1x4 schedule=plain"),
    ("gfx1250", RAGGED, "tile=64x64x64 waves=2x2 stages=2 tdm_split=1 split_k=3"),
    ("gfx1250", f"{RAGGED} a=i8 scale=row", "tile=32x48x192 waves=2x1 stages=3 tdm_share=0 tdm_iterate=1"),
    ("gfx1250", f"{LARGE} a=e4m3 scale=block128", "tile=32x32x128 waves=1x1 stages=2 tdm_split=1"),
    ("gfx1250", f"{LARGE} a=mxfp8 mx_block=16", "tile=64x32x256 waves=2x2 stages=3 tdm_split=1 local_prefetch=1"),
    ("gfx1250", f"{RAGGED} a=mxfp4 {SHUFFLED}", "tile=32x32x128 waves=2x1 copy=buffer"),
    ("gfx942", f"{RAGGED} a=f16 w=int4 zeros=1 reordered=1", "tile=32x48x32 waves=1x2 local_prefetch=1"),
    ("gfx950", f"{LARGE} w=nvfp4 w_scale=row", "tile=32x32x64 waves=2x2 stages=3"),
    ("gfx1201", f"{RAGGED} a=f16 w=mxfp4 preshuffled=aiter shuffle_w_scale=aiter", "tile=16x48x64 waves=1x1"),
    ("gfx1250", f"{RAGGED} a=mxfp4 preshuffled=1", "tile=32x32x256 waves=2x1"),
    ("gfx950", f"{RAGGED} trans_w=1 bias=1", "tile=32x96x64 waves=1x2 stages=3"),
    ("gfx1250", f"{LARGE} a=e4m3 scale=row trans_w=1", "tile=16x128x128 waves=1x2 stages=2"),
    ("gfx942", f"{RAGGED} bias=1 preshuffled=aiter", "tile=64x96x32 waves=2x2 mma=m32n32k8"),
    ("gfx950", f"{LARGE} a=e4m3 scale=block128", "tile=32x64x128 waves=1x2 mma=m32n32k64"),
    ("gfx950", f"{RAGGED} bias=1", "tile=64x32x64 waves=2x1 stages=2 local_prefetch=1 split_k=2"),
    ("gfx950", f"{LARGE} preshuffled=aiter", "tile=64x96x64 waves=1x1 stages=2 local_prefetch=1"),
    ("gfx942", RAGGED, "tile=64x64x24 waves=1x1 stages=2 copy=direct mma=m32n32k8 local_prefetch=1"),
    ("gfx942", RAGGED, "tile=32x64x32 waves=2x4 schedule=pingpong"),
    ("gfx950", LARGE, "tile=64x32x64 waves=4x2 stages=3 schedule=pingpong"),
    ("gfx942", f"{ODD} a=e4m3fnuz scale=block128", "tile=32x48x128 waves=2x1 split_k=2"),
    ("gfx950", f"{ODD} trans_w=1", "tile=32x64x64 waves=1x2 copy=buffer local_prefetch=1"),
    ("gfx1201", f"{LARGE} a=bf16 w=mxfp4 ldw=4098", "tile=32x32x32 waves=1x2 local_prefetch=1"),
    ("gfx1250", f"{ODD} lda=4008 ldw=4008", "tile=32x32x64 waves=2x1 copy=buffer"),
]
SKINNY = [
    ("gfx942", f"{RAGGED} w=int4 group=32 zeros=1 bias=1", "tile=16x32x256 waves=1x1 k_groups=2"),
    ("gfx942", f"{LARGE} a=e4m3fnuz scale=block128 trans_a_scale=1", "tile=32x32x256 waves=1x2 k_groups=1 split_k=3"),
    ("gfx950", f"{RAGGED} a=mxfp4 preshuffled=1 shuffle_a_scale=aiter", "tile=16x16x512 waves=1x1 k_groups=2"),
    ("gfx950", f"{RAGGED} batch=2 preshuffled=aiter", "tile=16x32x192 waves=1x2 k_groups=3 split_k=2"),
    ("gfx1201", f"{RAGGED} a=f16 w=nvfp4", "tile=32x16x256 waves=1x1 k_groups=2"),
    ("gfx1201", f"{RAGGED} a=i8 out=i32", "tile=16x16x128 waves=1x1 k_groups=2"),
    ("gfx1250", f"{RAGGED} a=bf16 w=mxfp4", "tile=16x32x128 waves=1x1 k_groups=2"),
    ("gfx1250", f"{LARGE} a=mxfp8 mx_block=16", "tile=16x16x256 waves=1x1 k_groups=2"),
    ("gfx942", f"{ODD} batch=2", "tile=32x32x128 waves=1x1 k_groups=2 split_k=2"),
    ("gfx950", f"{ODD} a=e4m3 scale=block128", "tile=16x32x256 waves=1x1 k_groups=2"),
    ("gfx950", f"{RAGGED} a=mxfp4 ldw=4002 align_a=1", "tile=16x16x256 waves=1x1 k_groups=2"),
    ("gfx1201", f"{ODD} a=i8 trans_w=1", "tile=16x32x128 waves=1x1 k_groups=2"),
    ("gfx1201", f"{ODD} a=e4m3 preshuffled=aiter", "tile=16x16x128 waves=1x1 k_groups=2"),
    ("gfx1250", f"{ODD} trans_a=1 trans_w=1", "tile=16x16x128 waves=1x1 k_groups=2"),
]
KERNELS += [(target, problem, f"family=skinny {config}") for target, problem, config in SKINNY]


def pins(config):
    return ("--config", config if "split_k" in config else f"{config} split_k=1")


@pytest.mark.parametrize(("target", "problem", "config"), KERNELS)
def test_every_mutant_is_caught_or_has_its_reason(target, problem, config):
    mutants = rows("verify", problem, "--target", target, *pins(config), "--mutate")
    listed = [mutant for mutant in mutants if not mutant["caught"]]
    assert all(mutant["reason"] for mutant in listed)
    assert 10 * len(listed) <= len(mutants)
    assert any(mutant["mutant"].startswith("delete await_shared") for mutant in mutants) == ("k_groups=1" not in config)


@pytest.mark.parametrize(("target", "problem", "config"), KERNELS)
def test_every_kernel_of_the_plan_compiles_and_passes_the_audit(clang, tmp_path, target, problem, config):
    compiled = rows("compile", problem, "--target", target, *pins(config), "--out", tmp_path)
    assert {row["spills"] for row in compiled} == {0}
    assert len(list(tmp_path.glob("*.hsaco"))) == len(list(tmp_path.glob("*.hip"))) > 0


@pytest.mark.parametrize("target", TARGETS)
def test_a_seeded_sweep_has_no_failure_and_mostly_valid_draws(target):
    drawn = rows("sweep", "gemm", "--target", target, "--samples", 100, "--seed", 7)
    passed = [row for row in drawn if row["verdict"] == "PASS"]
    assert {row["verdict"] for row in drawn} == {"PASS", "INVALID"}
    assert len(passed) >= 50
    assert {row["config"].split()[0] for row in passed} == {"family=staged", "family=skinny"}
    copies = {row["config"].split("copy=")[1].split()[0] for row in passed}
    assert copies == {"buffer", "registers"} | {"gfx1201": set(), "gfx1250": {"tdm"}}.get(target, {"direct"})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("layout", ["", "lda=12296"])
def test_offsets_past_2_to_the_31_pass_on_the_corner_blocks(target, layout):
    assert rows("verify", f"gemm m=175000 n=256 k=12288 {layout}", "--target", target)[0]["verdict"] == "PASS"


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("types", ["a=mxfp8", "a=mxfp4"])
def test_mx_is_refused_by_name_where_no_instruction_takes_it(target, types):
    message = refusal("verify", f"{LARGE} {types}", "--target", target)
    assert target in message
    assert types[-5:] in message


@pytest.mark.parametrize(
    ("target", "keys", "config", "named"),
    [
        ("gfx942", "a=e4m3", "", "e4m3fnuz"),
        ("gfx950", "a=e4m3fnuz", "", "e4m3fnuz"),
        ("gfx950", "a=mxfp8 mx_block=16", "", "mx_block"),
        ("gfx950", "", "copy=tdm", "tensor data mover"),
        ("gfx950", "", "tdm_split=1", "tdm_split"),
        ("gfx1201", "", "copy=direct", "straight into shared memory"),
        ("gfx942", "", "family=specialised", "gfx942"),
        ("gfx1250", "", "tile=64x64x96 pad=16 tdm_iterate=0", "tdm_iterate=1"),
        ("gfx950", "", "family=skinny stages=3", "no use for stages"),
        ("gfx950", "", "family=skinny copy=direct", "straight into registers"),
        ("gfx942", "w=int4", "tile=32x32x96", "multiple of 128"),
        ("gfx950", "", "waves=2x2 schedule=pingpong", "8 waves"),
        ("gfx950", "w=int4", "mma=m32n32k16", "16 x 16"),
        ("gfx942", "a=bf16 w=i8", "", "16-bit activations with i8"),
        ("gfx950", "a=mxfp4 align_a_scale=3", "", "align_a_scale"),
    ],
)
def test_what_a_target_lacks_is_named(target, keys, config, named):
    assert named in refusal("verify", f"{LARGE} {keys}", "--target", target, "--config", config)


@pytest.mark.parametrize(
    ("target", "kib"), [("gfx942:sramecc+:xnack-", 64), ("gfx950", 160), ("gfx1201", 64), ("gfx1250", 320)]
)
def test_the_limit_of_shared_memory_is_the_architectures(target, kib):
    [row] = rows("candidates", LARGE, "--target", target, *pins("tile=128x128x256 waves=4x4 stages=3 local_prefetch=0"))
    assert (row["rejected"]["code"], row["rejected"]["limit"]) == ("shared_memory", kib << 10)


def test_waves_tile_for_packed_mxfp4_is_one_kernel_that_fits(clang, tmp_path):
    config = ("--config", "tile=256x224x256 waves=2x2")
    [row] = rows("compile", f"{LARGE} a=mxfp4 preshuffled=1", "--target", "gfx950", *config, "--out", tmp_path)
    assert (row["spills"], row["shared_bytes"]) == (0, 128 << 10)


@pytest.mark.parametrize(
    ("target", "keys"),
    [(target, keys) for target in TARGETS for keys in ("a=f16 w=mxfp4 preshuffled=1", "w=int4", "w=nvfp4", "trans_w=1")]
    + [(target, "a=mxfp4 preshuffled=1 shuffle_a_scale=aiter") for target in ("gfx950", "gfx1250")]
    + [("sm_90a", "a=bf16 w=mxfp4 preshuffled=1")],
)
@pytest.mark.parametrize("m", [1, 8192])
def test_no_candidate_converts_an_input(target, keys, m):
    found = rows("candidates", f"gemm m={m} n=7168 k=4608 {keys}", "--target", target)
    accepted = [row for row in found if not row["rejected"]]
    assert accepted
    for row in accepted:
        parts = int(re.search(r"split_k=(\d+)", row["config"])[1]) if "reduce=workspace" in row["config"] else 0
        assert row["workspace_bytes"] == parts * m * 7168 * 4


@pytest.mark.parametrize("a", ["mxfp4", "mxfp8", "mxfp8_e5m2", "bf16 trans_a=1"])
@pytest.mark.parametrize("m", [8, 8192])
def test_hopper_converts_the_activations_and_never_the_packed_weights(a, m):
    found = rows("candidates", f"gemm m={m} n=7168 k=4608 a={a} w=mxfp4 preshuffled=1", "--target", "sm_90a")
    accepted = [row for row in found if not row["rejected"] and "reduce=workspace" not in row["config"]]
    assert {row["workspace_bytes"] for row in accepted} == {m * 4608 * 2}


@pytest.mark.parametrize("target", TARGETS)
def test_decode_streams_packed_weights_past_lds_and_never_drains_them(clang, tmp_path, target):
    [row] = rows("compile", "gemm m=4 n=8192 k=8192 w=nvfp4", "--target", target, "--out", tmp_path)
    assert row["config"].startswith("family=skinny")
    [launch] = json.loads((tmp_path / "plan.json").read_text())["launches"]
    loop = main_loop((tmp_path / launch["source"]).with_suffix(".hsaco"))
    assert "buffer_load" in loop
    assert not re.search(r"\bds_|s_barrier|vmcnt\(0\)|loadcnt 0x0\b", loop)


def test_tuning_with_no_card_gives_an_estimated_row_that_is_then_chosen(clang, tmp_path):
    problem, table = "gemm m=16 n=256 k=512", tmp_path / "t.jsonl"
    run("tune", problem, "--target", "gfx950", "-o", table)
    [row] = read_table(table)
    assert (row["target"], row["evidence"]) == ("gfx950", "estimated")
    [chosen] = rows("explain", problem, "--target", "gfx950", env={"KERNWRIGHT_TABLES": str(table)})
    assert chosen["config"] == row["config"]
