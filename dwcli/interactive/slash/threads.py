"""Moving between threads: `/new`, `/list`, `/resume`, `/fork`, `/clear` and `/exit`."""

from __future__ import annotations

from datetime import datetime

from deep_worker.cli.output import counted
from deep_worker.cli.threads import agents_named
from deep_worker.client.threads import RemoteThread, find
from deep_worker.client.transport import Json
from deep_worker.errors import NotFound
from deep_worker.store.reader import list_threads
from dwcli.interactive.slash.base import SlashContext, Usage, ask_daemon, started, table, words

_RECENT = 20


def new(session: SlashContext, text: str) -> None:
    opened = ask_daemon(session, "main", "new", session.caller["flags"])
    in_use = {name: session.opened[name] for name in ("provider", "model")}
    if any(opened[name] != value for name, value in in_use.items()):
        opened = ask_daemon(session, "configure", opened["thread_id"], in_use)
    _move(session, opened)
    session.say("New thread.", "dim")


def listed(session: SlashContext, agent: str | None) -> tuple[list[Json], list[str]]:
    return list_threads(agents_named(session.thread.client.home, agent))


def show_list(session: SlashContext, text: str) -> None:
    if text.lower() not in ("", "all", "--all"):
        raise Usage
    rows, problems = listed(session, None if text else session.thread.agent)
    shown = rows if text else [row for row in rows if not row["parent_id"]][:_RECENT]
    cells = [
        [
            row["thread_id"] + "*" * (row["thread_id"] == session.thread.id),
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
        session.show(table(header, cells, "TITLE"))
        more = f" /list all shows {len(rows) - len(shown)} more." * (len(rows) > len(shown))
        session.say(f"Switch with /resume ID.{more}", "dim")
    elif not problems:
        session.say("No threads yet. A thread starts with its first message.")
    for problem in problems:
        session.say(problem, "yellow")


def resume(session: SlashContext, text: str) -> None:
    here = session.thread
    here.client.ensure_daemon()
    if not (given := words(text, 1)):
        if not _go_on(session, here):
            session.say("This thread has no turn to go on with.", "dim")
            show_list(session, "")
        return
    thread, result = find(here.client, given[0], None)
    opened = ask_daemon(session, "open", thread.id, agent=thread.agent)
    if thread.agent == here.agent and opened["dir"] == session.opened["dir"]:
        opened = ask_daemon(session, "main", thread.id, session.caller["flags"])
    else:
        session.caller["flags"] = {}  # -sp and the like were given for another agent or folder
    _move(session, opened)
    if result["status"] == "paused":
        _go_on(session, thread)
    elif result["status"] == "interrupted":  # on purpose, so a look at the thread must not restart it
        session.say("Its last turn was interrupted. /resume goes on with it.", "dim")


def fork(session: SlashContext, text: str) -> None:
    step = text.removeprefix("--at").lstrip(" =")
    if text and not (step.isdecimal() and len(step) < 10):
        raise Usage
    started(session)
    here = session.thread
    copy = here.client.post(here.path("/fork", under="internal"), {"step": int(step) if step else None})
    _move(session, ask_daemon(session, "main", copy["thread_id"]))
    session.say(f"Forked with {counted(copy['steps'], 'step')}. Back to the original: /resume {here.id}", "dim")


def clear(session: SlashContext, text: str) -> None:
    session.clear_screen()


def leave(session: SlashContext, text: str) -> None:
    session.close()


def _move(session: SlashContext, opened: Json) -> None:
    left, busy = session.thread.id, session.busy
    session.switch(opened)
    if busy and left != opened["thread_id"]:
        session.say(f"The turn that you left goes on. Back to it: /resume {left}", "yellow")


def _go_on(session: SlashContext, thread: RemoteThread) -> bool:
    try:
        return bool(thread.client.post(thread.path("/resume", under="internal"), session.caller)["resumed"])
    except NotFound:  # it has had no input yet
        return False
