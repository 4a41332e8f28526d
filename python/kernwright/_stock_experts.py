"""A layer of experts and its gradients in PyTorch's operations, one expert at a time. They wait for the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import linear

from kernwright._activations import GATE_FUNCTIONS, GATED, OAI_LIMIT, OAI_SLOPE, activated, gate_and_up

Matrices = Callable[[int], tuple[Tensor, Tensor]]  # An expert's gate_up and down.


def routes_by_expert(ids: Tensor, experts: int) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each expert that is named, its tokens, and its place among each one's routes."""
    for expert in sorted(set(ids.flatten().tolist()).intersection(range(experts))):
        tokens, places = (ids == expert).nonzero(as_tuple=True)
        yield expert, tokens, places


def _product(rows: Tensor, matrix: Tensor, biases: Tensor | None, expert: int) -> Tensor:
    sums = linear(rows, matrix, None if biases is None else biases[expert])
    return sums.to(torch.promote_types(rows.dtype, torch.float32))


def result(
    x: Tensor,
    routes: tuple[Tensor, Tensor],
    experts: int,
    matrices: Matrices,
    biases: tuple[Tensor | None, Tensor | None],
    activation: str,
) -> Tensor:
    ids, weights = routes
    total = x.new_zeros(x.shape, dtype=torch.promote_types(x.dtype, torch.float32))
    for expert, tokens, places in routes_by_expert(ids, experts):
        gate_up, down = matrices(expert)
        inner = activated(activation, _product(x[tokens], gate_up, biases[0], expert)).to(x.dtype)
        total.index_add_(0, tokens, _product(inner, down, biases[1], expert) * weights[tokens, places, None])
    return total.to(x.dtype)


def _gradient_before(activation: str, sums: Tensor, gradient: Tensor) -> Tensor:
    """Autograd cannot be relied on within an operator."""
    if activation in GATED:
        before = torch.empty_like(sums)
        (gate, up), (of_gate, of_up) = gate_and_up(activation, sums), gate_and_up(activation, before)
        if function := GATE_FUNCTIONS.get(activation):
            of_gate.copy_(_gradient_before(function, gate, gradient * up))
            of_up.copy_(gradient * activated(function, gate))
            return before
        scaled = OAI_SLOPE * gate.clamp(max=OAI_LIMIT)
        factor = (up.clamp(-OAI_LIMIT, OAI_LIMIT) + 1) * (gate <= OAI_LIMIT)
        of_gate.copy_(_gradient_before("silu", scaled, gradient * factor))
        of_up.copy_(gradient * activated("silu", scaled) / OAI_SLOPE * (up.abs() <= OAI_LIMIT))
        return before
    slopes: dict[str, Callable[[], Tensor]] = {
        "none": lambda: gradient,
        "relu": lambda: gradient * (sums > 0),
        "relu2": lambda: gradient * 2 * sums.relu(),
        "gelu": lambda: torch.ops.aten.gelu_backward(gradient, sums),
        "gelu_tanh": lambda: torch.ops.aten.gelu_backward(gradient, sums, approximate="tanh"),
        "silu": lambda: torch.ops.aten.silu_backward(gradient, sums),
    }
    return slopes[activation]()


def blank_gradients(
    _gradient: Tensor, x: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, *rest: object
) -> list[Tensor]:
    """Takes what `gradients` does."""
    matrices = [x.new_zeros(each.shape if rest[-1] else 0) for each in (gate_up, down)]
    biases = [x.new_zeros(each.shape[:2]) for each in (gate_up, down)]
    return [x.new_zeros(x.shape), weights.new_zeros(weights.shape), *matrices, *biases]


def gradients(
    gradient: Tensor,
    x: Tensor,
    weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    ids: Tensor,
    activation: str,
    of_matrices: bool,
) -> list[Tensor]:
    """Of the six tensors from `x` on. Those of the matrices are empty unless they are asked for."""
    blank, *others = blank_gradients(gradient, x, weights, gate_up, down, of_matrices)
    of_x, (of_weights, of_gate_up, of_down, of_gate_up_bias, of_down_bias) = blank.float(), others
    for expert, tokens, places in routes_by_expert(ids, len(down)):
        rows, arriving = x[tokens], gradient[tokens].float()
        sums = _product(rows, gate_up[expert], gate_up_bias, expert)
        inner = activated(activation, sums).to(x.dtype)
        of_weights[tokens, places] = (_product(inner, down[expert], down_bias, expert) * arriving).sum(1)
        of_result = (arriving * weights[tokens, places, None]).to(x.dtype)
        of_sums = _gradient_before(activation, sums, (of_result @ down[expert]).float()).to(x.dtype)
        of_x.index_add_(0, tokens, (of_sums @ gate_up[expert]).float())
        of_gate_up_bias[expert], of_down_bias[expert] = of_sums.sum(0), of_result.sum(0)
        if of_matrices:
            of_gate_up[expert], of_down[expert] = of_sums.mT @ rows, of_result.mT @ inner
    return [of_x.to(x.dtype), *others]
