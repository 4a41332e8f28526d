"""Which layers of a model are quantised, and how: by its checkpoint's quantization_config, and then by swap_linears."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kernwright._models.survey import Product

KEPT = ("lm_head", "gate", "router")


class Format(NamedTuple):
    """In a problem line's words, with fp8 in the OCP's flavour."""

    a: str
    w: str
    a_scale: str | None = None
    w_scale: str | None = None


_SWAPPED = {
    "fp8": Format("e4m3", "e4m3", "row", "row"),
    "int8": Format("i8", "i8", "row", "row"),
    "mxfp4": Format("bf16", "mxfp4"),
}

# compressed-tensors' weights and inputs, as `_described` spells them.
_GROUPS = {
    ("float4 group32", "none"): _SWAPPED["mxfp4"],
    ("float4 group32", "float4 group32"): Format("mxfp4", "mxfp4"),
    ("float8 block128", "float8 group128"): Format("e4m3", "e4m3", "block128", "block128"),
    **{
        (f"{theirs} {weights}", f"{theirs} {inputs}"): Format(ours, ours, a_scale, w_scale)
        for theirs, ours in (("float8", "e4m3"), ("int8", "i8"))
        for weights, w_scale in (("channel", "row"), ("tensor", "tensor"))
        for inputs, a_scale in (("token", "row"), ("tensor", "tensor"))
    },
}

Rule = tuple[Callable[[str], object], Format | None]


def _ends_in(names: Iterable[str]) -> Callable[[str], bool]:
    endings = tuple(f".{name}" for name in names)
    return lambda module: f".{module}".endswith(endings)


def _warn_of(quantisation: str) -> None:
    warnings.warn(
        f"the quantisation {quantisation!r} is not known to have kernels, so those layers are listed in 16 bits.",
        stacklevel=2,
    )


def _described(arguments: Mapping[str, Any] | None) -> str:
    if not arguments:
        return "none"
    strategy = arguments.get("strategy") or "tensor"
    square = list(arguments.get("block_structure") or ()) == [128, 128]
    size = arguments.get("group_size") if strategy.endswith("group") else 128 if square else ""
    asymmetric = " asymmetric" if arguments.get("symmetric") is False else ""
    return f"{arguments.get('type', 'int')}{arguments.get('num_bits', 8)} {strategy}{size}{asymmetric}"


def _target(target: str) -> Callable[[str], object]:
    return re.compile(target[3:]).match if target.startswith("re:") else lambda module: target in ("Linear", module)


def _compressed_tensors(config: Mapping[str, Any]) -> Iterator[Rule]:
    yield from ((_target(target), None) for target in config.get("ignore") or ())
    if config.get("config_groups") is None and config.get("format"):
        _warn_of(f"{config['format']} without config_groups")
    targets: list[tuple[str, Format | None]] = []
    for name, group in sorted((config.get("config_groups") or {}).items()):
        if not isinstance(group, Mapping):
            _warn_of(name)
            continue
        weights, inputs = _described(group.get("weights")), _described(group.get("input_activations"))
        if (weights, inputs) not in _GROUPS:
            _warn_of(f"{weights} with inputs {inputs}")
        targets += [(target, _GROUPS.get((weights, inputs))) for target in group.get("targets") or ()]
    targets.sort(key=lambda pair: (pair[0] == "Linear", pair[0].startswith("re:")))
    yield from ((_target(target), format) for target, format in targets)


def _one_format(config: Mapping[str, Any]) -> Iterator[Rule]:
    for name in [*(config.get("modules_to_not_convert") or ()), *(config.get("ignored_layers") or ())]:
        yield re.compile(rf"(?:{name})(?:(?<=\.)|\.|$)|.*{re.escape(name)}$").match, None
    method, block = config.get("quant_method"), list(config.get("weight_block_size") or ())
    if method == "mxfp4":
        yield lambda module: ".experts." in module, _SWAPPED["mxfp4"]
    elif method == "fbgemm_fp8" or (method == "fp8" and block in ([], [128, 128])):
        scale = "row" if method == "fbgemm_fp8" else "block128" if block else "tensor"
        yield _ends_in(KEPT), None
        yield lambda _: True, Format("e4m3", "e4m3", scale, scale)
    else:
        _warn_of(str(method))


def _names_of(module: str) -> set[str]:
    """A language model within another has had several places, and a checkpoint lists those of its own day."""
    inner = re.sub(r"^(?:model\.(?:language|text)_model\.|language_model\.model\.)", "model.", module)
    inner = inner.removeprefix("language_model.")
    return {module, inner, f"language_model.{inner}"}


class Formats:
    def __init__(self, config: Any, quantise: str | None, keep: Iterable[str]) -> None:
        if quantise is not None and quantise not in _SWAPPED:
            raise ValueError(f"quantise is {quantise!r}. Give None, 'fp8', 'int8' or 'mxfp4'.")
        self._swapped = _SWAPPED[quantise] if quantise else None
        self._is_kept = _ends_in([keep] if isinstance(keep, str) else keep)
        self._rules: list[Rule] = []
        whole = {} if config is None else config.to_dict()
        if stored := whole.get("quantization_config") or (whole.get("text_config") or {}).get("quantization_config"):
            read = _compressed_tensors if stored.get("quant_method") == "compressed-tensors" else _one_format
            self._rules += read(stored)

    def of(self, module: str, product: Product) -> Format | None:
        """Of one of the product's modules. None if it stays in 16 bits."""
        if product.swapped_to:
            return _SWAPPED[product.swapped_to]
        if product.holder == "router":
            return None
        swapped = self._swapped if product.holder == "linear" and not self._is_kept(module) else None
        return self._stored(module) or swapped

    def of_experts(self, module: str, swapped_to: str | None, swappable: bool) -> set[Format | None]:
        """Of the matrices of a module of fused experts, which a checkpoint stores as a layer each."""
        if swapped_to:
            return {_SWAPPED[swapped_to]}
        swapped = self._swapped if swappable and not self._is_kept(module) else None
        return {self._stored(f"{module}.0.{matrix}") or swapped for matrix in ("up_proj", "down_proj")}

    def _stored(self, module: str) -> Format | None:
        names = _names_of(module)
        return next((format for matches, format in self._rules if any(map(matches, names))), None)
