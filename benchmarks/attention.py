"""Races attention against cuDNN and FlashAttention-2, as PyTorch ships them. Needs a Hopper GPU."""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import torch
from racing import Contender, Inputs, copies_of, run_alone, take_turns
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernwright as kw

Case = tuple[str, Inputs, bool]  # Its name; Q, K and V; whether it is causal.

HERE = Path(__file__).resolve().parent
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
PAGE_SIZES = (16, 64, 256)


def normal_cases(group: str) -> Iterator[Case]:
    for line in (HERE / f"attention_{group}.txt").read_text().splitlines():
        size = {key: int(value) for key, value in (word.split("=") for word in line.split()[1:])}
        shapes = [(size["batch"], size[f"heads_{of}"], size[f"seq_{of}"], size["head_dim"]) for of in ("q", "kv", "kv")]
        yield line, [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes], "causal" in size


def overflowing_cases() -> Iterator[Case]:
    """Scores rise by 64 with every 64 keys, in the order in which our kernels visit them."""
    for name, (q, k, v), causal in normal_cases("prefill"):
        if q.shape[2] == 4096:
            q[..., 0] = 64 * q.shape[3] ** 0.5
            k[..., 0] = -(torch.arange(k.shape[2], device="cuda") // 64)
            yield name, (q, k, v), causal


def model_cases(path: str) -> Iterator[Case]:
    """The layers make the batch, which is repeated until it fills the card."""
    inputs = [tensor.cuda().repeat(8, 1, 1, 1) for tensor in torch.load(path)]
    for dtype in (torch.bfloat16, torch.float16):
        yield f"the model's, {dtype}", [tensor.to(dtype) for tensor in inputs], True
    yield "normal data of that shape", [torch.randn_like(tensor) for tensor in inputs], True


def peer(backend: SDPBackend, *inputs: torch.Tensor, causal: bool) -> torch.Tensor:
    q, k, v = inputs
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def error_of(result: object, inputs: Inputs, causal: bool) -> float:
    """Relative to float64, over the first four sequences' last 512 rows."""
    assert isinstance(result, torch.Tensor)
    q, k, v = (tensor[:4].double() for tensor in inputs)
    rows = min(q.shape[2], 512)
    scores = q[:, :, -rows:].reshape(*k.shape[:2], -1, q.shape[3]) @ k.mT * q.shape[3] ** -0.5
    if causal:
        hidden = torch.ones(rows, k.shape[2], dtype=torch.bool, device="cuda").triu(k.shape[2] - rows + 1)
        scores.masked_fill_(hidden.repeat(scores.shape[2] // rows, 1), -torch.inf)
    exact = (scores.softmax(3) @ v).view(*q.shape[:2], rows, -1)
    error = float(torch.dist(result[:4, :, -rows:].double(), exact) / torch.linalg.vector_norm(exact))
    if not error < 0.01:
        raise AssertionError(f"a result has the error {error}")
    return error


def race(cases: Iterator[Case], seconds: float) -> list[float]:
    ratios = []
    for name, inputs, causal in cases:
        sets = copies_of(inputs)
        peers = {name: functools.partial(peer, backend, causal=causal) for name, backend in PEERS.items()}
        first_times = take_turns(peers, sets, turns=1)
        best = min(peers, key=first_times.__getitem__)
        both: dict[str, Contender] = {best: peers[best], "ours": functools.partial(kw.attention, causal=causal)}
        errors = " and ".join(f"{error_of(call(*inputs), inputs, causal):.5f}" for call in both.values())
        us = run_alone(both, sets, seconds) if inputs[0].shape[2] > 1 else take_turns(both, sets)
        ratios.append(us[best] / us["ours"])
        print(f"  {name}: {best} {us[best]:.1f} us, ours {us['ours']:.1f} us, {ratios[-1]:.3f}; errors {errors}")
    return ratios


def in_pages(size: int, inputs: Inputs) -> Inputs:
    """Q, then K and V in shuffled pages, then their table."""
    q, k, v = inputs
    order = torch.randperm(k.shape[0] * k.shape[2] // size, device="cuda")
    caches = [
        torch.unflatten(tensor, 2, (-1, size)).transpose(1, 2).flatten(0, 1)[order].contiguous() for tensor in (k, v)
    ]
    return q, *caches, order.argsort().int().view(k.shape[0], -1)


def race_pages() -> list[float]:
    """The time with contiguous keys over that with pages. Both read their lengths on the device."""
    ratios: list[float] = []
    for name, inputs, _ in normal_cases("decode"):
        attend = functools.partial(kw.attention, kv_lens=torch.full((len(inputs[0]),), inputs[1].shape[2]).int().cuda())
        for size in PAGE_SIZES:
            both: dict[str, Contender] = {
                "whole": lambda *all, attend=attend: attend(*all[:3]),
                "paged": lambda *all, attend=attend: attend(*all[3:6], page_table=all[6]),
            }
            sets = [[*each, *in_pages(size, each)] for each in copies_of(inputs)]
            error_of(both["paged"](*sets[0]), inputs, False)
            us = take_turns(both, sets, turns=9)
            ratios.append(us["whole"] / us["paged"])
        print(f"  {name}: pages of {PAGE_SIZES}:", *(f"{ratio:.3f}" for ratio in ratios[-len(PAGE_SIZES) :]))
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="of prefill, decode, overflow, paged and model; by default all")
    parser.add_argument("--activations", help="for the group model: a file from activations.py")
    parser.add_argument("--seconds", type=float, default=2, help="for which a prefill kernel runs alone")
    options = parser.parse_intermixed_args()
    groups = {
        "prefill": lambda: race(normal_cases("prefill"), options.seconds),
        "decode": lambda: race(normal_cases("decode"), options.seconds),
        "overflow": lambda: race(overflowing_cases(), options.seconds),
        "paged": race_pages,
    }
    if options.activations:
        groups["model"] = lambda: race(model_cases(options.activations), options.seconds)
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()}. Give {', '.join(groups)}, or model with --activations.")
    for name in options.groups or groups:
        ratios = groups[name]()
        print(f"{name}: {geometric_mean(ratios):.3f}, worst {min(ratios):.3f}, on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
