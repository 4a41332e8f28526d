"""Races attention on what race.py leaves out: hard scores, a real model's data, and pages. Needs a Hopper GPU."""

import argparse
import dataclasses
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import ours
import peers
import suites
import torch
from contest import TOLERANCE
from operands import Attention, attention_operands, relative_error, rotation
from racing import Lap, run_alone, take_turns

import kernwright as kw

Case = tuple[str, Attention]
Paged = tuple[Attention, torch.Tensor]  # K and V are in pages, and this is their table.

PAGE_SIZES = (16, 64, 256)


def normal_cases(group: str) -> Iterator[Case]:
    return ((problem.line, attention_operands(problem)) for problem in suites.select(["attention"], [group]))


def overflowing_cases() -> Iterator[Case]:
    """Scores rise by 64 with every 64 keys, in the order in which our kernels visit them."""
    for name, operands in normal_cases("prefill"):
        q, k = operands.q, operands.k
        if q.shape[2] == 4096:
            q[..., 0] = 64 * q.shape[3] ** 0.5
            k[..., 0] = -(torch.arange(k.shape[2], device="cuda") // 64)
            yield name, operands


def model_cases(path: str) -> Iterator[Case]:
    """The layers make the batch, which is repeated until it fills the card."""
    inputs = [tensor.cuda().repeat(8, 1, 1, 1) for tensor in torch.load(path)]
    cases = {f"the model's, {dtype}": [of.to(dtype) for of in inputs] for dtype in (torch.bfloat16, torch.float16)}
    cases["normal data of that shape"] = [torch.randn_like(tensor) for tensor in inputs]
    for name, (q, k, v) in cases.items():
        yield name, Attention(q, k, v, torch.empty_like(q), causal=True)


def error_of(result: torch.Tensor, operands: Attention) -> float:
    """Relative to float64, over the first four sequences' last 512 rows."""
    part = dataclasses.replace(operands, q=operands.q[:4, :, -512:], k=operands.k[:4], v=operands.v[:4])
    error = relative_error(result[:4, :, -512:], part.reference(torch.float64))
    if not error < TOLERANCE:
        raise AssertionError(f"a result has the error {error}")
    return error


def race(cases: Iterator[Case], seconds: float) -> list[float]:
    ratios = []
    for name, operands in cases:
        launches, calls = rotation(operands), peers.for_attention(operands)
        first_times = take_turns({peer: Lap(call, launches) for peer, call in calls.items()}, turns=1)
        best = min(calls, key=first_times.__getitem__)
        both: dict[str, peers.AttentionCall] = {best: calls[best], "ours": partial(ours.attention, None)}
        errors = " and ".join(f"{error_of(call(operands), operands):.5f}" for call in both.values())
        us = run_alone({contender: Lap(call, launches) for contender, call in both.items()}, seconds)
        ratios.append(us[best] / us["ours"])
        print(f"  {name}: {best} {us[best]:.1f} us, ours {us['ours']:.1f} us, {ratios[-1]:.3f}; errors {errors}")
    return ratios


def in_pages(size: int, operands: Attention) -> Paged:
    batch, _, keys, _ = operands.k.shape
    order = torch.randperm(batch * keys // size, device=operands.k.device)
    k, v = (
        torch.unflatten(tensor, 2, (-1, size)).transpose(1, 2).flatten(0, 1)[order].contiguous()
        for tensor in (operands.k, operands.v)
    )
    return dataclasses.replace(operands, k=k, v=v), order.argsort().int().view(batch, -1)


def attend(lengths: torch.Tensor, launch: tuple[Attention, torch.Tensor | None]) -> torch.Tensor:
    operands, table = launch
    return kw.attention(operands.q, operands.k, operands.v, kv_lens=lengths, page_table=table)


def race_pages() -> list[float]:
    """The time with contiguous keys over that with pages. Both read their lengths on the device."""
    ratios: list[float] = []
    for name, operands in normal_cases("decode"):
        batch, _, keys, _ = operands.k.shape
        call = partial(attend, torch.full((batch,), keys, dtype=torch.int32, device=operands.k.device))
        launches = rotation(operands)
        whole = Lap(call, [(each, None) for each in launches])
        for size in PAGE_SIZES:
            paged = [in_pages(size, each) for each in launches]
            error_of(call(paged[0]), operands)
            us = take_turns({"whole": whole, "paged": Lap(call, paged)}, turns=9)
            ratios.append(us["whole"] / us["paged"])
        print(f"  {name}: pages of {PAGE_SIZES}:", *(f"{ratio:.3f}" for ratio in ratios[-len(PAGE_SIZES) :]))
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="of overflow, paged and model; by default all")
    parser.add_argument("--activations", help="for the group model: a file from activations.py")
    parser.add_argument("--seconds", type=float, default=2, help="for which a prefill kernel runs alone")
    options = parser.parse_intermixed_args()
    groups = {"overflow": lambda: race(overflowing_cases(), options.seconds), "paged": race_pages}
    if options.activations:
        groups["model"] = lambda: race(model_cases(options.activations), options.seconds)
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()}. Give {', '.join(groups)}, or model with --activations.")
    for name in options.groups or groups:
        ratios = groups[name]()
        print(f"{name}: {geometric_mean(ratios):.3f}, worst {min(ratios):.3f}, on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
