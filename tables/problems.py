"""Prints the problems of the shipped table. The cost model is fitted to these, and to the race's."""

from typing import NamedTuple


class Model(NamedTuple):
    hidden: int
    mlp: int
    queries: int  # The width of all their heads, as is the next.
    keys: int

    def gemms(self, sizes: tuple[int, ...], keys: str = "", parts: int = 1) -> list[str]:
        """With Q, K and V fused, and gate and up too. `parts` is the degree of tensor parallelism."""
        layers = (
            ((self.queries + 2 * self.keys) // parts, self.hidden),
            (self.hidden, self.queries // parts),
            (2 * self.mlp // parts, self.hidden),
            (self.hidden, self.mlp // parts),
        )
        return [f"gemm m={m} n={n} k={k} {keys}".strip() for n, k in layers for m in sizes]


LLAMA_3_8B = Model(4096, 14336, 4096, 1024)
LLAMA_3_70B = Model(8192, 28672, 8192, 1024)
OTHERS = {
    "Llama-3.2-1B": Model(2048, 8192, 2048, 512),
    "Qwen3-0.6B": Model(1024, 3072, 2048, 1024),
    "Qwen3-4B": Model(2560, 9728, 4096, 1024),
    "Qwen3-32B": Model(5120, 25600, 8192, 1024),
}
QUANTISED = ("a=e4m3 scale=row", "a=bf16 w=mxfp4 preshuffled=1")


def problems() -> list[str]:
    lines = LLAMA_3_8B.gemms((1, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096, 8192))
    lines += [f"gemm m={m} n={n} k=4096" for n in (1024, 14336) for m in (1, 16, 64, 256, 2048)]  # Not fused.
    lines += [f"gemm m={m} n=128256 k=4096" for m in (1, 16, 64)]
    for keys in QUANTISED:
        lines += LLAMA_3_8B.gemms((1, 16, 32, 64, 128, 256, 2048), keys)
    lines += LLAMA_3_8B.gemms((1, 64, 256), "a=e4m3 scale=block128 trans_a_scale=1")
    for parts in (1, 4, 8):
        lines += LLAMA_3_70B.gemms((1, *(2**power for power in range(4, 16))), parts=parts)
    for model in OTHERS.values():
        lines += model.gemms((1, 16, 40, 80, 160, 320, 640, 1536))
    return list(dict.fromkeys(lines))


if __name__ == "__main__":
    print(*problems(), sep="\n")
