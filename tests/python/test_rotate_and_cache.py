import pytest
from rounding import E4M3, assert_rounded, same_bits
from tensors import BF16, F16, F32, embedded, normal, torch

import kernwright as kw
from kernwright import _rotate

POSITIONS, SLOTS = 50, 320


def step(tokens=7, dim=128, rotary=None, *, dtype=BF16, table=None, cache=None, norm=False, device="cpu"):
    """Q, K and V are slices of one projection, and the caches of one pool that is laid out as vLLM's."""
    q, k, v = normal(tokens, 9, dim, dtype=dtype, device=device).split((5, 2, 2), dim=1)
    k_cache, v_cache = normal(20, 16, 2, 2 * dim, device=device).to(cache or dtype).transpose(1, 2).chunk(2, dim=3)
    angles = 7 * torch.rand(POSITIONS, (rotary or dim) // 2, device=device)
    call = {"q": q, "k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache}
    call["slots"] = torch.randperm(SLOTS, device=device)[:tokens]
    call["positions"] = torch.randint(POSITIONS, (tokens,), device=device)
    call["cos_sin"] = torch.cat([angles.cos(), angles.sin()], dim=1).to(table or dtype)
    if cache:
        call |= {"k_scale": torch.tensor([0.011, 0.3], device=device), "v_scale": torch.tensor(0.02, device=device)}
    return call | {name: normal(dim, dtype=dtype, device=device) for name in ("q_weight", "k_weight") if norm}


def rotated(call, name):
    """The exact values, and how far float32 may be from them."""
    x, positions, table = call[name].cpu().double(), call["positions"].cpu().long(), call["cos_sin"].cpu().double()
    if "q_weight" in call:
        x = x * (x.square().mean(2, keepdim=True) + call.get("eps", 1e-6)).rsqrt() * call[f"{name}_weight"].cpu()
    known = (positions >= 0) & (positions < len(table))
    cos, sin = (table[positions * known] * known[:, None])[:, None].chunk(2, dim=2)
    rotary = table.shape[1]
    halves = (slice(0, rotary // 2), slice(rotary // 2, rotary))
    first, second = (slice(0, rotary, 2), slice(1, rotary, 2)) if call.get("interleaved") else halves
    own, other = x.clone(), torch.zeros_like(x)
    own[..., first], own[..., second] = x[..., first] * cos, x[..., second] * cos
    other[..., first], other[..., second] = -x[..., second] * sin, x[..., first] * sin
    return own + other, 2**-20 * (own.abs() + other.abs())


def check(call, run=kw.rotate_and_cache):
    before = {name: each.clone() for name, each in call.items() if name in ("q", "k", "k_cache", "v_cache")}
    new_q = run(**call)
    assert (new_q.dtype, new_q.is_contiguous()) == (call["q"].dtype, True)
    assert all(torch.equal(call[name], before[name]) for name in "qk")
    assert_rounded(new_q, *rotated(call, "q"))

    slots = call["slots"][: len(new_q)]
    tokens = ((slots >= 0) & (slots < SLOTS)).nonzero()[:, 0].cpu()
    pages, rows = (slots // 16).cpu().long()[tokens], (slots % 16).cpu().long()[tokens]
    scale = call["k_scale"].cpu().double()[:, None] if "k_scale" in call else 1
    exact, slack = before["k_cache"].cpu().double(), torch.zeros(call["k_cache"].shape, dtype=torch.float64)
    exact[pages, :, rows], slack[pages, :, rows] = (each[tokens] / scale for each in rotated(call, "k"))
    assert_rounded(call["k_cache"], exact, slack)
    kw.write_cache(call["v"][: len(slots)], None, before["v_cache"], None, slots, k_scale=call.get("v_scale"))
    assert torch.equal(call["v_cache"].float(), before["v_cache"].float())


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        {},
        {"norm": True, "cache": E4M3},
        {"dim": 64, "dtype": F16, "table": F32},
        {"dim": 256, "rotary": 64, "norm": True},
        {"dim": 80, "rotary": 32, "norm": True, "table": F32, "cache": E4M3},
    ],
    ids=str,
)
def test_heads_are_normed_rotated_and_rounded_once(device, layer, interleaved):
    check(step(19, **layer, device=device) | {"interleaved": interleaved, "eps": 0.01})


def test_an_amd_target_is_served():
    check(step(norm=True) | {"target": "gfx950"})


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_bad_slots_write_nothing_and_bad_positions_rotate_to_zeros(device, index_type):
    limits = torch.iinfo(index_type)
    wrapping = [2**32 + 5, 5 - 2**32] if index_type == torch.int64 else [-16, 336]
    bad = [-1, limits.min, limits.max, *wrapping]
    lists = {"slots": [*bad, SLOTS, 0, 1, 2, 3, 4, 319], "positions": [0, 1, 2, 3, 4, POSITIONS - 1, POSITIONS, *bad]}
    lists = {name: torch.tensor(each, dtype=index_type, device=device) for name, each in lists.items()}
    check(step(12, rotary=64, device=device) | lists)


@pytest.mark.parametrize(("tokens", "slots"), [(9, 4), (9, 0), (9, 12), (1, 1), (0, 0)])
def test_slots_may_have_any_length(device, tokens, slots):
    check(step(tokens, device=device) | {"slots": torch.arange(slots, device=device)})


@pytest.mark.parametrize("layout", [{"pad": 8}, {"pad": 3}, {"offset": 1}, {"transposed": True}], ids=str)
def test_any_strides_of_the_inputs_are_served(device, layout):
    call = step(norm=True, device=device)
    call |= {name: embedded(call[name], **layout) for name in ("q", "k", "v", "cos_sin")}
    check(call | {name: call[name].repeat_interleave(2)[::2] for name in ("positions", "slots", "q_weight")})


def test_bits_depend_on_neither_the_other_tokens_nor_the_config(device):
    call = step(20, norm=True, device=device)
    whole, keys = kw.rotate_and_cache(**call), call["k_cache"].clone()
    part = {name: call[name][3:8] for name in ("q", "k", "v", "slots", "positions")}
    assert same_bits(kw.rotate_and_cache(**call | part, config="waves=3x1"), whole[3:8])
    assert torch.equal(call["k_cache"], keys)


def test_other_sizes_need_no_new_checks_once_prepared(device, monkeypatch):
    assert kw.prepare(lambda: kw.rotate_and_cache(**step(device=device))) == 0
    monkeypatch.setattr(_rotate, "_check_and_run", None)
    for tokens, slots in ((2, 2), (33, 20), (300, 300)):
        check(step(tokens, device=device) | {"slots": torch.arange(slots, device=device)})


def test_nor_does_a_table_with_a_row_for_each_token(device, monkeypatch):
    def with_own_table(tokens):
        call = step(tokens, 32, device=device)
        return call | {"cos_sin": call["cos_sin"][call["positions"]], "positions": torch.arange(tokens, device=device)}

    kw.prepare(lambda: kw.rotate_and_cache(**with_own_table(2)))
    monkeypatch.setattr(_rotate, "_check_and_run", None)
    for tokens in (3, 33, 300):
        check(with_own_table(tokens))


def test_it_compiles_whole(device):
    torch.compiler.reset()
    compiled = torch.compile(lambda **call: kw.rotate_and_cache(**call), fullgraph=True, dynamic=True)
    for tokens in (5, 9):
        call = step(tokens, norm=True, device=device)
        check(call | {name: call[name].contiguous() for name in ("k_cache", "v_cache")}, compiled)


def test_one_graph_serves_any_slots_and_positions(gpu):
    call = step(norm=True, cache=E4M3, device=gpu)
    kw.rotate_and_cache(**call)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        new_q = kw.rotate_and_cache(**call)
    call["slots"].copy_(torch.tensor([9, -1, 300, 17, 320, 0, 64]))
    call["positions"].copy_(torch.tensor([0, 1, 49, 50, 3, -1, 7]))
    check(call, lambda **_: graph.replay() or new_q)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": normal(7, 640)}, ValueError, r"\[tokens, heads, dim\]"),
        ({"q": normal(6, 5, 128)}, ValueError, "the same tokens and dim"),
        ({"cos_sin": None}, TypeError, "cos_sin is a NoneType"),
        ({"cos_sin": normal(9, 128, dtype=F16)}, ValueError, r"\[positions, rotary\]"),
        ({"cos_sin": normal(9, 144)}, ValueError, "Give at most 128"),
        ({"cos_sin": normal(9, 24)}, kw.Unsupported, "rotary=24.*multiples of 16"),
        ({"positions": torch.arange(8)}, ValueError, r"positions is torch.int64 \[8\]"),
        ({"q_weight": normal(128)}, ValueError, "both, or neither"),
        ({"q_weight": normal(128), "k_weight": normal(64)}, ValueError, r"k_weight is .* \[64\]"),
        ({"q_weight": normal(128), "k_weight": normal(128), "eps": -1}, ValueError, "eps is -1"),
        ({"v": normal(7, 2, 64), "v_cache": normal(20, 2, 16, 64)}, kw.Unsupported, "must be head_dim=128"),
        ({"k_cache": normal(20, 2, 128, 16).mT}, kw.Unsupported, "rows of k_cache must be contiguous"),
        ({"v_cache": normal(20, 2, 16, 128).requires_grad_()}, ValueError, "Detach it"),
        ({"config": "tile=1x1x4"}, kw.Unsupported, "With rotary, give 8"),
    ],
)
def test_bad_arguments_are_explained(changes, error, message):
    with pytest.raises(error, match=message):
        kw.rotate_and_cache(**step() | changes)
