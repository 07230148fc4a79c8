"""Instructions that hold for part of a workspace. Each joins the end of the log once, so the prompt cache holds."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from itertools import takewhile

from deep_worker.engine.approvals import judge
from deep_worker.engine.hooks import Ruling, ToolCall
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.log.entries import Entry, Input, Notice, Result, Summary
from deep_worker.log.state import Step
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import Output

HEAD = "[deep-worker] Instructions from "
_TAIL = ", for the files that you have touched:"
_WORD = re.compile(r"""[^\s'"`;&|<>()=\0]+""")
_MAX_WORDS = 40
_MAX_PATH = 4096
_QUICK_CHARS = 1000  # of paths; more are looked at off the event loop
_HELD = "awaits_instructions"  # in the detail of a write that was held back: its path


async def add_folder_instructions(thread: Thread, runtime: Runtime) -> None:
    """This goes by the log alone, so a crash neither loses nor repeats one."""
    paths, held = _touched(thread, runtime), _held(thread)
    if not (runtime.instructions_for and (paths or held) and _worth_a_look(runtime, [*paths, *held])):
        return
    found, warnings = await asyncio.to_thread(runtime.instructions_for, paths, held)
    if not (found or warnings):
        return
    said = {entry.text for entry in thread.entries if isinstance(entry, Notice)}
    await thread.commit(
        *_untold(thread, found),
        *(Notice(text) for warning in warnings if (text := mask(f"Warning: {warning}")) not in said),
    )


async def hold_back(thread: Thread, runtime: Runtime, step: Step, call: ToolCall, ruling: Ruling) -> Output | None:
    """Stop a write whose instructions the model has not seen, and the step's later changes, which may rely on it."""
    if call.tool.read_only or call.context.settings.plan:
        return None
    path = getattr(call.arguments, "file_path", None) if call.tool.rule_kind == "path" else None
    if path and await _brings_instructions(thread, runtime, path):
        text = "Not written yet, because this file has instructions that you have not seen. They follow. "
        output = Output(f"{text}Make the call again, changed as they require.", "error", detail={_HELD: path})
    elif any(_HELD in result.detail for result in step.results.values()):
        output = Output("Not run, because a write before it was held back. Make this call again after it.", "error")
    else:
        return None
    verdict = (await judge(call)).verdict
    nobody_approves = verdict == "ask" and call.context.settings.unattended and ruling.permission != "allow"
    return None if verdict == "deny" or nobody_approves else output  # a denied call brings no instructions


async def _brings_instructions(thread: Thread, runtime: Runtime, path: str) -> bool:
    if not runtime.instructions_for or len(path) > _MAX_PATH or not _worth_a_look(runtime, [path]):
        return False
    try:
        found, _ = await asyncio.to_thread(runtime.instructions_for, [], [path])
    except (OSError, ValueError):  # the tool says what is wrong with the path
        return False
    return bool(found and _untold(thread, found))


def _worth_a_look(runtime: Runtime, paths: list[str]) -> bool:
    """Most paths have no instructions, and a quick look here costs less than a hop to a thread."""
    if sum(map(len, paths)) > _QUICK_CHARS:
        return True
    try:
        return runtime.may_have_instructions(paths)
    except (OSError, ValueError):
        return True


def _untold(thread: Thread, found: Sequence[tuple[str, str]]) -> list[Input]:
    known = told(thread)
    notes = (note(f"Instructions from {_one_line(path)}{_TAIL}\n{text}") for path, text in found)
    return [each for each in notes if _source(mask(each.text)) not in known]


def _held(thread: Thread) -> list[str]:
    """Return the paths of the latest step's writes that were held back."""
    latest = takewhile(lambda entry: entry is not thread.reply, reversed(thread.entries))
    return [entry.detail[_HELD] for entry in latest if isinstance(entry, Result) and _HELD in entry.detail]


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
