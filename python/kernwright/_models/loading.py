"""`kernwright.load_model`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from kernwright._checkpoints.configs import KEYS, Quantisation, stored_in
from kernwright._checkpoints.files import Shards, folder_of, quantisation_beside
from kernwright._checkpoints.importing import refused
from kernwright._checkpoints.schemes import KEPT, Refusal
from kernwright._models.attention import registered_for
from kernwright._models.filling import Filler
from kernwright._models.layers import NARROW
from kernwright._models.swap import swap_linears

_HUB_OPTIONS = ("revision", "cache_dir", "token", "local_files_only")


def _device(given: Any) -> torch.device:
    if given is None or given == "auto":
        given = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=torch.device(given)).device
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"the device is {given!r}. Give one that holds the whole model, such as 'cuda:0'.") from error


def _dtype(given: Any, config: Any, shards: Shards) -> torch.dtype:
    if given is None or given == "auto":
        said = config.dtype or config.get_text_config().dtype
        if said is None and any(shards.type_name(key) == "F16" for key in shards.keys if key.endswith(".weight")):
            return torch.float16
        return torch.float16 if said in (torch.float16, "float16") else torch.bfloat16
    dtype = getattr(torch, given, None) if isinstance(given, str) else given
    if dtype not in (*NARROW, torch.float32):
        raise ValueError(f"dtype is {given!r}. Give bfloat16, float16 or float32, or leave it out.")
    return dtype  # type: ignore[no-any-return]


def _config(folder: Path, changes: dict[str, Any]) -> Any:
    from transformers import AutoConfig

    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} has no config.json. Give a folder that save_pretrained wrote.")
    config, unknown = AutoConfig.from_pretrained(folder, trust_remote_code=False, return_unused_kwargs=True, **changes)
    if names := sorted(unknown.keys() & changes.keys()):
        raise TypeError(f"{', '.join(names)} is no option of load_model, and no key of a {type(config).__name__}.")
    return config


def _quantisation(described: Any, origin: str) -> Quantisation | None:
    if not described:
        return None
    quantisation = Quantisation(described)
    if refusal := next((scheme for scheme in quantisation.schemes if isinstance(scheme, Refusal)), None):
        raise refused(refusal, origin)
    if quantisation.quantises_cache:
        warnings.warn(f"{origin} has scales for a quantised cache, but the cache stays in 16 bits.", stacklevel=3)
    return quantisation


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    target: str | None = None,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | str | None = None,
    batch_invariant: bool = False,
    quantise: str | None = None,
    keep: Iterable[str] = KEPT,
    drop: Iterable[str] = (),
    attn_implementation: str | None = None,
    quantization_config: Any = None,
    **options: Any,
) -> Any:
    """Returns a model of transformers whose linear layers, experts and attention run on Kernwright.

    It reads safetensors, quantised or not, from a folder or from the model hub, onto `device`: by default the GPU, if
    there is one. `dtype` is by default the checkpoint's, or bfloat16 for one in float32. `quantise` and `keep` are
    those of `swap_linears`. `drop` has regular expressions for keys that are not to be read. `options` are `revision`,
    `cache_dir`, `token` and `local_files_only` for the hub, and changes to the model's config.

    Raises `Unsupported` for a quantisation that Kernwright does not follow, and `ValueError` if a tensor is missing,
    misshapen or left over.
    """
    from transformers import GenerationConfig

    device = _device(options.pop("device_map", device))
    folder = folder_of(name_or_folder, **{key: options.pop(key) for key in _HUB_OPTIONS if key in options})
    origin, dtype = os.fspath(name_or_folder), options.pop("torch_dtype", dtype)
    config = _config(folder, options)
    quantisation = _quantisation(quantization_config or stored_in(config) or quantisation_beside(folder), origin)
    for place in (config, config.get_text_config()):  # With one, transformers would need its maker's package.
        for key in KEYS:
            vars(place).pop(key, None)
    shards = Shards(folder)
    config.dtype = _dtype(dtype, config, shards)
    has_own = (folder / "generation_config.json").is_file()
    generation: dict[str, Any] = {} if has_own else {"config_file_name": "config.json", "_from_model_config": True}

    model = Filler(shards, quantisation, device, target, origin).model(
        config,
        [drop] if isinstance(drop, str) else list(drop),
        dtype=config.dtype,
        attn_implementation=attn_implementation or registered_for(batch_invariant, target),
        generation_config=GenerationConfig.from_pretrained(folder, **generation),
    )
    model.name_or_path = model.config.name_or_path = origin
    return swap_linears(model, quantise, keep=keep, batch_invariant=batch_invariant, target=target)
