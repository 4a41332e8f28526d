import subprocess
import sys
from xml.etree import ElementTree

import pytest
import results
from program import ROOT
from results import OURS, OURS_IN_ORDER, OURS_INVARIANT, Result


def result(group, m, us, **others):
    return Result("bf16", group, f"gemm m={m} n=8 k=8", source="table", us=us, setup={"card": "A & B"}, **others)


@pytest.fixture
def summarise(tmp_path):
    path = tmp_path / "results.jsonl"
    for each in (
        result("large", 9, {OURS: 10, "Triton": 11}, first_pass_us={"PyTorch": 1, OURS: 8, OURS_INVARIANT: 10}),
        result("decode", 1, {OURS: 99, "Triton": 1}),
        result("decode", 1, {OURS: 1, OURS_IN_ORDER: 2, OURS_INVARIANT: 4, "PyTorch": 8, "Triton": 9}),
        result("decode", 2, {OURS: 4, OURS_IN_ORDER: 5, OURS_INVARIANT: 4, "PyTorch": 3, "Triton": 2}),
        result("decode", 3, {OURS: 1, OURS_IN_ORDER: 1}, failures={"cuBLASLt": "no\nalgorithm"}),
    ):
        results.append(path, each)
    command = [sys.executable, ROOT / "benchmarks" / "summary.py", path]
    return lambda *options: subprocess.check_output([*command, *options], text=True)


def test_a_mean_is_geometric_over_the_latest_rows_that_have_a_peer(summarise):
    lines = summarise().splitlines()
    assert "| bf16 | decode | 2 of 3 | 2.00 | 0.50 | 1.26 | PyTorch (1); Triton (1) |" in lines
    assert "| bf16 | large | 1 | 1.10 | 1.10 |  | Triton (1) |" in lines


def test_the_price_of_invariance_compares_times_of_one_kind_of_turn(summarise):
    assert {"| bf16 | decode | 2.000 | 4.00 |", "| bf16 | large | 1.250 | 1.25 |"} <= set(summarise().splitlines())


def test_losses_and_failures_are_always_listed_and_wins_on_request(summarise):
    text = summarise()
    assert "Losses: 1 of 3" in text
    assert "| `m=2 n=8 k=8` | 4.00 | Triton | 2.00 | 0.500 | 0.400 | table |" in text
    assert "- cuBLASLt, on bf16 `m=3 n=8 k=8`: no algorithm" in text
    assert "m=1 " not in text
    assert "| `m=1 n=8 k=8` | 1.00 | PyTorch | 8.00 | 8.000 | 4.000 | table |" in summarise("--rows")


def test_the_chart_places_dots_and_means_on_a_logarithmic_axis(summarise, tmp_path):
    summarise("--chart", tmp_path / "chart.svg")
    root = ElementTree.parse(tmp_path / "chart.svg").getroot()

    def places(style):
        return [float(mark.get("cx") or mark.get("x1")) for mark in root if mark.get("class") == style]

    assert root.tag == "{http://www.w3.org/2000/svg}svg"
    assert "A & B" in root[0].text
    [parity], [half], [eight, _], [two, _] = map(places, ("parity", "loss", "win", "mean"))
    assert 0 < half < parity < eight < float(root.get("width"))
    assert [two - parity, eight - parity] == pytest.approx([parity - half, 3 * (parity - half)], abs=0.5)
