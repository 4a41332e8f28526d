"""Races kw.moe against the serving libraries' whole layers of experts. Needs a Hopper GPU.

Each peer gets all its routes, and the best counts. Run it with --warm first, since the peers compile for minutes.
Rows are selected by their models, types of weights and numbers of tokens, and by the words uniform and skewed.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import layers_race
import torch
from experts_layers import Batch, Layer, Row, draw_batches, read_row
from experts_peers import PEERS
from layers import TOLERANCE, Call, Race

import kernwright as kw

FP8_TOLERANCE = 0.1  # Such a layer rounds its activations to e4m3 twice, and the reference does not.


def _our_weights(layer: Layer) -> dict[str, Any]:
    """Only MXFP4 is packed."""
    both = {"gate_up": layer.gate_up, "down": layer.down}
    if layer.model.weights != "mxfp4":
        return {name: w.data for name, w in both.items()} | {f"{name}_scale": w.scale for name, w in both.items()}
    return {name: kw.pack_weight(w.data, w.scale) for name, w in both.items()}


def _our_call(layer: Layer, config: str | None) -> Call:
    weights = layer.kept(_our_weights)
    return lambda batch: kw.moe(batch.x, topk_ids=batch.ids, topk_weights=batch.weights, config=config, **weights)


def _idle_batch(layer: Layer, tokens: int) -> Batch:
    """With no routes the products have no work, so a kernel that faults does so in its own row."""
    x = torch.zeros(tokens, layer.model.hidden, dtype=torch.bfloat16, device=layer.device)
    weights = torch.zeros(tokens, layer.model.top_k, device=layer.device)
    return Batch(x, torch.full_like(weights, -1, dtype=torch.int32), weights, weights)


def _floor(row: Row, batches: Sequence[Batch]) -> float:
    return row.floor(mean(len(set(batch.ids.flatten().tolist())) for batch in batches))


RACE = Race(
    suite=Path(__file__).with_name("experts.csv"),
    read_row=read_row,
    peers=PEERS,
    layer=Layer,
    batches=draw_batches,
    idle_batch=_idle_batch,
    our_call=_our_call,
    floor=_floor,
    tolerance=lambda model: FP8_TOLERANCE if model.fp8 else TOLERANCE,
    group_label="tokens {}",
)

if __name__ == "__main__":
    sys.exit(layers_race.main(RACE, __doc__))
