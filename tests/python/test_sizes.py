"""One plan serves all the sizes of a layer, and Python checks a call only when the library has seen none like it."""

import json
import os
import random
import subprocess
import sys
from unittest import mock

import pytest
from attending import check_attention, int32, qkv
from program import ROOT, rows
from quantised import check_product, operands
from tensors import assert_right, check, normal, torch

import kernwright as kw
from kernwright import _launch


def unchecked():
    return mock.patch.object(_launch, "views_of", side_effect=AssertionError("Python checked the call"))


@pytest.mark.parametrize("batch", [(), (3,)])
def test_new_rows_are_not_checked_again(device, batch):
    w, bias = normal(40, 128, device=device), normal(40, device=device)
    check(normal(*batch, 5, 128, device=device), w, bias=bias)
    with unchecked():
        for m in (2, 9, 64, 65, 300):
            check(normal(*batch, m, 128, device=device), w, bias=bias)


@pytest.mark.parametrize("kind", ["fp8_row", "fp8_block", "bf16_mxfp4"])
def test_quantised_layers_take_new_rows_too(device, kind):
    for m in (5, 1, 33, 6, 130):
        check_product(*operands(kind, m, 70, 256, device=device), layout="packed")


def test_a_growing_cache_is_not_checked_again(device):
    q, k, v = qkv(device, batch=2, seq=(1, 700))
    check_attention(q, k[:, :, :3], v[:, :, :3])
    with unchecked():
        for length in (4, 32, 33, 129, 699):
            check_attention(q, k[:, :, :length], v[:, :, :length])


def test_sizes_that_do_not_fit_are_refused_after_some_that_did(device):
    w, out = normal(16, 32, device=device), normal(9, 16, device=device)
    a, c = normal(9, 32, device=device), normal(9, 16, device=device)
    kw.gemm(a, w, c=c, beta=1, out=out)
    for wrong, cause in [
        ((a[:8], w, c[:8], out), "out has the shape"),
        ((a, w, c[:8], out), "c has the shape"),
        ((a[:, :24], w, c, out), "last dimensions"),
        ((a, w, c, out[:1].expand(9, 16)), "may overlap"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kw.gemm(*wrong[:2], c=wrong[2], beta=1, out=wrong[3])
    q, k, v = qkv(device, batch=3, seq=(2, 20))
    kw.attention(q, k, v, kv_lens=int32([3, 4, 5], device))
    with pytest.raises(ValueError, match="kv_lens has the shape"):
        kw.attention(q, k, v, kv_lens=int32([3, 4], device))
    with pytest.raises(ValueError, match="equal in all but dim"):
        kw.attention(q, k, v[:, :, :19], kv_lens=int32([3, 4, 5], device))


def test_any_order_of_shapes_and_strides_gives_right_results(device):
    rng, storage = random.Random(1), normal(1 << 15, device=device)

    def strided(*shape):
        strides, reach = [0] * len(shape), 1
        for which in rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else reversed(range(len(shape))):
            strides[which] = reach * (rng.random() > 0.05)
            reach = reach * shape[which] + rng.choice([0, 0, 0, 8])
        return storage.as_strided(shape, strides, 8 * rng.randrange(64))

    for _ in range(150):
        batch, m = rng.choice([1, 2, 3]), rng.choice([1, 2, 8, 16])
        a, w = strided(batch, m, 16), strided(rng.choice([1, batch]), 8, 16)
        c = strided(batch, rng.choice([1, m]), 8)
        assert_right(kw.gemm(a, w, c=c, beta=1, config="family=staged tile=64x64x32"), a, w, c=c, beta=1)


def test_an_output_that_starts_with_c_but_has_other_strides_is_no_longer_c(device):
    a, w, storage = normal(8, 16, device=device), normal(8, 16, device=device), normal(8, 16, device=device)
    for c in (storage[:, :8], storage.view(16, 8)[:8]):
        before = c.clone()
        assert_right(kw.gemm(a, w, c=c, beta=1, out=storage[:, :8]), a, w, c=before, beta=1)


def test_a_tuned_size_keeps_its_row_among_untuned_ones(tmp_path, monkeypatch):
    table, record = tmp_path / "table.jsonl", tmp_path / "misses.txt"
    rows("tune", "gemm m=21 n=64 k=256", "--config", "split_k=2 reduce=workspace", "-o", table)
    monkeypatch.setenv("KERNWRIGHT_TABLES", str(table))
    monkeypatch.setenv("KERNWRIGHT_RECORD", str(record))
    w = normal(64, 256)
    for m in (20, 21, 22):
        check(normal(m, 256), w)
    assert [line.split()[1] for line in record.read_text().splitlines()] == ["m=20", "m=22"]
    assert kw.prepare(lambda: kw.gemm(normal(20, 256), w), rows=21) >= 2 * 21 * 64 * 4


PREPARED = """
import json, os, pathlib, torch, kernwright as kw
from unittest import mock
for module in "_gemm", "_attention":
    mock.patch(f"kernwright.{module}.device_of", return_value=0).start()
def new(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)
def step(batch, m):
    kw.gemm(new(m, 256), new(128, 256))
    kw.attention(new(batch, 4, 1, 64), new(batch, 2, m, 64), new(batch, 2, m, 64))
def files():
    return sum(path.is_file() for path in pathlib.Path(os.environ["KERNWRIGHT_CACHE"]).rglob("*"))
step(2, 9)
first = files()
kw.prepare(lambda: step(2, 9), rows=600, batch=3, keys=600)
prepared = files()
for m in range(1, 601):
    step(1 + m % 3, m)
print(json.dumps([first, prepared, files()]))
"""


def test_after_prepare_no_size_is_verified_or_compiled(mock_hopper, tmp_path):
    env = os.environ | mock_hopper | {"KERNWRIGHT_CACHE": str(tmp_path), "PYTHONPATH": str(ROOT / "python")}
    first, prepared, last = json.loads(subprocess.check_output([sys.executable, "-c", PREPARED], env=env))
    assert first < prepared == last
    assert {path.name.split("_")[0] for path in tmp_path.iterdir()} == {"kernel", "verdict", "corners"}


def test_prepare_refuses_an_example_that_runs_nothing():
    with pytest.raises(ValueError, match="launched no kernel"):
        kw.prepare(lambda: torch.ones(1))
    with pytest.raises(ValueError, match="rows is 0"):
        kw.prepare(lambda: None, rows=0)
