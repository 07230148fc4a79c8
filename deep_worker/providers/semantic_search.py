"""Semantic search finds texts by their meaning, with a local model. It needs the `semantic` extra."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError, how_to_install

if TYPE_CHECKING:
    from deep_worker.providers.embeddings import Embedder

__all__ = ["SemanticSearchIndexer"]

MIN_SIMILARITY = 0.3  # with the default model, unrelated texts seldom reach it
MAX_EMBEDDED_CHARS = 50_000  # of one text
_PASSAGE_CHARS, _STRIDE = 500, 400  # in a longer passage, one sentence counts for too little
_MIN_CHARS = 12  # "ok" and "go on" are near to any short query


class SemanticSearchIndexer:
    """This index lives in memory. Every call blocks, and the constructor loads or downloads the model.

    `model` is a name on Hugging Face, or a folder's full path. Raises CapabilityError if it cannot be used.
    """

    def __init__(self, model: str | os.PathLike[str] = Settings.semantic_model.default) -> None:
        self._embedder = load_embedder(model if isinstance(model, str) else os.path.abspath(os.path.expanduser(model)))
        self._vectors: dict[str, list[bytes]] = {}

    def add(self, key: str, text: str) -> None:
        """Index a text, in place of any other under that key."""
        self._vectors[key] = [self._embedder.embed(part) for _, part in passages(text) or [(0, text)]]

    def remove(self, key: str) -> None:
        self._vectors.pop(key, None)

    def search(self, query: str, limit: int = 10) -> list[tuple[str, float]]:
        """Return the keys of related texts with their cosine similarities, the nearest first."""
        if not query.strip():
            return []
        asked = self._embedder.embed(query[:MAX_EMBEDDED_CHARS])
        scores = [(key, max(self._embedder.similarities(asked, vectors))) for key, vectors in self._vectors.items()]
        return sorted((pair for pair in scores if pair[1] >= MIN_SIMILARITY), key=lambda pair: -pair[1])[:limit]


def passages(text: str) -> list[tuple[int, str]]:
    """Split a text into overlapping passages, and return each with its offset."""
    text = text[:MAX_EMBEDDED_CHARS]
    starts = range(0, max(1, len(text) - (_PASSAGE_CHARS - _STRIDE)), _STRIDE)
    parts = [(start, text[start : start + _PASSAGE_CHARS]) for start in starts]
    return [(start, part) for start, part in parts if len(part.strip()) >= _MIN_CHARS]


class ExtraMissing(CapabilityError):
    def __init__(self) -> None:
        # The extra leaves onnxruntime out where it has no wheel, so installing the extra again would not help.
        is_left_out = find_spec("tokenizers") and not find_spec("onnxruntime")
        why = " and onnxruntime, which the newest Python may lack (3.13 has it)" if is_left_out else ""
        super().__init__(f"Search by meaning needs the semantic extra{why}. Run: {how_to_install('semantic')}")


def load_embedder(model: str) -> Embedder:
    if not all(map(find_spec, ("numpy", "onnxruntime", "tokenizers", "huggingface_hub"))):
        raise ExtraMissing
    try:
        from deep_worker.providers.embeddings import Embedder

        return Embedder(model)
    except Exception as error:  # the hub, the tokenizer and the runtime share no narrower class
        reason = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise CapabilityError(
            f"Cannot load the embedding model {model}: {reason}. "
            "To choose another, run: dwcli config set semanticModel NAME|FOLDER|off"
        ) from error
