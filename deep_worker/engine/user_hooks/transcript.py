"""The file at a hook's `transcript_path`: the thread's messages as JSON lines, in the shape of Claude Code's."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from deep_worker.config.paths import iso, write_private
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.engine.user_hooks.dialect import tool_use
from deep_worker.log.entries import Entry, Input, Reply, Result
from deep_worker.log.state import withheld

NAME = "transcript.jsonl"

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Written:
    seq: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_written: WeakKeyDictionary[Thread, _Written] = WeakKeyDictionary()


async def update_transcript(thread: Thread, runtime: Runtime, anew: bool = False) -> Path:
    """Append what is new, or write the file `anew` from the latest summary on, as a thread just opened also does.

    The model may read the file, so it leaves out the inputs that a hook has withheld.
    """
    written, path = _written.setdefault(thread, _Written()), thread.spill / NAME

    def write(entries: Sequence[Entry], after: int) -> None:
        if not (after := after if path.exists() else 0):
            write_private(path, "")
        with path.open("a") as file:
            file.writelines(f"{json.dumps(record)}\n" for record in _records(entries, after, thread.root_id, runtime))

    async with written.lock:
        after, last, written.seq = 0 if anew else written.seq, thread.row.last_seq, 0
        hidden = withheld(thread.entries)
        try:
            await asyncio.to_thread(write, [entry for entry in thread.entries if entry.seq not in hidden], after)
            written.seq = last
        except OSError as error:  # most hooks never read it
            logger.warning("Cannot write %s: %s", path, error)
    return path


def _records(entries: Sequence[Entry], after: int, session: str, runtime: Runtime) -> Iterator[dict[str, Any]]:
    reply: Reply | None = None
    content: Any
    for entry in entries:
        reply = entry if isinstance(entry, Reply) else reply
        if entry.seq <= after:
            continue
        if isinstance(entry, Input):
            role, content = "user", entry.text
        elif isinstance(entry, Reply):
            text = [{"type": "text", "text": entry.text}] if entry.text else []
            role, content = "assistant", [*text, *(tool_use(call, runtime) for call in entry.calls)]
        elif isinstance(entry, Result) and reply:
            block = {"type": "tool_result", "tool_use_id": reply.calls[entry.index].id, "content": entry.text}
            role, content = "user", [block | {"is_error": entry.status != "ok"}]
        else:
            continue
        message = {"role": role, "content": content}
        yield {"type": role, "sessionId": session, "timestamp": iso(entry.time), "message": message}
