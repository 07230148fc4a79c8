"""A binding records the address that a key came with, so that the key goes nowhere else.

It is a variable of an agent's environment, and is saved with it. It holds a fingerprint of the key, never the key.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

PREFIX = "DEEP_WORKER_BOUND_"
# The MCP servers of an editor, as JSON. They may hold secrets, so they are kept as a key is, under a binding.
EDITOR_SERVERS = "DEEP_WORKER_EDITOR_SERVERS"
UNKNOWN = "?"  # the fingerprint in an environment saved by 0.1.0, which did not record whether it held a key


class Binding(NamedTuple):
    fingerprint: str
    address: str  # empty for a service's default address

    def variable(self, key_variable: str) -> dict[str, str]:
        return {PREFIX + key_variable: f"{self.fingerprint} {self.address}"}

    def is_of(self, key: str | None) -> bool:
        return bool(key) and fingerprint(key or "") == self.fingerprint


def binding_of(key_variable: str, env: Mapping[str, str]) -> Binding | None:
    return Binding(*text.partition(" ")[::2]) if (text := env.get(PREFIX + key_variable)) else None


def fingerprint(key: str) -> str:
    from hashlib import sha256

    return sha256(f"deep-worker key {key.strip()}".encode(errors="replace")).hexdigest()[:16]


def without_login(url: str | None) -> str:
    return re.sub(r"^(\s*\w+://)[^/]*@", r"\1", url or "")


def same_address(one: str | None, other: str | None) -> bool:
    return without_login(one).rstrip("/") == without_login(other).rstrip("/")
