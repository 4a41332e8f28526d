"""Kernwright as a contender: which config it chooses for a problem, and the call that runs it."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from results import OURS, OURS_IN_ORDER, OURS_INVARIANT
from suites import Problem

import kernwright as kw
from kernwright._library import find_library

if TYPE_CHECKING:
    from operands import Attention, Gemm
    from torch import Tensor

INVARIANT = " batch_invariant=1"


class Choice(NamedTuple):
    config: str | None  # None if Kernwright refuses the problem.
    source: str | None
    reason: str
    invariant_config: str | None = None


def choices(problems: Sequence[Problem]) -> dict[Problem, Choice]:
    ordinary, invariant = _explained(problems, ""), _explained(problems, INVARIANT)
    return {of: choice._replace(invariant_config=invariant[of].config) for of, choice in ordinary.items()}


def _explained(problems: Sequence[Problem], more: str) -> dict[Problem, Choice]:
    """One process answers for all, since each takes a while to start the driver."""
    program = Path(find_library()).with_name("kernwright")
    command = [str(program), "explain", "--json", *(problem.line + more for problem in problems)]
    done = subprocess.run(command, capture_output=True, text=True)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    if len(rows) == len(problems):
        return {of: Choice(row["config"], row["source"], row["reason"]) for of, row in zip(problems, rows, strict=True)}
    if len(problems) == 1:
        return {problems[0]: Choice(None, None, done.stderr.strip())}
    if not rows and done.returncode == 2:
        raise SystemExit(done.stderr.strip())
    # A refused problem has no row, so halving finds which it is.
    middle = len(problems) // 2
    return _explained(problems[:middle], more) | _explained(problems[middle:], more)


def configs(problem: Problem, choice: Choice) -> dict[str, str]:
    """By contender. Each is pinned whole, so that what is recorded is what runs."""
    if choice.config is None:
        return {}
    pins = {OURS: choice.config} | ({OURS_INVARIANT: choice.invariant_config} if choice.invariant_config else {})
    if problem.power_bound:
        return pins
    keys = dict(word.split("=") for word in choice.config.split())
    keys |= {"overlap": "off"} | ({"prefetch": "0"} if "prefetch" in keys else {})
    return pins | {OURS_IN_ORDER: " ".join(map("=".join, keys.items()))}


def gemm(config: str | None, operands: Gemm, invariant: bool = False) -> Tensor:
    w = operands.mxfp4.packed if operands.mxfp4 else operands.w
    return kw.gemm(
        operands.a,
        w,
        a_scale=operands.a_scale,
        w_scale=operands.w_scale,
        out=operands.out,
        config=config,
        batch_invariant=invariant,
    )


def attention(config: str | None, operands: Attention, invariant: bool = False) -> Tensor:
    q, k, v = operands.q, operands.k, operands.v
    return kw.attention(q, k, v, causal=operands.causal, out=operands.out, config=config, batch_invariant=invariant)
