"""A summary file keeps the full text of the messages that compaction took out of context, one section per summary.

A section must be on disk before its summary is committed, and a crash may fall between the two. So the file's old
length is recorded first. The summary's commit deletes that record; if it is still there, `settle` truncates the file.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from sqlite3 import Connection

from deep_worker.config.paths import AgentDir, iso, make_private_dir, private_opener, sync_dir, sync_file
from deep_worker.log.attachments import with_attachments
from deep_worker.log.entries import Entry, Input, Reply, Result
from deep_worker.safety.secrets import mask

HEADING = "## Summarized at "

# This matches text that looks like a section or message heading, after any character that can count as a line break.
_LOOKALIKE = re.compile(
    r"(?:^|(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]))(?=[ \t\ufeff]*#+[ \t]*(?:summarized at|\[))", re.I
)


def render_message(entry: Entry) -> str:
    """Render one message as Markdown. An entry that is not a message gives an empty string."""
    match entry:
        case Input():
            who, body = f"input from {entry.source}" + f" ({entry.by})" * bool(entry.by), with_attachments(entry)
        case Reply():
            calls = [
                f"Call: {c.name} {c.malformed or json.dumps(c.arguments, ensure_ascii=False)}" for c in entry.calls
            ]
            thinking = entry.thinking and f"(Thinking: {entry.thinking})"
            who, body = f"assistant, step {entry.step}", "\n".join(filter(None, [thinking, entry.text, *calls]))
        case Result():
            who = f"result of {entry.name}, {entry.status}"
            body = "\n".join([entry.text, *(f"Image: {image.source}" for image in entry.images)])
        case _:
            return ""
    return f"### [{iso(entry.time)}] {' '.join(who.split())}\n\n" + _LOOKALIKE.sub(r"\\", mask(body)) + "\n\n"


def render_section(entries: Iterable[Entry], time: float) -> str:
    return f"{HEADING}{iso(time)}\n\n" + "".join(map(render_message, entries))


def append_section(db: Connection, agent: AgentDir, thread_id: str, section: str) -> None:
    """Write a section to disk. Call this outside a transaction, then `confirm` in the one that commits the summary."""
    settle(db, agent, thread_id)
    path = agent.summary(thread_id)
    make_private_dir(path.parent)
    with open(path, "ab", opener=private_opener) as file:
        db.execute("INSERT INTO unconfirmed_sections VALUES (?, ?)", (thread_id, file.tell()))
        file.write(section.encode())
        file.flush()
        sync_file(file.fileno())
    sync_dir(path.parent)
    sync_dir(agent.path)


def confirm(db: Connection, thread_id: str) -> None:
    db.execute("DELETE FROM unconfirmed_sections WHERE thread_id = ?", (thread_id,))


def settle(db: Connection, agent: AgentDir, thread_id: str) -> None:
    """Remove a section whose summary was never committed. Call this before any change to the file."""
    found = db.execute("SELECT start FROM unconfirmed_sections WHERE thread_id = ?", (thread_id,)).fetchone()
    if not found:
        return
    path = agent.summary(thread_id)
    if not found[0]:
        path.unlink(missing_ok=True)
    elif path.exists() and path.stat().st_size > found[0]:
        with open(path, "r+b") as file:
            file.truncate(found[0])
            sync_file(file.fileno())
    confirm(db, thread_id)
