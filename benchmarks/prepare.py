"""Fills the peers' caches and Kernwright's from several processes, so that the race itself compiles nothing."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import ours
import specialists
import triton_gemm
from operands import gemm_operands
from results import OURS_INVARIANT
from suites import Problem

from kernwright._library import Plan

_MOST_WORKERS = 16  # Each has a context on the card.


def _compile_triton(problem: Problem, tiling: triton_gemm.Tiling) -> None:
    triton_gemm.run(problem.kind, tiling, gemm_operands(problem))


def _compile_specialist(problem: Problem, name: str) -> None:
    operands = gemm_operands(problem)
    specialists.FOR_GEMM[problem.kind][name]([operands])(operands)


def _compile_ours(problems: Sequence[Problem]) -> None:
    for problem, choice in ours.choices(problems).items():
        for name, config in ours.configs(problem, choice).items():
            Plan.of_layer(problem.line + ours.INVARIANT * (name == OURS_INVARIANT), 0, None, config)


def _attempt(job: Callable[[], None]) -> str | None:
    try:
        job()
    except Exception as failure:
        return f"{job}: {type(failure).__name__}: {failure}"[:600]
    return None


def prepare(problems: Sequence[Problem], with_peers: bool) -> None:
    """A failure is only printed, since the race will meet it again and record it."""
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    of_peers = problems if with_peers else ()
    binaries: dict[object, Callable[[], None]] = {}
    for problem in of_peers:
        for tiling in triton_gemm.tilings(problem):
            binaries.setdefault(triton_gemm.binary_key(problem, tiling), partial(_compile_triton, problem, tiling))
    shares = [partial(_compile_ours, problems[first::workers]) for first in range(min(workers, len(problems)))]
    others = [
        partial(_compile_specialist, problem, name)
        for problem in of_peers
        for name in specialists.FOR_GEMM.get(problem.kind, ())
    ]
    # A forked process cannot use CUDA.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for failure in filter(None, pool.map(_attempt, [*shares, *binaries.values(), *others])):
            print(failure, flush=True)
    print(f"Prepared {len(problems)} problems, with {len(binaries)} Triton kernels.")
