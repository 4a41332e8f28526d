"""Runs every causal language model of the installed transformers on the emulator, and compares it with eager PyTorch.

    PYTHONPATH=python python scripts/architectures.py [--jobs N] [MODEL_TYPE ...]

Each architecture is built tiny, with random weights. It prints a line for each, and then the counts. The exit status is
1 if any gave other logits than eager's, or crashed.
"""

from __future__ import annotations

import argparse
import collections
import concurrent.futures
import contextlib
import copy
import io
import multiprocessing
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from tiny_models import tiny_model
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import kernwright as kw
from kernwright._models.quantised_experts import QuantisedExperts
from kernwright._native import launches

OURS, PYTORCH, REFUSED, WRONG, CRASHED, UNBUILT = "ours", "pytorch", "refused", "WRONG", "CRASHED", "unbuilt"
DEQUANTISED = "dequantised"
LENGTH, PADDING, STEPS = 12, 3, 2


def logits_of(model: Any) -> Tensor:
    """A row for each token that is no padding: of a prompt alone, of a padded batch, and of steps with a cache."""
    tokens = torch.randint(3, 90, (2, LENGTH + STEPS), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(tokens)
    mask[0, :PADDING] = 0
    torch.manual_seed(0)  # Some models draw random numbers.
    rows = [model(input_ids=tokens[:1, :LENGTH]).logits[0]]
    padded = model(input_ids=tokens[:, :LENGTH], attention_mask=mask[:, :LENGTH]).logits
    rows += [padded[0, PADDING:], padded[1]]
    if model.can_step:
        for given in (mask, torch.ones_like(mask)):
            output = model(input_ids=tokens[:, :LENGTH], attention_mask=given[:, :LENGTH], use_cache=True)
            for end in range(LENGTH + 1, LENGTH + STEPS + 1):
                step = {"attention_mask": given[:, :end], "past_key_values": output.past_key_values}
                output = model(input_ids=tokens[:, end - 1 : end], use_cache=True, **step)
                rows.append(output.logits[:, -1])
    return torch.cat(rows).flatten(1).float()


def error_of(logits: Tensor, exact: Tensor) -> float:
    """Of the row that three quarters are better than. Rounding may send a few tokens to other experts."""
    errors = (logits - exact).norm(dim=1) / exact.norm(dim=1)
    return float(errors.quantile(0.75)) if errors.isfinite().all() else float("inf")


class Walk:
    """One architecture. Rounding is allowed three times the error that eager has in the same type."""

    def __init__(self, model_type: str) -> None:
        self.model_type = model_type
        self.eager = tiny_model(model_type)
        try:
            self.eager.can_step = True
            logits_of(self.eager)
        except Exception:  # It has no cache, or one that is not passed this way.
            self.eager.can_step = False
        self.exact = logits_of(self.in_float32(self.eager))
        self.allowed = 3 * error_of(logits_of(self.eager), self.exact) + 2**-8
        if not self.allowed < 0.25:
            raise ValueError(f"eager itself is off by {self.allowed / 3:.2f} in bfloat16")

    @staticmethod
    def in_float32(model: Any) -> Any:
        return copy.deepcopy(model).float()

    def with_our_attention(self) -> Any:
        model = tiny_model(self.model_type, kw.register_attention())
        model.can_step = self.eager.can_step
        return model

    def judge(self, model: Any, is_gemm: bool, exact: Tensor, allowed: float) -> tuple[str, str]:
        with launches() as launched:
            error = error_of(logits_of(model), exact)
        if not error <= allowed:
            return WRONG, f"off by {error:.3f}, where rounding explains {allowed:.3f}"
        return OURS if any(each.is_gemm == is_gemm for each in launched) else PYTORCH, ""

    def attention(self) -> tuple[str, str]:
        return self.judge(self.with_our_attention(), False, self.exact, self.allowed)

    def both(self) -> tuple[str, str]:
        return self.judge(kw.swap_linears(self.with_our_attention()), True, self.exact, self.allowed)

    def quantised(self) -> tuple[str, str]:
        """int8, against eager with the same weights. The inputs' rounding is some four times that of bfloat16."""
        model: Any = kw.swap_linears(copy.deepcopy(self.eager), "int8")
        same = self.in_float32(self.eager)
        for name, layer in same.named_modules():
            if type(layer) is torch.nn.Linear:
                layer.weight = torch.nn.Parameter(model.get_submodule(name).weight.float().clone())
            elif isinstance(experts := model.get_submodule(name), QuantisedExperts):
                for key in experts.shapes:
                    setattr(layer, key, torch.nn.Parameter(getattr(experts, key).float().clone()))
        return self.judge(model, True, logits_of(same), min(4 * self.allowed, 0.3))

    def saved(self) -> tuple[str, str]:
        """Every tensor must come back from a checkpoint, bit for bit, if those of the stock model do."""

        def reloaded(model: Any, **options: Any) -> Any:
            with tempfile.TemporaryDirectory() as folder:
                model.save_pretrained(folder)
                return type(model).from_pretrained(folder, dtype=torch.bfloat16, attn_implementation="eager", **options)

        def lost(before: Any, after: Any) -> set[str]:
            found = after.state_dict()
            return {
                name
                for name, tensor in before.state_dict().items()
                if name in found and not torch.equal(tensor.float(), found[name].float())
            }

        excused = lost(self.eager, reloaded(self.eager))
        for format in ("fp8", "mxfp4"):
            model: Any = kw.swap_linears(copy.deepcopy(self.eager), format)
            try:
                loaded = reloaded(model)
            except RuntimeError as error:
                if "automatic conversion of the weights" not in str(error):
                    raise
                return REFUSED, "transformers cannot load this architecture's tensors under their own names"
            except AttributeError:  # The model's initialiser wants a `weight`, which a packed layer lacks.
                values = reloaded(model, quantization_config=transformers.CompressedTensorsConfig(dequantize=True))
                layers = [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
                if all(torch.equal(*(each.get_submodule(name).weight for each in (model, values))) for name in layers):
                    return DEQUANTISED, ""
                return WRONG, f"{format} was dequantised to other values"
            if names := lost(model, kw.swap_linears(loaded)) - excused:
                return WRONG, f"{format} lost {min(names)} and {len(names) - 1} more"
            if model.state_dict().keys() != loaded.state_dict().keys():  # transformers has built other modules.
                loaded.can_step = model.can_step
                if not error_of(logits_of(loaded), logits_of(model)) <= 4 * self.allowed:
                    return WRONG, f"{format} came back with other tensors and other logits"
        return OURS, ""


WAYS: dict[str, Callable[[Walk], tuple[str, str]]] = {
    "attention": Walk.attention,
    "both": Walk.both,
    "int8": Walk.quantised,
    "saved": Walk.saved,
}


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:160]}"


@torch.no_grad()
def outcomes_of(model_type: str) -> dict[str, tuple[str, str]]:
    """For each way, its outcome and the reason."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    outcomes = {}
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):  # There are many progress bars.
        warnings.simplefilter("ignore")
        try:
            walk = Walk(model_type)
        except Exception as error:
            return dict.fromkeys(WAYS, (UNBUILT, _first_line(error)))
        for name, way in WAYS.items():
            try:
                outcomes[name] = way(walk)
            except kw.Unsupported as refusal:
                outcomes[name] = REFUSED, str(refusal)
            except Exception as error:
                outcomes[name] = CRASHED, _first_line(error)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model_types", nargs="*", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    counts: dict[str, collections.Counter[str]] = {name: collections.Counter() for name in WAYS}
    with concurrent.futures.ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for model_type, outcomes in zip(
            arguments.model_types, pool.map(outcomes_of, arguments.model_types), strict=True
        ):
            reasons = dict.fromkeys(reason for _, reason in outcomes.values() if reason)
            print(f"{model_type:28}", *(f"{outcome:8}" for outcome, _ in outcomes.values()), *reasons, flush=True)
            for name, (outcome, _) in outcomes.items():
                counts[name][outcome] += 1
    print(f"transformers {transformers.__version__}, {len(arguments.model_types)} architectures")
    for name, count in counts.items():
        print(f"{name:10}", ", ".join(f"{number} {outcome}" for outcome, number in count.most_common()))
    return int(any(count[WRONG] or count[CRASHED] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
