import shlex

import pytest
from program import refusal, rows, run

LARGE = "gemm m=4096 n=4096 k=4096"
PREFILL = "attention batch=2 heads_q=8 heads_kv=2 seq_q=4096 seq_kv=4096"
DECODE = "attention batch=2 heads_q=8 heads_kv=2 seq_q=1 seq_kv=4096"
STEP = "attention batch=8 tokens=64 heads_q=4 heads_kv=2 seq_kv=512"
LAYER = "moe tokens=16 experts=8 top_k=3 hidden=2048 inner=768"
LOADERS = "family=skinny copy=registers stages=2"
MUTATED = [
    (LARGE, "tile=128x256x64 cluster=2x1 schedule=defer"),
    (f"{LARGE} bias=1", "tile=128x160x64 cluster=1x2 schedule=pingpong"),
    (f"{LARGE} bias=1 beta=1 trans_w=1", "tile=64x128x64 cluster=2x2 schedule=plain split_k=1"),
    (f"{LARGE} out=f32 batch=3", "family=specialised tile=128x64x64 split_k=3 reduce=workspace"),
    (LARGE, "tile=128x144x64 cluster=2x1 split_k=3 reduce=cluster"),
    ("gemm m=2049 n=2049 k=2049", "family=specialised tile=128x104x64"),
    (f"{LARGE} a=e4m3 scale=row bias=1 activation=swiglu", "tile=64x144x128 cluster=2x1 stages=2 schedule=plain"),
    (f"{LARGE} out=f32 activation=geglu", "tile=64x48x64 cluster=1x2 stages=2 schedule=pingpong"),
    ("gemm m=1 n=4096 k=4096", "family=skinny split_k=1 schedule=plain"),
    ("gemm m=80 n=2880 k=4096 bias=1 activation=silu", "family=skinny tile=80x88x64 split_k=4 reduce=cluster"),
    (LARGE, "family=skinny tile=72x112x64 cluster=2x1 schedule=plain split_k=1"),
    (LARGE, "family=skinny tile=32x64x64 cluster=1x2 schedule=plain split_k=2 reduce=cluster"),
    (f"{LARGE} bias=1", "tile=128x64x64 waves=8x1 stages=3 cluster=2x1 schedule=defer stream_k=1"),
    (LARGE, "family=specialised tile=64x32x64 cluster=2x1 stages=2 split_k=3 reduce=block"),
    (f"{LARGE} a=e4m3 scale=block128", "family=skinny tile=32x64x128 stages=2 persistent=1 split_k=2 reduce=block"),
    (f"{LARGE} w=int4", "tile=32x64x128 k_groups=1 stages=2 schedule=plain persistent=1 split_k=1"),
    (f"{LARGE} a=bf16 w=mxfp4 preshuffled=1", "tile=200x128x64 stages=6 cluster=1x2 persistent=1 split_k=1"),
    ("gemm m=99 n=999 k=512", "family=skinny tile=72x64x64 cluster=1x1 stages=2 split_k=1"),
    ("gemm m=40 n=16 k=2048", "family=skinny tile=24x8x64"),
    ("gemm m=200 n=64 k=256 bias=1 beta=1", "family=staged tile=192x8x80 copy=registers split_k=1"),
    ("gemm m=99 n=96 k=999 trans_w=1 ldd=97", "family=staged copy=registers split_k=3"),
    ("gemm m=32 n=128 k=32768 a=f16", "family=skinny split_k=16"),
    (f"{LARGE} trans_a=1 bias=1", "family=staged copy=async"),
    ("gemm m=999 n=999 k=999 beta=1", "family=staged copy=registers split_k=2"),
    (f"{LARGE} a=e4m3 w=e5m2 scale=row bias=1", "tile=128x256x128 cluster=2x1 split_k=1"),
    (f"{LARGE} a=e4m3 scale=block128", "family=specialised tile=128x80x256 waves=8x1 split_k=2 reduce=cluster"),
    (f"{LARGE} a=e4m3 scale=block128 batch=2", "family=skinny tile=24x40x512 k_groups=2 split_k=1"),
    (f"{LARGE} a=i8 scale=row preshuffled=aiter", "family=skinny tile=16x64x128 split_k=2 reduce=workspace"),
    (f"{LARGE} a=bf16 w=mxfp4 preshuffled=1", "family=skinny tile=16x64x384 k_groups=3 split_k=2 reduce=cluster"),
    (f"{LARGE} a=bf16 w=mxfp4 lda=4100", "family=skinny tile=144x256x64 waves=1x8 k_groups=1 stages=2 split_k=1"),
    (f"{LARGE} a=mxfp4 preshuffled=aiter shuffle_w_scale=aiter", "family=skinny tile=8x64x128 k_groups=1 split_k=1"),
    (f"{LARGE} w=int4 zeros=1 reordered=1", "tile=16x128x64 waves=1x4 k_groups=1 stages=2 split_k=1"),
    (f"{LARGE} a=f16 w=nvfp4 scale=row", "tile=8x64x128 waves=1x4 k_groups=2 stages=2 split_k=2 reduce=workspace"),
    (
        f"{LARGE} a=f16 w=i8 scale=group group=32",
        "tile=8x64x128 waves=1x4 k_groups=2 stages=2 split_k=2 reduce=cluster",
    ),
    (f"{LARGE} a=e4m3 scale=row quantise=f16 preshuffled=aiter", "family=skinny tile=8x32x128 cluster=2x1 split_k=1"),
    (f"{LARGE} a=e4m3 scale=block128 quantise=bf16", "family=staged tile=128x32x128 waves=2x2 split_k=1"),
    (f"{LARGE} a=mxfp8 mx_block=16 ldd=4097", "family=specialised tile=64x72x128 split_k=1"),
    (f"{LARGE} a=mxfp8 trans_w=1", "family=staged tile=32x32x64 waves=2x2 split_k=1"),
    ("gemm m=9 n=999 k=999 a=i8 trans_w=1", "family=staged tile=16x24x64 waves=1x3 copy=registers split_k=2"),
    ("gemm m=9 n=999 k=999 a=e4m3 scale=row", "family=staged tile=16x16x32 waves=1x2 copy=registers split_k=1"),
    (f"{LARGE} a=mxfp8_e5m2 w=mxfp4 preshuffled=1", "family=skinny tile=16x64x128 k_groups=2 stages=2 split_k=1"),
    (
        f"{LARGE} a=mxfp8 w=mxfp4 preshuffled=aiter trans_a=1",
        "family=skinny tile=8x64x192 k_groups=1 stages=2 split_k=2",
    ),
    ("gemm m=9 n=999 k=999", f"{LOADERS} tile=16x24x128 cluster=1x2 split_k=2 reduce=cluster"),
    (f"{LARGE} trans_w=1 ldw=4100", f"{LOADERS} tile=16x72x128 persistent=1 split_k=1"),
    (f"{LARGE} a=e4m3 scale=block128 trans_w=1 ldw=4098", f"{LOADERS} tile=8x96x128 k_groups=1 split_k=1"),
    ("gemm m=9 n=999 k=999 a=i8 preshuffled=aiter", f"{LOADERS} tile=8x40x256 split_k=2 reduce=block"),
    (f"{LARGE} a=bf16 w=mxfp4 ldw=4104", f"{LOADERS} tile=8x64x128 k_groups=2 split_k=1"),
    (f"{PREFILL} head_dim=64 causal=1 lse=1", "family=specialised tile=128x64x64 ahead=16"),
    (f"{PREFILL} head_dim=128 dtype=f16", "family=specialised tile=192x64x128 stages=4"),
    (f"{PREFILL} head_dim=128 causal=1 window=200 kv_lens=1", "family=specialised tile=128x128x128 ahead=32"),
    (f"{PREFILL} head_dim=32 head_dim_v=136 causal=top_left window=300", "family=specialised tile=64x64x136"),
    (f"{PREFILL} head_dim=64 causal=top_left", "family=specialised tile=192x64x64 schedule=pingpong"),
    (f"{PREFILL} head_dim=201 head_dim_v=8", "family=staged tile=32x16x8 waves=1x1"),
    (f"{DECODE} head_dim=256 kv_lens=1", "family=skinny tile=8x32x256 waves=1x2 split_k=1"),
    (f"{DECODE} head_dim=64 lse=1", "family=skinny tile=8x32x64 waves=1x2 split_k=4"),
    (
        f"{DECODE} head_dim=64 lse=1 kv_lens=1 page_size=16",
        "family=skinny tile=8x32x64 waves=1x2 split_k=5 reduce=block",
    ),
    (f"{DECODE} head_dim=72 causal=1 window=100 kv_lens=1 page_size=16", "family=skinny tile=8x64x72 waves=1x2"),
    (f"{DECODE} head_dim=128 causal=top_left bias=1 page_size=16", "family=skinny tile=8x64x128 waves=1x4 split_k=7"),
    (f"{PREFILL} head_dim=40 causal=1 bias=1 score_scale=1 lse=1", "family=staged tile=32x32x40 waves=2x1"),
    (f"{PREFILL} head_dim=33 head_dim_v=75 trans_k=1 kv_lens=1 page_size=24 split_kv=3", "tile=32x16x40 waves=2x1"),
    (f"{PREFILL} head_dim=46 ldk=48 trans_v=1 window=36", "family=staged tile=64x32x48 waves=2x1"),
    (f"{PREFILL} head_dim=64 causal=1 softcap=30 sinks=1 lse=1", "family=specialised tile=128x64x64"),
    (
        f"{DECODE} head_dim=64 softcap=30 alibi=1 sinks=1 sinks_type=bf16",
        "family=skinny tile=8x32x64 waves=1x2 split_k=3",
    ),
    (f"{STEP} head_dim=64 page_size=16 causal=1 window=100 lse=1", "tile=192x64x64 stages=2 ahead=0"),
    (f"{STEP} head_dim=48 kv_type=e4m3 k_scale=head alibi=1", "tile=64x32x48 stages=2 ahead=0"),
    (f"{STEP} head_dim=16 head_dim_v=264 page_size=16 lse=1", "tile=64x32x384 stages=2 ahead=0"),
    (f"{STEP} head_dim=16 page_size=16 causal=1 window=100 batch_invariant=1", "tile=64x32x16 stages=2 ahead=0"),
    (f"{STEP} head_dim=16 page_size=16 causal=1 window=2000 softcap=9 batch_invariant=1", "waves=4x1 stages=2 ahead=0"),
    (f"{LARGE} groups=8 activation=swiglu bias=1", "tile=64x128x64 waves=1x4 stages=2 widths=2 schedule=plain"),
    (f"{LARGE} a=bf16 w=mxfp4 activation=swiglu_oai out=f32", "tile=16x64x64 waves=1x4 stages=2"),
    (f"{LARGE} a=bf16 w=e4m3 scale=block128 groups=4 activation=swiglu", "tile=16x128x128 waves=1x4 stages=2"),
    (f"{LARGE} w=int4 reordered=1 groups=4", "tile=8x64x64 waves=1x4 stages=2"),
    (f"{LAYER} w=e4m3 scale=row global_experts=16", "tile=16x128x128 waves=1x4 stages=2"),
    ("moe tokens=16 experts=8 top_k=8 hidden=256 inner=128 w=int4", "tile=8x128x64 waves=1x4 stages=8"),
    ("moe tokens=1 experts=8 top_k=3 hidden=256 inner=128 w=int4 reordered=1", "tile=8x128x64 waves=1x4 stages=2"),
]


@pytest.mark.parametrize(("problem", "config"), MUTATED)
def test_every_mutant_is_caught_or_has_its_reason(problem, config):
    [original] = rows("verify", problem, "--config", config)
    mutants = rows("verify", problem, "--config", config, "--mutate")
    assert (original["verdict"], original["findings"]) == ("PASS", [])
    listed = [mutant for mutant in mutants if not mutant["caught"]]
    assert all(mutant["reason"] for mutant in listed)
    assert 10 * len(listed) <= len(mutants)
    assert all(mutant["findings"] for mutant in mutants if mutant["caught"])
    assert {mutant["mutant"].split()[0] for mutant in mutants} >= {"delete", "raise", "lower"}
    assert "waves=1x1" in config or any(mutant["mutant"].startswith("count") for mutant in mutants)


@pytest.mark.parametrize(
    ("formats", "cluster"),
    [
        ("w=mxfp4", "1x2"),
        ("w=mxfp4", "1x4"),
        ("a=bf16 w=bf16", "2x2"),
        ("a=e4m3 w=e4m3 scale=row", "2x2"),
        ("a=e4m3 w=e4m3 scale=block128", "2x2"),
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
def test_skinny_blocks_that_only_fill_up_their_cluster_stay_inside_every_tensor(formats, cluster, batch):
    problem = f"gemm m=10 n=192 k=256 {formats} batch={batch} bias=1 beta=1"
    config = f"family=skinny tile=32x64x128 waves=1x4 k_groups=1 cluster={cluster} split_k=1"
    (report,) = rows("verify", problem, "--config", config, "--full")
    assert (report["verdict"], report["findings"]) == ("PASS", [])


def test_a_seeded_sweep_has_no_failure_and_mostly_valid_draws():
    drawn = rows("sweep", "gemm", "--samples", 400, "--seed", 7)
    verdicts = [row["verdict"] for row in drawn]
    assert len(drawn) == 400
    assert "FAIL" not in verdicts
    assert 200 <= verdicts.count("PASS") < 400
    assert all(row["rejected"]["message"] for row in drawn if row["verdict"] == "INVALID")
    passed = {row["config"].split()[0] for row in drawn if row["verdict"] == "PASS"}
    assert passed == {"family=specialised", "family=skinny", "family=staged"}
    weights = {row["problem"].split(" w=")[1].split()[0] for row in drawn if row["verdict"] == "PASS"}
    assert weights == {"bf16", "f16", "f32", "e4m3", "e5m2", "i8", "mxfp8", "mxfp8_e5m2", "mxfp4", "int4", "nvfp4"}


def test_a_sweep_leaves_out_a_full_run_that_it_expects_to_need_too_much_memory():
    *_, heavy = drawn = rows("sweep", "gemm", "--samples", 3, "--seed", 12)
    assert heavy["problem"].startswith("gemm m=189 n=17792 k=127 ")  # It is within the limits of --full.
    assert heavy["verdict"] == "PASS"
    assert "--full" not in heavy["command"]
    assert any("--full" in row["command"] for row in drawn)


def test_a_seeded_sweep_of_attention_has_no_failure_and_counts_a_split_over_the_limit_as_invalid():
    drawn = rows("sweep", "attention", "--samples", 300)
    passed = [row for row in drawn if row["verdict"] == "PASS"]
    invalid = [row["rejected"]["code"] for row in drawn if row["verdict"] == "INVALID"]
    assert len(passed) + len(invalid) == 300
    assert len(passed) >= 200
    assert "workspace" in invalid
    assert {row["config"].split()[0] for row in passed} == {"family=specialised", "family=skinny", "family=staged"}


@pytest.mark.parametrize(
    "keys", ["seq_q=0 seq_kv=9 batch=2 heads_q=2", "seq_q=0 seq_kv=9 trans_q=1", "seq_q=3 seq_kv=0 trans_k=1 bias=1"]
)
def test_an_empty_tensors_strides_of_0_do_not_reach_the_witnesses(keys):
    assert rows("verify", f"attention head_dim=32 {keys}", "--full")[0]["verdict"] == "PASS"


@pytest.mark.parametrize("operation", ["gemm", "attention"])
def test_a_sweep_repeats_and_each_draws_command_reproduces_it(operation):
    drawn = rows("sweep", operation, "--samples", 12, "--seed", 3)
    assert (
        rows("sweep", operation, "--samples", 5, "--seed", 3) == drawn[:5] != rows("sweep", operation, "--samples", 5)
    )
    for row in drawn:
        [again] = rows(*shlex.split(row["command"])[1:], status=0 if row["verdict"] == "PASS" else 2)
        assert again.items() >= {key: value for key, value in row.items() if key != "command"}.items()
    assert run("sweep", operation, "--samples", 0).stdout == "0 PASS, 0 INVALID, 0 FAIL\n"


def test_a_verdict_is_cached_for_the_plan_whatever_the_sizes_and_run_time_arguments(tmp_path):
    def cached(problem, config, *flags):
        pins = f"tile=64x64x64 family=specialised waves=4x1 cluster=1x1 schedule=plain split_k=1 {config}"
        return rows("verify", problem, "--config", pins, *flags, env={"KERNWRIGHT_CACHE": str(tmp_path)})[0]["cached"]

    assert not cached(LARGE, "stages=4")
    assert cached(LARGE, "stages=4")
    assert cached("gemm m=77 n=512 k=64", "stages=4 group_m=3 overlap=off")
    assert not cached(LARGE, "stages=5")
    assert not cached(f"{LARGE} lda=4097", "stages=4")
    assert not cached(LARGE, "stages=4", "--no-cache")
    for entry in tmp_path.iterdir():
        entry.write_text("PASS")
    assert not cached(LARGE, "stages=4")


def test_a_problem_too_large_to_run_in_full_is_refused():
    assert "--full" in refusal("verify", LARGE, "--full")


def test_blocks_of_16_are_right_up_to_their_limit_of_k_and_refused_past_it():
    roomy = {"KERNWRIGHT_MAX_WORKSPACE_BYTES": str(1 << 40)}
    assert rows("verify", f"gemm m=1 n=1 k={1 << 29} a=mxfp8 mx_block=16", env=roomy)[0]["verdict"] == "PASS"
    assert str(1 << 29) in refusal("verify", "gemm m=1 n=1 k=1100000000 a=mxfp8 mx_block=16")
