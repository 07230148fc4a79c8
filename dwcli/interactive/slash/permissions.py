"""These slash commands say what the agent may do: `/permissions` and `/plan`."""

from __future__ import annotations

from deep_worker.cli.output import plain
from deep_worker.errors import Refused
from dwcli.interactive.slash.base import BadArguments, SlashContext, agent_of
from dwcli.interactive.slash.settings import unquoted

CHANGES = {
    "allow": "a call that needs no approval in this workspace",
    "ask": "a call that needs approval",
    "deny": "a call that never runs",
    "remove": "drop a rule",
}
_MODES = {
    "plan": "Plan mode is on: nothing can be changed until you accept a plan.",
    "skip_permissions": "Nothing is asked about (-sp). Deny rules hold.",
    "unattended": "A call that would be asked about is denied (--unattended).",
    "sandbox": "Commands run unasked, in the sandbox.",
    "no_confirm_shell": "Commands run unasked (--no-confirm-shell).",
}
_USUAL = "Reads and edits in the workspace run unasked, and so do commands that only read. Other commands ask."


def permissions(chat: SlashContext, text: str) -> None:
    word, _, rest = text.strip().partition(" ")
    change, rule = word.lower(), unquoted(rest.strip())
    if change and (change not in CHANGES or not rule):
        raise BadArguments
    found = agent_of(chat).permissions(chat.caller, chat.thread.id, change, rule)
    if change == "remove":  # or /new would bring it back
        flags = chat.launch_flags
        for name in ("allow", "ask", "deny"):
            if rule in (flags.get(name) or ()):
                left = [other for other in flags.pop(name) if other != rule]
                flags |= {name: left} if left else {}
    if change:
        chat.say(f"{'Removed' if change == 'remove' else 'Saved with the agent'}: {plain(rule, reveal=True)}")
    chat.say("\n".join(_MODES[mode] for mode in found["modes"]) or _USUAL)
    for verdict, held, source in found["rules"]:  # never shortened, since `remove` needs the whole rule
        chat.say(f"  {verdict:<5}  {plain(held, reveal=True)}  ({source})")
    if not found["rules"]:
        chat.say("There are no rules. Add one with: /permissions allow execute(pytest *)", "dim")


def plan(chat: SlashContext, text: str) -> None:
    if (wish := text.strip().lower()) not in ("", "on", "off"):
        raise BadArguments
    on = wish != "off"
    if on and chat.busy and not chat.opened["plan"]:  # its calls and sub-agents would go on changing things
        raise Refused("A turn is under way. Interrupt it with Esc, then type /plan again.")
    opened = agent_of(chat).configure(chat.caller | {"flags": {"plan": on}}, chat.thread.id)
    chat.switch(opened)
    chat.say(f"{_MODES['plan']} /plan off ends it." if on else "Plan mode is off.")
