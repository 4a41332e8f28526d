"""Test data, and the float64 reference that results are held to."""

import math

import pytest

import kernwright as kw

torch = pytest.importorskip("torch")
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32

ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}


def normal(*shape, device="cpu", dtype=BF16):
    return torch.randn(*shape, device=device).to(dtype)


def poisoned(*shape, device="cpu", dtype=BF16):
    return torch.full(shape, math.nan, device=device, dtype=dtype)


def embedded(values, *, transposed=False, pad=0, offset=0):
    """The same values inside a buffer of NaN, with `pad` elements after each row and `offset` before the first.

    For a type of one byte the buffer holds 0xFF, which is NaN in OCP fp8 and in e8m0.
    """
    source = values.mT if transposed else values
    shape = (*source.shape[:-1], source.shape[-1] + pad)
    source, fill = (source.view(torch.uint8), 0xFF) if values.element_size() == 1 else (source, math.nan)
    buffer = source.new_full((offset + math.prod(shape) + 8,), fill)
    view = buffer[offset:-8].view(shape)[..., : source.shape[-1]].copy_(source)
    view = view if view.dtype == values.dtype else view.view(values.dtype)
    return view.mT if transposed else view


def assert_right(result, a, w, *, bias=None, c=None, alpha=1.0, beta=0.0, activation=None, precision=2**-19):
    """Every element is the float64 result rounded once, give or take the error of summing, by default in float32."""
    exact = alpha * a.double() @ w.double().mT
    magnitude = abs(alpha) * a.double().abs() @ w.double().abs().mT
    for term in (None if beta == 0 else beta * c.double(), bias):
        if term is not None:
            exact, magnitude = exact + term.double(), magnitude + term.double().abs()
    exact = ACTIVATIONS[activation](exact)
    limits = torch.finfo(result.dtype)
    allowed = limits.eps / 2 * (exact.abs() + limits.smallest_normal) + precision * magnitude
    assert result.shape == exact.shape
    wrong = ~((result.double() - exact).abs() <= allowed)
    assert not wrong.any(), f"{wrong.sum()} wrong, the first at {wrong.nonzero()[0].tolist()}"


def check(a, w, *, out=None, out_dtype=None, config=None, **epilogue):
    c = epilogue.get("c")
    before = epilogue | {"c": None if c is None else c.clone()}
    result = kw.gemm(a, w, out=out, out_dtype=out_dtype, config=config, **epilogue)
    assert_right(result, a, w, **before)
    return result
