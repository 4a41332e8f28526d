"""`kernwright.moe` in a server: hard routes, bits that do not vary, graphs and the compiler."""

from dataclasses import replace

import pytest
from experts import layer, words
from program import rows
from quantised import E4M3
from tensors import embedded, torch

import kernwright as kw
from kernwright._native import launches

FORMATS = ["bf16", "fp8_block", "i8_row", "mxfp4"]


@pytest.mark.parametrize("format", FORMATS)
def test_rows_that_pad_a_graph_give_zero(device, format):
    experts = layer(device, format, tokens=8, hidden=160, inner=192)
    experts.x[5:], experts.ids[5:], experts.weights[5:] = torch.nan, -1, torch.nan
    assert not experts.check()[5:].any()


def test_one_expert_may_have_every_token_and_then_none(device):
    experts = layer(device, tokens=300, experts=64, top_k=1, hidden=32, inner=16)
    experts.gate_up.codes[:-1], experts.down.codes[:-1] = torch.nan, torch.nan
    replace(experts, ids=torch.full_like(experts.ids, 63)).check()
    assert not replace(experts, ids=torch.full_like(experts.ids, -1)).run().any()
    assert experts.of_tokens(slice(0)).run().shape == (0, 32)


def test_ids_out_of_range_add_nothing(device):
    experts = layer(device, tokens=4)
    experts.ids = words([[4, 1], [-2, 2**31 - 1], [-(2**31), 0], [2**16, 8192]], device)
    expected = experts.check()
    wrapping = experts.ids.long().where(experts.ids != 4, 2**32 + 2).where(experts.ids != -2, 1 - 2**32)
    assert torch.equal(experts.run(topk_ids=wrapping), expected)
    assert torch.equal(experts.run(expert_map=words([0, 1, 2, 3, 2**30], device)), expected)


@pytest.mark.parametrize("format", ["fp8_row", "fp8_block", "i8_row"])
def test_a_block_of_zeros_gives_zero(device, format):
    experts = layer(device, format, hidden=160, inner=192)
    experts.x[0], experts.x[1, :128] = 0, 0
    experts.gate_up.codes.view(torch.uint8)[:, 192:320] = 0
    assert not experts.check()[0].any()


@pytest.mark.parametrize("format", FORMATS)
def test_a_tokens_bits_depend_on_no_other_token_and_on_no_chunking(device, format):
    if device == "cpu" and format not in FORMATS[:2]:
        pytest.skip("each range of tokens has a kernel to verify, so the card has the other formats")
    experts = layer(device, format, tokens=70, hidden=160, inner=192)
    whole = experts.check()
    for tokens in (slice(33, 34), torch.randperm(70)[:9]):
        assert torch.equal(experts.of_tokens(tokens).run(), whole[tokens])
    limit = 70 * 2 * 160 * 2 * 2 // 3  # Less than the experts' results alone.
    assert torch.equal(experts.run(max_workspace_bytes=limit), whole)


@pytest.mark.parametrize("format", ["bf16", "fp8_block"])
def test_nor_on_the_config(device, format):
    experts = layer(device, format, tokens=20, hidden=160, inner=192)
    line = "moe tokens=20 experts=4 top_k=2 hidden=160 inner=192" + " w=e4m3 scale=block128" * (format != "bf16")
    configs = [row["config"] for row in rows("candidates", line, "--target", "sm_90a") if not row["rejected"]]
    assert len(configs) > 1
    for config in (configs[len(configs) // 2], configs[-1]):
        assert torch.equal(experts.run(config=config), experts.run()), config


def test_it_is_compiled_once_for_any_tokens(device):
    experts = layer(device, "fp8_row", hidden=160, inner=192)
    given = experts.arguments(packed=True)

    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def step(x, ids, weights):
        return kw.moe(**given | {"x": x, "topk_ids": ids, "topk_weights": weights})

    for tokens, stance in ((9, "default"), (5, "fail_on_recompile")):
        part = experts.of_tokens(torch.arange(tokens))
        with torch.compiler.set_stance(stance):
            assert torch.equal(step(part.x, part.ids.long(), part.weights), part.run())


def test_after_prepare_a_new_size_is_not_even_checked(device, monkeypatch):
    experts = layer(device, tokens=16)
    assert kw.prepare(experts.of_tokens(slice(5)).run, rows=16) >= 16 * 2 * 128 * 2
    monkeypatch.setattr("kernwright._moe.check_and_run", None)
    with launches() as launched:
        for tokens in (2, 11, 16):
            experts.of_tokens(slice(tokens)).check()
    assert len({each.plan for each in launched}) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_one_graph_serves_all_routes_that_the_kernel_before_makes(gpu, format):
    experts = layer(gpu, format, tokens=40, experts=16, top_k=4, hidden=256, inner=128)
    given, staged = experts.arguments(packed=True), experts.ids.clone()
    kw.moe(**given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.add(staged, 0, out=experts.ids)
        result = kw.moe(**given)
    for ids in (
        torch.randint(-1, 16, (40, 4)),
        torch.full((40, 4), 15),
        torch.full((40, 4), -1),
        torch.randint(3, (40, 4)),
    ):
        staged.copy_(ids)
        graph.replay()
        experts.assert_right(result)
        assert torch.equal(result, kw.moe(**given))


def test_no_call_waits_for_the_card(gpu):
    experts = layer(gpu)
    given = experts.arguments() | {"topk_ids": experts.ids.long(), "x": embedded(experts.x, pad=1)}
    kw.moe(**given)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = kw.moe(**given)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    experts.assert_right(result)


def test_the_last_expert_of_weights_past_two_gibibytes(gpu):
    last = layer(gpu, "fp8_block", experts=1, top_k=1, hidden=7168, inner=2048)
    given = {"topk_ids": last.ids + 255}
    for name, w in (("gate_up", last.gate_up), ("down", last.down)):
        codes = torch.full((256, *w.codes.shape[1:]), 0x7F, dtype=torch.uint8, device=gpu)
        scales = torch.full((256, *w.scales.shape[1:]), torch.nan, device=gpu)
        codes[-1:], scales[-1:] = w.codes.view(torch.uint8), w.scales
        given |= {name: codes.view(E4M3), f"{name}_scale": scales}
    last.check(**given)
