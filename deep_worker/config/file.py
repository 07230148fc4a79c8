"""`config.json`: settings and keys for every agent."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from deep_worker.config import notify_urls, syntax
from deep_worker.config.binding import binding_of, same_address
from deep_worker.config.paths import Home, write_private
from deep_worker.config.providers import PROVIDERS
from deep_worker.errors import Refused

Env = Mapping[str, str]

# These API keys may also appear at the top level of the file, where they take precedence over `apiKeys`.
TOP_LEVEL_KEYS = {"anthropic": "anthropicApiKey", "openrouter": "openrouterApiKey"}


def variable(service: str, suffix: str) -> str:
    """Return the name of a service's environment variable, such as OPENAI_COMPATIBLE_API_KEY."""
    return f"{service.upper().replace('-', '_')}_{suffix}"


class Config:
    """A Config holds the file's content, including any keys that this version does not know."""

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        self.data = data or {}
        self.saved_urls: dict[str, str] = {}  # those that came as --notify-url, by name; they are not in the file

    @classmethod
    def load(cls, home: Home) -> Config:
        try:
            if (raw := home.config.read_bytes()).removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0"):
                return cls(syntax.parse(raw))
            damage = "is empty"
        except FileNotFoundError:
            if not home.config.is_symlink():
                return cls()
            damage = "links to a file that is gone"
        except (OSError, ValueError, RecursionError) as error:
            raise Refused(f"Cannot read {home.config}: {error}. Correct it, or move it away.") from None
        raise Refused(
            f"{home.config} {damage}. Restore it from a backup, or delete it to go on with no budget and no deny rules."
        )

    def save(self, home: Home) -> None:
        # A symlink is followed, so that a config kept among dotfiles stays linked.
        write_private(home.config.resolve(), json.dumps(self.data, indent=2) + "\n")

    def get(self, key: str) -> Any:
        """Return the value at `name` or `section.name`, or None. The name may contain dots, as model ids do."""
        section, dot, name = key.partition(".")
        return self._section(section).get(name) if dot else self.data.get(key)

    def set(self, key: str, value: Any) -> None:
        """Set a value, or remove it for None."""
        section, dot, name = key.partition(".")
        if section == "apiKeys" and f"{name}ApiKey" in self.data:
            self.set(f"{name}ApiKey", value)  # the old top-level key would override the new one
        if dot:
            value = {k: v for k, v in (self._section(section) | {name: value}).items() if v is not None} or None
        self.data[section] = value
        if value is None:
            del self.data[section]

    def api_key(self, service: str, env: Env, address: str | None = None) -> str | None:
        """Return the key that may go to `address`, which by default is the service's address in this environment."""
        name, top_level = variable(service, "API_KEY"), [TOP_LEVEL_KEYS[service]] if service in TOP_LEVEL_KEYS else []
        if not (bound := binding_of(name, env)):
            return self._first(env.get(name), *top_level, f"apiKeys.{service}")
        address, stored = address or self.address(service, env), self.api_key(service, {})
        for key in (env.get(name), stored):
            if key and bound.is_of(key) and same_address(address, bound.address):
                return key.strip()
        # This environment came with another key, so the file's key goes only to the file's own address.
        return stored if same_address(address, self.address(service, {})) else None

    def secrets(self) -> list[str]:
        """Return every API key in the file, and the credentials of every address for notifications."""
        values = [*map(self.get, TOP_LEVEL_KEYS.values()), *self._section("apiKeys").values()]
        listed = self.data.get(notify_urls.CONFIG_KEY)
        urls = [*(listed if isinstance(listed, list) else [listed]), *self.saved_urls.values()]
        values += [secret for url in urls if isinstance(url, str) for secret in notify_urls.secrets_in(url)]
        return [value.strip() for value in values if isinstance(value, str)]

    def base_url(self, service: str, env: Env) -> str | None:
        """Return the address that the environment or the file gives for a service, if either gives one."""
        url = self._first(env.get(variable(service, "BASE_URL")), f"baseUrls.{service}")
        name = variable(service, "API_KEY")
        if variable(service, "BASE_URL") not in env and name in env and (bound := binding_of(name, env)):
            # A key from the environment keeps its address, even if the file is changed later.
            url = url if same_address(url, bound.address) else bound.address or None
        return url and url.rstrip("/")

    def address(self, service: str, env: Env) -> str | None:
        """Return a service's configured address, or else a provider's default one."""
        return self.base_url(service, env) or (PROVIDERS[service].base_url if service in PROVIDERS else None)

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
