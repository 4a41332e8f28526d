"""Which layers of a model are quantised, and how: by its checkpoint's quantization_config, and then by swap_linears."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from kernwright._checkpoints.configs import Quantisation, stored_in
from kernwright._checkpoints.schemes import BLOCK, Refusal, Scheme, ends_in
from kernwright._models.formats import FORMATS
from kernwright._models.survey import Product


def int4_keys(scheme: Scheme, dtype: str) -> str:
    return f"w=int4 group={scheme.group} zeros={int(scheme.zeros)} group_scale={scheme.scale_type or dtype}"


def scale_keys(name: str, scheme: Scheme, k: int) -> str:
    """Of weights with 8 bits, whose longest rows have `k` elements."""
    if scheme.scaling != "group":
        return f"{name}={scheme.scaling}"
    return f"{name}=row" if k <= min(scheme.group, BLOCK) else f"{name}=group group={min(scheme.group, BLOCK)}"


class Formats:
    def __init__(self, config: Any, quantise: str | None, keep: Iterable[str]) -> None:
        if quantise is not None and quantise not in FORMATS:
            raise ValueError(f"quantise is {quantise!r}. Give None, 'fp8', 'int8' or 'mxfp4'.")
        self._swapped = FORMATS[quantise].scheme if quantise else None
        self._is_kept = ends_in([keep] if isinstance(keep, str) else keep)
        self._quantisation = Quantisation(described) if (described := stored_in(config)) else None
        for scheme in self._quantisation.schemes if self._quantisation else ():
            if isinstance(scheme, Refusal):
                warnings.warn(
                    f"the quantisation {scheme.what!r} is not known to have kernels, so those layers are listed in 16 "
                    "bits.",
                    stacklevel=3,
                )

    def of(self, module: str, product: Product) -> Scheme | None:
        """Of one of the product's modules. None if it stays in 16 bits."""
        if product.held or product.holder == "router":
            return product.held
        swapped = self._swapped if product.holder == "linear" and not self._is_kept(module) else None
        return self.stored(module) or swapped

    def for_experts(self, module: str) -> Scheme | None:
        """What `swap_linears` would make of them."""
        return None if self._is_kept(module) else self._swapped

    def stored(self, module: str) -> Scheme | None:
        """With no maker of its own, so that equal formats compare equal."""
        scheme = self._quantisation.of(module) if self._quantisation else None
        return scheme._replace(maker="compressed-tensors") if isinstance(scheme, Scheme) else None
