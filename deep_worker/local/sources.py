"""Choosing the files that a model is made from: a ready GGUF if there is one, or else weights to convert."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from deep_worker.errors import Refused
from deep_worker.local.cache import DEFAULT_MODEL, is_path
from deep_worker.local.hub import Hub, HubFile

_READY = {DEFAULT_MODEL: "ggml-org/SmolLM3-3B-GGUF"}  # published by the makers of llama.cpp
_QUANTISATIONS = ("q4_k_m", "q4_k_s", "q5_k_m", "q4_0", "q8_0")  # in order of preference
_FOR_CONVERSION = re.compile(r"model.*\.safetensors|(generation_)?config\.json|tokenizer\.json")
_Q8_SHARE = 0.54  # of the size of 16-bit weights
_USE_GGUF = "Name a GGUF file, or a model on Hugging Face that has one."


class Source(NamedTuple):
    downloads: list[HubFile]
    path: Path | None  # the user's own file or folder
    converts: bool
    size: int  # of the finished model, in bytes


def find_source(name: str, hub: Hub) -> Source:
    """Raise Refused for a model that cannot be used, before anything large is downloaded."""
    if is_path(name):
        return _on_disk(Path(name))
    if not (parts := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w+))?", name, re.ASCII)):
        raise Refused(
            f"No running server has a model named {name!r}. Name one on Hugging Face, such as local:{DEFAULT_MODEL}, "
            "or a file, such as local:./model.gguf."
        )
    repo, quantisation = parts.groups()
    own = hub.files(repo)
    ready = _pick_gguf(own, quantisation) or _pick_gguf(hub.files(_READY.get(repo, f"{repo}-GGUF")), quantisation)
    if ready:
        return Source([ready], None, False, ready.size)
    if not own:
        raise Refused(f"Hugging Face has no model {repo} that you may read. Check the name, or set HF_TOKEN.")
    if quantisation:
        raise Refused(f"{repo} has no single GGUF file for {quantisation}. Choose another, or drop :{quantisation}.")
    files = {file.name: file for file in own if _FOR_CONVERSION.fullmatch(file.name)}
    size = _converted_size(repo, {file.name: file.size for file in files.values()})
    with tempfile.TemporaryDirectory() as folder:
        read_config(hub.download(files["config.json"], Path(folder), lambda done: None))
    return Source(list(files.values()), None, True, size)


def convertible_files(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in folder.iterdir() if _FOR_CONVERSION.fullmatch(path.name)}


def read_config(path: Path) -> dict[str, Any]:
    """Read a model's `config.json`. Raises Refused unless the converter knows that kind of model."""
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise Refused(f"The model's config.json is no JSON object. {_USE_GGUF}") from None
    if config.get("model_type") not in ("smollm3", "llama"):
        raise Refused(f"Models of the type {config.get('model_type')} cannot be converted here. {_USE_GGUF}")
    for feature in ("rope_scaling", "quantization_config", "attention_bias", "mlp_bias"):
        if config.get(feature):
            raise Refused(f"Models with {feature} cannot be converted here. {_USE_GGUF}")
    return config


def _on_disk(path: Path) -> Source:
    if path.is_dir():
        files = convertible_files(path)
        size = _converted_size(str(path), {name: file.stat().st_size for name, file in files.items()})
        read_config(files["config.json"])
        return Source([], path, True, size)
    if not path.is_file():
        raise Refused(f"There is no file {path}. {_USE_GGUF}")
    with open(path, "rb") as file:
        if file.read(4) != b"GGUF":
            raise Refused(f"{path} is not a GGUF file. {_USE_GGUF}")
    return Source([], path, False, path.stat().st_size)


def _converted_size(model: str, sizes: dict[str, int]) -> int:
    weights = sum(size for name, size in sizes.items() if name.endswith(".safetensors"))
    if not (weights and {"config.json", "tokenizer.json"} <= sizes.keys()):
        raise Refused(f"{model} has no single GGUF file, and no safetensors with a config and a tokenizer. {_USE_GGUF}")
    return int(weights * _Q8_SHARE)


def _pick_gguf(files: list[HubFile], quantisation: str | None) -> HubFile | None:
    """Leave out image encoders, and models that are split over several files, which Ollama does not load."""
    whole = [f for f in files if f.name.endswith(".gguf") and not re.search(r"mmproj|-\d+-of-\d+\.", f.name)]
    for wanted in [quantisation.lower()] if quantisation else _QUANTISATIONS:
        for file in whole:
            if re.search(rf"(^|[-._]){wanted}\.gguf$", file.name.lower()):
                return file
    return None if quantisation else min(whole, key=lambda file: file.size, default=None)
