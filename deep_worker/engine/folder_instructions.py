"""Instructions that hold for part of a workspace. Each joins the end of the log once, so the prompt cache holds."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.log.entries import Entry, Input, Notice, Result, Summary
from deep_worker.safety.secrets import mask

HEAD = "[deep-worker] Instructions from "
_TAIL = ", for the files that you have touched:"
_WORD = re.compile(r"""[^\s'"`;&|<>()=\0]+""")
_MAX_WORDS = 40


async def add_folder_instructions(thread: Thread, runtime: Runtime) -> None:
    """This goes by the log alone, so a crash neither loses nor repeats one."""
    if not (runtime.instructions_for and (paths := _touched(thread, runtime))):
        return
    found, warnings = await asyncio.to_thread(runtime.instructions_for, paths)
    if not (found or warnings):
        return
    known, said = told(thread), {entry.text for entry in thread.entries if isinstance(entry, Notice)}
    notes = (note(f"Instructions from {_one_line(path)}{_TAIL}\n{text}") for path, text in found)
    await thread.commit(
        *(each for each in notes if _source(mask(each.text)) not in known),
        *(Notice(text) for warning in warnings if (text := mask(f"Warning: {warning}")) not in said),
    )


def told(thread: Thread) -> dict[str, str]:
    """Return each note that the model has, by its file."""
    return {_source(text): text for text in _notes(thread.latest(Summary), thread.entries)}


def carried(previous: Summary | None, evicted: Sequence[Entry], limit: int) -> list[str]:
    """Return the notes that outlive a summary. Past the limit, the older ones only name their file."""
    kept = []
    for text in reversed(_notes(previous, evicted)):
        kept.append(text if len(text) <= limit else f"{HEAD}{_source(text)}{_TAIL}\nRead it again when you work there.")
        limit -= len(kept[-1])
    return kept[::-1]


def _notes(summary: Summary | None, entries: Sequence[Entry]) -> list[str]:
    ours = (entry.text for entry in entries if isinstance(entry, Input) and entry.source == "system")
    return [*(summary.instructions if summary else ()), *(text for text in ours if text.startswith(HEAD))]


def _source(text: str) -> str:
    return text.partition("\n")[0].removeprefix(HEAD).removesuffix(_TAIL)


def _one_line(path: str) -> str:
    return path if path.isprintable() else ascii(path)


def _touched(thread: Thread, runtime: Runtime) -> list[str]:
    """Return what may be paths in the latest step's calls, and the files attached since."""
    paths: list[object] = []
    calls = thread.reply.calls if thread.reply else []
    for entry in reversed(thread.entries):
        if entry is thread.reply:
            break
        if isinstance(entry, Input):
            paths += [each.read["path"] for each in entry.attachments if each.read]
        elif isinstance(entry, Result) and entry.status in ("ok", "error") and entry.index < len(calls):
            call = calls[entry.index]
            kind = tool.rule_kind if (tool := runtime.tools.get(call.name)) else None
            if kind == "path":
                paths += [call.arguments.get("file_path"), call.arguments.get("path")]
            elif kind == "command":
                paths += _WORD.findall(str(call.arguments.get("command"))[:4000])[:_MAX_WORDS]
    return [path for path in paths if isinstance(path, str) and "\0" not in path]
