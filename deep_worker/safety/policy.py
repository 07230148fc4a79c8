"""The one permission decision for every tool call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from deep_worker.config.settings import Settings
from deep_worker.safety.path_rules import File
from deep_worker.safety.rules import (
    Rule,
    RuleKind,
    RuleTarget,
    escape,
    limits_for,
    read_rule,
    rules_for,
    url_matches,
    wildcard,
)
from deep_worker.safety.shell import rules as command_rules
from deep_worker.safety.shell.blocked import blocked_reason
from deep_worker.safety.shell.parser import Command, Script, parse
from deep_worker.safety.similar import command_pattern, host_pattern

MAX_ALWAYS = 20


@dataclass(slots=True, frozen=True)
class Reading:
    """How much of a command only reads, as `shell.reading` finds."""

    parts: frozenset[Command] = frozenset()  # those that need no rule
    env: Mapping[str, str] | None = None  # set if the whole command only reads, which holds in this environment
    doubt: str = ""  # otherwise, why it may do more


@dataclass(slots=True, frozen=True)
class Action:
    """What the permission decision needs to know about a call."""

    tool: str
    subject: str = ""  # the command, path, URL or agent
    asks: str = ""  # why it needs approval when no rule decides; empty if it needs none
    cwd: str = ""  # where a command runs
    file: File | None = field(default=None, compare=False)  # what a file tool touches
    escapes: bool = False  # it would bypass a limit that holds even under -sp, so it needs a rule for its subject
    related: Sequence[RuleTarget] = ()  # tools that reach the same subject; their deny and ask patterns apply too
    rule_kind: RuleKind | None = None  # this and `aliases` are the tool's; `TypedTool` fills them in
    aliases: tuple[str, ...] = ()
    parts: Sequence[Action] = ()  # what it does in other tools' terms, such as a fetch; each must be permitted too
    reading: Reading = field(default_factory=Reading)
    insists: bool = False  # only the user can allow it: no rule does, and neither does -sp

    def limits(self, texts: Sequence[str]) -> list[Rule]:
        """Return those of these deny or ask rules that apply to the tool."""
        rules = limits_for(texts, self.tool, self.aliases)
        for tool in self.related:  # in Claude Code, a bare `Edit` covers every write, and a bare `Read` every read
            rules += [r for r in limits_for(texts, tool.name, tool.aliases) if r.pattern or r.name in tool.aliases]
        return rules


@dataclass(slots=True, frozen=True)
class Decision:
    verdict: Literal["allow", "ask", "deny"]
    reason: str = ""
    always: tuple[str, ...] = ()  # the allow rules that an answer of "always" would add
    similar: tuple[str, ...] = ()  # wider ones that could be added instead, if there are any
    authority: str = ""  # the kind of thing that allows or denies the call, such as "rule", for the audit
    grounds: str = ""  # which one
    advice: str = ""  # what the model should do about a denial; the user is shown only the reason


def decide(action: Action, settings: Settings) -> Decision:
    """Judge a call and each of its parts. The strictest verdict wins."""
    decisions = [_decide_one(each, settings) for each in (action, *action.parts)]
    if denial := next((decision for decision in decisions if decision.verdict == "deny"), None):
        return denial
    if not (asks := [decision for decision in decisions if decision.verdict == "ask"]):
        named = [decision for decision in decisions if decision.authority != "default"] or decisions
        named.sort(key=lambda decision: decision.authority != "rule")
        return replace(named[0], grounds=", ".join(dict.fromkeys(filter(None, (each.grounds for each in named)))))
    always = tuple(dict.fromkeys(rule for ask in asks for rule in ask.always))
    similar = tuple(dict.fromkeys(rule for ask in asks for rule in ask.similar or ask.always))
    reason = ", and ".join(dict.fromkeys(ask.reason for ask in asks))
    if not all(ask.always for ask in asks) or len(always) > MAX_ALWAYS:
        return Decision("ask", reason)
    return Decision("ask", reason, always, () if similar == always else similar)


def _decide_one(action: Action, settings: Settings) -> Decision:
    """Apply the blocked list, then the deny, ask and allow rules, then the tool's own default."""
    script = parse(action.subject) if action.rule_kind == "command" else None
    if script and (reason := blocked_reason(script, action.cwd)):
        return Decision("deny", f"This command is never run: {reason}.", authority="blocked", grounds=reason)
    deny, ask = action.limits(settings.deny), action.limits(settings.ask)
    if rule := _first_match(deny, action, script):
        text, advice = f"The user's rule {rule.text} denies this call.", "Do not try to get round it."
        return Decision("deny", text, authority="rule", grounds=rule.text, advice=advice)
    if action.insists:
        return Decision("ask", action.asks)
    doubt = _why_uncheckable(deny, script)
    allow = rules_for(settings.allow, action.tool, action.aliases)
    if settings.skip_permissions:
        if doubt:
            advice = "Write the command out, with literal names and arguments."
            return Decision("deny", f"Not run: {doubt}.", authority="rule", grounds=doubt, advice=advice)
        if not action.escapes:
            return Decision("allow", authority="mode", grounds="skip-permissions")
        if _granted(allow, action, script):
            return _by_rules(allow, action, script)
        text = f"Denied: {action.asks}. The user can pass --allow '{_rule_for(action)}'."
        return Decision("deny", text, authority="default", grounds=action.asks)
    if rule := _first_match(ask, action, script):
        return Decision("ask", f"it matches the ask rule {rule.text}")
    if doubt := doubt or _why_uncheckable(ask, script):
        return Decision("ask", doubt)
    if not action.asks:
        return Decision("allow", authority="default")
    if _granted(allow, action, script):
        return _by_rules(allow, action, script)
    if script and allow and (unclear := script.problems or script.dynamic):
        return Decision("ask", f"{action.asks}, and no rule can cover it: {unclear[0]}")
    return Decision("ask", action.asks, _always(allow, action, script), _always(allow, action, script, wide=True))


def denied_outright(tool: str, settings: Settings, aliases: Sequence[str] = ()) -> bool:
    """Tell whether every call of a tool is denied, so that offering it would only cost tokens."""
    return any(not rule.pattern for rule in rules_for(settings.deny, tool, aliases))


def _matches(pattern: str, action: Action, limiting: bool) -> bool:
    if action.file:
        return action.file.matches(pattern, limiting)
    if action.rule_kind == "url":
        return url_matches(pattern, action.subject, limiting)
    return bool(action.subject and wildcard(pattern, limiting).match(action.subject))


def _first_match(rules: Sequence[Rule], action: Action, script: Script | None) -> Rule | None:
    def matches(pattern: str) -> bool:
        if script:
            return any(command_rules.matches(pattern, part) for part in script.commands)
        return _matches(pattern, action, True)

    # A file's path is resolved once, however many rules there are.
    test = action.file.matcher(True) if rules and action.file and not script else matches
    return next((rule for rule in rules if not rule.pattern or test(rule.pattern)), None)


def _why_uncheckable(rules: Sequence[Rule], script: Script | None) -> str:
    """Say why a command might match one of these rules when it runs, though its text does not."""
    if not script:
        return ""
    for rule in rules:
        if script.problems:
            return f"it cannot be checked against the rule {rule.text}, since {script.problems[0]}"
        if any(command_rules.might_match(rule.pattern, part) for part in script.commands):
            return f"it may match the rule {rule.text}, since an argument is known only when it runs"
    return ""


def _granted(rules: Sequence[Rule], action: Action, script: Script | None) -> bool:
    if not action.escapes and any(not rule.pattern for rule in rules):
        return True
    if script:
        unclear = script.problems or script.dynamic
        return bool(rules or action.reading.parts) and not (unclear or _uncovered(rules, action, script))
    return any(rule.pattern and _matches(rule.pattern, action, False) for rule in rules)


def _by_rules(rules: Sequence[Rule], action: Action, script: Script | None) -> Decision:
    """Name the rules that a granted call needed. A command that only reads needs none."""
    used = [] if action.escapes else [rule for rule in rules if not rule.pattern][:1]
    if not used and script:
        parts = _uncovered((), action, script)
        used = [next(rule for rule in rules if command_rules.covers(rule.pattern, part)) for part in parts]
    elif not used:
        used = [next(rule for rule in rules if rule.pattern and _matches(rule.pattern, action, False))]
    grounds = ", ".join(dict.fromkeys(rule.text for rule in used))
    return Decision("allow", authority="rule" if used else "read-only", grounds=grounds)


def _uncovered(rules: Sequence[Rule], action: Action, script: Script) -> list[Command]:
    parts = (
        part for part in script.commands if not (part in action.reading.parts or command_rules.needs_no_rule(part))
    )
    return [part for part in parts if not any(command_rules.covers(rule.pattern, part) for rule in rules)]


def _rule_for(action: Action) -> str:
    pattern = action.file.pattern() if action.file else escape(action.subject)
    return f"{action.tool}({pattern})" if pattern else action.tool


def _always(allow: Sequence[Rule], action: Action, script: Script | None, wide: bool = False) -> tuple[str, ...]:
    """Return the narrowest rules that allow this call, if there are any. `wide` ones allow similar calls too."""
    if script:
        parts = _uncovered(allow, action, script)
        # A rule for `python <<EOF` would allow every Python program.
        if any(redirect.operator in ("<<", "<<<") for part in parts for redirect in part.redirects):
            return ()
        pattern_for = command_pattern if wide else command_rules.pattern_for
        texts = tuple(dict.fromkeys(f"{action.tool}({pattern_for(part)})" for part in parts))
    elif wide and action.rule_kind == "url" and (host := host_pattern(action.subject)):
        texts = (f"{action.tool}({host})",)
    else:
        texts = (_rule_for(action),)
    if len(texts) > MAX_ALWAYS or "*" in action.tool or "?" in action.tool or (action.subject and not action.rule_kind):
        return ()
    try:
        rules = [rule for rule in map(read_rule, texts) if rule.names_tool(action.tool)]
        return texts if _granted([*allow, *rules], action, script) else ()
    except ValueError:  # the rule would be too long, or has no valid spelling
        return ()
