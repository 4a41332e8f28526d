"""From a `quantization_config` to the scheme of each layer. src/import/model/quantisation.cpp has the same rules."""

from __future__ import annotations

import enum
import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernwright._checkpoints.schemes import (
    BLOCK,
    KEPT,
    WHOLE_ROW,
    Matcher,
    Refusal,
    Rule,
    Scheme,
    ends_in,
    every,
    integers,
    names_of,
)

Config = Mapping[str, Any]

KEYS = ("quantization_config", "compression_config")  # Of config.json. Early compressed-tensors wrote the second.

# Options that change what a layer computes or how it is stored, and that nothing here follows.
_REFUSED = ("transform_config", "moe_sparsity_config", "rotation", "adapter", "is_marlin_format", "pre_quant_scale")


def _plain(value: Any) -> Any:
    """The objects of transformers and compressed-tensors as JSON has them."""
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "to_dict") or hasattr(value, "model_dump"):
        value = value.to_dict() if hasattr(value, "to_dict") else value.model_dump()
    return {key: _plain(each) for key, each in value.items()} if isinstance(value, Mapping) else value


def _skipped(config: Config) -> Iterator[Rule]:
    for name in [*(config.get("modules_to_not_convert") or ()), *(config.get("ignored_layers") or ())]:
        pattern = re.sub(r"^\*", ".*", name)
        yield re.compile(rf"(?:{pattern})(?:(?<=\.)|\.|$)|.*{re.escape(name)}$").match, None


def _awq(config: Config) -> Iterator[Rule]:
    version = str(config.get("version") or config.get("format") or "gemm").lower()
    bits, group = config.get("bits", config.get("w_bit", 4)), config.get("group_size", config.get("q_group_size", 128))
    yield from _skipped(config)
    yield ends_in((*KEPT, "shared_expert_gate")), None
    if version != "gemm" or config.get("backend") == "llm-awq":
        yield every, Refusal(f"awq with version={'llm-awq' if version == 'gemm' else version}")
    elif config.get("zero_point") is False:
        yield every, Refusal("awq with zero_point=false")
    else:
        yield every, integers("awq", bits, group, zeros=True, reordered=False)


def _gptq(config: Config) -> Iterator[Rule]:
    format = str(config.get("checkpoint_format") or config.get("format") or "gptq").lower()
    words = str(config.get("pack_dtype") or "int32").removeprefix("torch.")
    dynamic = config.get("dynamic") or {}
    yield from ((re.compile(pattern[2:]).match, None) for pattern in dynamic if pattern.startswith("-:"))
    yield from _skipped(config)
    yield ends_in(name for name in (*KEPT, "shared_expert_gate") if name != "lm_head" or not config.get(name)), None
    if any(changes and not pattern.startswith("-:") for pattern, changes in dynamic.items()):
        yield every, Refusal("gptq with dynamic overrides for some layers")
    elif format not in ("gptq", "gptq_v2"):
        yield every, Refusal(f"gptq with checkpoint_format={format}")
    elif words != "int32":
        yield every, Refusal(f"gptq with pack_dtype={words}")
    else:
        reordered = bool(config.get("desc_act")) and not config.get("static_groups")
        rest = (config.get("bits", 4), config.get("group_size", 128), config.get("sym") is False, reordered)
        yield every, integers("gptq" if format == "gptq" else "gptq_v2", *rest)


def _fp8(config: Config) -> Iterator[Rule]:
    block = list(config.get("weight_block_size") or ())
    yield from _skipped(config)
    yield ends_in(KEPT), None
    for key, known in (("fmt", "e4m3"), ("expert_dtype", "fp8")):
        if (config.get(key) or known) != known:
            yield every, Refusal(f"fp8 with {key}={config[key]}")
            return
    if block == [BLOCK, BLOCK]:
        yield every, Scheme("fp8", "e4m3", "block128", inputs="block128")
    elif block:
        yield every, Refusal(f"fp8 with weight_block_size={block}")
    else:
        inputs = "tensor" if config.get("activation_scheme") == "static" else "row"
        yield every, Scheme("fp8", "e4m3", "tensor", inputs=inputs)


def _fbgemm(config: Config) -> Iterator[Rule]:
    yield from _skipped(config)
    yield ends_in(KEPT), None
    yield every, Scheme("fp8", "e4m3", "row", inputs="row", input_limit=config.get("activation_scale_ub"))


def _gpt_oss(config: Config) -> Iterator[Rule]:
    yield from _skipped(config)
    yield lambda module: ".experts." in module, Scheme("gpt-oss", "mxfp4", group=32)


_ALGORITHMS = {
    "FP8": Scheme("modelopt", "e4m3", "tensor", inputs="tensor"),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme("modelopt", "e4m3", "row", inputs="row"),
    "FP8_PB_WO": Scheme("modelopt", "e4m3", "block128"),
    "NVFP4": Scheme("modelopt", "nvfp4", "tensor", 16),
    "W4A16_NVFP4": Scheme("modelopt", "nvfp4", "tensor", 16),
}


def _algorithm(config: Config) -> Scheme | Refusal:
    name, group = str(config.get("quant_algo")).upper(), config.get("group_size")
    if name not in _ALGORITHMS:
        return Refusal(f"modelopt with quant_algo={name}")
    if group and group != {"NVFP4": 16, "W4A16_NVFP4": 16, "FP8_PB_WO": BLOCK}.get(name, group):
        return Refusal(f"modelopt's {name} with group_size={group}")
    return _ALGORITHMS[name]


def _within(parent: str) -> Matcher:
    return lambda module: f"{module}.".startswith(f"{parent}.")


def _modelopt(config: Config) -> Iterator[Rule]:
    for pattern in [*(config.get("ignore") or ()), *(config.get("exclude_modules") or ())]:
        yield re.compile(fnmatch.translate(pattern)).match, None
    if config.get("quant_algo") == "MIXED_PRECISION" and config.get("quantized_layers"):
        for name, layer in sorted(config["quantized_layers"].items(), reverse=True):
            yield _within(name), _algorithm(layer)
    else:
        yield ends_in(KEPT), None
        yield every, _algorithm(config)


def _described(arguments: Config | None) -> str:
    """Such as "float8 channel", "int4 group128 asymmetric" or "none"."""
    if not arguments:
        return "none"
    group = arguments.get("group_size")
    strategy = arguments.get("strategy") or ("tensor" if not group else "channel" if group < 0 else "group")
    block = arguments.get("block_structure") or ()
    size = group if strategy.endswith("group") else "x".join(map(str, block)) if strategy == "block" else ""
    asymmetric = " asymmetric" if arguments.get("symmetric") is False else ""
    return f"{arguments.get('type', 'int')}{arguments.get('num_bits', 8)} {strategy}{size}{asymmetric}"


def _inputs(scheme: Scheme, arguments: Config | None) -> str | None:
    """Whatever no kernel multiplies with these weights stays in 16 bits, which only rounds less."""
    given, element = _described(arguments), {"e4m3": "float8", "i8": "int8"}.get(scheme.element)
    if element and scheme.scaling in ("tensor", "row") and given in (f"{element} token", f"{element} tensor"):
        return "tensor" if given.endswith("tensor") and not (arguments or {}).get("dynamic") else "row"
    pairs = {("e4m3", "block128", "float8 group128"): "block128", ("mxfp4", "group", "float4 group32"): "mxfp4"}
    return pairs.get((scheme.element, scheme.scaling, given))


_WEIGHTS = {
    "float4 group32": Scheme("compressed-tensors", "mxfp4", group=32),
    "float4 tensor_group16": Scheme("compressed-tensors", "nvfp4", "tensor", 16),
    "float8 block128x128": Scheme("compressed-tensors", "e4m3", "block128"),
    **{f"float8 group{size}": Scheme("compressed-tensors", "e4m3", group=size) for size in (64, 128)},
    **{
        f"{theirs} {strategy}": Scheme("compressed-tensors", ours, scaling)
        for theirs, ours in (("float8", "e4m3"), ("int8", "i8"))
        for strategy, scaling in (("channel", "row"), ("tensor", "tensor"))
    },
}
_FORMATS = r"dense|mixed-precision|(int|float|naive|(nvfp4-|mxfp4-)?pack)-quantized"


def _group(group: Config, format: str | None) -> Scheme | Refusal | None:
    if group.get("output_activations"):
        return Refusal("compressed-tensors with output_activations")
    if not (weights := group.get("weights")):
        return Refusal("compressed-tensors with activations alone") if group.get("input_activations") else None
    if (format := group.get("format") or format) and not re.fullmatch(_FORMATS, format):
        return Refusal(f"compressed-tensors with format={format}")
    described = _described(weights)
    scheme: Scheme | Refusal = _WEIGHTS.get(described) or Refusal(f"compressed-tensors with weights of {described}")
    if found := re.fullmatch(r"int(\d+) (?:channel|group(\d+))( asymmetric)?", described):
        reordered = weights.get("actorder") in (True, "group", "dynamic")
        scheme = integers("compressed-tensors", int(found[1]), int(found[2] or WHOLE_ROW), bool(found[3]), reordered)
    if isinstance(scheme, Refusal):
        return scheme
    return scheme._replace(inputs=_inputs(scheme, group.get("input_activations")))


def _target(target: str) -> Matcher:
    return re.compile(target[3:]).match if target.startswith("re:") else lambda module: target in ("Linear", module)


def _compressed_tensors(config: Config) -> Iterator[Rule]:
    if (sparse := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        yield every, Refusal(f"compressed-tensors with the sparsity_config {sparse}")
        return
    yield from ((_target(target), None) for target in config.get("ignore") or ())
    if config.get("config_groups") is None and config.get("format"):
        yield every, Refusal(f"{config['format']} without config_groups")
    targets: list[tuple[str, Scheme | Refusal | None]] = []
    for name, group in sorted((config.get("config_groups") or {}).items()):
        if isinstance(group, Mapping):
            targets += [(target, _group(group, config.get("format"))) for target in group.get("targets") or ()]
        else:
            targets += [(target, Refusal(f"compressed-tensors with the preset {name}")) for target in group]
    targets.sort(key=lambda pair: (pair[0] == "Linear", pair[0].startswith("re:")))
    yield from ((_target(target), scheme) for target, scheme in targets)


_METHODS: dict[str, Callable[[Config], Iterator[Rule]]] = {
    "awq": _awq,
    "gptq": _gptq,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "fp8": _fp8,
    "fbgemm_fp8": _fbgemm,
    "mxfp4": _gpt_oss,
}


class Quantisation:
    """What a config says. Reading one raises nothing for a scheme without kernels, which becomes a `Refusal`."""

    def __init__(self, quantization_config: Any) -> None:
        config = _plain(quantization_config)
        if not isinstance(config, Mapping):
            raise TypeError(
                f"quantization_config is a {type(quantization_config).__name__}. Give the dict that config.json has "
                "under that key, or transformers' object for it."
            )
        config = config.get("quantization") or config  # ModelOpt's own file has one more level.
        method = str(config.get("quant_method") or ("modelopt" if "quant_algo" in config else None)).lower()
        method = "modelopt" if method.startswith("modelopt") else method
        self.quantises_cache = bool(config.get("kv_cache_scheme") or config.get("kv_cache_quant_algo"))
        self._rules: list[Rule]
        if method not in _METHODS:
            self._rules = [(every, Refusal(f"quant_method={method}"))]
        elif option := next((key for key in _REFUSED if config.get(key)), None):
            self._rules = [(every, Refusal(f"{method} with {option}"))]
        else:
            self._rules = list(_METHODS[method](config))

    @property
    def schemes(self) -> list[Scheme | Refusal]:
        return list(dict.fromkeys(scheme for _, scheme in self._rules if scheme))

    def of(self, *modules: str) -> Scheme | Refusal | None:
        """Of the layer that has these names."""
        names = {name for module in modules for name in names_of(module)}
        return next((scheme for matches, scheme in self._rules if any(map(matches, names))), None)


def stored_in(config: Any) -> Any:
    """The `quantization_config` of a model's config, or None."""
    places = (config, getattr(config, "text_config", None))
    return next((found for place in places for key in KEYS if (found := getattr(place, key, None))), None)
