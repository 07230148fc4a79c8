"""A local ONNX embedding model. Only this module imports the `semantic` extra's packages."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# ONNX Runtime reports to its maker unless this is set before it is imported. Its API call comes too late.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from tokenizers import Tokenizer, Truncation

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")  # by preference
_MAX_TOKENS = 256


class Embedder:
    """An embedder turns text into vectors. Threads may share it. Each call blocks, and uses one core."""

    def __init__(self, model: str) -> None:
        tokens, weights = _in_folder(Path(model).expanduser()) if model.startswith(("/", "~")) else _from_hub(model)
        tokenizer = Tokenizer.from_file(str(tokens))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        self.fingerprint = _digest(tokens) + _digest(weights)  # only vectors of equal fingerprints compare
        self.embed("test")  # an unsuitable model then fails here, and not in the middle of a search

    def embed(self, text: str) -> bytes:
        """Return the mean of the tokens' vectors, with one byte for each dimension."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self._session.run(None, {name: known[name] for name in self._inputs})[0]
        if tokens.ndim != 2:
            raise ValueError("it does not give a vector for each token")
        mean = tokens.mean(axis=0)
        return bytes(np.rint(mean * (127 / np.abs(mean).max())).astype(np.int8).tobytes())

    def similarities(self, query: bytes, vectors: Sequence[bytes]) -> list[float]:
        """Return the cosine similarity of each vector to the query."""
        rows = np.frombuffer(b"".join([query, *vectors]), np.int8).reshape(-1, len(query)).astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        # The `@` operator would start a thread on every core.
        cosines: list[float] = (np.einsum("ij,j->i", rows[1:], rows[0]) / (lengths[1:] * lengths[0])).tolist()
        return cosines


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _in_folder(folder: Path) -> tuple[Path, Path]:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    if not weights or not (folder / _TOKENIZER).is_file():
        raise ValueError(f"the folder must hold {_TOKENIZER} and one of {', '.join(_WEIGHTS)}")
    return folder / _TOKENIZER, weights


def _from_hub(name: str) -> tuple[Path, Path]:
    """Download a model from Hugging Face. If it is already in the cache, no request is made."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if name.startswith("."):
        raise ValueError("a folder needs its full path")
    if isinstance(cached := try_to_load_from_cache(name, _TOKENIZER), str):
        with suppress(ValueError):
            return _in_folder(Path(cached).parent)
    tokens = Path(hf_hub_download(name, _TOKENIZER))
    for weights in _WEIGHTS:
        with suppress(RemoteEntryNotFoundError):
            return tokens, Path(hf_hub_download(name, weights))
    raise ValueError(f"it has none of {', '.join(_WEIGHTS)}")
