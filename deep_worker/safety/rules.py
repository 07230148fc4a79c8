"""Permission rules: which tools they name, whether they are valid, and how they match names and URLs."""

from __future__ import annotations

import fnmatch
import glob
import posixpath
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol, get_args
from urllib.parse import unquote, urlsplit

from deep_worker.config.rule_syntax import command_tokens, split_rule, tool_key
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused

RuleKind = Literal["command", "path", "url", "name"]
_URL = re.compile(r"(?:domain:)?(?:([^/:]+)://)?(\[.*?\]|[^/:]*)(?::([^/]*))?(.*)", re.DOTALL)


class RuleTarget(Protocol):
    """The part of a tool that permission rules need."""

    name: str  # what users, rules and declarations call it
    aliases: tuple[str, ...] = ()  # its names in Claude Code, which rules and sub-agent kinds may use too
    rule_kind: RuleKind | None = None  # how a rule's pattern is matched against a call's subject; None takes no pattern


class Rule(NamedTuple):
    text: str
    name: str  # a glob for the tool's name, as the user wrote it
    pattern: str  # empty if the rule is for every call

    def names_tool(self, tool: str, aliases: Sequence[str] = ()) -> bool:
        key = tool_key(self.name)
        globs = (key, key.removeprefix("mcp__"))
        return key in map(tool_key, aliases) or any(fnmatch.fnmatchcase(tool_key(tool), glob) for glob in globs)


@lru_cache(maxsize=4096)
def read_rule(text: str) -> Rule:
    return Rule(text, *split_rule(text))


def rules_for(texts: Sequence[str], tool: str, aliases: Sequence[str]) -> list[Rule]:
    """Return the rules that name a tool."""
    return [rule for rule in map(read_rule, texts) if rule.names_tool(tool, aliases)]


def check_rules(settings: Settings, tools: Collection[RuleTarget]) -> None:
    """Raise Refused for a rule whose pattern could never match. `tools` must hold all that take a pattern."""
    takers = [tool for kind in get_args(RuleKind) for tool in tools if tool.rule_kind == kind]
    for option in (Settings.allow, Settings.ask, Settings.deny):
        for rule in map(read_rule, getattr(settings, option.name)):
            try:
                _check_pattern(rule, takers)
            except ValueError as error:
                in_file = rule.text in getattr(Settings(config=settings.config), option.name)
                raise Refused(f"{f'config.json: {option.config}' if in_file else option.flag}: {error}.") from None


def _check_pattern(rule: Rule, takers: Sequence[RuleTarget]) -> None:
    kinds = {tool.rule_kind for tool in takers if rule.names_tool(tool.name, tool.aliases)}
    if rule.pattern and not kinds:
        raise ValueError(f"{rule.name} takes no pattern. Those that do: {', '.join(tool.name for tool in takers)}")
    if rule.pattern and "command" in kinds:
        command_tokens(rule.pattern)
    elif re.search(r"(?<!\\)\)[\s,;]*[\w.*-]+\s*\(", rule.pattern):
        raise ValueError(f"{rule.text!r} is not one rule. Give each by itself, and write a literal ) as \\)")
    elif re.search(r"(?<!\\)\{.*,.*\}", rule.pattern):
        raise ValueError(f"{rule.text!r} has braces, which are not expanded. Write one rule for each choice")


def escape(text: str) -> str:
    return re.sub(r"[\\*?{]|\)(?=.*\()", r"\\\g<0>", text)


@lru_cache(maxsize=4096)
def wildcard(pattern: str, any_case: bool = False) -> re.Pattern[str]:
    """Compile `*`, `?` and backslash escapes. It uses fnmatch, whose expressions limit backtracking."""
    plain = re.sub(r"\\(.)|(\[)", lambda match: glob.escape(match[1] or match[2]), pattern, flags=re.DOTALL)
    return re.compile(fnmatch.translate(plain), re.IGNORECASE if any_case else 0)


def url_matches(pattern: str, url: str, limiting: bool) -> bool:
    """Match each part of the URL separately, so that neither a path nor a user name can pass for the host."""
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
    wanted_path = re.sub(r"(%[0-9a-fA-F]{2})+", lambda match: escape(unquote(match[0])), wanted[4])
    return bool(
        wildcard(wanted_host).match(host)
        and wildcard(wanted[1] or "*", True).match(parts.scheme)
        and wildcard(wanted[3] or "*").match(str(port))
        and any(map(wildcard(wanted_path or "*", limiting).match, paths))
    )


def _ascii_host(host: str) -> str:
    return host.encode("idna").decode().lower().rstrip(".")
