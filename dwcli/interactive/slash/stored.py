"""Work on stored history: `/prune`, `/summarize`, `/export` and `/search`."""

from __future__ import annotations

import os
import threading
import time

from deep_worker.cli import removal
from deep_worker.cli.flags import Parser
from deep_worker.cli.output import out
from deep_worker.config.paths import iso
from deep_worker.errors import DeepWorkerError, Refused
from dwcli.commands.search import search_command
from dwcli.commands.transcripts import export_command
from dwcli.interactive.slash.base import SlashContext, Usage, ask, ask_daemon, started, subcommand, words

FORMATS = {"md": "Markdown", "html": "one web page", "json": "every entry", "wdagent": "a WD Agent folder"}


def prune(session: SlashContext, text: str) -> None:
    parser = Parser("/prune")
    parser.add_argument("date", nargs="+", metavar="DATE")
    parser.add_argument("--agent")
    parser.add_argument("--force", action="store_true")
    parser.add_argument("--dry-run", action="store_true")
    if not (given := words(text)) or {"-h", "--help"} & set(given):
        raise Usage
    args = parser.parse_args(given)
    # An age is fixed now, so that no more goes than was shown, however long the answer takes.
    cutoff = removal.parse_cutoff(" ".join(args.date), int(time.time()))
    client = session.thread.client

    def show_then_remove() -> None:
        removal.prune(client.home, iso(cutoff), args.agent, True, args.force, "text")
        if args.dry_run:
            return
        plan = client.post("/internal/prune", {"cutoff": cutoff, "agent": args.agent, "dry_run": True})
        if not plan["totals"]["threads"] and all(file["fate"] == "untouched" for file in plan["files"]):
            return
        if ask("Remove these for good? [y/N] ").lower() not in ("y", "yes"):
            out("Nothing was removed.")
            return
        _step_off(session, {thread["thread_id"] for thread in plan["threads"] if thread["fate"] == "removed"})
        removal.prune(client.home, iso(cutoff), args.agent, False, args.force, "text")

    client.ensure_daemon()
    session.in_terminal(show_then_remove)


def _step_off(session: SlashContext, going: set[str]) -> None:
    """Leave a thread before it goes: a client ends with the thread that it follows."""
    if session.thread.id in going:
        opened = ask_daemon(session, "open", "main", session.caller["flags"])
        if opened["thread_id"] in going:
            opened = ask_daemon(session, "main", "new", session.caller["flags"])
        session.switch(opened)
        session.say(f"The thread that was on screen is gone. This is thread {opened['thread_id']}.", "dim")


def summarize(session: SlashContext, text: str) -> None:
    started(session)
    thread = session.thread

    def work() -> None:
        try:
            done = thread.client.post(thread.path("/summarize", under="internal"), session.caller)
        except (DeepWorkerError, OSError) as error:
            return session.say(str(error), "red")
        # A summary shows itself, as one of the thread's events.
        return None if done["messages"] else session.say("Nothing to summarise.")

    session.say("Summarising before the next step…" if session.busy else "Summarising…", "dim")
    # It may wait behind an approval, which the user must stay free to answer.
    threading.Thread(target=work, daemon=True).start()


def export(session: SlashContext, text: str) -> None:
    given = [word for word in words(text) if word not in ("--as", "-o", "--output")]  # as `dwcli export` has them
    kind = next((word for word in given if word.lower() in FORMATS), "")
    paths = [word for word in given if word != kind]
    if len(paths) > 1 or any(path.startswith("-") for path in paths):
        raise Usage
    if not kind and paths and (kind := os.path.splitext(paths[0])[1][1:].lower()) not in FORMATS:
        raise Refused(f"Name the format too, as in `/export md {paths[0]}`. The formats: {', '.join(FORMATS)}.")
    started(session)
    thread, kind = session.thread, kind.lower() or "md"
    path = paths[0] if paths else thread.id + f".{kind}" * (kind != "wdagent")
    if os.path.lexists(os.path.expanduser(path)):
        raise Refused(f"{path} exists already. Choose another name: /export {kind} PATH")
    subcommand(session, "/export", export_command, [thread.id, "--agent", thread.agent, "--as", kind, "-o", path])


def search(session: SlashContext, text: str) -> None:
    if not text:
        raise Usage
    subcommand(session, "/search", search_command, [f" {text}"])  # with the space, -x is no flag
