"""`/hooks` lists the hooks in force, under the files that they come from."""

from __future__ import annotations

from itertools import groupby

from deep_worker.cli.output import one_line
from dwcli.interactive.slash.base import SlashContext, agent_of


def hooks(chat: SlashContext, text: str) -> None:
    found = agent_of(chat).hooks(chat.caller, chat.thread.id)
    for source, listed in groupby(found["hooks"], lambda hook: hook[0]):
        chat.say(one_line(source.removeprefix(f"{chat.opened['dir']}/"), 1000), "bold")
        for _, event, matcher, condition, command in listed:
            when = event + f" for {matcher}" * bool(matcher) + f" if {condition}" * bool(condition)
            chat.say("  " + one_line(f"{when}: {command}", 1000))
    if not found["hooks"]:
        chat.say("No hooks are in force. Add them to config.json, or pass --hooks FILE.")
    for warning in found["warnings"]:
        chat.say(one_line(warning, 1000), "yellow")
