"""Compaction keeps a thread within its model's window. This module decides when to summarise, and where to cut."""

from __future__ import annotations

import asyncio

from deep_worker.config.paths import write_private
from deep_worker.engine.context import whole_text
from deep_worker.engine.requests import Halt
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.setup import context_window
from deep_worker.engine.summary import summarize
from deep_worker.engine.thread import Thread
from deep_worker.execution.output import excerpt
from deep_worker.log.attachments import framed
from deep_worker.log.entries import Input, Offload, Reply, Result
from deep_worker.log.state import withheld
from deep_worker.store.schema import StoreError

FULL = 0.8  # of the window; the rest is for the reply, and for the error in the estimate
MAX_TRIES = 3

# `room` is the number of characters that fit in the window beside the prompt and the tools. These are shares of it.
_NEWEST = 0.4  # what the model has not seen yet
_TAIL = 0.25  # recent steps, kept as they are
_MAX_TAIL_CHARS = 80_000
_MIN_ROOM_CHARS = 1500
_MIN_PREVIEW_CHARS = 400


async def compact_if_needed(thread: Thread, runtime: Runtime) -> None:
    """Summarise older messages if the next request would come near the end of the window."""
    window = await context_window(thread, runtime)
    tries = 0
    while window and thread.context.tokens > window * FULL:
        room = _room(thread, window)
        if tries == MAX_TRIES or room < _MIN_ROOM_CHARS:
            raise Halt(f"The window of {window:,} tokens is too small. {what_fills(thread)}", "context_full")
        if not await _offload(thread, room):
            await summarize(thread, runtime, find_cut(thread, 0 if tries else room), room)
            tries += 1


async def shrink(thread: Thread, runtime: Runtime) -> None:
    """Make the context much smaller, whatever the estimate says: after an overflow, or on request."""
    context, window = thread.context, await context_window(thread, runtime)
    used = context.chars - context.fixed_chars
    room = max(min(_room(thread, window), used) if window else used, _MIN_ROOM_CHARS)
    if thread.row.unfinished and await _offload(thread, room):
        return
    await summarize(thread, runtime, find_cut(thread, room), room)


def find_cut(thread: Thread, room: int) -> int:
    """Return the first entry to keep. It begins a step or is an input, so calls stay with their results."""
    context, start = thread.context, thread.row.context_start
    window = [entry for entry in thread.entries if entry.seq >= start]
    first = next((entry.seq for entry in window if context.size(entry)), start)
    cut, kept = thread.row.last_seq + 1, 0
    for entry in reversed(window):
        kept += context.size(entry)
        if isinstance(entry, Reply | Input):
            newest = cut > thread.row.last_seq
            if entry.seq <= first or kept > (room / 2 if newest else min(room * _TAIL, _MAX_TAIL_CHARS)):
                break
            cut = entry.seq
    return cut


def what_fills(thread: Thread) -> str:
    return (
        f"{thread.context.describe()} Shorten the prompt and instructions, offer fewer tools, or use a larger "
        "window (--context-limit; for Ollama, also OLLAMA_CONTEXT_LENGTH)."
    )


def _room(thread: Thread, window: int) -> int:
    return int(window * FULL / thread.context.density) - thread.context.fixed_chars


async def _offload(thread: Thread, room: int) -> bool:
    """Move what is new and too large to files, so that the model gets a preview rather than a summary of it."""
    context, since = thread.context, max(thread.reply.seq if thread.reply else 0, thread.row.context_start - 1)
    fresh = [entry for entry in thread.entries if entry.seq > since and isinstance(entry, Input | Result)]
    hidden = withheld(thread.entries)
    fresh = [entry for entry in fresh if entry.seq not in hidden]
    if sum(len(context.shown(entry)) for entry in fresh) <= room * _NEWEST:
        return False
    offloads = []
    for entry in fresh:
        path = thread.store.agent.spill(thread.id) / f"{entry.seq}.{entry.kind}.txt"
        share = max(int(room * _NEWEST / len(fresh)), _MIN_PREVIEW_CHARS + len(str(path)))
        if len(shown := context.shown(entry)) > share:
            text = whole_text(entry)
            how = f"cut from {len(text):,} characters; grep it, or read_file a few lines at a time, in {path}"
            preview = _preview(entry, how, min(share, 8000))
            if len(preview) >= len(shown):
                continue  # the frames of many files may exceed the share, and cannot be cut further
            try:
                await asyncio.to_thread(write_private, path, text)
            except OSError as error:
                raise StoreError(f"Cannot save an oversized {entry.kind}: {error}.") from error
            offloads.append(Offload(entry.seq, preview, str(path)))
    if offloads:
        await thread.commit(*offloads)
    return bool(offloads)


def _preview(entry: Input | Result, how: str, limit: int) -> str:
    if not isinstance(entry, Input) or not entry.attachments:
        return excerpt(entry.text, entry.text, how, limit)
    # The user's words come first. The files share what is left.
    words = entry.text if len(entry.text) <= limit else excerpt(entry.text, entry.text, "cut", limit)
    frames = sum(len(framed(attachment, 0)) + 2 for attachment in entry.attachments)
    each = max(limit - len(words) - len(how) - frames - 4, 0) // len(entry.attachments)
    return "\n\n".join([words, *(framed(attachment, each) for attachment in entry.attachments), f"[{how}]"])
