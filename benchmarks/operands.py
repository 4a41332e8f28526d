"""Random operands for a problem, and the result that they should give."""

import dataclasses
from dataclasses import dataclass
from typing import TypeVar

import torch
from racing import launch_order, set_count
from suites import Problem
from torch import Tensor

import kernwright as kw

_BLOCK = 128
_MX_BLOCK = 32
_E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@dataclass(frozen=True)
class Mxfp4:
    codes: Tensor  # Two to a byte.
    exponents: Tensor
    packed: kw.PackedWeight

    def copy(self) -> "Mxfp4":
        packed = dataclasses.replace(self.packed, data=self.packed.data.clone())
        return Mxfp4(self.codes.clone(), self.exponents.clone(), packed)


@dataclass(frozen=True)
class Gemm:
    a: Tensor
    w: Tensor  # With MXFP4, the same values in bf16.
    out: Tensor
    a_scale: Tensor | None = None
    w_scale: Tensor | None = None
    mxfp4: Mxfp4 | None = None

    @property
    def nbytes(self) -> int:
        """The least that a contender moves."""
        return self.a.nbytes + (self.mxfp4.packed.data if self.mxfp4 else self.w).nbytes + self.out.nbytes

    def copy(self) -> "Gemm":
        """The f32 scales are shared, since a cuBLASLt operation holds their addresses."""
        mxfp4 = self.mxfp4.copy() if self.mxfp4 else None
        return dataclasses.replace(self, a=self.a.clone(), w=self.w.clone(), out=self.out.clone(), mxfp4=mxfp4)

    def reference(self) -> Tensor:
        return _scaled(self.a, self.a_scale) @ _scaled(self.w, self.w_scale).T


@dataclass(frozen=True)
class Attention:
    q: Tensor
    k: Tensor
    v: Tensor
    out: Tensor
    causal: bool

    @property
    def nbytes(self) -> int:
        return self.q.nbytes + self.k.nbytes + self.v.nbytes + self.out.nbytes

    def copy(self) -> "Attention":
        return Attention(self.q.clone(), self.k.clone(), self.v.clone(), self.out.clone(), self.causal)

    def reference(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """One head at a time, since all their scores would not fit."""
        (_, heads, rows, dim), (_, heads_kv, keys, _) = self.q.shape, self.k.shape
        hidden = torch.ones(rows, keys, dtype=torch.bool, device=self.q.device).triu(keys - rows + 1)
        result = torch.empty_like(self.q, dtype=dtype)
        for head in range(heads):
            k, v = (tensor[:, head * heads_kv // heads].to(dtype) for tensor in (self.k, self.v))
            scores = self.q[:, head].to(dtype) * dim**-0.5 @ k.mT
            if self.causal:
                scores.masked_fill_(hidden, -torch.inf)
            result[:, head] = scores.softmax(2) @ v
        return result


AnyOperands = TypeVar("AnyOperands", Gemm, Attention)


def _scaled(codes: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return codes.float()
    for dimension, size in enumerate(codes.shape):
        if scale.shape[dimension] not in (1, size):
            scale = scale.repeat_interleave(_BLOCK, dimension).narrow(dimension, 0, size)
    return codes.float() * scale


def _mxfp4_weights(n: int, k: int, device: str) -> tuple[Tensor, Mxfp4]:
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
    exponents = torch.randint(124, 129, (n, k // _MX_BLOCK), dtype=torch.uint8, device=device)
    magnitudes = torch.tensor(_E2M1_MAGNITUDES, device=device)
    values = torch.cat([magnitudes, -magnitudes])[torch.stack([codes & 15, codes >> 4], 2).int()]
    values = values.view(n, -1, _MX_BLOCK) * torch.exp2(exponents.float() - 127)[..., None]
    return values.view(n, k).bfloat16(), Mxfp4(codes, exponents, kw.pack_weight(codes, exponents))


def gemm_operands(problem: Problem, device: str = "cuda") -> Gemm:
    m, n, k = problem.sizes("m", "n", "k")
    dtype = torch.float8_e4m3fn if problem.kind.startswith("fp8") else torch.bfloat16

    def normal(rows: int) -> Tensor:
        return torch.randn(rows, k, device=device).to(dtype)

    def scales(rows: int, columns: int) -> Tensor:
        return torch.empty(rows, columns, device=device).uniform_(0.5, 1.5)

    a, out = normal(m), torch.empty(m, n, dtype=torch.bfloat16, device=device)
    if problem.kind == "mxfp4":
        w, mxfp4 = _mxfp4_weights(n, k, device)
        return Gemm(a, w, out, mxfp4=mxfp4)
    if problem.kind == "fp8_row":
        return Gemm(a, normal(n), out, scales(m, 1), scales(n, 1))
    if problem.kind == "fp8_block":
        # cuBLASLt reads A's scales M-major, and W's in rows of a multiple of four.
        steps = k // _BLOCK
        return Gemm(a, normal(n), out, scales(steps, m).T, scales(-(-n // _BLOCK), steps + -steps % 4)[:, :steps])
    return Gemm(a, normal(n), out)


def attention_operands(problem: Problem, device: str = "cuda") -> Attention:
    batch, dim, causal = problem.sizes("batch", "head_dim", "causal")
    q, k, v = (
        torch.randn(batch, *problem.sizes(f"heads_{of}", f"seq_{of}"), dim, dtype=torch.bfloat16, device=device)
        for of in ("q", "kv", "kv")
    )
    return Attention(q, k, v, torch.empty_like(q), bool(causal))


def rotation(first: AnyOperands) -> list[AnyOperands]:
    """The operands of each launch of a lap: `first` and its copies, in turn."""
    sets = [first]
    while len(sets) < set_count(first.nbytes):
        sets.append(first.copy())
    return launch_order(sets, first.nbytes)


def relative_error(result: Tensor, reference: Tensor) -> float:
    if result.shape != reference.shape:
        raise ValueError(f"the result has the shape {list(result.shape)}, not {list(reference.shape)}")
    norm = torch.linalg.vector_norm
    return float(norm(result.to(reference.dtype) - reference) / norm(reference))
