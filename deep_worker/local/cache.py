"""The folder that holds the private runtime and its models, and the record of what is set up there."""

from __future__ import annotations

import json
import os
import re
import sys
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from deep_worker.config.file import Env
from deep_worker.config.paths import write_private
from deep_worker.config.settings import Settings

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"


class Installed(NamedTuple):
    name: str  # in the runtime
    program: str  # the Ollama that serves it
    stamp: str  # the size and time of the user's file, if it came from one


class Cache:
    def __init__(self, env: Env) -> None:
        base = env.get("XDG_CACHE_HOME", "")
        if not os.path.isabs(base):
            base = os.path.join(env.get("HOME") or Path.home(), ".cache")
        self.root = Path(base, "deep-worker", "local")
        self.runtime = self.root / "runtime"
        self.models = self.root / "models"
        self.libraries = self.root / "libraries" / sys.implementation.cache_tag
        self.lock = self.root / "setup.lock"
        self.log = self.root / "runtime.log"

    def downloads(self, source: str) -> Path:
        return self.root / "downloads" / runtime_name(source)

    def installed(self, source: str) -> Installed | None:
        """Return a model's record, if its set-up finished and its runtime is still there."""
        try:
            found = Installed(**json.loads(self._record(source).read_bytes()))
            return found if os.access(found.program, os.X_OK) and self.models.is_dir() else None
        except (OSError, ValueError, TypeError):
            return None

    def record(self, source: str, installed: Installed) -> None:
        write_private(self._record(source), json.dumps(installed._asdict()))

    def _record(self, source: str) -> Path:
        return self.root / "installed" / f"{runtime_name(source)}.json"


def named_model(settings: Settings) -> str | None:
    """Return the model that the user named, or None for a bare `local`."""
    if not settings.model or settings.model == settings.row.default_model:
        return None
    return re.sub("^~(?=/)", lambda _: settings.env.get("HOME") or "~", settings.model)


def is_path(source: str) -> bool:
    return source.startswith(("/", "./", "../", "~")) or source.lower().endswith(".gguf")


def stamp(source: str) -> str:
    """Describe the state of the user's file, so that a changed one is imported again."""
    if not (is_path(source) and os.path.isfile(source)):
        return ""
    state = os.stat(source)
    return f"{state.st_size} {state.st_mtime_ns}"


def runtime_name(source: str) -> str:
    """Make a name that Ollama accepts, and that no other source has."""
    words = re.findall("[a-z0-9]+", source.rstrip("/").rpartition("/")[2].lower().removesuffix(".gguf"))
    return f"{'-'.join(words)[:60] or 'model'}-{sha256(source.encode(errors='replace')).hexdigest()[:6]}"
