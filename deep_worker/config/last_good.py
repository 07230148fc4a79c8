"""The copy of the last good `config.json`, which stands in while the file has a typo.

The copy holds no key. It has a fingerprint in the place of each text that may be secret, and that text is taken from
the faulty file. So a key that the user removes is not left behind on the disk.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from deep_worker.config import syntax
from deep_worker.config.binding import fingerprint, without_login
from deep_worker.config.file import Config
from deep_worker.config.paths import Home, write_private
from deep_worker.config.settings import OPTIONS, parse_value

_SETTINGS = {option.config: option for option in OPTIONS.values() if option.config}
_WITHHELD = "$withheld"
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\u201c[^\u201d\n]*\u201d"""
_ENTRY = rf"""([\w.-]+)["'\u201d]?\s*[:=]?\s*(\[(?:{_QUOTED}|[\s,])*|{_QUOTED}|\$?[\d.]+)"""


def save(home: Home, config: Config | None) -> None:
    """Keep this as the last good content. None means that there is no file, and so nothing to fall back on."""
    text = json.dumps(_withhold(config.data, "", config.secrets()), indent=2) + "\n" if config else None
    try:
        if text and text != _read(home):
            write_private(_path(home), text)
    except OSError:
        text = text if text == _read(home) else None  # an older copy might lack a rule
    if not text:
        with suppress(OSError):
            _path(home).unlink()


def restore(home: Home, faulty: str, remembered: Config | None = None) -> Config | None:
    """Return the last good content, with the secrets that the `faulty` text or the `remembered` content still has."""
    known = f"{faulty}\n{json.dumps(remembered.data, indent=0) if remembered else ''}"
    texts = {fingerprint(text): text for text in (*re.findall(r"""[^\s"',{}\u201c\u201d]+""", known), *_texts(known))}
    try:
        data = _fill(json.loads(_read(home)), texts)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return Config(data) if isinstance(data, dict) else None


def tightened(config: Config, faulty: str) -> Config:
    """Add the deny rules, ask rules and lower budgets that can still be made out in the `faulty` text.

    The edit that brought the typo may have been meant to bring one of these. Nothing is ever loosened.
    """
    config = Config(dict(config.data))
    for name, value in re.findall(_ENTRY, re.sub(r"(?m)^\s*(//|#).*", "", faulty)):
        key = syntax.meant(name.rpartition(".")[2], in_permissions=value.startswith("["))
        if key not in _SETTINGS:
            continue
        option, before = _SETTINGS[key], config.get(key)
        for text in list(_texts(value)) or [value] * (not option.repeat):
            with suppress(ValueError):
                new = parse_value(option, text)
                old = new if before in (None, "") else parse_value(option, before)
                config.set(key, before := list(dict.fromkeys([*old, *new])) if option.repeat else min(old, new))
    return config


def _texts(text: str) -> Iterator[str]:
    for quoted in re.findall(_QUOTED, text):
        try:
            yield json.loads(quoted)
        except ValueError:
            yield quoted[1:-1]


def _withhold(value: Any, key: str, secrets: Iterable[str]) -> Any:
    if isinstance(value, dict):
        return {name: _withhold(item, f"{key}.{name}" if key else name, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_withhold(item, key, secrets) for item in value]
    if not isinstance(value, str):
        return value
    is_address = key.startswith("baseUrls.")
    holds_key = any(len(secret) >= 8 and secret in value for secret in secrets)
    if not holds_key and (key in _SETTINGS or (is_address and value == without_login(value))):
        return value
    if is_address and not holds_key:
        return {_WITHHELD: fingerprint(value), "else": without_login(value)}
    # With no "else", the copy is of no use without this text: a rule would be lost, or a key would go elsewhere.
    return {_WITHHELD: fingerprint(value)} | ({} if is_address or key.startswith("permissions.") else {"else": None})


def _fill(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [filled for item in value if (filled := _fill(item, texts)) is not None]
    if not isinstance(value, dict):
        return value
    if _WITHHELD in value:
        return texts[value[_WITHHELD]] if value[_WITHHELD] in texts else value["else"]
    return {name: _fill(item, texts) for name, item in value.items()}


def _read(home: Home) -> str:
    try:
        return _path(home).read_text("utf-8", "replace")
    except OSError:
        return ""


def _path(home: Home) -> Path:
    return home.root / "config.last-good.json"
