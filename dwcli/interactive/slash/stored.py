"""These slash commands work on stored history: `/prune`, `/summarize`, `/export` and `/search`."""

from __future__ import annotations

import os
import threading
import time

from deep_worker.cli import removal
from deep_worker.cli.flags import Parser
from deep_worker.cli.output import out
from deep_worker.client.routes import RemoteDaemon
from deep_worker.config.paths import iso
from deep_worker.errors import DeepWorkerError, Refused
from dwcli.interactive.slash.base import (
    BadArguments,
    SlashContext,
    adopt,
    agent_of,
    ask,
    in_folder,
    require_messages,
    subcommand,
    words,
)

FORMATS = {
    "md": "Markdown",
    "html": "one web page",
    "pdf": "a document",
    "json": "every entry",
    "wdagent": "a WD Agent folder",
}


def prune(chat: SlashContext, text: str) -> None:
    parser = Parser("/prune")
    parser.add_argument("date", nargs="+", metavar="DATE")
    parser.add_argument("--agent")
    parser.add_argument("--force", action="store_true")
    parser.add_argument("--dry-run", action="store_true")
    if not (given := words(text)) or {"-h", "--help"} & set(given):
        raise BadArguments
    args = parser.read(given)
    # Turn an age into a date now, so that only what was shown is removed, however long the user takes to answer.
    cutoff = removal.parse_cutoff(" ".join(args.date), int(time.time()))
    client = chat.thread.client

    def show_then_remove() -> None:
        removal.prune(client.home, iso(cutoff), args.agent, True, args.force, "text")
        if args.dry_run:
            return
        plan = RemoteDaemon(client).prune(cutoff, args.agent, dry_run=True)
        if not plan["totals"]["threads"] and all(file["fate"] == "untouched" for file in plan["files"]):
            return
        if ask("Remove these for good? [y/N] ").lower() not in ("y", "yes"):
            out("Nothing was removed.")
            return
        _leave_if_removed(chat, {thread["thread_id"] for thread in plan["threads"] if thread["fate"] == "removed"})
        removal.prune(client.home, iso(cutoff), args.agent, False, args.force, "text")

    client.ensure_daemon()
    chat.in_terminal(show_then_remove)


def _leave_if_removed(chat: SlashContext, going: set[str]) -> None:
    """Switch away from a thread that is about to be removed, since its removal would end the chat."""
    if chat.thread.id in going:
        opened = agent_of(chat).open(in_folder(chat), "main")
        if chat.apart or opened["thread_id"] in going:
            opened = adopt(chat, "new")
        chat.switch(opened)
        chat.say(f"The thread that was on screen is gone. This is thread {opened['thread_id']}.", "dim")


def summarize(chat: SlashContext, text: str) -> None:
    require_messages(chat)
    thread = chat.thread

    def work() -> None:
        try:
            done = thread.summarize(chat.caller)
        except (DeepWorkerError, OSError) as error:
            return chat.say(str(error), "red")
        # If there is a summary, the thread's `summary` event reports it.
        return None if done["messages"] else chat.say("Nothing to summarise.")

    chat.say("Summarising before the next step…" if chat.busy else "Summarising…", "dim")
    # It may wait behind an approval, which the user must stay free to answer.
    threading.Thread(target=work, daemon=True).start()


def export(chat: SlashContext, text: str) -> None:
    given = [word for word in words(text) if word not in ("--as", "-o", "--output")]  # as `dwcli export` has them
    kind = next((word for word in given if word.lower() in FORMATS), "")
    paths = [word for word in given if word != kind]
    if len(paths) > 1 or any(path.startswith("-") for path in paths):
        raise BadArguments
    if not kind and paths and (kind := os.path.splitext(paths[0])[1][1:].lower()) not in FORMATS:
        raise Refused(f"Name the format too, as in `/export md {paths[0]}`. The formats: {', '.join(FORMATS)}.")
    require_messages(chat)
    thread, kind = chat.thread, kind.lower() or "md"
    path = paths[0] if paths else thread.id + f".{kind}" * (kind != "wdagent")
    if os.path.lexists(os.path.expanduser(path)):
        raise Refused(f"{path} exists already. Choose another name: /export {kind} PATH")
    subcommand(chat, "export", [thread.id, "--agent", thread.agent, "--as", kind, "-o", path])


def search(chat: SlashContext, text: str) -> None:
    if not text:
        raise BadArguments
    subcommand(chat, "search", [f" {text}"])  # the space keeps -x from being read as a flag
