"""The problems of this folder's lists, by kind of input and group of sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from program import group

# A's block scales are M-major, which is the only layout that cuBLASLt takes.
GEMM_KEYS = {
    "bf16": "",
    "fp8_row": "a=e4m3 w=e4m3 out=bf16 scale=row",
    "fp8_block": "a=e4m3 w=e4m3 out=bf16 scale=block128 trans_a_scale=1",
    "mxfp4": "a=bf16 w=mxfp4 out=bf16 preshuffled=1",
}
KINDS = (*GEMM_KEYS, "attention")
GROUPS = ("decode", "mid", "large", "awkward", "prefill")

# The peers need N and K to be multiples of these.
_MULTIPLES = {"bf16": (1, 1), "fp8_row": (16, 16), "fp8_block": (16, 128), "mxfp4": (1, 32)}


@dataclass(frozen=True)
class Problem:
    kind: str
    group: str
    shape: str  # A line of a list, which names no types.

    @property
    def line(self) -> str:
        return f"{self.shape} {GEMM_KEYS.get(self.kind, '')}".strip()

    @property
    def power_bound(self) -> bool:
        return self.group in ("large", "prefill")

    def sizes(self, *keys: str) -> list[int]:
        """A key that the line leaves out is 0."""
        given = dict(word.split("=") for word in self.shape.split()[1:])
        return [int(given.get(key, 0)) for key in keys]


def _of_kind(kind: str) -> Iterator[Problem]:
    if kind == "attention":
        for name in ("decode", "prefill"):
            yield from (Problem(kind, name, shape) for shape in group(f"attention_{name}"))
        return
    n_multiple, k_multiple = _MULTIPLES[kind]
    # cuBLASLt refuses block scales with a ragged M, and most awkward sizes are not whole blocks.
    for name in ("decode", "mid", "large", *([] if kind == "fp8_block" else ["awkward"])):
        for shape in group(name):
            problem = Problem(kind, name, shape)
            n, k = problem.sizes("n", "k")
            if n % n_multiple == 0 and k % k_multiple == 0:
                yield problem


def select(kinds: Sequence[str] = KINDS, groups: Sequence[str] = GROUPS, only: Sequence[str] = ()) -> list[Problem]:
    """With `only`, a problem's line must hold one of those texts."""
    return [
        problem
        for kind in dict.fromkeys(kinds)
        for problem in _of_kind(kind)
        if problem.group in groups and (not only or any(text in f"{problem.line} " for text in only))
    ]
