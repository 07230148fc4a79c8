"""Compare what two agents may do without approval, so that an agent cannot gain rights by mailing another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from deep_worker.config.settings import Settings
from deep_worker.config.turn_ending import MAIL_TOOL
from deep_worker.safety.policy import Action
from deep_worker.safety.rules import Rule, RuleTarget, read_rule


class _Rights:
    """One agent's rules, with each alias replaced by its tool's name, and what they mean for commands."""

    def __init__(self, settings: Settings, tools: Collection[RuleTarget]) -> None:
        uses = Counter(alias for tool in tools for alias in tool.aliases)
        names = {alias.lower(): tool.name for tool in tools for alias in tool.aliases if uses[alias] == 1}
        self.settings = settings
        self.allow, self.ask, self.deny = (
            [Rule(text, names.get(name.lower(), name), pattern) for text, name, pattern in map(read_rule, texts)]
            for texts in (settings.allow, settings.ask, settings.deny)
        )
        self.every_command = [read_rule(tool.name) for tool in tools if tool.rule_kind == "command"]
        self.allows_some_commands = any(r.names_tool(shell.name) for r in self.allow for shell in self.every_command)
        unasked = settings.skip_permissions or settings.sandbox or not settings.confirm_shell
        self.runs_commands_unasked = unasked or not _not_among(self.every_command, self.allow)


def mail_action(name: str, receiver: Settings, sender: Settings, tools: Collection[RuleTarget]) -> Action:
    """Describe mail to the agent `name`. `tools` are all of the sender's, those that its rules deny included."""
    rights = _Rights(receiver, tools), _Rights(sender, tools)
    looser = _looser_limits(*rights)
    more = looser or _fewer_approvals(*rights)
    return Action(MAIL_TOOL, name, more and f"agent {name} {more}", escapes=bool(looser), rule_kind="name")


def _looser_limits(receiver: _Rights, sender: _Rights) -> str:
    """Name a limit that the sender has even under -sp, and the receiver lacks."""
    if missing := _not_among(sender.deny, receiver.deny):
        return f"lacks the deny rule {missing[0].text}"
    if not sender.settings.sandbox or not _not_among(receiver.every_command, receiver.deny):
        return ""
    if receiver.settings.sandbox:
        if sender.settings.container and not receiver.settings.container:  # a sandbox can read most of the machine
            return "runs commands outside a container"
        gains_network = receiver.settings.sandbox_network and not sender.settings.sandbox_network
        return "has the network in its sandbox" if gains_network else ""
    unasked = receiver.runs_commands_unasked or receiver.allows_some_commands
    return "runs commands outside a sandbox" if unasked or sender.settings.skip_permissions else ""


def _fewer_approvals(receiver: _Rights, sender: _Rights) -> str:
    if sender.settings.skip_permissions:
        return ""
    if receiver.settings.skip_permissions:
        return "asks for no approval"
    if receiver.runs_commands_unasked and not sender.runs_commands_unasked:
        return "runs commands without asking"
    if missing := _not_among(sender.ask, receiver.ask + receiver.deny):
        return f"lacks the ask rule {missing[0].text}"
    extra = _not_among(receiver.allow, sender.allow + (sender.every_command if sender.runs_commands_unasked else []))
    return f"has the allow rule {extra[0].text}" if extra else ""


def _not_among(rules: Sequence[Rule], others: Sequence[Rule]) -> list[Rule]:
    """Return the rules that none of `others` includes. Patterns are compared as text, so a doubt leads to asking."""

    def includes(wide: Rule, rule: Rule) -> bool:
        named = wide.name == rule.name or wide.names_tool(rule.name.lower().removeprefix("mcp__"))
        return named and wide.pattern in ("", rule.pattern)

    return [rule for rule in rules if not any(includes(other, rule) for other in others)]
