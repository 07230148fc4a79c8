"""Keeping keys out of what commands see, and out of all that is stored or shown."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

from deep_worker.config.binding import EDITOR_SERVERS, PREFIX
from deep_worker.config.file import Config, Env, variable
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.config.settings import ENVIRONMENT_ID, LOST, Settings
from deep_worker.log.text import clean_text, map_text

MASK = "[masked key]"
HOLDS_KEY = (
    "Not run: the call holds an API key. Refer to its variable instead, which the user can give with --pass-env."
)
_MIN_CHARS = 8  # a shorter one is a placeholder such as "ollama"
# What guides tell people to set where no key is checked, and the default passwords of local databases.
_PLACEHOLDER = re.compile(
    r"lmstudio|llamacpp|localhost|anything|whatever|placeholder|changeme|(not?|none)(key)?(needed|required|used)"
    r"|sknokeyrequired|(dummy|fake|test|no|your)(api)?key(here)?|password|postgres(ql)?|minioadmin|rootpassword"
)

# The keys of every agent in this process, longest first. One agent's command may come upon another's key.
_keys: tuple[str, ...] = ()


def is_secret(value: str) -> bool:
    """Tell a key from a placeholder. Masking one of those would garble plain text, and refuse calls that hold it."""
    return len(value) >= _MIN_CHARS and not _PLACEHOLDER.fullmatch(re.sub(r"[-_. ]", "", value.lower()))


def remember(keys: Iterable[str]) -> None:
    global _keys
    if new := set(filter(is_secret, map(str.strip, keys))) - set(_keys):
        _keys = tuple(sorted({*_keys, *new}, key=len, reverse=True))


def learn(config: Config, env: Env) -> None:
    """Mask the keys of the file and of the environment from now on, also those that another overrides."""
    remember([*config.secrets(), *(env[name] for name in _key_variables(config) if name in env)])
    remember(env.get(name, "") for row in PROVIDERS.values() for name in row.credential_variables)


def known_keys() -> tuple[str, ...]:
    """Return the keys to mask, longest first, for a process that must mask them by itself."""
    return _keys


def mask(text: str) -> str:
    for key in _keys:
        text = text.replace(key, MASK)
    return text


def cut_outside_keys(text: str, at: int) -> int:
    """Return the place to cut the text: `at`, or the end of a key that lies across it, as half a key is not masked."""
    for key in _keys:
        if (start := text.find(key, max(at - len(key) + 1, 0), at + len(key) - 1)) >= 0:
            return start + len(key)
    return at


def mask_bytes(data: bytes) -> bytes:
    for key in _keys:
        data = data.replace(key.encode(errors="replace"), MASK.encode())
    return data


def mask_value(value: Any) -> Any:
    """Make JSON data or a log entry fit to store: mask every key in it, and replace lone surrogates."""
    return map_text(value, lambda text: mask(clean_text(text)))


def holds_key(value: Any) -> bool:
    """Say whether JSON data holds a key anywhere."""
    return bool(_keys) and bool(map_text(value, mask) != map_text(value, str))


def for_children(settings: Settings, passed: Collection[str] | None = None) -> dict[str, str]:
    """Return the environment without the keys' variables, or any other that holds a key, except those `passed`.

    A cloud's access keys count as keys only where that cloud serves the model. Elsewhere they are the user's tools'.
    """
    config, env = settings.config, settings.env
    passed = settings.pass_env if passed is None else passed
    hidden = {*_key_variables(config), *settings.row.credential_variables}
    keys = list(filter(is_secret, (*config.secrets(), *(env.get(name, "").strip() for name in hidden))))
    return {
        name: value
        for name, value in env.items()
        if name in passed or not (name in hidden or is_bookkeeping(name) or any(key in value for key in keys))
    }


def is_bookkeeping(name: str) -> bool:
    """Say whether deep-worker itself adds this variable to an agent's environment."""
    return name in (ENVIRONMENT_ID, LOST, EDITOR_SERVERS) or name.startswith(PREFIX)


def _key_variables(config: Config) -> set[str]:
    services = [*PROVIDERS, *SERVICES, *(config.data.get("apiKeys") or ())]
    tokens = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK")
    return {*tokens, *(variable(service, "API_KEY") for service in services)}
