"""`kernwright.register_attention`: an attention implementation for Hugging Face transformers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from kernwright import _fallback, ops  # noqa: F401 (it registers the operators)
from kernwright._library import Unsupported

_LACKING = {"softcap": "a cap on the scores", "s_aux": "attention sinks", "position_bias": "a position bias"}


def register_attention(name: str = "kernwright", *, batch_invariant: bool = False, target: str | None = None) -> str:
    """Lets a model be loaded with `attn_implementation=name`, and returns the name.

    PyTorch's attention serves gradients, dropout and float32, and with a warning whatever else is refused.
    """
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    def forward(
        module: nn.Module,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attention_mask: Tensor | None,
        dropout: float = 0.0,
        scaling: float | None = None,
        is_causal: bool | None = None,
        **others: Any,
    ) -> tuple[Tensor, None]:
        for key, what in _LACKING.items():
            if others.get(key) is not None:
                raise Unsupported(f"the model needs {what}. Load it with attn_implementation='eager'.")
        # Without a mask, several queries start at the first key, and one query sees them all.
        causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
        causal = causal and attention_mask is None and bool(q.shape[2] > 1)
        if causal:
            k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
        mask = None if attention_mask is None else attention_mask[..., : k.shape[2]]
        trained = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
        if trained or dropout or q.dtype == torch.float32 or q.dtype != v.dtype:
            return _fallback.stock_attention(q, k, v, mask, scaling, causal, dropout), None
        run = torch.ops.kernwright.masked_attention if torch.compiler.is_compiling() else _fallback.masked_attention
        return run(q, k, v, mask, scaling, causal, batch_invariant, target), None

    AttentionInterface.register(name, forward)
    AttentionMaskInterface.register(name, sdpa_mask)
    return name
