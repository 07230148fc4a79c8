"""The secrets in the files where AWS's and Google's tools keep a login, so that they can be masked."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deep_worker.config.file import Env

_NAMED_BY = ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "GOOGLE_APPLICATION_CREDENTIALS")
_IN_AWS = ("credentials", "config", "sso/cache/*.json", "cli/cache/*.json")
# One pattern serves the INI files and the JSON files, since only the text of each value is needed.
_SECRET = re.compile(
    r"(?:secret_?access_?key|(?:session|security|access|refresh)_?token|client_?secret|private_key)"
    r'(?:"\s*:\s*"([^"]+)|[ \t]*=[ \t]*(\S+))',
    re.IGNORECASE,
)
_MIN_CHARS, _MAX_BYTES = 16, 1_000_000


def stored_secrets(env: Env) -> list[str]:
    """A private key gives each of its lines, since its line breaks may be printed in either form. This blocks."""
    found: list[str] = []
    for path in _files(env):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _MAX_BYTES:
                for quoted, bare in _SECRET.findall(path.read_text(errors="replace")):
                    found += (quoted or bare).split("\\n")
    return [text for text in found if len(text) >= _MIN_CHARS and not text.startswith("-----")]


def _files(env: Env) -> Iterator[Path]:
    home = Path(env.get("HOME") or "/")
    yield from (Path(env[name]) for name in _NAMED_BY if env.get(name))
    yield Path(env.get("CLOUDSDK_CONFIG") or home / ".config/gcloud", "application_default_credentials.json")
    for pattern in _IN_AWS:
        yield from (home / ".aws").glob(pattern)
