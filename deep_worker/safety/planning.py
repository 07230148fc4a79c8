"""What may run in plan mode. It binds whatever the rules and -sp say."""

from __future__ import annotations

from deep_worker.config.settings import PLAN_TOOL
from deep_worker.safety.policy import Action
from deep_worker.safety.rules import RuleTarget

# They are not marked read-only, since they spend or start a thread. A sub-agent is in plan mode too.
_CHANGE_NOTHING = {"Agent", "WebSearch", "ExitPlanMode"}
_NOT_YET = "Not run: in plan mode, nothing may change until the user accepts a plan."


def tool_refusal(tool: RuleTarget, read_only: bool) -> str:
    """Say why plan mode allows no call of a tool, or return an empty string."""
    if read_only or tool.rule_kind == "command" or _CHANGE_NOTHING.intersection(tool.aliases):
        return ""
    return f"{_NOT_YET} Make this a step of the plan, for {PLAN_TOOL} or for your report."


def command_refusal(action: Action) -> str:
    if action.rule_kind != "command" or action.reading.env:
        return ""
    return f"{_NOT_YET} Only commands that plainly just read can run, and here {action.reading.doubt}."
