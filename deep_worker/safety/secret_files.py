"""Files that usually hold secrets. Reading one needs approval."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

SNIFF = 4096
_NAMES = (
    r"\.env([._-][^/]*)?", r"[^/]+\.env(\.(local|bak|old))?", r"\.envrc(\.[^/]*)?", r"\.flaskenv", r"\.dev\.vars",
    r"id_(rsa|dsa|ecdsa|ed25519)(_[^/.]*)?", r"[^/]+\.(key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|tfstate(\.backup)?)",
    r"[._]netrc", r"\.(git-credentials|npmrc|pypirc|pgpass|my\.cnf|htpasswd|vault-token|s3cfg|boto|dockercfg)",
    r"\.?(credentials|secrets?)\.(json|ya?ml|toml|ini|tfrc\.json)", r"client_secret[^/]*\.json", r"kubeconfig",
    r"(terraform|secrets?|[^/]+\.auto)\.tfvars", r"\.claude\.json", r"\.(bash|zsh|psql|mysql)_history",
    r"\.(ssh|gnupg|aws|azure|password-store|mozilla)/.+", r"\.kube/config", r"\.docker/config\.json",
    r"\.config/(gh/hosts\.yml|git/credentials|(gcloud|rclone|google-chrome|chromium)/.+)", r"\.codex/auth\.json",
    r"\.(cargo|gem)/credentials", r"\.local/share/keyrings/.+", r"library/keychains/.+", r"huggingface/token",
    r"\.(deep_worker|wdagent)/config\.json", r"etc/g?shadow-?", r"proc/.+/environ", r"\.notify-urls/.+",
)  # fmt: skip
_SECRET = re.compile(rf"/({'|'.join(_NAMES)})\Z", re.IGNORECASE | re.DOTALL)
_PUBLIC = re.compile(
    r"[/._-](example|sample|template|tmpl|tpl|dist|schema)([._-][^/]*)?\Z|\.(pub|md|[cm]?[jt]s)\Z|/known_hosts\Z",
    re.IGNORECASE,
)
# The header must be followed by a key's body, so that source code which only mentions it is not taken for a key.
_PRIVATE_KEY = re.compile(
    rb"(^|\"private_key\": *\")(\xef\xbb\xbf)?-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\r?\n|\\n)", re.MULTILINE
)


def has_secret_name(paths: Iterable[str]) -> bool:
    """Tell whether any of these absolute paths, which are names for one file, is where secrets are usually kept."""
    return any(_SECRET.search(path) and not _PUBLIC.search(path) for path in paths)


def is_private_key(start: bytes) -> bool:
    return b"PRIVATE KEY" in start and bool(_PRIVATE_KEY.search(start[:SNIFF]))


def holds_secrets(real: str, *other_names: str) -> bool:
    """Judge a file by its names and, since a key can have any name, by its first bytes. This blocks."""
    if not os.path.isfile(real):
        return False
    if has_secret_name([real, *other_names]):
        return True
    try:
        with open(real, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            return is_private_key(file.read(SNIFF))
    except OSError:
        return False  # the tool cannot read it either, and will say why
