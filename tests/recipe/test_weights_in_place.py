"""What each target's plans take of the workspace shows whether they copy or decode the weights."""

import re

import pytest
from program import NO_GPU, read_table, refusal, rows, run, table_row, write_table

QUICK = NO_GPU | {"KERNWRIGHT_NVRTC": "none", "KERNWRIGHT_CLANG": "none"}
N = K = 4096
LOADERS = "family=skinny copy=registers"

# The bits of a weight, for the keys of each format.
ON_AMD = {"a=bf16": 16, "a=i8 scale=row": 8, "a=bf16 w=mxfp4": 4, "w=int4": 4, "a=f16 w=nvfp4": 4}
FP8 = {"a=e4m3 scale=row": 8, "a=e4m3 scale=block128": 8}
MX = {"a=mxfp8": 8, "a=mxfp8 w=mxfp4": 4, "a=mxfp4": 4}
ONLY_DECODED = {"a=mxfp8 mx_block=16": 8, "a=bf16 w=e4m3": 8, "a=f16 w=i8 w_scale=group": 8}
FORMATS = {
    "gfx942": ON_AMD | {keys.replace("e4m3", "e4m3fnuz"): 8 for keys in FP8},
    "gfx950": ON_AMD | FP8 | MX,
    "gfx1201": ON_AMD | FP8,
    "gfx1250": ON_AMD | FP8 | MX | {"a=mxfp8 mx_block=16": 8},
    "sm_90a": ON_AMD | FP8 | MX | ONLY_DECODED,
}
CASES = [(target, keys) for target, formats in FORMATS.items() for keys in formats]
USUAL = ["", "preshuffled=1", "preshuffled=aiter"]


def layouts_of(target, keys):
    if "int4" in keys or "nvfp4" in keys:
        return ["preshuffled=1"]
    if FORMATS[target][keys] == 4:
        return [*USUAL, f"ldw={K + 8}", f"ldw={K + 2}"]
    odd = [f"ldw={K + 4}", f"ldw={K + 1}", "trans_w=1", f"trans_w=1 ldw={N + 1}"]
    return USUAL + odd + ([] if "mx" in keys or "group" in keys else [f"k={K + 3}"])


def problem(m, keys, layout):
    return f"gemm m={m} n={N} {'' if layout.startswith('k=') else f'k={K}'} {keys} {layout}"


def copies_of_w(row, m, bits):
    """How many times W fits into what the partial sums leave of the workspace. A and the scales round to none."""
    parts = int(re.search(r"split_k=(\d+)", row["config"])[1]) if "reduce=workspace" in row["config"] else 0
    return round((row["workspace_bytes"] - parts * m * N * 4) / (N * K * bits / 8))


def chosen(target, keys, layouts, m, *options):
    found = rows("explain", *(problem(m, keys, layout) for layout in layouts), "--target", target, *options, env=QUICK)
    return {layout: copies_of_w(row, m, FORMATS[target][keys]) for layout, row in zip(layouts, found, strict=True)}


@pytest.mark.parametrize(("target", "keys"), CASES)
@pytest.mark.parametrize("m", [1, 16, 256])
def test_no_layout_of_weights_is_copied_for_up_to_256_rows(target, keys, m):
    copies = chosen(target, keys, layouts_of(target, keys), m)
    assert copies == dict.fromkeys(copies, 0)


@pytest.mark.parametrize(("target", "keys"), CASES)
def test_prefill_copies_only_what_hoppers_copy_engine_cannot_take_and_never_widens_it(target, keys):
    for layout, copies in chosen(target, keys, layouts_of(target, keys), 320, "--config", "split_k=1").items():
        assert copies <= (target == "sm_90a" and layout not in USUAL), layout


@pytest.mark.parametrize("keys", FORMATS["sm_90a"])
def test_loader_warps_take_every_layout_at_any_m(keys):
    layouts = [layout for layout in layouts_of("sm_90a", keys) if layout != "preshuffled=1"]
    if "int4" in keys or "nvfp4" in keys:
        assert "Leave copy out" in refusal("explain", problem(320, keys, ""), "--config", LOADERS, env=QUICK)
    else:
        assert set(chosen("sm_90a", keys, layouts, 320, "--config", LOADERS).values()) == {0}


@pytest.mark.parametrize("keys", ["a=bf16", "a=i8 scale=row", "a=mxfp8", *FP8])
def test_hoppers_staged_family_takes_any_plain_rows_in_place(keys):
    layouts = [layout for layout in layouts_of("sm_90a", keys) if "aiter" not in layout]
    assert set(chosen("sm_90a", keys, layouts, 16, "--config", "family=staged").values()) == {0}


@pytest.mark.parametrize("target", FORMATS)
def test_many_rows_make_a_copy_pay_on_hopper_alone(target):
    copies = chosen(target, "a=bf16", [f"ldw={K + 1}", f"ldw={K + 4}"], 4096)
    assert list(copies.values()) == [target == "sm_90a"] * 2


def test_weights_stay_in_place_if_the_workspace_has_no_room_for_them():
    limited = QUICK | {"KERNWRIGHT_MAX_WORKSPACE_BYTES": "0"}
    [row] = rows("explain", problem(16384, "a=bf16", f"ldw={K + 1}"), env=limited)
    assert "family=skinny" in row["config"]
    assert "copy=registers" in row["config"]


@pytest.mark.parametrize(
    ("line", "pins"),
    [
        (problem(16, "a=bf16", f"ldw={K + 1}"), "copy=async"),
        (problem(16, "a=bf16", f"ldw={K + 1}"), LOADERS),
        (problem(4096, "a=bf16 w=mxfp4", ""), "persistent=0"),
    ],
)
def test_a_printed_config_gives_the_same_kernel_when_it_is_pinned(line, pins):
    [first] = rows("explain", line, "--config", pins, env=QUICK)
    [again] = rows("explain", line, "--config", first["config"], env=QUICK)
    assert again["name"] == first["name"]


def test_a_stored_row_that_copies_still_does(tmp_path):
    line = problem(16, "a=bf16", f"ldw={K + 1}")
    config = "family=skinny tile=16x32x256 waves=1x4 stages=4 schedule=drain"
    [row] = rows("explain", line, "--tables", write_table(tmp_path / "table", table_row(line, config)), env=QUICK)
    assert (row["source"], copies_of_w(row, 16, 16)) == ("table", 1)


def test_a_row_that_needed_loader_warps_is_not_used_for_aligned_weights(tmp_path):
    odd = problem(16, "a=bf16", f"ldw={K + 1}")
    table = write_table(tmp_path / "table", table_row(odd, f"{LOADERS} tile=16x32x256 waves=1x4 schedule=drain"))
    found = rows("explain", odd, problem(16, "a=bf16", ""), "--tables", table, env=QUICK)
    assert ["copy=registers" in row["config"] for row in found] == [True, False]


@pytest.mark.parametrize("family", ["specialised", "staged"])
def test_a_pin_that_would_decode_mxfp4_into_the_workspace_is_refused(family):
    message = refusal("explain", problem(512, "a=bf16 w=mxfp4", ""), "--config", f"family={family}", env=QUICK)
    assert "Use family=skinny" in message


@pytest.mark.parametrize("keys", ["a=bf16 w=mxfp4 preshuffled=1", "a=mxfp4", "a=bf16 w=mxfp4 batch_invariant=1"])
def test_a_stored_row_that_would_is_passed_over(tmp_path, keys):
    config = "family=specialised tile=128x128x64 waves=8x1 stages=4"
    table = write_table(tmp_path / "table", table_row(problem(512, keys, ""), config))
    [row] = rows("explain", problem(512, keys, ""), "--tables", table, env=QUICK)
    assert row["config"].startswith("family=skinny")
    assert row["source"] != "table"
    run("tune", problem(512, keys, ""), "-o", table, env=QUICK)
    assert [row["config"].split()[0] for row in read_table(table)] == ["family=skinny"]
