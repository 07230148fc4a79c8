"""Handing a GGUF file to the private Ollama, with the prompt format and the settings that it needs."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from deep_worker.config.paths import make_private_dir
from deep_worker.errors import DeepWorkerError
from deep_worker.local.cache import Cache
from deep_worker.local.loopback import ask
from deep_worker.local.runtime import WINDOW

_METADATA_BYTES = 32_000_000  # the vocabulary and the model's own template lie within these
_MAX_REPLY = 4096  # tokens; a small model may repeat itself without end


def _chatml(before_system: str = "", before_reply: str = "") -> str:
    """Write a template with no tools in it. Ollama then lists the model without them, which selects JSON mode."""
    reply = f"<|im_start|>assistant\n{before_reply}"
    return (
        f"<|im_start|>system\n{before_system}" + "{{ .System }}<|im_end|>\n"
        '{{ range .Messages }}{{ if eq .Role "assistant" }}' + reply + "{{ .Content }}<|im_end|>\n"
        '{{ else if ne .Role "system" }}<|im_start|>user\n{{ .Content }}<|im_end|>\n{{ end }}{{ end }}' + reply
    )


# With reasoning on, a CPU would spend minutes on each step.
_SMOLLM3 = _chatml("## Metadata\n\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n", "<think>\n\n</think>\n")


def register(cache: Cache, address: str, name: str, gguf: Path) -> None:
    """Move a file of ours into Ollama's store, and name it. An upload would need the space twice."""
    with open(gguf, "rb") as file:
        metadata = file.read(_METADATA_BYTES)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    blob = make_private_dir(cache.models / "blobs") / f"sha256-{digest}"
    is_new = not blob.exists()
    gguf.replace(blob)
    parameters: dict[str, Any] = {"num_ctx": WINDOW, "num_predict": _MAX_REPLY}
    request = {"model": name, "files": {"model.gguf": f"sha256:{digest}"}, "parameters": parameters, "stream": False}
    try:
        if b"smollm3.block_count" in metadata:
            parameters |= {"temperature": 0.6, "top_p": 0.95, "stop": ["<|im_end|>"]}  # as its makers advise
            return _create(address, request | {"template": _SMOLLM3})
        _create(address, request)
        # Ollama recognises common templates, and otherwise sends the model the bare text.
        template = ask(f"{address}/api/show", {"model": name}, 60).get("template") or "{{ .Prompt }}"
        if template == "{{ .Prompt }}" and b"<|im_start|>" in metadata:
            parameters["stop"] = ["<|im_end|>"]
            _create(address, request | {"template": _chatml()})
    except DeepWorkerError:
        if is_new and blob.exists():
            blob.replace(gguf)  # so that the next try need not download it again
        raise


def _create(address: str, request: dict[str, Any]) -> None:
    if error := ask(f"{address}/api/create", request, 1800).get("error"):
        raise DeepWorkerError(f"Ollama does not accept the model ({error}). Choose another model, or update Ollama.")
