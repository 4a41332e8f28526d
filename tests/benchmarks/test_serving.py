import dataclasses
import re
import sys
from collections import Counter

import pytest

torch = pytest.importorskip("torch")
serving = pytest.importorskip("serving")
serving_peers = pytest.importorskip("serving_peers")
serving_steps = pytest.importorskip("serving_steps")

TINY = """group,name,heads_q,heads_kv,head_dim,head_dim_v,page_size,kv_type,window,sinks,softcap,sigma,seed,sequences
mixed,chunk,4,2,128,128,16,bf16,0,0,0,0.8,5,3x1@~40 1x20@30
decode,draft,4,2,128,128,16,bf16,0,0,0,0.8,7,2x4@~50
fp8,narrow,4,2,128,128,16,e4m3,0,0,0,0.8,8,2x1@~50
variant,window,4,2,64,64,16,bf16,8,1,0,0.8,9,2x~20@0
variant,cap,4,2,128,128,16,bf16,0,0,50,0.8,13,2x~20@0
mla,latent,16,1,576,512,64,bf16,0,0,0,0.8,14,2x1@~50
mla,too_wide,1,1,4096,4096,64,bf16,0,0,0,0.8,14,1x1@5
"""


class ScriptedLap:
    """A call takes 10 us, unless it says otherwise, and twice that at the power limit."""

    def __init__(self, call, launches):
        self.microseconds = lambda: getattr(call, "us", 10)
        self.sustained = lambda seconds: 2 * self.microseconds()


def peer_routes(_library, step):
    def route(us, last_token_times=1.0):
        def call(layer):
            layer.out.copy_(step.reference(layer))
            layer.out[-1] *= last_token_times

        call.us = us
        return lambda: call

    best = 40 if step.row.name == "cap" else 10 + 10 * step.row.sinks
    return {"slow": route(90), "fast": route(best), "wrong": route(1, 0.0), "idle": lambda: lambda layer: None}


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "tiny.csv").write_text(TINY)
    return tmp_path / "tiny.csv"


@pytest.fixture
def run(monkeypatch, capsys, suite):
    """Our kernels run on the emulator. Gives the exit status and the lines printed."""
    monkeypatch.setattr(serving, "DEVICE", "cpu")
    monkeypatch.setattr(serving, "Lap", ScriptedLap)
    monkeypatch.setattr(serving, "set_count", lambda _: 2)
    for name in ("is_available", "get_device_name", "synchronize", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, lambda: "the emulator")
    absent = serving_peers.Peer(lambda: __import__("no_such_library"), peer_routes)
    monkeypatch.setattr(serving_peers, "PEERS", {"Plain": serving_peers.Peer(object, peer_routes), "Absent": absent})

    def race(*arguments):
        monkeypatch.setattr(sys, "argv", ["serving.py", "--suite", str(suite), *arguments])
        return serving.main(), capsys.readouterr().out.splitlines()

    return race


def test_the_suite_draws_the_same_steps_everywhere():
    rows = {row.name: row for row in serving_steps.read_suite(serving_steps.SUITE)}
    groups = Counter(row.group for row in rows.values())
    assert groups == {"prefill": 4, "mixed": 2, "decode": 6, "fp8": 3, "variant": 3, "mla": 2}
    assert rows["chunk_32_decodes"].lengths[-1] == (480, 1504)
    assert rows["fp8_64"].lengths == rows["batch_64"].lengths
    assert rows["late_chunk"].floor() == pytest.approx(4 * 2048 * 31024.5 * 32 * 128 / 800e6)
    assert [name for name, row in rows.items() if row.group == "mla" and row.power_bound()] == ["mla_128_heads"]


def test_the_reference_is_pytorchs_on_the_gathered_pages(suite):
    step = serving_steps.Step(serving_steps.read_suite(suite)[0], "cpu")
    layer, last = step.layer(), step.part(3, 4)
    k, v = (each[last.page_list].flatten(0, 1)[:50].transpose(0, 1).float() for each in (layer.k, layer.v))
    q, mask = layer.q[last.tokens].transpose(0, 1).float(), torch.ones(20, 50, dtype=torch.bool).tril(30)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    torch.testing.assert_close(step.reference(layer)[3:], expected.transpose(0, 1))


def test_a_wrong_token_is_noticed_though_its_values_are_small():
    reference = torch.ones(1000, 2, 4)
    reference[7] = 1e-3
    assert serving_steps.worst_error(reference.index_fill(0, torch.tensor(7), 0), reference) == 1


@pytest.mark.parametrize("name", ["chunk", "draft", "narrow", "window", "cap", "latent"])
def test_ours_gives_the_reference_with_a_shared_schedule_and_without(run, name):
    status, lines = run(name, "--peers", "none")
    assert len(lines) == 2
    assert re.fullmatch(rf"\w+/{name}: ours 10.0 us, scheduling too 10.0, floor 1\.\d \(1\d%\)", lines[1])
    assert status == 0


def test_a_peers_best_right_route_counts_and_a_refused_row_does_not_end_the_race(run):
    status, lines = run("variant", "too_wide")
    assert status == 1
    assert lines[0].startswith("Absent is left out: ModuleNotFoundError")
    assert "Plain 20.0 (fast), ratio 2.000" in lines[2]
    assert lines[3].startswith("  Plain/wrong: ArithmeticError: the result has the error 1, and the limit is 0.01")
    assert lines[4].startswith("  Plain/idle: ArithmeticError: the result has the error nan")
    assert lines[8].startswith("mla/too_wide: ours has no result, Plain 10.0 (fast), floor")
    assert re.match("  ours: .*4096", lines[9])
    assert lines[-1] == "variant: 2.828, worst 2.000, over 2 of 2 rows"


def test_configs_are_timed_beside_the_default_and_only_prefill_runs_alone(run):
    configs = ("--config", "overlap=off", "--config", "stages=99")
    status, lines = run("chunk", "draft", *configs, "--seconds", "1", "--peers", "Plain")
    assert status == 0
    assert [line for line in lines if "overlap=off" in line] == [
        "  overlap=off: 20.0 us, ratio 1.000",
        "  overlap=off: 10.0 us, ratio 1.000",
        "mixed with overlap=off: 1.000, worst 1.000, over 1 of 1 rows",
        "decode with overlap=off: 1.000, worst 1.000, over 1 of 1 rows",
    ]
    assert sum(bool(re.match(r"  stages=99: \w+: ", line)) for line in lines) == 2


def test_each_peer_offers_the_routes_that_suit_a_step(suite):
    chunk, draft, *_, latent, _ = serving_steps.read_suite(suite)

    def offered(row):
        step = serving_steps.Step(row, "cpu")
        return {name: list(routes) for name, peer in serving_peers.PEERS.items() if (routes := peer.routes(None, step))}

    assert offered(chunk)["FlashInfer"] == ["fa3", "persistent", "two calls"]
    assert offered(dataclasses.replace(draft, fp8=True))["FlashInfer"] == ["fa2", "xqa"]
    assert offered(latent) == {"FA3": ["splits=0", "splits=32"], "FlashMLA": ["dense"], "FlashInfer": ["mla"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prefill"], "no row or group prefill. Give some of mixed, decode"),
        (["--peers", "FA9"], "no peer FA9"),
        (["--turns", "0"], "Give 1 or more"),
        (["--suite", __file__], "is not a suite"),
    ],
)
def test_bad_usage_is_explained(run, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(*arguments)
    assert message in capsys.readouterr().err


def test_batch_invariance_is_timed_on_request(run):
    _, lines = run("latent", "--peers", "none", "--invariant")
    assert "batch-invariant 10.0" in lines[1]
    assert lines[2:] == ["mla, batch-invariant: 1.000 times as long, at worst 1.000"]
