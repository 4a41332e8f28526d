"""The files of a checkpoint, in a folder or on the model hub."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"

# Where a maker describes its quantisation, if config.json does not.
_BESIDE = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}


def _shards(folder: Path) -> list[str]:
    if (folder / _SINGLE).is_file() or not (folder / _INDEX).is_file():
        return [_SINGLE]
    return sorted(set(json.loads((folder / _INDEX).read_text())["weight_map"].values()))


def folder_of(name_or_folder: str | os.PathLike[str], **hub_options: Any) -> Path:
    """Downloads only what will be read, since a repository may hold its weights in several formats."""
    if os.path.isdir(name_or_folder):
        return Path(name_or_folder)
    name = os.fspath(name_or_folder)
    if not isinstance(name_or_folder, str) or os.path.exists(name) or name.startswith(("/", ".", "~")):
        raise FileNotFoundError(f"{name} is not a folder. Give the one that has config.json, or a name on the hub.")
    from huggingface_hub import snapshot_download

    small = ["config.json", "generation_config.json", _INDEX, *_BESIDE]
    folder = Path(snapshot_download(name, allow_patterns=small, **hub_options))
    same_commit: dict[str, Any] = hub_options | {"revision": folder.name}
    return Path(snapshot_download(name, allow_patterns=_shards(folder), **same_commit))


def quantisation_beside(folder: Path) -> dict[str, Any] | None:
    for name, method in _BESIDE.items():
        if (folder / name).is_file():
            return {"quant_method": method, **json.loads((folder / name).read_text())}
    return None


class Shards:
    """Maps the files, and reads a tensor only when asked."""

    def __init__(self, folder: Path) -> None:
        self._files: dict[str, Any] = {}
        for path in (folder / name for name in _shards(folder)):
            if not path.is_file():
                raise FileNotFoundError(f"{path} is missing. load_model needs all the weights, as safetensors.")
            try:
                file: Any = safe_open(path, "pt")
            except SafetensorError as error:
                raise ValueError(f"{path} cannot be read: {error}. Download it again.") from error
            self._files |= dict.fromkeys(file.keys(), file)

    @property
    def keys(self) -> Iterable[str]:
        return self._files.keys()

    def lazy(self, key: str) -> Any:
        return self._files[key].get_slice(key)

    def type_name(self, key: str) -> str:
        """Such as BF16, F8_E4M3 or I32."""
        return str(self.lazy(key).get_dtype())

    def read(self, key: str, device: torch.device) -> Tensor:
        """A copy, so that it is aligned and outlives the file."""
        tensor: Tensor = self._files[key].get_tensor(key)
        return tensor.to(device, copy=True)
