"""The commands that the daemon expands: Markdown files, skills and MCP prompts."""

from __future__ import annotations

from deep_worker.cli.output import one_line
from deep_worker.client.answers import Command
from dwcli.interactive.slash.base import SlashContext, agent_of, table


def listed(chat: SlashContext) -> list[Command]:
    return agent_of(chat).commands(chat.caller, chat.thread.id)["commands"]


def named(commands: list[Command], typed: str) -> Command | None:
    """A command in a subfolder also answers to the last part of its name."""
    name = typed.lower().removeprefix("/")
    whole = [each for each in commands if each["name"].lower() == name]
    return next(iter(whole or [each for each in commands if each["name"].lower().endswith(f":{name}")]), None)


def init(chat: SlashContext, text: str) -> None:
    chat.send(f"/init {text}".rstrip())


def explain(chat: SlashContext, command: Command) -> None:
    chat.say(one_line(f"/{command['name']} {command['hint']}".rstrip() + f": {command['description']}", 1200))
    chat.say(one_line(f"From {command['source']}.", 1200), "dim")
    if command["unused"]:
        chat.say(f"These fields have no effect here: {', '.join(command['unused'])}.", "dim")


def show_all(chat: SlashContext, taken: set[str]) -> None:
    """`taken` are the names of the chat's own commands."""
    found = agent_of(chat).commands(chat.caller, chat.thread.id)
    rows, warnings = [], found["warnings"]
    for each in found["commands"]:
        if (name := f"/{each['name']}").lower() not in taken:
            rows.append([one_line(f"{name} {each['hint']}", 45), each["description"]])
        elif name.lower() != "/init":
            warnings.append(f"{name} from {each['source']} works only in `dwcli run`: the chat has its own. Rename it.")
    if rows:
        chat.say("")
        chat.show(table(["YOUR COMMANDS", "DESCRIPTION"], rows, "DESCRIPTION"))
    for warning in warnings:
        chat.say(f"Warning: {one_line(warning, 1000)}", "yellow")
