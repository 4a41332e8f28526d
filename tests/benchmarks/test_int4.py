import re
from collections import Counter
from functools import partial

import pytest

torch = pytest.importorskip("torch")
int4 = pytest.importorskip("int4")
int4_layers = pytest.importorskip("int4_layers")

TINY = """group,weights,tokens,n,k
decode,gptq,1,64,256
decode,awq,1,64,256
decode,awq,2,64,256
mid,awq,3,64,128
"""


@pytest.fixture
def run(run_race):
    return partial(run_race, "int4", TINY)


def test_the_suite_has_both_kinds_at_each_size_and_their_floors():
    rows = {str(row): row for row in int4.RACE.rows(int4.RACE.suite)}
    assert Counter(row.group for row in rows.values()) == {"decode": 12, "mid": 4, "large": 4}
    assert Counter(row.model.weights for row in rows.values()) == {"gptq": 10, "awq": 10}
    moved = 6144 * (4096 // 2 + 32 * 2) + 2 * (6144 + 4096)
    assert rows["decode/gptq/1x6144x4096"].floor() == pytest.approx(1.7 + moved / 3.15e6)
    assert rows["large/awq/2048x4096x14336"].floor() == pytest.approx(2 * 2048 * 4096 * 14336 / 800e6)


def test_a_lap_goes_through_four_times_the_l2_before_it_meets_a_copy_again():
    for row in int4.RACE.rows(int4.RACE.suite):
        order = [batch.copy for batch in int4_layers.draw_batches(row, "meta")]
        count = len(set(order))
        assert order == list(range(count)) * (len(order) // count)
        assert count * row.bytes_moved() >= 200 * 2**20
        assert count <= len(int4_layers.Layer(row.model, "meta").copies(object))


@pytest.mark.parametrize("weights", ["gptq", "awq", "nvfp4"])
def test_the_reference_decodes_each_code_with_its_group(weights):
    layer = int4_layers.Layer(int4_layers.Model(weights, 3, 256), "cpu")

    def value(n, k):
        code = int(layer.codes[n, k // 2]) >> 4 * (k % 2) & 15
        if weights == "nvfp4":
            exponent, half = code >> 1 & 3, code % 2 / 2
            size = 2 ** (exponent - 1) * (1 + half) if exponent else half
            return (-size if code & 8 else size) * float(layer.scales[n, k // 16]) * layer.outer_scale
        return (code - (int(layer.zeros[n, k // 128]) if weights == "awq" else 8)) * float(layer.scales[n, k // 128])

    expected = torch.tensor([[value(n, k) for n in range(3)] for k in range(256)])
    assert torch.equal(layer.reference(int4_layers.Batch(torch.eye(256), 0)), expected)


def test_ours_gives_the_reference_with_each_type_of_weights(run):
    status, printed = run("1", "--peers", "none", "--patience", "600")
    assert status == 0, printed
    assert len(re.findall(r"decode/\w+/1x64x256: ours 10.0 us, floor .*, our NVFP4 10.0", printed)) == 2, printed


def test_groups_are_summarised_and_a_peer_that_always_crashes_is_tried_twice(run):
    status, printed = run("--config", "fast")
    assert status == 0, printed
    row = "mid/awq/3x64x128: ours 10.0 us, Plain 20.0 (fast), ratio 2.000, floor 1.7 (17%)"
    assert f"{row}, our NVFP4 11.0 (1.10 times as long)\n  fast: 5.0 us, ratio 4.000" in printed
    assert printed.count("Broken/crash: its process ended with status 4") == 2
    assert printed.count("Broken/crash: left out, since it has ended 2 processes") == 2
    assert "decode: 2.000, worst 2.000, 17% of the floor, over 3 of 3 rows" in printed
    assert "decode, our NVFP4: 1.100 times as long, worst 1.100, over 3 of 3 rows" in printed


def test_a_k_that_is_not_whole_groups_is_bad_usage(run_race):
    status, printed = run_race("int4", TINY + "mid,awq,3,64,100\n")
    assert status == 2
    assert "the sizes are 3x64x100, and must be positive, with k a multiple of 128" in printed
