"""Finding a model on a server that the user already runs."""

from __future__ import annotations

from typing import NamedTuple

from deep_worker.config.settings import Settings
from deep_worker.local.cache import is_path, named_model
from deep_worker.local.loopback import ask, objects


class Found(NamedTuple):
    provider: str  # the row that describes this kind of server
    base_url: str
    model: str


def find_running(settings: Settings) -> Found | None:
    """Return the first server that has the named model, or any chat model if none is named. This blocks."""
    wanted = named_model(settings)
    if wanted and is_path(wanted):
        return None
    for address in (settings.base_url or settings.local_servers).replace(",", " ").split():
        if address != "none" and (found := _probe(address.rstrip("/").removesuffix("/v1"), wanted)):
            return found
    return None


def _probe(address: str, wanted: str | None) -> Found | None:
    root = address if "://" in address else f"http://{address}"
    names = [item["id"] for item in objects(ask(f"{root}/v1/models"), "data") if isinstance(item.get("id"), str)]
    if wanted:
        names = [name for name in names if name.lower() in (wanted.lower(), f"{wanted.lower()}:latest")]
    if not (names := [name for name in names if "embed" not in name.lower()]):
        return None
    if "version" not in ask(f"{root}/api/version"):
        return Found("openai-compatible", f"{root}/v1", names[0])
    for name in names:  # Ollama lists the newest first
        details = ask(f"{root}/api/show", {"model": name})
        # Ollama also lists models that it forwards to its cloud, and `local` must not send work there.
        if "completion" in (details.get("capabilities") or ()) and not details.get("remote_host"):
            return Found("ollama", f"{root}/v1", name)
    return None
