"""Races one problem: checks every contender, tunes the peers that have variants, and times the field."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Generic

import cublaslt
import ours
import peers
import specialists
import torch
import triton_gemm
from operands import AnyOperands, Attention, Gemm, attention_operands, gemm_operands, relative_error, rotation
from racing import Lap, run_alone, take_turns
from results import ALL_OURS, OURS, OURS_INVARIANT, Result, peers_in
from suites import Problem

import kernwright as kw

TOLERANCE = 0.01
_FIRST_PASS_TURNS = 3
_VARIANT_MARGIN = 1.2
_FINALISTS = 2
_FINALIST_MARGIN = 1.05


def _fastest(laps: Mapping[str, Lap]) -> str:
    """One turn weeds out the slow ones, which would take most of the time."""
    times = take_turns(laps, 1)
    close = {name: lap for name, lap in laps.items() if times[name] <= _VARIANT_MARGIN * min(times.values())}
    if len(close) > 1:
        times = take_turns(close, _FIRST_PASS_TURNS)
    return min(close, key=times.__getitem__)


class Field(Generic[AnyOperands]):
    """The contenders that gave the right result. The others get a line in the result's failures."""

    def __init__(self, operands: AnyOperands, result: Result) -> None:
        self.laps: dict[str, Lap] = {}
        self.launches: list[AnyOperands] = rotation(operands)
        self._reference: torch.Tensor = operands.reference()
        self._result = result

    @contextlib.contextmanager
    def excusing(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._result.failures[name] = f"{type(failure).__name__}: {failure}"[:400]
            torch.cuda.synchronize()  # A fault that has spoilt the context is raised again here, and ends the race.

    def enter(self, name: str, call: Callable[[AnyOperands], torch.Tensor]) -> None:
        with self.excusing(name):
            first = self.launches[0]
            first.out.fill_(torch.nan)  # It holds the last contender's result.
            error = relative_error(call(first), self._reference)
            if not error < TOLERANCE:
                raise ArithmeticError(f"the result has the error {error:.3g}, and the limit is {TOLERANCE}")
            self.laps[name] = Lap(call, self.launches)
            self._result.errors[name] = error

    def enter_best(
        self, name: str, variants: Mapping[str, Callable[[AnyOperands], torch.Tensor]], default: str | None = None
    ) -> None:
        """The fastest variant runs as `name`. With `default`, the first runs under that name, and only once."""
        labels = {f"{name}: {variant}": variant for variant in variants}
        for label, variant in labels.items():
            self.enter(label, variants[variant])
        laps = {label: self.laps.pop(label) for label in labels if label in self.laps}
        errors = {label: self._result.errors.pop(label) for label in laps}
        if not laps:
            return
        kept = {_fastest(laps): name}
        if default and (first := next(iter(labels))) in laps:
            kept[first] = default
        for label, final in kept.items():
            self.laps[final], self._result.errors[final] = laps[label], errors[label]
            self._result.variants[final] = labels[label]


def _gemm_field(problem: Problem, configs: Mapping[str, str], result: Result, with_peers: bool) -> Field[Gemm]:
    operands = gemm_operands(problem)
    field = Field(operands, result)
    for name, config in configs.items():
        field.enter(name, partial(ours.gemm, config, invariant=name == OURS_INVARIANT))
    if not with_peers:
        return field
    if problem.kind != "fp8_block":
        field.enter("PyTorch", peers.pytorch)
    with field.excusing("cuBLASLt"):
        field.enter_best("tuned cuBLASLt", peers.cublaslt_algorithms(problem, operands), default="cuBLASLt")
    field.enter_best("Triton", peers.triton_tilings(problem))
    for name, prepare in specialists.FOR_GEMM[problem.kind].items():
        with field.excusing(name):
            field.enter(name, prepare(field.launches))
    return field


def _attention_field(
    problem: Problem, configs: Mapping[str, str], result: Result, with_peers: bool
) -> Field[Attention]:
    operands = attention_operands(problem)
    field = Field(operands, result)
    for name, config in configs.items():
        field.enter(name, partial(ours.attention, config, invariant=name == OURS_INVARIANT))
    if not with_peers:
        return field
    for name, call in peers.for_attention(operands).items():
        field.enter(name, call)
    with field.excusing("FlashAttention-3"):
        field.enter("FlashAttention-3", specialists.flash_attention_3(operands))
    return field


def finalists(times: Mapping[str, float]) -> list[str]:
    """Those who are worth a sustained turn."""
    leaders = sorted(peers_in(times), key=times.__getitem__)[:_FINALISTS]
    close = [name for name in leaders if times[name] <= _FINALIST_MARGIN * times[leaders[0]]]
    return [OURS, *close] if OURS in times else []


def race(problem: Problem, choice: ours.Choice, seconds: float, with_peers: bool) -> Result:
    result = Result(problem.kind, problem.group, problem.line, *choice)
    if choice.config is None:
        result.failures[OURS] = choice.reason
        return result
    torch.cuda.empty_cache()  # The last problem's graphs have left their pools behind.
    field_of = _attention_field if problem.kind == "attention" else _gemm_field
    field = field_of(problem, ours.configs(problem, choice), result, with_peers)
    if problem.power_bound:
        result.first_pass_us = take_turns(field.laps, _FIRST_PASS_TURNS)
        result.us = run_alone({name: field.laps[name] for name in finalists(result.first_pass_us)}, seconds)
        result.sustained_seconds = seconds
        result.first_pass_us |= take_turns({name: lap for name, lap in field.laps.items() if name in ALL_OURS})
    else:
        result.us = take_turns(field.laps)
    return result


def _driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).split()[0]


def setup() -> dict[str, str]:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU. The race needs a Hopper; only --list works without one.")
    questions: dict[str, Callable[[], object]] = {
        "card": torch.cuda.get_device_name,
        "driver": _driver_version,
        "Kernwright": kw.version,
        "PyTorch": lambda: torch.__version__,
        "cuBLASLt": cublaslt.version,
        "cuDNN": torch.backends.cudnn.version,
        "Triton": triton_gemm.version,
    }
    answers = dict.fromkeys(questions, "unknown")
    for name, ask in questions.items():
        with contextlib.suppress(OSError, RuntimeError, subprocess.CalledProcessError):
            answers[name] = str(ask())
    return answers
