"""`kernwright.gemm` with `quantise=True`."""

import pytest
from experts import assert_activated
from quantised import E4M3, E4M3FNUZ, E5M2, I8, U8, drawn
from tensors import BF16, F16, F32, assert_right, embedded, normal, poisoned, torch

import kernwright as kw
from kernwright._native import launches


def rounding(*shape, code_type=E4M3, by_blocks=False, dtype=BF16, device="cpu"):
    """Activations, and the values that quantising must give them: each is nearer to its code than to any other.

    Every scale is a power of two. By blocks, the second is too small for the scale of the first.
    """
    largest = {I8: 127, E4M3FNUZ: 240}.get(code_type, 448)
    codes = (torch.randn(shape, device=device) * 30).clamp(-largest, largest).to(code_type).float()
    off = codes + 0.25 * (codes.abs() < 32) if code_type == I8 else codes * (1 + 2**-6)
    codes[..., ::128] = off[..., ::128] = largest
    scales = 2.0 ** torch.randint(-6, -3, (*shape[:-1], 1), device=device).expand(shape).clone()
    if by_blocks:
        scales[..., 128:256] *= 2**-24
    return (off * scales).to(dtype), codes * scales


def check(a, values, w, **options):
    epilogue = {name: options[name] for name in ("bias", "c", "beta", "activation") if name in options}
    result = kw.gemm(**{"a": a, "w": w.codes, "w_scale": w.scales, "quantise": True} | options)
    assert_right(result, values, w.values(), precision=2**-19 if w.codes.dtype == I8 else 2**-11, **epilogue)
    return result


@pytest.mark.parametrize(
    ("dtype", "w_type", "mode"),
    [(BF16, E4M3, "row"), (F16, E5M2, "tensor"), (BF16, E4M3, "128x128"), (F16, I8, "row")],
)
def test_the_kernel_quantises_in_the_mode_of_the_weights(device, dtype, w_type, mode, monkeypatch):
    monkeypatch.setattr("kernwright._products.quantised_input", None)
    by_blocks, w = mode == "128x128", drawn(w_type, mode, 135, 272, device=device)
    a, values = rounding(
        5, 272, code_type=I8 if w_type == I8 else E4M3, by_blocks=by_blocks, dtype=dtype, device=device
    )
    if by_blocks:
        w.codes.view(U8)[:3, :128], w.codes.view(U8)[:3, 256:] = 0, 0  # So that the small block shows.
    a[1], values[1], a[2, :128], values[2, :128] = 0, 0, 0, 0
    result = check(a, values, w)
    assert result.dtype == dtype
    assert not result[1].any()


def test_any_layout_gives_the_same_bits(device):
    (a, values), w = (
        rounding(2, 3, 272, code_type=I8, dtype=F16, device=device),
        drawn(I8, "row", 135, 272, device=device),
    )
    expected, spaced = check(a, values, w), poisoned(2, 4, 272, dtype=F16, device=device)
    spaced[:, :3] = a
    for moved in (
        embedded(a, pad=8),
        embedded(a, pad=3),
        embedded(a, offset=1),
        embedded(a, transposed=True),
        spaced[:, :3],
    ):
        assert torch.equal(check(moved, values, w), expected)
    assert torch.equal(check(a, values, w, out=spaced[:, :3, :135]), expected)
    check(a, values, w, c=normal(3, 135, dtype=F16, device=device), beta=1, bias=normal(135, dtype=F16, device=device))


def test_weights_may_be_packed_or_in_aiters_layout(device):
    (a, values), weights = rounding(5, 272, device=device), drawn(E4M3, "row", 135, 272, device=device)
    for given in (
        (kw.pack_weight(weights.codes, weights.scales), None),
        (kw.shuffle_weight(weights.codes), weights.scales),
    ):
        assert_right(kw.gemm(a, given[0], w_scale=given[1], quantise=True), values, weights.values(), precision=2**-11)


@pytest.mark.parametrize(
    ("dtype", "shape", "target"),
    [(F16, (9, 36), None), (F32, (9, 32), None), (F16, (2, 9, 32), None), (F16, (9, 32), "gfx942")],
)
def test_pytorch_quantises_where_no_kernel_does(dtype, shape, target):
    code_type = E4M3FNUZ if target else E4M3
    a, values = rounding(5, shape[-1], code_type=code_type, dtype=dtype)
    assert check(a, values, drawn(code_type, "row", *shape), target=target).dtype == dtype


def test_a_gate_follows(device):
    (a, values), w = rounding(5, 272, by_blocks=True, device=device), drawn(E4M3, "128x128", 256, 272, device=device)
    result = kw.gemm(a, w.codes, w_scale=w.scales, activation="swiglu", quantise=True)
    sums, magnitudes = values.double() @ w.values().T, values.double().abs() @ w.values().abs().T
    assert_activated(result, sums, 2**-11 * magnitudes, "swiglu")


def test_a_row_has_the_same_bits_in_any_batch(device):
    a, w = normal(70, 272, device=device), drawn(E4M3, "row", 135, 272, device=device)
    whole, part = (kw.gemm(x, w.codes, w_scale=w.scales, quantise=True, batch_invariant=True) for x in (a, a[69:]))
    assert torch.equal(part, whole[69:])


def test_it_is_compiled_once_and_has_one_plan_for_any_rows(device):
    w = drawn(E4M3, "row", 135, 272, device=device)
    torch.compiler.reset()

    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def step(a):
        return kw.gemm(a, w.codes, w_scale=w.scales, quantise=True)

    with launches() as launched:
        for rows, stance in ((5, "default"), (3, "fail_on_recompile"), (0, "default")):
            a, values = rounding(rows, 272, device=device)
            with torch.compiler.set_stance(stance):
                assert torch.equal(step(a), check(a, values, w))
    assert len({each.plan for each in launched[:4]}) == 1


def test_a_graph_quantises_new_activations(gpu):
    (a, values), w = rounding(5, 272, device=gpu), drawn(E4M3, "row", 135, 272, device=gpu)
    check(a, values, w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kw.gemm(a, w.codes, w_scale=w.scales, quantise=True)
    new, values = rounding(5, 272, device=gpu)
    a.copy_(new)
    graph.replay()
    assert_right(result, values, w.values(), precision=2**-11)


@pytest.mark.parametrize("k", [64, 68])
@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        (lambda k: {"a_scale": torch.ones(1)}, ValueError, "a_scale is given, but quantise=True"),
        (lambda k: {"a": normal(5, k, dtype=E4M3)}, ValueError, "a is torch.float8_e4m3fn, but quantise=True"),
        (lambda k: {"a": None}, TypeError, "a is a NoneType"),
        (lambda k: {"a": normal(k)}, ValueError, "at least two dimensions"),
        (lambda k: {"w": normal(8, k)}, kw.Unsupported, "w is bf16, but quantise=True"),
        (lambda k: {"w_scale": torch.ones(8, 2, dtype=U8)}, kw.Unsupported, "w is mxfp8, but quantise=True"),
        (lambda k: {"w_scale": torch.ones(8, -(-k // 32))}, ValueError, "groups go only with 16-bit activations"),
    ],
)
def test_bad_arguments_are_named(k, changes, kind, message):
    with pytest.raises(kind, match=message):
        kw.gemm(**{"a": normal(5, k), "w": normal(8, k, dtype=E4M3), "quantise": True} | changes(k))
