"""`config.json`: settings and keys for every agent."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from deep_worker.config.paths import Home, write_private
from deep_worker.errors import Refused

Env = Mapping[str, str]

# Keys that may also stand at the top level, where they win over `apiKeys`.
_TOP_LEVEL_KEYS = {"anthropic": "anthropicApiKey", "openrouter": "openrouterApiKey"}


def variable(service: str, suffix: str) -> str:
    """The environment variable of a service, such as OPENAI_COMPATIBLE_API_KEY."""
    return f"{service.upper().replace('-', '_')}_{suffix}"


class Config:
    """The file's content. Keys that this version does not know are kept."""

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        self.data = data or {}

    @classmethod
    def load(cls, home: Home) -> Config:
        try:
            raw = home.config.read_bytes()
            data = json.loads(raw) if raw.strip() else {}
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError, RecursionError) as error:
            raise Refused(f"Cannot read {home.config}: {error}. Correct it, or move it away.") from None
        if not isinstance(data, dict):
            raise Refused(f"{home.config} must hold a JSON object. Correct it, or move it away.")
        return cls(data)

    def save(self, home: Home) -> None:
        # Through a symlink, so that a config kept among dotfiles stays linked.
        write_private(home.config.resolve(), json.dumps(self.data, indent=2) + "\n")

    def get(self, key: str) -> Any:
        """The value at `name` or `section.name`, or None. The name may hold dots, as model ids do."""
        section, dot, name = key.partition(".")
        return self._section(section).get(name) if dot else self.data.get(key)

    def set(self, key: str, value: Any) -> None:
        section, dot, name = key.partition(".")
        if dot:
            self.data[section] = self._section(section) | {name: value}
        else:
            self.data[key] = value

    def api_key(self, service: str, env: Env) -> str | None:
        keys = [_TOP_LEVEL_KEYS[service]] if service in _TOP_LEVEL_KEYS else []
        return self._first(env.get(variable(service, "API_KEY")), *keys, f"apiKeys.{service}")

    def secrets(self) -> list[str]:
        """Every key in the file."""
        values = [*map(self.get, _TOP_LEVEL_KEYS.values()), *self._section("apiKeys").values()]
        return [value.strip() for value in values if isinstance(value, str)]

    def base_url(self, service: str, env: Env) -> str | None:
        url = self._first(env.get(variable(service, "BASE_URL")), f"baseUrls.{service}")
        return url and url.rstrip("/")

    def _first(self, from_env: str | None, *keys: str) -> str | None:
        if from_env and from_env.strip():
            return from_env.strip()
        for key in keys:
            value = self.get(key)
            if value is not None and not isinstance(value, str):
                raise Refused(f"config.json: {key} must be text. Set it with: dwcli config set {key} VALUE")
            if value and value.strip():
                return value.strip()
        return None

    def _section(self, name: str) -> dict[str, Any]:
        section = self.data.get(name) or {}
        if not isinstance(section, dict):
            raise Refused(f'config.json: {name} must be an object, as in "{name}": {{}}.')
        return section


class ConfigFile:
    """The file as it is now, for a process that outlives edits to it."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._stamp: tuple[int, int, int] | None = None
        self._config = Config()

    def current(self) -> Config:
        """The same object until the file changes."""
        try:
            stat = self.home.config.stat()
            stamp = stat.st_mtime_ns, stat.st_size, stat.st_ino
        except OSError:
            stamp = None
        if stamp != self._stamp:
            self._config, self._stamp = Config.load(self.home), stamp
        return self._config
