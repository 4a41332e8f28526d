"""The activations by name, and in PyTorch's operations for where no kernel applies them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

GATE_FUNCTIONS = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}  # Their gates are the first half.
GATED = (*GATE_FUNCTIONS, "swiglu_oai")
UNGATED = ("none", "relu", "relu2", "gelu", "gelu_tanh", "silu")

OAI_LIMIT, OAI_SLOPE = 7.0, 1.702


def activation_name(activation: str | None) -> str:
    name = str(activation or "none")
    if name not in (*UNGATED, *GATED):
        raise ValueError(f"activation is {name!r}. Give {', '.join((*UNGATED[1:], *GATED))} or None.")
    return name


def columns_after(activation: str, name: str, n: int) -> int:
    """How many columns come of the `n` rows of a matrix."""
    if activation not in GATED:
        return n
    if n % 2 != 0:
        raise ValueError(f"{name} has {n} rows, but {activation} pairs each gate's row with another. Give both.")
    return n // 2


def gate_and_up(activation: str, sums: Tensor) -> tuple[Tensor, Tensor]:
    half = sums.shape[-1] // 2
    return (sums[..., :half], sums[..., half:]) if activation in GATE_FUNCTIONS else (sums[..., ::2], sums[..., 1::2])


def activated(activation: str, sums: Tensor) -> Tensor:
    from torch.nn import functional

    if activation in GATED:
        gate, up = gate_and_up(activation, sums)
        if activation in GATE_FUNCTIONS:
            return activated(GATE_FUNCTIONS[activation], gate) * up
        gate = gate.clamp(max=OAI_LIMIT)
        return gate * (OAI_SLOPE * gate).sigmoid() * (up.clamp(-OAI_LIMIT, OAI_LIMIT) + 1)
    if activation in ("gelu", "gelu_tanh"):
        return functional.gelu(sums, approximate="none" if activation == "gelu" else "tanh")
    if activation in ("relu", "relu2"):
        return sums.relu() if activation == "relu" else sums.relu().square()
    return functional.silu(sums) if activation == "silu" else sums
