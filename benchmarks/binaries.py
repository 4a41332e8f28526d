"""Counts the binaries that a model's layers need as M varies, once its config.json has been tuned. It needs no GPU."""

import os
import tempfile
from pathlib import Path

from program import ROOT, rows


def main() -> None:
    os.environ["KERNWRIGHT_NO_SHIPPED_TABLE"] = "1"
    config = ROOT / "examples" / "config.json"
    layers = [(row["n"], row["k"]) for row in rows("problems", config) if row.get("m") == 8192]
    lines = [f"gemm m={m} n={n} k={k}" for n, k in layers for m in range(1, 8192, 17)]
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.jsonl")
        tuned = {row["key"] for row in rows("tune", config, "-o", table) if row["problem"].startswith("gemm")}
        keys = [row["key"] for row in rows("explain", *lines, "--tables", table)]
    print(f"{len(keys)} sizes; {sum(key in tuned for key in keys)} use one of the table's {len(tuned)} binaries,")
    print(f"and the rest share {len(set(keys) - tuned)} more")


if __name__ == "__main__":
    main()
