"""These slash commands move between threads: `/new`, `/list`, `/resume` and `/fork`."""

from __future__ import annotations

from datetime import datetime

from deep_worker.cli.output import counted
from deep_worker.cli.threads import agents_named
from deep_worker.client.answers import OpenedThread
from deep_worker.client.routes import RemoteAgent, RemoteDaemon, RemoteThread
from deep_worker.errors import NotFound
from deep_worker.store.reader import list_threads
from dwcli.interactive.slash.base import BadArguments, SlashContext, adopt, agent_of, require_messages, table, words

_RECENT = 20


def new(chat: SlashContext, text: str) -> None:
    opened = adopt(chat, "new")
    in_use = {"provider": chat.opened["provider"], "model": chat.opened["model"]}
    if any(opened.get(name) != value for name, value in in_use.items()):
        opened = agent_of(chat).configure(chat.caller | {"flags": in_use}, opened["thread_id"])
    _move(chat, opened)
    chat.say("New thread.", "dim")


def show_list(chat: SlashContext, text: str) -> None:
    if text.lower() not in ("", "all", "--all"):
        raise BadArguments
    rows, problems = list_threads(agents_named(chat.thread.client.home, None if text else chat.thread.agent))
    shown = rows if text else [row for row in rows if not row["parent_id"]][:_RECENT]
    cells = [
        [
            row["thread_id"] + "*" * (row["thread_id"] == chat.thread.id),
            *([row["agent"]] if text else []),
            row["status"],
            f"{datetime.fromisoformat(row['updated']).astimezone():%Y-%m-%d %H:%M}",
            row["steps"],
            "└ " * bool(row["parent_id"]) + row["title"],
        ]
        for row in shown
    ]
    if cells:
        header = ["THREAD", *(["AGENT"] if text else []), "STATUS", "UPDATED", "STEPS", "TITLE"]
        chat.show(table(header, cells, "TITLE"))
        more = f" /list all shows {len(rows) - len(shown)} more." * (len(rows) > len(shown))
        chat.say(f"Switch with /resume ID.{more}", "dim")
    elif not problems:
        chat.say("No threads yet. A thread starts with its first message.")
    for problem in problems:
        chat.say(problem, "yellow")


def resume(chat: SlashContext, text: str) -> None:
    here = chat.thread
    here.client.ensure_daemon()
    if not (given := words(text, 1)):
        if not _resume_turn(chat, here):
            chat.say("This thread has no turn to go on with.", "dim")
            show_list(chat, "")
        return
    thread, result = RemoteDaemon(here.client).find(given[0])
    opened = RemoteAgent(here.client, thread.agent).open(chat.caller, thread.id)
    if thread.agent == here.agent and opened["dir"] == chat.opened["dir"]:
        opened = adopt(chat, thread.id)
    else:
        chat.launch_flags = {}  # -sp and the like were given for another agent or folder
    _move(chat, opened)
    if result["status"] == "paused":
        _resume_turn(chat, thread)
    elif result["status"] == "interrupted":  # the user stopped it, so merely opening it must not restart it
        chat.say("Its last turn was interrupted. /resume goes on with it.", "dim")


def fork(chat: SlashContext, text: str) -> None:
    step = text.removeprefix("--at").lstrip(" =")
    if text and not (step.isdecimal() and len(step) < 10):
        raise BadArguments
    require_messages(chat)
    here = chat.thread
    copy = here.fork(int(step) if step else None)
    _move(chat, adopt(chat, copy["thread_id"]))
    chat.say(f"Forked with {counted(copy['steps'], 'step')}. Back to the original: /resume {here.id}", "dim")


def _move(chat: SlashContext, opened: OpenedThread) -> None:
    left, busy = chat.thread.id, chat.busy
    chat.switch(opened)
    if busy and left != opened["thread_id"]:
        chat.say(f"The turn that you left goes on. Back to it: /resume {left}", "yellow")


def _resume_turn(chat: SlashContext, thread: RemoteThread) -> bool:
    try:
        return thread.resume(chat.caller)["resumed"]
    except NotFound:  # it has had no input yet
        return False
