"""A plain Triton GEMM, and the tilings that it is tuned over."""

# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from operands import Gemm
from suites import Problem

_MOST_SPLIT_OUTPUTS = 2**20  # With more, the tiles fill the card without a split.


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    parts: int = 1
    warps: int = 4
    stages: int = 4

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth} split={self.parts} warps={self.warps} stages={self.stages}"


@triton.jit
def _load_step(row_starts, first, length, width: tl.constexpr, padding: tl.constexpr):
    along = first + tl.arange(0, width)
    return tl.load(row_starts[:, None] + along[None, :], mask=along[None, :] < length, other=padding)


@triton.jit
def _multiply(
    a, w, a_scale, w_scale, out, m, n, k,
    kind: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr, depth: tl.constexpr, parts: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    column = tl.program_id(1) * columns + tl.arange(0, columns)
    part = tl.program_id(2)
    # Rows past the edge wrap round, so that only K needs a mask. Their sums are not stored.
    of_a, of_w = row % m, column % n

    sums = tl.zeros((rows, columns), tl.float32)
    for first in range(part * depth, k, parts * depth):
        a_step = _load_step(a + of_a * k, first, k, depth, 0.0)
        if kind == "mxfp4":
            codes = _load_step(w + of_w * (k // 2), first // 2, k // 2, depth // 2, 0)
            exponents = _load_step(w_scale + of_w * (k // 32), first // 32, k // 32, depth // 32, 127)
            sums = tl.dot_scaled(a_step, None, "bf16", tl.trans(codes), exponents, "e2m1", sums)
        else:
            sums = tl.dot(a_step, tl.trans(_load_step(w + of_w * k, first, k, depth, 0.0)), sums)
    if kind == "fp8_row":
        sums *= tl.load(a_scale + of_a)[:, None] * tl.load(w_scale + of_w)[None, :]

    inside = (row < m)[:, None] & (column < n)[None, :]
    tl.store(out + (part * m + row)[:, None] * n + column[None, :], sums, mask=inside)


def tilings(problem: Problem) -> list[Tiling]:
    if problem.kind not in ("bf16", "fp8_row", "mxfp4"):
        return []
    m, n = problem.sizes("m", "n")
    step = 64 if problem.kind == "bf16" else 128
    if m <= 64:
        rows = next(size for size in (16, 32, 64) if size >= m)
        shapes = [(columns, depth) for columns in (32, 64) for depth in (step, 2 * step)]
        every = [Tiling(rows, columns, depth, parts) for columns, depth in shapes for parts in (1, 4)]
    else:
        every = [
            Tiling(64, 64, step, parts=8),
            Tiling(64, 64, step, stages=5),
            Tiling(64, 128, step, stages=5),
            Tiling(128, 128, step, warps=8),
            Tiling(128, 256, step, warps=8, stages=3),
        ]
    return [tiling for tiling in every if tiling.parts == 1 or m * n < _MOST_SPLIT_OUTPUTS]


def binary_key(problem: Problem, tiling: Tiling) -> object:
    """Triton compiles anew for a size of 1, and for a multiple of 16."""
    return problem.kind, tiling, *((size == 1, size % 16 == 0) for size in problem.sizes("m", "n", "k"))


def run(kind: str, tiling: Tiling, operands: Gemm) -> torch.Tensor:
    (m, k), n = operands.a.shape, operands.out.shape[1]
    rows, columns, depth, parts, warps, stages = tiling
    mxfp4 = operands.mxfp4
    w, w_scale = (mxfp4.codes, mxfp4.exponents) if mxfp4 else (operands.w, operands.w_scale)
    out = operands.out if parts == 1 else operands.out.new_empty((parts, m, n), dtype=torch.float32)
    launch = _multiply[(-(-m // rows), -(-n // columns), parts)]
    tensors = (operands.a, w, operands.a_scale, w_scale, out)
    launch(*tensors, m, n, k, kind, rows, columns, depth, parts, num_warps=warps, num_stages=stages)
    return out if parts == 1 else operands.out.copy_(out.sum(0))


def version() -> str:
    return str(triton.__version__)
