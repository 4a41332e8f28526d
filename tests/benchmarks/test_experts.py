import os
import re
import runpy
import time
from collections import Counter
from functools import partial

import pytest
from program import ROOT

torch = pytest.importorskip("torch")
experts_layers = pytest.importorskip("experts_layers")
layers = pytest.importorskip("layers")
workers = pytest.importorskip("workers")

TINY = """model,weights,experts,top_k,hidden,inner,tokens,routes
small,bf16,4,2,128,128,1,uniform
small,bf16,4,2,128,128,3,uniform
small,bf16,4,2,128,128,3,skewed
narrow,fp8_block,2,1,128,128,2,uniform
narrow,mxfp4,2,1,128,128,2,uniform
"""


@pytest.fixture
def run(run_race):
    return partial(run_race, "experts", TINY)


def test_the_suite_has_five_models_at_each_size_and_their_floors():
    race = runpy.run_path(ROOT / "benchmarks" / "experts.py")["RACE"]  # The tests have an `experts` of their own.
    rows = {str(row): row for row in race.rows(race.suite)}
    groups = ["1", "16", "128", "128 skewed", "1024", "1024 skewed", "8192", "8192 skewed"]
    assert Counter(row.group for row in rows.values()) == dict.fromkeys(groups, 5)
    assert rows["qwen3_30b_a3b/bf16/1"].floor(8) == pytest.approx(1.7 + 8 * 3 * 2048 * 768 * 2 / 3.15e6)
    assert rows["deepseek_v3_tp8/fp8_block/8192"].floor(256) == pytest.approx(6 * 8192 * 8 * 7168 * 256 / 1550e6)
    assert not any(row.power_bound() for row in rows.values() if row.tokens == 16)
    assert all(row.power_bound() for row in rows.values() if row.tokens == 8192)


@pytest.mark.parametrize(("experts", "top_k", "busy"), [(128, 8, 13), (32, 4, 3), (8, 2, 1)])
def test_a_tenth_of_the_experts_get_half_of_skewed_routes_and_the_logits_agree(experts, top_k, busy):
    row = experts_layers.Row(experts_layers.Model("any", "bf16", experts, top_k, 8, 8), 1024, "skewed")
    batch = experts_layers.draw_batches(row, "cpu")[0]
    assert batch.ids.flatten().bincount().topk(busy).values.sum() == batch.ids.numel() // 2
    best, (ids, order) = batch.logits.topk(top_k), batch.ids.long().sort()
    assert torch.equal(best.indices.sort().values, ids)
    torch.testing.assert_close(batch.logits.gather(1, ids).softmax(1), batch.weights.gather(1, order))


@pytest.mark.parametrize("weights", ["bf16", "fp8_block", "mxfp4"])
def test_the_reference_is_the_plain_sum_over_dequantised_experts(weights):
    kw = pytest.importorskip("kernwright")
    model = experts_layers.Model("any", weights, 4, 2, 256, 128)
    layer = experts_layers.Layer(model, "cpu")
    batch = experts_layers.draw_batches(experts_layers.Row(model, 3, "uniform"), "cpu")[0]
    first, second = (
        w.data.float() if w.scale is None else kw.dequantise(*w).float() for w in (layer.gate_up, layer.down)
    )
    gate, up = torch.einsum("th,trnh->trn", batch.x.float(), first[batch.ids]).chunk(2, 2)
    expected = torch.einsum("trn,trhn,tr->th", torch.nn.functional.silu(gate) * up, second[batch.ids], batch.weights)
    assert layers.worst_error(layer.reference(batch), expected) < 1e-5


def test_ours_gives_the_reference_with_quantised_weights(run):
    status, printed = run("narrow", "--peers", "none", "--patience", "600")
    assert status == 0, printed
    assert len(re.findall(r"narrow/\w+/2: ours 10.0 us, floor", printed)) == 2


def test_the_best_right_route_counts_and_a_crash_or_a_hang_loses_nothing_else(run):
    status, printed = run("small", "--config", "fast", "--patience", "3")
    assert status == 0, printed
    assert re.search(r"Absent is left out: ModuleNotFoundError.*\n(.*\n)*? +\S*scripted_race.py:\d+: ", printed)
    for group in ("3", "3 skewed"):
        assert f"small/bf16/{group}: ours 10.0 us, Plain 20.0 (fast), Frail 15.0 (crash)" in printed
    assert "small/bf16/1: ours 10.0 us, Plain 20.0 (fast), ratio 2.000, floor 1.8 (18%)\n  fast: 5.0 us" in printed
    assert printed.count("Plain/wrong: ArithmeticError: the result has the error 1, and the limit is 0.02") == 3
    assert printed.count("Frail/crash: its process ended with status 3") == 1
    assert printed.count("Frail/hang: it had not finished after 3 s") == 1
    assert printed.count("Frail/hang: left out, since it hung on small/bf16/1") == 2
    assert "tokens 3 skewed with fast: 3.000, worst 3.000, 36% of the floor, over 1 of 1 rows" in printed


def test_warming_names_what_failed_and_what_had_no_time(run):
    status, printed = run("small", "1", "--peers", "Plain,Frail", "--warm", "3")
    assert status == 1
    assert "small/bf16/1: Frail/crash: its process ended with status 3" in printed
    assert "2 of 5 routes are compiled and right" in printed
    assert printed.endswith("the 1 that had no time: Frail/hang on small/bf16/1\n")


def test_a_race_that_is_told_to_end_takes_its_worker_with_it(start_race):
    with start_race("experts", TINY, "small", "3", "--peers", "Frail") as process:
        worker = next(int(line.split()[1]) for line in process.stdout if line.endswith(" hangs.\n"))
        process.terminate()
        assert process.wait() == 1
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_rows_that_no_word_selects_are_bad_usage(run):
    status, printed = run("small", "mxfp4")
    assert status == 2
    assert "no row has all of small, mxfp4" in printed


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_tasks_after_one_that_ends_its_process_are_still_done():
    def work(task):
        if task == "end":
            os._exit(5)
        time.sleep(60 if task == "hang" else 0)
        return "bad" if task == "fail" else None

    ended = dict(workers.share_out(["end", "fail", "pass", "hang", "late"], work, processes=1, seconds=3))
    assert ended == {"end": "its process ended with status 5", "fail": "bad", "pass": None}
