"""The table that is built in, and how a user's tables go with it."""

import runpy

from program import NO_GPU, ROOT, read_table, refusal, rows, run, table_row, write_table

QUICK = NO_GPU | {"KERNWRIGHT_NVRTC": "none"}
SHIPPED = read_table(ROOT / "tables" / "h100.jsonl")
HELD = "gemm m=16 n=6144 k=4096"
OURS = "family=skinny tile=16x32x256 waves=1x4 stages=4"


def explained(*arguments, **env):
    return rows("explain", *arguments, env=QUICK | env)


def test_every_row_was_measured_and_is_chosen_for_its_problem():
    chosen = explained(*(row["problem"] for row in SHIPPED))
    assert [(of["source"], of["config"]) for of in chosen] == [("table", row["config"]) for row in SHIPPED]
    assert {(row["evidence"], row["device"], row["failures"]) for row in SHIPPED} == {
        ("run", "NVIDIA H100 80GB HBM3", 0)
    }


def test_it_holds_the_problems_of_its_list_and_no_held_out_layer(monkeypatch):
    listed = runpy.run_path(ROOT / "tables" / "problems.py")["problems"]()
    assert {of["problem"] for of in rows("problems", *listed)} == {row["problem"] for row in SHIPPED}
    with monkeypatch.context() as patch:
        patch.setattr("program.group", None, raising=False)  # The benchmarks have a module of the same name.
        held_out = runpy.run_path(ROOT / "benchmarks" / "choices.py")["held_out_problems"]()
    assert len(set(held_out)) == 100
    assert not {tuple(line.split()[2:4]) for line in listed} & {tuple(line.split()[2:4]) for line in held_out}


def test_it_serves_near_sizes_and_says_so():
    exact, near = explained(HELD, "gemm m=13 n=6144 k=4096")
    assert (near["source"], near["key"]) == ("near", exact["key"])
    assert all("the shipped table's row" in of["reason"] for of in (exact, near))


def test_its_rows_serve_aiters_layout_only_if_they_read_it_in_place():
    held = [row for row in SHIPPED if row["problem"].startswith("gemm m=1 ") and "mxfp4" not in row["problem"]]
    chosen = explained(*(f"{row['problem']} preshuffled=aiter" for row in held))
    assert {of["source"] for of in chosen} == {"near", "model"}
    assert {of["workspace_bytes"] for of in chosen if "reduce=workspace" not in of["config"]} == {0}


def test_a_users_table_adds_to_it_and_wins_where_both_have_a_row(tmp_path):
    table = write_table(tmp_path / "table", table_row(HELD, OURS, evidence="run"))
    ours, shipped = explained(HELD, "gemm m=32 n=6144 k=4096", "--tables", table)
    assert set(OURS.split()) <= set(ours["config"].split())
    assert "shipped" not in ours["reason"]
    assert shipped["source"] == "table"
    assert "the shipped table's row" in shipped["reason"]


def test_a_users_estimate_does_not_displace_its_measurement(tmp_path):
    run("tune", HELD, "--config", "family=staged", "-o", tmp_path / "table", env=QUICK)
    [chosen] = explained(HELD, "--tables", tmp_path / "table", KERNWRIGHT_RECORD=str(tmp_path / "misses"))
    assert chosen["config"] == explained(HELD)[0]["config"]
    assert not (tmp_path / "misses").exists()  # Tuning it once more would change nothing.


def test_a_bundle_of_estimates_brings_its_measurements_along(nvrtc, tmp_path):
    run("pack", write_table(tmp_path / "table", table_row(HELD, OURS)), "-o", tmp_path / "bundle", env=nvrtc)
    server = {"KERNWRIGHT_NO_COMPILE": "1", "KERNWRIGHT_CACHE": str(tmp_path / "empty")}
    [chosen] = explained(HELD, "--tables", tmp_path / "bundle", **server)
    assert chosen["config"] == explained(HELD)[0]["config"]


def test_it_can_be_turned_off_and_serves_no_other_target():
    assert explained(HELD, KERNWRIGHT_NO_SHIPPED_TABLE="1")[0]["source"] == "model"
    [other] = explained(HELD, "--target", "gfx942")
    assert other["source"] == "model"
    assert "sm_90a" not in other["reason"]
    assert "NO_SHIPPED_TABLE" in refusal("explain", HELD, env=QUICK | {"KERNWRIGHT_NO_SHIPPED_TABLE": "maybe"})


def test_what_only_it_holds_is_recorded_as_a_miss(tmp_path):
    explained(HELD, KERNWRIGHT_RECORD=str(tmp_path / "misses"))
    assert [of["m"] for of in rows("problems", tmp_path / "misses")] == [16]


def test_a_layer_in_a_bundle_gets_none_of_its_rows(nvrtc, tmp_path):
    table = write_table(tmp_path / "table", table_row(HELD, OURS))
    run("pack", table, "-o", tmp_path / "bundle", env=nvrtc)
    [chosen] = rows("explain", "gemm m=32 n=6144 k=4096", "--tables", tmp_path / "bundle", env=nvrtc)
    assert "shipped" not in chosen["reason"]
