"""A model with random weights, stock and on Kernwright: its logits' error, prefill time and decode rate.

Thirty-two random layers magnify every rounding. So each variant has a twin in stock PyTorch that rounds the same values
to the same format, and both are compared with the model in float32.

Every variant is captured in CUDA graphs in the same way. Without a GPU nothing is captured, the kernels are emulated,
and only the errors mean anything.
"""

import argparse
import copy
import functools
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

import kernwright as kw

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
REPLAYS = 20


def seconds(step: Callable[[], object]) -> float:
    step()
    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        step = graph.replay
    times = []
    for _ in range(REPLAYS):
        start = time.perf_counter()
        step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times)


def measure(model: Any, prompt: torch.Tensor) -> tuple[torch.Tensor, float, float]:
    """The last logits, and the seconds of a prefill and of one step of decode."""
    batch, length = prompt.shape
    room = length + 64  # Every replay of a step adds a token.
    cache = transformers.StaticCache(model.config, room)
    logits = model(prompt, past_key_values=cache, logits_to_keep=1).logits.float()
    # A whole mask, since the model would read a shorter one on the host.
    mask = (torch.arange(room, device=DEVICE) <= length).expand(batch, 1, 1, room)
    position = torch.full((batch, 1), length, device=DEVICE)
    positions = torch.arange(length, device=DEVICE)[None]
    hidden = model.model.embed_tokens(prompt)
    rotation = model.model.rotary_emb(hidden, positions)

    def prefill() -> torch.Tensor:
        # Layer by layer, since under capture the model would write its causal mask out, for stock attention too.
        states = model.model.embed_tokens(prompt)
        for layer in model.model.layers:
            states = layer(states, position_embeddings=rotation)
        last: torch.Tensor = model.lm_head(model.model.norm(states[:, -1:]))
        return last

    def decode() -> object:
        return model(prompt[:, -1:], attention_mask=mask, position_ids=position, past_key_values=cache)

    return logits, seconds(prefill), seconds(decode)


def rounded_linear(layer: torch.nn.Linear, format: str, x: torch.Tensor) -> torch.Tensor:
    def rounded(values: torch.Tensor) -> torch.Tensor:
        return kw.dequantise(*kw.quantise(values, "e4m3" if format == "fp8" else format))

    product = torch.nn.functional.linear(rounded(x) if format == "fp8" else x.float(), rounded(layer.weight))
    return (product if layer.bias is None else product + layer.bias).to(x.dtype)


def twin_of(stock: Any, format: str) -> Any:
    twin = copy.deepcopy(stock)
    for layer in twin.model.modules():
        if isinstance(layer, torch.nn.Linear) and format in ("fp8", "mxfp4"):
            vars(layer)["forward"] = functools.partial(rounded_linear, layer, format)
    return twin


def logits_of(model: Any, prompt: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(prompt, use_cache=False, logits_to_keep=1).logits.float()
    return logits


def error(logits: torch.Tensor, reference: torch.Tensor) -> float:
    return float((logits - reference).norm() / reference.norm())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default=Path(__file__).resolve().parents[1] / "examples" / "config.json")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=2048)
    options = parser.parse_args()

    config = transformers.AutoConfig.from_pretrained(options.config)
    with torch.device(DEVICE):
        stock = transformers.AutoModelForCausalLM.from_config(config).eval()  # type: ignore[no-untyped-call]
        prompt = torch.randint(config.vocab_size, (options.batch, options.length))
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "the emulator, whose times mean nothing")
    exact = logits_of(copy.deepcopy(stock).float(), prompt)
    for name in ("stock", "bf16", "fp8", "mxfp4"):
        model: Any = stock
        if name != "stock":
            model = kw.swap_linears(copy.deepcopy(stock), None if name == "bf16" else name)
            model.set_attn_implementation(kw.register_attention())
        logits, prefill, decode = measure(model, prompt)
        twin = logits_of(twin_of(stock, name), prompt)
        print(
            f"{name:6} error {error(logits, exact):.4f}  its twin's {error(twin, exact):.4f}  "
            f"between them {error(logits, twin):.4f}  "
            f"prefill {prefill * 1e3:.1f} ms  decode {options.batch / decode:.1f} tokens/s",
            flush=True,
        )


if __name__ == "__main__":
    main()
