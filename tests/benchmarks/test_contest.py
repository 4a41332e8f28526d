import json
import sys
import weakref
from functools import partial
from types import SimpleNamespace
from unittest import mock

import ours
import pytest
from program import NO_GPU, rows, table_row, write_table
from results import OURS, Result
from suites import GEMM_KEYS, Problem

contest = pytest.importorskip("contest", reason="needs PyTorch and Triton")
operands = pytest.importorskip("operands")

SMALL = [
    *(Problem(kind, "decode", f"gemm m={m} n=144 k=256") for kind in GEMM_KEYS for m in (1, 16)),
    Problem("attention", "decode", "attention batch=2 heads_q=4 heads_kv=2 seq_q=1 seq_kv=96 head_dim=64"),
    Problem("attention", "prefill", "attention batch=1 heads_q=4 heads_kv=2 seq_q=40 seq_kv=40 head_dim=64 causal=1"),
]


@pytest.mark.parametrize("problem", SMALL, ids=lambda problem: problem.line)
def test_the_operands_hit_the_row_of_the_listed_line_and_give_the_reference(problem, monkeypatch, tmp_path):
    config = rows("explain", problem.line, env=NO_GPU)[0]["config"]
    monkeypatch.setenv("KERNWRIGHT_TABLES", write_table(tmp_path / "table.jsonl", table_row(problem.line, config)))
    monkeypatch.setenv("KERNWRIGHT_RECORD", str(misses := tmp_path / "misses.txt"))
    attends = problem.kind == "attention"
    first = (operands.attention_operands if attends else operands.gemm_operands)(problem, "cpu")
    result = (ours.attention if attends else ours.gemm)(config, first.copy())
    assert operands.relative_error(result, first.reference()) < 0.004
    assert not misses.exists() or not misses.read_text()


def test_launches_rotate_through_four_times_the_l2_of_distinct_memory():
    first = operands.gemm_operands(Problem("bf16", "decode", "gemm m=1 n=2048 k=2048"), "cpu")
    launches = operands.rotation(first)
    addresses = [each.w.data_ptr() for each in launches]
    assert len(set(addresses)) == 25
    assert addresses == addresses[:25] * 4


class ScriptedLap:
    def __init__(self, contender, launches):
        self.microseconds = lambda: contender.keywords["us"]


@pytest.fixture
def field(monkeypatch):
    monkeypatch.setattr(contest, "Lap", ScriptedLap)
    monkeypatch.setattr(contest.torch.cuda, "synchronize", lambda: None)
    result = Result("bf16", "decode", "gemm m=4 n=8 k=16")
    return contest.Field(operands.gemm_operands(Problem("bf16", "decode", result.problem), "cpu"), result), result


def multiply(of, us, factor=1.0):
    return of.out.copy_(factor * of.a.float() @ of.w.float().T)


def test_a_contender_that_is_wrong_idle_or_raises_is_recorded_and_not_timed(field):
    field, result = field
    field.enter("right", partial(multiply, us=1))
    field.enter("idle", lambda of: of.out)
    field.enter("wrong", partial(multiply, us=1, factor=1.02))
    field.enter("raises", lambda of: 1 / 0)
    assert list(field.laps) == list(result.errors) == ["right"]
    assert "the error nan" in result.failures["idle"]
    assert "the limit is 0.01" in result.failures["wrong"]
    assert "ZeroDivisionError" in result.failures["raises"]


@pytest.mark.parametrize(("first_us", "entered"), [(3, {"plain": "a", "tuned": "c"}), (1, {"plain": "a"})])
def test_the_fastest_right_variant_runs_beside_the_default(field, first_us, entered):
    field, result = field
    variants = {"a": {"us": first_us}, "b": {"us": 0.5, "factor": 2}, "c": {"us": 2}, "d": {"us": 4}}
    field.enter_best("tuned", {name: partial(multiply, **how) for name, how in variants.items()}, default="plain")
    assert result.variants == entered
    assert field.laps.keys() == result.errors.keys() == entered.keys()
    assert list(result.failures) == ["tuned: b"]


def test_sustained_turns_go_to_ours_and_at_most_two_peers_near_the_best():
    assert contest.finalists({OURS: 50, "a": 106, "b": 100}) == [OURS, "b"]
    assert contest.finalists({OURS: 200, "a": 104, "b": 100, "c": 102}) == [OURS, "b", "c"]
    assert contest.finalists({"a": 100}) == []


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block"])
def test_cutlass_gets_its_operands_in_the_layouts_that_it_asks_for(kind, monkeypatch):
    def scaled_mm(out, a, b, of_a, of_b, bias):
        assert (b.stride(0), bias) == (1, None)
        assert of_a.T.is_contiguous()
        assert of_b.T.is_contiguous()
        out.copy_(operands.Gemm(a, b.T, out, of_a, of_b.T).reference())

    monkeypatch.setattr(contest.specialists, "operators", lambda _: SimpleNamespace(cutlass_scaled_mm=scaled_mm))
    first = operands.gemm_operands(Problem(kind, "decode", "gemm m=16 n=144 k=384"), "cpu")
    second = first.copy()
    result = contest.specialists.FOR_GEMM[kind]["CUTLASS"]([first, second])(second)
    assert result is second.out
    assert operands.relative_error(result, first.reference()) < 0.004


def test_a_lap_keeps_alive_what_its_graph_reads():
    """Marlin spins for ever on locks whose memory has gone to another tensor."""
    locks = contest.torch.zeros(4)
    alive = weakref.ref(locks)
    with mock.patch("racing.torch"), mock.patch("racing._capture_stream"):
        lap = contest.Lap(partial(lambda kept, _: kept, locks), [None])
    del locks
    assert alive() is not None
    del lap
    assert alive() is None


def test_humming_gets_its_dependent_launch(monkeypatch):
    tune = SimpleNamespace(get_heuristics_config=lambda *_, **__: {"block_shape": [16, 256, 64], "use_pdl": False})
    monkeypatch.setitem(sys.modules, "humming.tune", tune)
    keywords, rows_of_a_block = contest.specialists.chosen_kernel(SimpleNamespace(humming_config=None), 1, "dense")
    assert (json.loads(keywords["tuning_config"])["use_pdl"], rows_of_a_block) == (True, 16)
