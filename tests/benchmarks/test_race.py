import subprocess
import sys
from collections import Counter

import ours
import pytest
import race
import results
import suites
from program import NO_GPU, ROOT, rows, table_row, write_table
from results import OURS, OURS_IN_ORDER, OURS_INVARIANT, Result

contest = pytest.importorskip("contest", reason="needs PyTorch and Triton")


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    for name, value in NO_GPU.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KERNWRIGHT_NVRTC", "none")


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["race.py", *map(str, arguments)])
    return race.main()


def test_the_list_needs_no_pytorch_and_parses_as_distinct_problems(tmp_path):
    script = "import sys, race; sys.modules['torch'] = None; race.main()"
    listing = tmp_path / "problems.txt"
    listing.write_bytes(subprocess.check_output([sys.executable, "-c", script, "--list"], cwd=ROOT / "benchmarks"))
    assert len(rows("problems", listing)) == len(listing.read_text().splitlines()) == 204


def test_a_kind_has_only_the_sizes_that_its_peers_take():
    assert Counter(of.kind for of in suites.select(groups=["awkward"])) == {"bf16": 9, "fp8_row": 6, "mxfp4": 7}
    assert Counter(of.group for of in suites.select(["fp8_block"])) == {"decode": 12, "mid": 12, "large": 11}


def test_filters_combine(monkeypatch, capsys):
    filters = ("--kinds", "bf16,attention", "--groups", "decode", "--only", "m=1 n=2112", "--only", "head_dim=64 ")
    assert run(monkeypatch, "--list", *filters) == 0
    assert capsys.readouterr().out.splitlines() == [
        "gemm m=1 n=2112 k=7168",
        "attention batch=16 heads_q=64 heads_kv=8 seq_q=1 seq_kv=8192 head_dim=64",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--kinds", "fp8"], "there is no 'fp8'"), (["--only", "m=3 "], "no problem fits"), ([], "nothing to do")],
)
def test_bad_usage_is_explained(monkeypatch, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(monkeypatch, *arguments)
    assert message in capsys.readouterr().err


def test_a_second_run_races_only_what_is_missing_cut_off_or_failed(monkeypatch, tmp_path):
    raced = []

    def pretend(problem, choice, *_):
        raced.append(problem.line)
        outcome = {"failures": {OURS: "wrong"}} if len(raced) == 2 else {"us": {OURS: 1.0, "PyTorch": 2.0}}
        return Result(problem.kind, problem.group, problem.line, *choice, **outcome)

    monkeypatch.setattr(contest, "race", pretend)
    monkeypatch.setattr(contest, "setup", dict)
    output = tmp_path / "results.jsonl"
    arguments = ("--kinds", "bf16", "--groups", "decode", "--only", "n=2112", "-o", output)
    assert run(monkeypatch, *arguments, "--stop-after", 0) == 0
    assert not raced
    assert run(monkeypatch, *arguments) == 1
    output.write_bytes(output.read_bytes()[:-20])
    assert run(monkeypatch, *arguments) == 0
    assert run(monkeypatch, *arguments) == 0
    assert raced[3:] == raced[1:3]
    assert [result.ratio() for result in results.read([output])] == [2, 2, 2]


def test_another_file_is_not_appended_to(monkeypatch, tmp_path):
    table = write_table(tmp_path / "table.jsonl", table_row("gemm m=1 n=8 k=8", ""))
    with pytest.raises(SystemExit, match=r"table\.jsonl:1 is no row"):
        run(monkeypatch, "-o", table)


def test_each_choice_goes_to_its_own_problem_though_one_is_refused(monkeypatch, tmp_path):
    lines = ("gemm m=8 n=64 k=64 a=e4m3fnuz", "gemm m=8 n=72 k=64", "gemm m=8 n=80 k=64")
    refused, tuned, untuned = problems = [suites.Problem("bf16", "decode", line) for line in lines]
    config = rows("candidates", tuned.line)[3]["config"]
    monkeypatch.setenv("KERNWRIGHT_TABLES", write_table(tmp_path / "table.jsonl", table_row(tuned.line, config)))
    choices = ours.choices(problems)
    assert choices[refused].config is None
    assert "e4m3fnuz" in choices[refused].reason
    assert choices[tuned][:2] == (config, "table")
    assert choices[untuned].source == "model"


@pytest.mark.parametrize("kind", suites.KINDS)
def test_pins_change_dependent_launch_and_nothing_else(kind):
    problem = suites.select([kind], ["decode"])[0]
    pins = ours.configs(problem, ours.choices([problem])[problem])
    assert set(pins[OURS_IN_ORDER].split()) - set(pins[OURS].split()) - {"prefetch=0"} == {"overlap=off"}
    for name, config in pins.items():
        line = problem.line + ours.INVARIANT * (name == OURS_INVARIANT)
        assert rows("explain", line, "--config", config)[0]["config"] == config
