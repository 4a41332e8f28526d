"""Reads MXFP4 back from the tiles that src/problem/gemm/packing.hpp describes."""

from __future__ import annotations

import torch
from torch import Tensor

HEADER_BYTES = 128

SIDE = 64
_CODE_BYTES = 2048
_TILE_BYTES = _CODE_BYTES + 128

# For each of a word's four pairs, and each element of the pair: where the bits of its code lie, from the lowest on.
_BITS = [[[(start + bit - rotation) % 32 for bit in (6, 7, 8, 15)] for start in (0, 16)] for rotation in (6, 2, 28)] + [
    [[start + bit for bit in (14, 7, 8, 15)] for start in (0, 16)]
]


def untiled(tiles: Tensor, n: int, k: int) -> tuple[Tensor, Tensor]:
    """The codes [n, k/2] and the scales [n, k/32] in the bytes of one matrix, without its header."""
    down, across = -(-n // SIDE), -(-k // SIDE)
    tiles = tiles.reshape(down, across, _TILE_BYTES)
    words = tiles[..., :_CODE_BYTES].contiguous().view(torch.int32).view(down, across, 4, 8, 4, 4)

    def pair(places: list[list[int]]) -> Tensor:
        byte = torch.zeros_like(words)
        for position, place in enumerate(places[0] + places[1]):
            byte |= (words >> place & 1) << position
        return byte.byte()

    # The axes are: down, across, warp, row of eight, lane of four, word, later half of the word, lower eight rows.
    pairs = torch.stack([pair(places) for places in _BITS], -1).view(*words.shape, 2, 2)
    codes = pairs.permute(0, 2, 7, 3, 1, 5, 6, 4).reshape(down * SIDE, across * SIDE // 2)
    scales = tiles[..., _CODE_BYTES:].reshape(down, across, 4, 8, 2, 2).permute(0, 2, 4, 3, 1, 5)
    return codes[:n, : k // 2].contiguous(), scales.reshape(down * SIDE, across * 2)[:n, : k // 32].contiguous()


def untiled_batch(packed: Tensor, n: int, k: int) -> tuple[Tensor, Tensor]:
    """The same for the data of a packed batch, headers included."""
    padded = -(-n // SIDE) * SIDE
    codes, scales = untiled(packed[:, 0, HEADER_BYTES:], len(packed) * padded, k)
    return codes.view(-1, padded, k // 2)[:, :n].contiguous(), scales.view(-1, padded, k // 32)[:, :n].contiguous()
