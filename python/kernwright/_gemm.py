"""`kernwright.gemm`."""

from __future__ import annotations

import functools
import os
import re
from typing import TYPE_CHECKING

from kernwright._layout import FULL_ALIGNMENT, View
from kernwright._library import EMULATOR, Plan, Unsupported
from kernwright._route import Call, Route, route

if TYPE_CHECKING:
    from torch import Tensor, dtype

_KEPT_PLANS = 8192


def _view(tensor: Tensor) -> View:
    address = tensor.data_ptr() | FULL_ALIGNMENT
    return View(tuple(tensor.shape), tensor.stride(), str(tensor.dtype), address & -address)


@functools.lru_cache(_KEPT_PLANS)
def _prepare(
    call: Call, device: int, target: str | None, config: str | None, _settings: tuple[str | None, ...]
) -> tuple[Route, Plan]:
    """The library reads the settings itself. They are an argument so that changing one prepares afresh."""
    if not re.fullmatch(r"\w+", call.activation):
        raise ValueError(f"activation is {call.activation!r}. Give relu, gelu, gelu_tanh, silu or None.")
    chosen = route(call)
    return chosen, Plan(chosen.problem, device, target, config)


def _device_of(tensors: dict[str, Tensor]) -> int:
    import torch

    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}. Give a torch.Tensor.")
        if tensor.device != tensors["a"].device:
            raise ValueError(f"{name} is on {tensor.device}, but a is on {tensors['a'].device}. Move them together.")
        if tensor.layout != torch.strided or tensor.is_neg():
            raise Unsupported(f"{name} is sparse or lazily negated. Give a plain dense tensor.")
    device = tensors["a"].device
    if device.type not in ("cpu", "cuda"):
        raise Unsupported(f"a is on {device}. Give tensors on a CUDA device, or on the CPU for the emulator.")
    return EMULATOR if device.type == "cpu" else device.index


def _overlap(first: Tensor, second: Tensor) -> bool:
    """Whether the two may share bytes. Tensors that interleave without sharing any count too."""
    if first.data_ptr() > second.data_ptr():
        first, second = second, first
    span = first.numel() if first.is_contiguous() else _view(first).span()
    return second.data_ptr() < first.data_ptr() + span * first.element_size()


def _clobbered(inputs: dict[str, Tensor], out: Tensor) -> list[str]:
    """The inputs that writing `out` could change before they are read. C may be the output itself."""
    return [
        name
        for name, tensor in inputs.items()
        if _overlap(tensor, out)
        and not (name == "c" and tensor.data_ptr() == out.data_ptr() and _view(tensor) == _view(out))
    ]


def gemm(
    a: Tensor,
    w: Tensor,
    *,
    a_scale: Tensor | None = None,
    w_scale: Tensor | None = None,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    activation: str | None = None,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    target: str | None = None,
    config: str | None = None,
) -> Tensor:
    """Returns activation(alpha * a @ w.mT + beta * c + bias), summed in float32.

    `a` is [..., M, K] and `w` is [..., N, K], with any strides; batch dimensions broadcast. GPU tensors run on the
    current stream, and CPU tensors on the emulator. The first call with given shapes chooses a kernel, from the
    tables in KERNWRIGHT_TABLES if they hold one, and compiles it; later calls can be captured in a CUDA graph.

    Raises `Unsupported` if no kernel can serve the call, and `ValueError` if the arguments do not fit together.
    """
    import torch

    if a_scale is not None or w_scale is not None:
        raise Unsupported("there are no kernels for scaled operands. Leave a_scale and w_scale out.")
    if not isinstance(target, str | None) or not isinstance(config, str | None):
        raise TypeError(f"target is {target!r} and config is {config!r}. Give a string or None for each.")
    alpha, beta = float(alpha), float(beta)
    if abs(beta) <= 2**-150:  # The kernels take a float32, in which this is zero.
        beta, c = 0.0, None
    elif c is None:
        raise ValueError(f"beta is {beta}, but c is not given. Give c, or leave beta out.")
    inputs = {"a": a, "w": w} | {name: t for name, t in (("c", c), ("bias", bias)) if t is not None}
    device = _device_of(inputs if out is None else inputs | {"out": out})
    if out is not None and out.requires_grad and torch.is_grad_enabled():
        raise ValueError("out requires a gradient, which gemm cannot give. Detach it, or use torch.no_grad().")
    for name in _clobbered(inputs, out) if out is not None else ():
        inputs[name] = inputs[name].clone()

    out_dtype = out_dtype or (a if out is None else out).dtype
    views = {name: _view(tensor) for name, tensor in inputs.items()}
    out_view = None if out is None else _view(out)
    call = Call(
        views["a"], views["w"], views.get("c"), views.get("bias"), out_view, str(out_dtype), str(activation or "none")
    )
    settings = (os.environ.get("KERNWRIGHT_TABLES"), os.environ.get("KERNWRIGHT_MAX_WORKSPACE_BYTES"))
    chosen, plan = _prepare(call, device, target, config, settings)

    for name, shape in chosen.copies.items():
        if name != "d":
            inputs[name] = inputs[name].new_empty(shape).copy_(inputs[name].detach())
    result = a.new_empty(chosen.shape, dtype=out_dtype) if out is None or "d" in chosen.copies else out
    workspace = a.new_empty(plan.workspace_bytes, dtype=torch.uint8) if plan.workspace_bytes else None
    plan.run(
        [0 if t is None else t.data_ptr() for t in (*map(inputs.get, ("a", "w", "c", "bias")), result, workspace)],
        alpha,
        beta,
        0 if device == EMULATOR else torch.cuda.current_stream(device).cuda_stream,
    )
    if out is result:  # Autograd must learn that whatever it saved of this tensor is gone.
        torch.autograd.graph.increment_version(result)  # type: ignore[no-untyped-call, unused-ignore]
    return result if out is None or out is result else out.copy_(result)
