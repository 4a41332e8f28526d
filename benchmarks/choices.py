"""How much slower the quick ways to choose a kernel are than thorough ones. Needs a GPU.

untuned     no row for the size, against a tuned one, on other models' layers at odd sizes
search      tune's own search, against racing a thousand configs, on ten of the groups' shapes
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from statistics import geometric_mean

from program import group, rows

# The hidden size, the MLP's, and the widths of Q and of K. Keep them out of every fit and shipped table.
HELD_OUT_MODELS = {
    "Qwen2.5-7B": (3584, 18944, 3584, 512),
    "Qwen2.5-14B": (5120, 13824, 5120, 1024),
    "Gemma-2-27B": (4608, 36864, 4096, 2048),
    "Phi-3-mini": (3072, 8192, 3072, 3072),
    "Qwen2.5-1.5B": (1536, 8960, 1536, 256),
}
SIZES = ((1, 8), (9, 64), (65, 256), (257, 1024), (1025, 4096))
SUSTAIN = 0.5


def held_out_problems() -> list[str]:
    draw = random.Random(1)
    return [
        f"gemm m={draw.randint(*span)} n={n} k={k}"
        for hidden, mlp, queries, keys in HELD_OUT_MODELS.values()
        for n, k in ((queries + 2 * keys, hidden), (hidden, queries), (2 * mlp, hidden), (hidden, mlp))
        for span in SIZES
    ]


def times(problems: list[str], tables: Path | str = "") -> list[float]:
    return [row["us"] for row in rows("bench", *problems, "--tables", tables, "--sustain", SUSTAIN, "--no-rivals")]


def report(name: str, problems: list[str], quick: list[float], thorough: list[float]) -> None:
    ratios = [first / second for first, second in zip(quick, thorough, strict=True)]
    for problem, time, ratio in zip(problems, quick, ratios, strict=True):
        print(f"  {ratio:.3f} {time:8.2f} us  {problem}")
    worst, problem = max(zip(ratios, problems, strict=True))
    print(f"{name}: {geometric_mean(ratios):.3f} times as long on {len(ratios)}; at worst {worst:.3f}, on {problem}")


def untuned(folder: Path, options: argparse.Namespace) -> None:
    problems = held_out_problems()[:: options.every]
    rows("tune", *problems, "--effort", 0.5, "-o", folder / "tuned")
    report("untuned", problems, times(problems, options.tables), times(problems, folder / "tuned"))


def search(folder: Path, _options: argparse.Namespace) -> None:
    problems = [*group("decode")[::4], *group("mid")[::4], *group("large")[::7]]
    rows("tune", *problems, "-o", folder / "quick")
    winners = rows("tune", *problems, "--candidates", 1000, "-o", folder / "thorough", "--profile", folder / "profile")
    # The tuner lets estimates weigh on large problems, so the least of the first times gets a second chance.
    trials = [trial for line in (folder / "profile").read_text().splitlines() if (trial := json.loads(line))["us"]]
    fastest = {trial["problem"]: trial["config"] for trial in sorted(trials, key=lambda of: -of["us"])}
    (folder / "first").write_text("".join(json.dumps(of | {"config": fastest[of["problem"]]}) + "\n" for of in winners))
    best = list(map(min, times(problems, folder / "thorough"), times(problems, folder / "first")))
    report(f"search, of {len(trials)} configs", problems, times(problems, folder / "quick"), best)


def main() -> None:
    comparisons = {function.__name__: function for function in (untuned, search)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--tables", default="", help="for untuned to choose from")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="for untuned: take one problem in N")
    parser.add_argument("--keep", type=Path, help="a folder for the tuned tables, which a later run goes on from")
    options = parser.parse_args()
    os.environ["KERNWRIGHT_CUBLASLT"] = "none"  # No peer is needed.
    print(rows("info")[0]["device"], flush=True)
    with tempfile.TemporaryDirectory() as folder:
        comparisons[options.comparison](options.keep or Path(folder), options)


if __name__ == "__main__":
    main()
