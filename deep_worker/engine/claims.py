"""Catching an answer that reports a change which no call has made."""

from __future__ import annotations

import re

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.log.entries import Input, Notice, Result, Summary

_DONE = (
    "created|written|saved|updated|changed|edited|modified|replaced|fixed|corrected|added|appended|renamed|moved"
    "|deleted|removed|set"
)
_CLAIM = re.compile(
    rf"\b(?:I(?:'ve| have)?|ha(?:s|ve)(?: now)? been|(?:is|are) now)(?: now| successfully)? (?:{_DONE})\b"
    rf"|\bsuccessfully (?:{_DONE})\b|\b(?:{_DONE}) successfully\b|\bnow contains\b",
    re.IGNORECASE,
)
_CHALLENGE = (
    "Your answer reports a change, but no call of yours has made it. If the job needs the change, make it with a tool "
    "now. Otherwise answer again, with only what is true."
)
_WARNING = "Warning: the answer reports a change, but no call of the agent's has made it."


async def challenge_claim(thread: Thread, runtime: Runtime) -> bool:
    """Send an unfounded answer back to the model, once in a turn. Returns True if the turn must go on."""
    if not thread.reply or not _CLAIM.search(thread.reply.text):
        return False
    changing = {tool.name: tool for tool in runtime.tools.values() if not tool.read_only}
    changed, challenged = bool(thread.latest(Summary)), False  # what a summary has replaced may have changed files
    for entry in thread.entries:
        if isinstance(entry, Input):
            challenged = _CHALLENGE in entry.text or (challenged and not entry.starts_turn)
        elif isinstance(entry, Result) and (tool := changing.get(entry.name)):
            # A command that fails may still have changed something, while a file tool that fails has not.
            ran = entry.status != "denied" and (entry.status != "error" or tool.rule_kind != "path")
            changed = changed or ran
    if not changed:
        await thread.commit(Notice(_WARNING) if challenged else note(_CHALLENGE))
    return not changed and not challenged
