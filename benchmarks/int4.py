"""Races kw.gemm on int4 weights against Marlin, Machete, Humming and PyTorch's kernel. Needs a Hopper GPU.

Our NVFP4 takes turns with them on the same shapes. Run it with --warm first, since Humming compiles for each shape.
Rows are selected by their groups, types of weights, numbers of tokens, and N and K as in 6144x4096.
"""

import dataclasses
import sys
from pathlib import Path

import layers_race
import torch
from int4_layers import GROUP, Batch, Layer, Model, draw_batches, read_row
from int4_peers import PEERS
from layers import Call, Race

import kernwright as kw


def _our_weights(layer: Layer) -> list[kw.PackedWeight]:
    if layer.model.weights == "nvfp4":
        packed = kw.pack_weight(layer.codes, layer.scales, format="nvfp4", global_scale=layer.outer_scale)
    else:
        packed = kw.pack_weight(layer.codes, layer.scales, format="int4", zeros=layer.zeros, group=GROUP)
    return layer.copies(lambda: dataclasses.replace(packed, data=packed.data.clone()))


def _our_call(layer: Layer, config: str | None) -> Call:
    copies = layer.kept(_our_weights)
    return lambda batch: kw.gemm(batch.a, copies[batch.copy % len(copies)], config=config)


def _idle_batch(layer: Layer, tokens: int) -> Batch:
    return Batch(torch.zeros(tokens, layer.model.k, dtype=torch.bfloat16, device=layer.device), 0)


def _beside(model: Model) -> dict[str, Model]:
    return {} if model.weights == "nvfp4" else {"NVFP4": dataclasses.replace(model, weights="nvfp4")}


RACE = Race(
    suite=Path(__file__).with_name("int4.csv"),
    read_row=read_row,
    peers=PEERS,
    layer=Layer,
    batches=draw_batches,
    idle_batch=_idle_batch,
    our_call=_our_call,
    floor=lambda row, _: row.floor(),
    beside=_beside,
)

if __name__ == "__main__":
    sys.exit(layers_race.main(RACE, __doc__))
