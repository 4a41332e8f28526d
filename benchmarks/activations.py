"""Saves the Q, K and V that a pretrained model's attention gets on this project's manual. Needs transformers."""

import argparse
import importlib
from pathlib import Path
from typing import Any

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=4, help="how many, evenly spaced from the first to the last")
    options = parser.parse_args()
    transformers = importlib.import_module("transformers")
    seen: list[list[torch.Tensor]] = []

    def record(_module: object, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, **__: Any) -> Any:
        seen.append([tensor[0].bfloat16() for tensor in (q, k, v)])
        result = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return result.transpose(1, 2), None

    transformers.AttentionInterface.register("record", record)
    model = transformers.AutoModel.from_pretrained(options.model, attn_implementation="record", dtype=torch.float32)
    text = "\n".join(page.read_text() for page in sorted((Path(__file__).resolve().parents[1] / "docs").glob("*.md")))
    tokens = transformers.AutoTokenizer.from_pretrained(options.model)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        model(tokens[:, : options.tokens])
    kept = [seen[i] for i in torch.linspace(0, len(seen) - 1, options.layers).round().int().tolist()]
    torch.save([torch.stack(of_layers) for of_layers in zip(*kept, strict=True)], options.output)


if __name__ == "__main__":
    main()
