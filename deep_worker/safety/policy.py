"""The one permission decision for every tool call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from deep_worker.config.settings import Settings
from deep_worker.safety.path_rules import File
from deep_worker.safety.rules import Rule, escape, read_rule, rules_for, url_matches, wildcard
from deep_worker.safety.shell import rules as command_rules
from deep_worker.safety.shell.blocked import blocked_in
from deep_worker.safety.shell.parser import Command, Script, parse

MAX_ALWAYS = 20


@dataclass(slots=True, frozen=True)
class Action:
    """A call, as far as permissions care."""

    tool: str
    subject: str = ""  # the command, path, URL or agent
    asks: str = ""  # why it needs approval when nothing else decides; empty if it needs none
    cwd: str = ""  # where a command runs
    file: File | None = field(default=None, compare=False)  # what a file tool touches
    escapes: bool = False  # it would get round a limit that holds under -sp, so only a rule that names it lets it pass


@dataclass(slots=True, frozen=True)
class Decision:
    verdict: Literal["allow", "ask", "deny"]
    reason: str = ""
    always: tuple[str, ...] = ()  # the allow rules that would spare the next such question


_ALLOW = Decision("allow")


def decide(action: Action, settings: Settings) -> Decision:
    """The blocked list, then deny, ask and allow rules, then the tool's own default."""
    script = parse(action.subject) if action.tool == "execute" else None
    if script and (reason := blocked_in(script, action.cwd)):
        return Decision("deny", f"This command is never run: {reason}.")
    deny, ask = rules_for(action.tool, settings.deny, True), rules_for(action.tool, settings.ask, True)
    if rule := _limit(deny, action, script):
        return Decision("deny", f"The user's rule {rule.text} denies this call. Do not try to get round it.")
    doubt = _doubt(deny, script)
    allow = rules_for(action.tool, settings.allow)
    if settings.skip_permissions:
        if doubt:
            return Decision("deny", f"Not run: {doubt}. Write the command out, with literal names and arguments.")
        if action.escapes and not _granted(allow, action, script):
            return Decision("deny", f"Denied: {action.asks}. The user can pass --allow '{_rule_for(action)}'.")
        return _ALLOW
    if rule := _limit(ask, action, script):
        return Decision("ask", f"it matches the ask rule {rule.text}")
    if doubt := doubt or _doubt(ask, script):
        return Decision("ask", doubt)
    if not action.asks or (script and settings.sandbox) or _granted(allow, action, script):
        return _ALLOW
    if script and allow and (unclear := script.problems or script.dynamic):
        return Decision("ask", f"{action.asks}, and no rule can cover it: {unclear[0]}")
    return Decision("ask", action.asks, _always(allow, action, script))


def denied_outright(tool: str, settings: Settings) -> bool:
    """No call of it can pass, so offering it would only cost tokens."""
    return any(not rule.pattern for rule in rules_for(tool, settings.deny, True))


def _matches(pattern: str, action: Action, limiting: bool) -> bool:
    if action.file:
        return action.file.matches(pattern, limiting)
    if action.tool == "fetch_url":
        return url_matches(pattern, action.subject, limiting)
    return bool(action.subject and wildcard(pattern, limiting).match(action.subject))


def _limit(rules: Sequence[Rule], action: Action, script: Script | None) -> Rule | None:
    for rule in rules:
        if not rule.pattern or (
            any(command_rules.hits(rule.pattern, part) for part in script.commands)
            if script
            else _matches(rule.pattern, action, True)
        ):
            return rule
    return None


def _doubt(rules: Sequence[Rule], script: Script | None) -> str:
    """Why a command might break one of these rules, though it does not visibly."""
    if not script:
        return ""
    for rule in rules:
        if script.problems:
            return f"it cannot be checked against the rule {rule.text}, since {script.problems[0]}"
        if any(command_rules.might_hit(rule.pattern, part) for part in script.commands):
            return f"it may match the rule {rule.text}, since an argument is known only when it runs"
    return ""


def _granted(rules: Sequence[Rule], action: Action, script: Script | None) -> bool:
    if not action.escapes and any(not rule.pattern for rule in rules):
        return True
    if script:
        return bool(rules) and not (script.problems or script.dynamic or _uncovered(rules, script))
    return any(rule.pattern and _matches(rule.pattern, action, False) for rule in rules)


def _uncovered(rules: Sequence[Rule], script: Script) -> list[Command]:
    parts = (part for part in script.commands if not command_rules.needs_no_rule(part))
    return [part for part in parts if not any(command_rules.covers(rule.pattern, part) for rule in rules)]


def _rule_for(action: Action) -> str:
    pattern = action.file.pattern() if action.file else escape(action.subject)
    return f"{action.tool}({pattern})" if pattern else action.tool


def _always(allow: Sequence[Rule], action: Action, script: Script | None) -> tuple[str, ...]:
    """The narrowest rules that let this call pass, if there are any."""
    if script:
        parts = _uncovered(allow, script)
        # A rule for `python <<EOF` would stand for every program.
        if any(redirect.operator in ("<<", "<<<") for part in parts for redirect in part.redirects):
            return ()
        texts = tuple(dict.fromkeys(f"execute({command_rules.pattern_for(part)})" for part in parts))
    else:
        texts = (_rule_for(action),)
    if len(texts) > MAX_ALWAYS or "*" in action.tool or "?" in action.tool:
        return ()
    try:
        rules = [rule for rule in map(read_rule, texts) if rule.names_tool(action.tool)]
    except ValueError:  # too long, or a name that no rule can spell
        return ()
    return texts if _granted([*allow, *rules], action, script) else ()
