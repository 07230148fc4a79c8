"""Catching an answer that the thread's calls do not bear out."""

from __future__ import annotations

import re

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Input, Reply, Result, Summary

_DONE = (
    "created|written|saved|updated|changed|edited|modified|replaced|fixed|corrected|added|appended|renamed|moved"
    "|deleted|removed|set"
)
_CLAIM = re.compile(
    rf"\b(?:I(?:['’]ve| have)?|ha(?:s|ve)(?: now)? been|(?:is|are) now)(?: now| successfully)? (?:{_DONE})\b"
    rf"|\bsuccessfully (?:{_DONE})\b|\b(?:{_DONE}) successfully\b|\bnow contains\b",
    re.IGNORECASE,
)


def claims_unmade_change(thread: Thread, runtime: Runtime) -> bool:
    """Say whether the latest reply reports a change, although no call of the thread can have made one."""
    if not thread.reply or not _CLAIM.search(thread.reply.text) or thread.latest(Summary):
        return False  # what a summary has replaced may have changed files
    changing = {tool.name: tool for tool in runtime.tools.values() if not tool.read_only}
    for entry in thread.entries:
        if isinstance(entry, Result) and (tool := changing.get(entry.name)):
            # A command that fails may still have changed something, while a file tool that fails has not.
            failed = entry.status == "denied" or (entry.status == "error" and tool.rule_kind == "path")
            if not failed:
                return False
    return True


def unchecked_repair(thread: Thread) -> str:
    """Return the turn's latest command if it failed, and a file has been edited since."""
    reply, failed, edited = None, "", False
    for entry in thread.entries:
        if isinstance(entry, Input) and entry.starts_turn:
            failed = ""
        elif isinstance(entry, Reply):
            reply = entry
        elif isinstance(entry, Result) and reply and entry.name == "execute" and "exit_code" in entry.detail:
            command = str(reply.calls[entry.index].arguments.get("command"))
            failed, edited = command if entry.status == "error" else "", False
        elif isinstance(entry, Result) and entry.effects.file_written:
            edited = True
    return failed if edited else ""
