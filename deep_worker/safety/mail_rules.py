"""Comparing what two agents may do unasked, so that mail lends nobody a right."""

from __future__ import annotations

from collections.abc import Sequence

from deep_worker.config.settings import Settings
from deep_worker.config.turn_ending import MAIL_TOOL
from deep_worker.safety.policy import Action
from deep_worker.safety.rules import Rule, read_rule, rules_for


def mail_action(name: str, receiver: Settings, sender: Settings) -> Action:
    looser = _looser_limits(receiver, sender)
    more = looser or _fewer_questions(receiver, sender)
    return Action(MAIL_TOOL, name, more and f"agent {name} {more}", escapes=bool(looser))


def _looser_limits(receiver: Settings, sender: Settings) -> str:
    """A limit that holds the sender even under -sp, and not the receiver."""
    if missing := _not_among(sender.deny, receiver.deny):
        return f"lacks the deny rule {missing[0].text}"
    if not sender.sandbox or any(not rule.pattern for rule in rules_for("execute", receiver.deny)):
        return ""
    if receiver.sandbox:
        return "has the network in its sandbox" if receiver.sandbox_network and not sender.sandbox_network else ""
    unasked = _runs_commands(receiver) or rules_for("execute", receiver.allow)
    return "runs commands outside a sandbox" if unasked or sender.skip_permissions else ""


def _fewer_questions(receiver: Settings, sender: Settings) -> str:
    if sender.skip_permissions:
        return ""
    if receiver.skip_permissions:
        return "asks for no approval"
    if _runs_commands(receiver) and not _runs_commands(sender):
        return "runs commands without asking"
    if missing := _not_among(sender.ask, [*receiver.ask, *receiver.deny]):
        return f"lacks the ask rule {missing[0].text}"
    granted = [*sender.allow, *(["execute"] if _runs_commands(sender) else [])]
    extra = _not_among(receiver.allow, granted)
    return f"has the allow rule {extra[0].text}" if extra else ""


def _runs_commands(settings: Settings) -> bool:
    """Without asking, where no rule decides."""
    whole = any(not rule.pattern for rule in rules_for("execute", settings.allow))
    return settings.skip_permissions or settings.sandbox or not settings.confirm_shell or whole


def _not_among(texts: Sequence[str], others: Sequence[str]) -> list[Rule]:
    """The rules that no other plainly includes. Two different patterns count as different, which errs to asking."""

    def includes(wide: Rule, rule: Rule) -> bool:
        return wide.pattern in ("", rule.pattern) and wide.names_tool(rule.names[1])

    return [rule for rule in map(read_rule, texts) if not any(includes(read_rule(text), rule) for text in others)]
