"""Permission rules, compiled once, and the patterns for names and URLs."""

from __future__ import annotations

import fnmatch
import glob
import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from deep_worker.config.rule_syntax import split_rule, tool_key

# A limit on a path would mean little if a sibling tool could reach the same file.
_ALSO_BOUND_BY = {"grep": ("read_file",), "edit_file": ("write_file", "read_file"), "write_file": ("edit_file",)}
_URL = re.compile(r"(?:domain:)?(?:([^/:]+)://)?(\[.*?\]|[^/:]*)(?::([^/]*))?(.*)", re.DOTALL)


class Rule(NamedTuple):
    text: str
    names: tuple[str, ...]
    pattern: str  # empty for every call

    def names_tool(self, tool: str) -> bool:
        return any(fnmatch.fnmatchcase(tool_key(tool), name) for name in self.names)


@lru_cache(maxsize=4096)
def read_rule(text: str) -> Rule:
    return Rule(text, *split_rule(text))


def rules_for(tool: str, texts: Sequence[str], limiting: bool = False) -> tuple[Rule, ...]:
    """The rules that bear on a tool. Deny and ask rules are `limiting`, and are read widely."""
    return _rules_for(tool, tuple(texts), limiting) if texts else ()


@lru_cache(maxsize=1024)
def _rules_for(tool: str, texts: tuple[str, ...], limiting: bool) -> tuple[Rule, ...]:
    siblings = _ALSO_BOUND_BY.get(tool, ()) if limiting else ()
    rules = map(read_rule, texts)
    return tuple(r for r in rules if r.names_tool(tool) or (r.pattern and any(map(r.names_tool, siblings))))


def escape(text: str) -> str:
    return re.sub(r"[\\*?{]|\)(?=.*\()", r"\\\g<0>", text)


@lru_cache(maxsize=4096)
def wildcard(pattern: str, any_case: bool = False) -> re.Pattern[str]:
    """`*`, `?` and backslash escapes. fnmatch's translation does not backtrack without bound."""
    plain = re.sub(r"\\(.)|(\[)", lambda match: glob.escape(match[1] or match[2]), pattern, flags=re.DOTALL)
    return re.compile(fnmatch.translate(plain), re.IGNORECASE if any_case else 0)


def url_matches(pattern: str, url: str, limiting: bool) -> bool:
    """Piece by piece, so that a `*` in the host cannot reach into the path, nor a user name pose as the host."""
    wanted = _URL.fullmatch(pattern)
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        host = _ascii_host(parts.hostname or "")
        if not wanted or not host or "\\" in parts.netloc:
            return limiting
        wanted_host = _ascii_host(wanted[2].strip("[]"))
    except ValueError:
        return limiting
    path = posixpath.normpath("/" + unquote(parts.path).lstrip("/")).rstrip("/")
    query = f"?{unquote(parts.query)}" if parts.query else ""
    paths = [path + end + tail for end in ("", "/") for tail in ((query, "") if limiting else (query,))]
    return bool(
        wildcard(wanted_host).match(host)
        and wildcard(wanted[1] or "*", True).match(parts.scheme)
        and wildcard(wanted[3] or "*").match(str(port))
        and any(map(wildcard(_unquoted(wanted[4]) or "*", limiting).match, paths))
    )


def _unquoted(pattern: str) -> str:
    return re.sub(r"(%[0-9a-fA-F]{2})+", lambda match: escape(unquote(match[0])), pattern)


def _ascii_host(host: str) -> str:
    return host.encode("idna").decode().lower().rstrip(".")
