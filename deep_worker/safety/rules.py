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
CLAUDE_PATH_TOOLS = ("Read", "Edit", "Write", "MultiEdit", "Grep", "Glob", "LS")
_PROGRAM = re.compile(r"[a-z][a-z0-9-]*")  # a bare rule that looks like the name of a program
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
        globs = [key]
        if key.startswith("mcp__") and "__" in tool:  # `mcp__git` names every tool of that server
            globs += [key[5:], f"{key[5:]}__*"]
        return key in map(tool_key, aliases) or any(fnmatch.fnmatchcase(tool_key(tool), glob) for glob in globs)


@lru_cache(maxsize=4096)
def read_rule(text: str) -> Rule:
    name, pattern = split_rule(text)
    if name in CLAUDE_PATH_TOOLS and pattern.startswith("/"):  # there, `/x` is from the project and `//x` from the root
        pattern = pattern[1:] if pattern.startswith("//") else f".{pattern}"
    return Rule(text, name, pattern)


def limits_for(texts: Sequence[str], tool: str, aliases: Sequence[str]) -> list[Rule]:
    """Return the deny or ask rules that name a tool. `Read(/x)` binds from the root too, as its writer may mean."""
    rules = rules_for(texts, tool, aliases)
    return rules + [rule._replace(pattern=written) for rule in rules if (written := _from_root(rule))]


def _from_root(rule: Rule) -> str:
    return rule.pattern[1:] if re.match(r"[^(]*\(\s*/[^/*)]", rule.text) and rule.pattern.startswith("./") else ""


def names_any(rule: Rule, tools: Collection[RuleTarget]) -> bool:
    return any(rule.names_tool(tool.name, tool.aliases) for tool in tools)


def idle_rules(settings: Settings, tools: Collection[RuleTarget]) -> list[str]:
    """Return a warning for each rule that names none of the tools."""
    # An allow rule that is shared, or is for an MCP server or a service, may well be for tools that are elsewhere.
    shared = settings.config.get("permissions.allow") or ()
    allow = [text for text in settings.allow if _PROGRAM.fullmatch(text) and text not in shared]
    return [
        f"The {verdict} rule {text} matches none of this agent's tools, so it does nothing. "
        + (f"For a command, write execute({text} *)." if _PROGRAM.fullmatch(text) else "Correct it, or remove it.")
        for verdict, texts in (("deny", settings.deny), ("ask", settings.ask), ("allow", allow))
        for text in texts
        if not names_any(read_rule(text), tools)
    ]


def rules_for(texts: Sequence[str], tool: str, aliases: Sequence[str]) -> list[Rule]:
    """Return the rules that name a tool."""
    return [rule for rule in map(read_rule, texts) if rule.names_tool(tool, aliases)]


def check_rules(settings: Settings, tools: Collection[RuleTarget]) -> None:
    """Raise Refused for a rule whose pattern could never match. `tools` must hold all that take a pattern."""
    for option in (Settings.allow, Settings.ask, Settings.deny):
        for rule in map(read_rule, getattr(settings, option.name)):
            try:
                check_pattern(rule, tools)
            except ValueError as error:
                in_file = rule.text in getattr(Settings(config=settings.config), option.name)
                raise Refused(f"{f'config.json: {option.config}' if in_file else option.flag}: {error}.") from None


def check_pattern(rule: Rule, tools: Collection[RuleTarget]) -> None:
    """Raise ValueError if the rule's pattern could never match."""
    takers = [tool for kind in get_args(RuleKind) for tool in tools if tool.rule_kind == kind]
    kinds = {tool.rule_kind for tool in takers if rule.names_tool(tool.name, tool.aliases)}
    if rule.pattern and not kinds:
        names = ", ".join(tool.name for tool in takers)
        raise ValueError(f"{rule.name} is not a tool that takes a pattern. Those that do: {names}")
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
