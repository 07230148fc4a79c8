"""This table lists every slash command, and `/help` prints it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from deep_worker.cli.suggest import did_you_mean
from deep_worker.client.answers import Command
from deep_worker.config.providers import EFFORTS
from deep_worker.errors import DeepWorkerError, Refused
from dwcli.interactive.slash import changes, clipboard, custom, permissions, reports, settings, stored, threads
from dwcli.interactive.slash.base import SlashContext, subcommand, words
from dwcli.interactive.slash.context import context
from dwcli.interactive.slash.hooks import hooks

_KEYS = """Enter sends. During a turn, the agent gets your message before its next step.
Esc or Ctrl-C interrupts the turn. Ctrl-D detaches, and the agent goes on.
!COMMAND runs a shell command of your own, and the model sees its output.
Tab completes commands, thread ids and @paths. /help COMMAND tells more."""
_UNDO_FLAGS = """--dry-run only shows what would happen. --keep PATH leaves a file or a folder as it is.
--unsure keep or --unsure undo decides on the changes that may be someone else's."""
_ALIASES = {"/": "/help", "/?": "/help", "/quit": "/exit", "/compact": "/summarize", "/cost": "/usage"}


class SlashCommand(NamedTuple):
    action: Callable[[SlashContext, str], None]  # gets what follows the command's name
    arguments: str
    summary: str
    details: str = ""


def is_built_in(word: str) -> bool:
    name = "/" + word.lower().removeprefix("/")
    return name in COMMANDS or name in _ALIASES


def lookup(word: str, own: Sequence[Command] = ()) -> str:
    """Return the key in `COMMANDS` that a typed word stands for. The user's `own` commands may be suggested."""
    name = "/" + word.lower().removeprefix("/")
    name = _ALIASES.get(name, name)
    if name not in COMMANDS:
        known = [*COMMANDS, *(f"/{each['name']}" for each in own)]
        raise Refused(f"There is no command {name[:40]}. {did_you_mean(name, known) or '/help lists them.'}")
    return name


def usage(name: str) -> str:
    return f"{name} {COMMANDS[name].arguments}".rstrip()


def show_help(chat: SlashContext, text: str) -> None:
    if asked := words(text, 1):
        own = [] if is_built_in(asked[0]) else custom.listed(chat)
        if found := custom.named(own, asked[0]):
            return custom.explain(chat, found)
        command = COMMANDS[name := lookup(asked[0], own)]
        return chat.say(f"{usage(name)}: {command.summary}\n{command.details}".rstrip())
    grid = Table.grid(padding=(0, 2))
    for name, command in COMMANDS.items():
        grid.add_row(Text.assemble((name, "bold"), " ", (command.arguments, "dim")), Text(command.summary))
    chat.show(grid)
    try:
        custom.show_all(chat, {*COMMANDS, *_ALIASES})
    except DeepWorkerError as error:
        chat.say(f"Your own commands cannot be listed. {error}", "yellow")
    return chat.say(f"\n{_KEYS}", "dim")


COMMANDS = {
    "/help": SlashCommand(show_help, "[COMMAND]", "show the commands and keys"),
    "/new": SlashCommand(
        threads.new, "", "start a new thread",
        "It keeps the model in use, and becomes the agent's main thread. A turn in the old thread goes on.",
    ),
    "/list": SlashCommand(
        threads.show_list, "[all]", "list this agent's recent threads", "With `all`: every thread of every agent."
    ),
    "/resume": SlashCommand(
        threads.resume, "[ID]", "switch to a thread, or go on with this one",
        "ID is four or more characters of a thread's id; a paused turn there goes on.\n"
        "With no ID, this thread's paused or interrupted turn goes on.",
    ),
    "/diff": SlashCommand(
        changes.diff, "[--stat]", "show what this thread has changed",
        "--stat lists the files, with their line counts and steps. --turn N or --step N shows only that part.",
    ),
    "/undo": SlashCommand(
        changes.undo, "[STEP] [FLAGS]", "take back the last turn's changes to files",
        f"With STEP: all that came after that step. Your own changes and the conversation stay.\n{_UNDO_FLAGS}",
    ),
    "/redo": SlashCommand(changes.redo, "[FLAGS]", "take back the last undo", _UNDO_FLAGS),
    "/rewind": SlashCommand(
        changes.rewind, "[STEP] [FLAGS]", "take back the conversation and the files",
        "It goes back to before your last message, which you can edit, or to the end of STEP; /steps lists them.\n"
        f"You go on in a new thread, and the old one stays.\n{_UNDO_FLAGS}",
    ),
    "/model": SlashCommand(
        settings.model, "[[PROVIDER:]MODEL]", "browse models, or switch this thread's",
        "/model                   browse the provider's models\n"
        "/model openrouter qwen   browse another provider's, filtered\n"
        "/model ollama:qwen3      switch at once; a turn under way changes at its next step\n"
        "--default also saves the choice in config.json.",
    ),
    "/effort": SlashCommand(
        settings.effort, "LEVEL", "set how much the model reasons",
        f"LEVEL is {', '.join(EFFORTS)} or default. It holds for this thread.\n"
        "A model that lacks the level gets its nearest one.",
    ),
    "/plan": SlashCommand(
        permissions.plan, "[off]", "change nothing until you accept a plan",
        "The agent reads, then proposes a plan. Accepting it ends plan mode for this thread.",
    ),
    "/permissions": SlashCommand(
        permissions.permissions, "[CHANGE RULE]", "show or change the rules",
        "CHANGE is allow, ask, deny or remove, as in: /permissions allow execute(pytest *)\n"
        "The rule is saved with the agent. An allow rule holds only in this workspace.",
    ),
    "/config": SlashCommand(
        settings.config, "[show | set KEY [VALUE]]", "show or change config.json",
        "/config set apiKeys.exa asks for the key hidden. A model provider's key is tried before it is saved.",
    ),
    "/caps": SlashCommand(
        lambda chat, text: subcommand(chat, "caps", []), "", "list capabilities, and the key each needs"
    ),
    "/steps": SlashCommand(reports.steps, "[N | all]", "show the last steps with their timings"),
    "/clear": SlashCommand(
        lambda chat, text: chat.clear_screen(), "", "clear the screen; the thread stays",
        "For an empty context, use /new."
    ),
    "/exit": SlashCommand(lambda chat, text: chat.close(), "", "detach; the agent goes on"),
    "/agents": SlashCommand(
        lambda chat, text: subcommand(chat, "agents", []), "", "show who works, who waits, and the spend"
    ),
    "/prune": SlashCommand(
        stored.prune, "DATE", "remove what is older, after asking",
        "DATE is an ISO date or an age: 7d, 2w, 3m, 1y. It covers every agent unless you add --agent A.\n"
        "--dry-run only shows what would go. --force accepts a date in the future.",
    ),
    "/turn-ending": SlashCommand(
        settings.turn_ending, "[SPEC...]", "show or replace turn-ending tools",
        "SPEC is NAME or NAME:FIELD. --clear removes them all.",
    ),
    "/summarize": SlashCommand(stored.summarize, "", "move older messages out of the context"),
    "/fork": SlashCommand(threads.fork, "[STEP]", "copy this thread, and switch to the copy"),
    "/export": SlashCommand(
        stored.export, "[FORMAT] [PATH]", "write this thread to a file",
        "FORMAT is md, html, pdf, json or wdagent; by default PATH's ending, or md. Nothing is overwritten.",
    ),
    "/search": SlashCommand(
        stored.search, "TEXT", "search every agent's threads", 'Give words, or a "quoted phrase".'
    ),
    "/usage": SlashCommand(
        lambda chat, text: subcommand(chat, "usage", words(text)), "[--days N]", "show spend and cache hits",
        "The default is 30 days; --agent A narrows it."
    ),
    "/copy": SlashCommand(clipboard.copy, "", "copy the last answer to the clipboard"),
    "/init": SlashCommand(custom.init, "[WISHES]", "have the agent write an AGENTS.md"),
    "/jobs": SlashCommand(reports.jobs, "", "list this thread's background jobs"),
    "/context": SlashCommand(context, "", "show what fills the window, and the files loaded"),
    "/hooks": SlashCommand(hooks, "", "list the hooks in force, and their files"),
    "/skills": SlashCommand(reports.skills, "", "list the agent's skills"),
    "/mcp": SlashCommand(reports.mcp, "", "list MCP servers and their tools"),
}  # fmt: skip
