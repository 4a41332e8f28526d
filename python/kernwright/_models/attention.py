"""`kernwright.register_attention`: an attention implementation for Hugging Face transformers."""

from __future__ import annotations

import functools
import itertools
import sys
from typing import Any

import torch
from torch import Tensor, nn

from kernwright import _fallback, ops  # noqa: F401 (it registers the operators)
from kernwright._library import Unsupported
from kernwright._models.masks import attend_without_bias, made_with_a_note

_LACKING = {
    "position_bias": "a position bias",
    "output_attentions": "the weights of its attention",
}

# Models hand all their keywords down. These do not change what attention gives: the mask has them, or they are for
# other layers.
_HARMLESS = {
    *("sliding_window", "position_ids", "cache_position", "position_embeddings", "seq_idx", "deterministic"),
    *("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "use_cache", "past_key_values"),
    *("input_ids", "token_type_ids", "mm_token_type_ids", "encoder_hidden_states", "encoder_attention_mask"),
    *("labels", "shift_labels", "num_items_in_batch", "logits_to_keep"),
    *("return_dict", "output_hidden_states", "output_router_logits"),
}

_options_by_name: dict[str, tuple[bool, str | None]] = {}  # Whether it is batch-invariant, and its target.

# The config classes of models that were never made to work with SDPA. They get eager's masks, which are never left
# out, and are added to the scores.
_EAGER_MASKS: set[type] = set()


def _refuse_unknown(arguments: dict[str, Any]) -> None:
    for key, value in arguments.items():
        if value is not None and value is not False and key not in _HARMLESS:
            what = _LACKING.get(key, f"the argument {key}, which Kernwright's attention does not know")
            raise Unsupported(f"the model needs {what}. Load it with attn_implementation='eager'.")


class _WithGradient(torch.autograd.Function):
    """Our attention, with PyTorch's for the gradients."""

    @staticmethod
    def forward(
        context: Any,
        options: tuple[Any, ...],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        sinks: Tensor | None,
    ) -> Tensor:
        context.save_for_backward(q, k, v, mask, sinks)
        context.options = options
        return _attend(options, q, k, v, mask, sinks)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = dict(zip(("q", "k", "v", "mask", "sinks"), context.saved_tensors, strict=True))
        wanted = {name: saved[name] for name, needed in zip(saved, context.needs_input_grad[1:], strict=True) if needed}
        scale, causal, _, _, softcap = context.options

        def stock(varied: dict[str, Tensor]) -> Tensor:
            q, k, v, mask, sinks = (saved | varied).values()
            return _fallback.stock_attention(q, k, v, mask, scale, causal, softcap, sinks)

        (gradients,) = torch.func.vjp(stock, wanted)[1](gradient)
        return None, *(gradients.get(name) for name in saved)


def _attend(
    options: tuple[Any, ...], q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, sinks: Tensor | None
) -> Tensor:
    scale, causal, batch_invariant, target, softcap = options
    # The form that a mask takes depends on all its rows, and so would the kernel.
    if mask is not None and not batch_invariant and not torch.compiler.is_compiling():
        result = attend_without_bias(q, k, v, mask, scale, target, softcap, sinks)
        if result is not None:
            return result
    run = torch.ops.kernwright.masked_attention if torch.compiler.is_compiling() else _fallback.masked_attention
    return run(q, k, v, mask, scale, causal, batch_invariant, target, softcap, sinks)


def _serves(q: Tensor, k: Tensor, v: Tensor, batch_invariant: bool) -> bool:
    if q.dtype == k.dtype == v.dtype and q.dtype in (torch.bfloat16, torch.float16):
        return _fallback.serves_types(batch_invariant, q, k, v)
    if batch_invariant:
        raise Unsupported(
            f"q, k and v are {q.dtype}, {k.dtype} and {v.dtype}, but only bfloat16 and float16 are batch-invariant. "
            "Load the model in one of those."
        )
    return False


def _has_attention_code_of_its_own(model: Any) -> bool:
    """Some models use the registry for one part, and look another up in a table of classes."""
    names = getattr(sys.modules.get(type(model).__module__), "__dict__", {})
    tables = [value for value in names.values() if type(value) is dict]
    return not model._can_set_attn_implementation() or any(isinstance(table.get("eager"), type) for table in tables)


@functools.cache
def _check_models_as_they_choose() -> None:
    """transformers accepts a registered name for any model. One with attention code of its own would then get masks
    that it was not written for. There is no hook for this, so the method that approves a name is wrapped."""
    from transformers import PreTrainedModel

    approve = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(approve)
    def get_correct_attn_implementation(model: Any, requested_attention: Any, *rest: Any, **keywords: Any) -> Any:
        name = approve(model, requested_attention, *rest, **keywords)
        if name not in _options_by_name:
            return name
        if _has_attention_code_of_its_own(model):
            _fallback.leave(f"{type(model).__name__} has attention code of its own.", _options_by_name[name][0])
            return "eager"
        if not model._supports_sdpa:
            _EAGER_MASKS.add(type(model.config))
        return name

    PreTrainedModel.get_correct_attn_implementation = get_correct_attn_implementation  # type: ignore[assignment]


def register_attention(name: str = "kernwright", *, batch_invariant: bool = False, target: str | None = None) -> str:
    """Lets a model be loaded with `attn_implementation=name`, and returns the name.

    PyTorch's attention serves dropout and float32, and with a warning whatever no kernel can. A model that needs more
    than masks, a soft cap and sinks raises `Unsupported`.
    """
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask, sdpa_mask

    def forward(
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        dropout: float = 0.0,
        scaling: float | None = None,
        is_causal: bool | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        **others: Any,
    ) -> tuple[Tensor, None]:
        _refuse_unknown(others)
        q, k, v = query, key, value
        if torch.is_autocast_enabled(q.device.type):
            q, k, v = (each.to(torch.get_autocast_dtype(q.device.type)) for each in (q, k, v))
        # Without a mask, several queries start at the first key, and one query sees them all.
        causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
        causal = causal and attention_mask is None and bool(q.shape[2] > 1)
        causal = causal and type(getattr(module, "config", None)) not in _EAGER_MASKS
        if causal:
            k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
        mask = attention_mask
        if mask is not None and mask.shape[-1] > k.shape[2]:
            mask = mask[..., : k.shape[2]]
        if dropout or not _serves(q, k, v, batch_invariant):
            return _fallback.stock_attention(q, k, v, mask, scaling, causal, softcap, s_aux, dropout), None
        options = (scaling, causal, batch_invariant, target, softcap)
        if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (q, k, v, mask, s_aux)):
            return _WithGradient.apply(options, q, k, v, mask, s_aux), None  # type: ignore[no-untyped-call]
        return _attend(options, q, k, v, mask, s_aux), None

    def make_mask(*arguments: Any, **keywords: Any) -> Any:
        make = eager_mask if type(keywords.get("config")) in _EAGER_MASKS else sdpa_mask
        return made_with_a_note(make, *arguments, **keywords)

    _check_models_as_they_choose()
    _options_by_name[name] = (batch_invariant, target)
    AttentionInterface.register(name, forward)
    AttentionMaskInterface.register(name, make_mask)
    return name


def registered_for(batch_invariant: bool, target: str | None) -> str:
    """Models look a name up in every call, so one that has other options must not be registered again."""
    options = (batch_invariant, target)
    names = itertools.chain(["kernwright"], (f"kernwright_{number}" for number in itertools.count(2)))
    free = next(name for name in names if _options_by_name.get(name, options) == options)
    return register_attention(free, batch_invariant=batch_invariant, target=target)
