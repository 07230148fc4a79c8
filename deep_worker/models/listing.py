"""A provider's live list, or the copy that was kept of it."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deep_worker.config.file import Env
from deep_worker.config.paths import Home, iso, write_private
from deep_worker.models.server import NoAnswer, connect
from deep_worker.models.sources import LISTED, Model, fetch

_NUMBER, _FLAG = (int, float, type(None)), (bool, type(None))
_FIELD_TYPES: tuple[type | tuple[type, ...], ...] = (str, str, _NUMBER, _NUMBER, _NUMBER, _FLAG, _FLAG)


class Listing(NamedTuple):
    models: list[Model]
    fetched_at: float
    problem: str | None = None  # why this is an old copy, and not the live list

    def find(self, model: str) -> Model | None:
        """Also by a name that the provider takes but does not list: `x:nitro` for `x`, or `x` for `x:latest`."""
        by_id = {listed.id.lower(): listed for listed in self.models}
        name = model.lower()
        return by_id.get(name) or by_id.get(f"{name}:latest") or by_id.get(name.partition(":")[0])

    @property
    def notice(self) -> str:
        when = iso(self.fetched_at)[:16].replace("T", " ")
        return f"This is the list cached at {when} UTC: {self.problem}" if self.problem else ""


def list_models(
    provider: str, base_url: str | None, key: str | None, home: Home, max_age: float = 0, env: Env = os.environ
) -> Listing:
    """A copy younger than `max_age` seconds saves the request. Raises NoAnswer when there is no list at all."""
    from hashlib import sha256

    if provider not in LISTED:
        raise NoAnswer(f"{provider} has no list of models.")
    if not base_url:
        raise NoAnswer(f"{provider} has no address.")
    address = sha256(base_url.rstrip("/").encode(errors="replace")).hexdigest()[:16]
    path = home.root / ".cache" / "models" / f"{provider}-{address}.json"
    kept = _read(path)
    if kept and 0 <= time.time() - kept.fetched_at < max_age:
        return kept
    try:
        with connect(provider, base_url, key, env) as server:
            live = Listing(fetch(server), time.time())
    except NoAnswer as error:
        if kept is None:
            raise
        return kept._replace(problem=str(error))
    with suppress(OSError):  # a full disk must not hide the list
        write_private(path, json.dumps({"fetched_at": live.fetched_at, "models": [m._asdict() for m in live.models]}))
    return live


def _read(path: Path) -> Listing | None:
    try:
        data = json.loads(path.read_bytes())
        kept = Listing([Model(**fields) for fields in data["models"]], float(data["fetched_at"]))
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    sound = all(isinstance(v, kind) for m in kept.models for v, kind in zip(m, _FIELD_TYPES, strict=True))
    return kept if sound and 0 < kept.fetched_at < 1e11 else None
