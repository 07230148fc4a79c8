"""write_file, edit_file and append_file."""

from __future__ import annotations

import asyncio
import os
import re
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from deep_worker.log.effects import FileWritten
from deep_worker.log.text import clean_text
from deep_worker.pacing import paced
from deep_worker.safety.path_rules import File
from deep_worker.safety.policy import Action
from deep_worker.safety.secrets import MASK, mask
from deep_worker.tools.base import CallContext, Output, Preview, ToolError
from deep_worker.tools.files import text
from deep_worker.tools.files.damage import require_lines_kept, require_syntax_kept
from deep_worker.tools.files.edits import Edit, append, apply, changed_lines
from deep_worker.tools.files.likely import existing, writable
from deep_worker.tools.files.nearest import explain_miss
from deep_worker.tools.files.pdf import is_pdf
from deep_worker.tools.files.read import READ_FILE, require_text
from deep_worker.tools.files.store import load, store
from deep_worker.tools.files.versions import digest, logged_path, require_seen
from deep_worker.tools.typed import Arguments, TypedTool

# Two agents that edit one file must not lose each other's change. The hash of a path selects its lock.
_LOCKS = [threading.Lock() for _ in range(64)]


class _FileArguments(Arguments):
    file_path: str = Field(min_length=1)


class WriteArguments(_FileArguments):
    content: str = Field(description="The whole text")


class AppendArguments(_FileArguments):
    content: str = Field(min_length=1, description="The new lines")


class EditArguments(_FileArguments):
    # `edits` alone is accepted too, but a model that is held to the schema must not be able to give no edit at all.
    model_config = ConfigDict(json_schema_extra={"required": ["file_path", "old_string", "new_string"]})

    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False
    edits: list[Edit] = Field([], max_length=100, description="Further edits")

    def all_edits(self) -> list[Edit]:
        if self.edits and not (self.old_string or self.new_string):
            return self.edits
        if not self.old_string or self.new_string is None:
            raise ToolError(
                "Wrong arguments. Give old_string, the text to replace, and new_string, what takes its place. "
                "To add text at the end, use append_file. To create a file, use write_file."
            )
        first = Edit(old_string=self.old_string, new_string=self.new_string, replace_all=self.replace_all)
        return [first, *(edit for edit in self.edits if edit != first)]


_Either = WriteArguments | EditArguments | AppendArguments


@dataclass(slots=True)
class _Change:
    path: Path
    shown: str
    old: bytes | None  # None if there is no file yet
    new: bytes
    output: Output  # the result to give once it is stored

    @property
    def basis(self) -> str:
        before = "none" if self.old is None else digest(self.old)
        return digest(os.fsencode(f"{before} {digest(self.new)} {self.path}"))


def _require_file(arguments: _Either, context: CallContext) -> None:
    if arguments.file_path.endswith("/"):
        raise ToolError(f"{arguments.file_path} names a folder. Give the path of a file.")
    if isinstance(arguments, EditArguments):
        existing(arguments.file_path, context, otherwise="To create a new file, use write_file.")


def _plan(arguments: _Either, path: Path, context: CallContext) -> _Change:
    shown, known = context.workspace.show(path), context.known_files
    data = _load(path, shown, context) if isinstance(arguments, EditArguments) or path.exists() else None
    old = (data or b"").decode(errors="surrogateescape")  # bytes that are not UTF-8 survive
    if known and clean_text(old) != old:
        _require_lossless(arguments, old, shown)
    edited: str | None  # the version that it changes in part
    if isinstance(arguments, EditArguments):
        new, count = apply(old, arguments.all_edits(), loosely=context.small_model)
        summary, edited = f"Edited {shown}: {count} replacement{'s' * (count != 1)}.", digest(data or b"")
    elif isinstance(arguments, AppendArguments):
        new = append(old, clean_text(arguments.content))
        summary, edited = (f"Created {shown}.", None) if data is None else (f"Added to {shown}.", digest(data))
    else:
        new = text.in_style_of(old, clean_text(arguments.content))
        summary, edited = f"{'Created' if data is None else 'Replaced'} {shown}.", None
    if new.count(MASK) > old.count(MASK) and mask(old) != old:
        raise ToolError(f"{shown} holds a key, which you see as {MASK}. Use edit_file on the text around it.")
    if context.small_model:
        if not edited:
            require_lines_kept(old, new, shown)
        require_syntax_kept(old, new, shown)
    if known and data and not edited:
        require_seen(known, path, data, shown)
    stored = new.encode(errors="surrogateescape")
    output = Output(summary, detail={"diff": text.diff(old, new, shown, context.settings.max_result), "path": shown})
    if edited and (lines := changed_lines(output.detail["diff"])):
        output.text += f" It now reads:\n{lines}"
    output.effects.file_written = FileWritten(path=logged_path(path), digest=digest(stored), edited=edited)
    output.versions = data, stored
    if path == context.workspace.memory:
        output.effects.memory_diff = output.detail["diff"]
    return _Change(path, shown, data, stored, output)


def _load(path: Path, shown: str, context: CallContext) -> bytes:
    data = load(path, shown)
    require_text(data, shown)
    if not os.access(path, os.W_OK):
        raise ToolError(f"{shown} is read-only.")
    if not context.known_files:  # the caller is a program, not a model
        return data
    if is_pdf(data, path):
        raise ToolError(f"{shown} is a PDF, which the file tools cannot change. Change its source, or use execute.")
    # Replacing it would part it from its other names, and writing in place could change a package cache or a backup.
    if (links := path.stat().st_nlink) > 1:
        raise ToolError(
            f"Nothing was written: {shown} is one file with {links} names (hard links), maybe outside the workspace. "
            "Use execute, either to write it in place, which changes them all, or to replace this name with a copy."
        )
    return data


def _require_lossless(arguments: _Either, old: str, shown: str) -> None:
    """In a file of unknown encoding, only ASCII is sure to mean the same to the model and to the file's readers."""

    def is_safe(edit: Edit) -> bool:
        # In Shift JIS, GBK and Big5, the second byte of a character can look like ASCII.
        may_split = edit.old_string >= "0" and re.search(rf"[^\x00-\x7f]{re.escape(edit.old_string)}", old)
        return (edit.old_string + edit.new_string).isascii() and not may_split

    if isinstance(arguments, EditArguments) and all(map(is_safe, arguments.all_edits())):
        return
    if isinstance(arguments, AppendArguments) and arguments.content.isascii():
        return
    raise ToolError(
        f"Nothing was written: {text.not_utf8(shown)}, so this change could damage its letters. edit_file can change "
        "whole words of ASCII in it. For more, use execute with a program that keeps its encoding, or convert it if "
        "the user agrees, as with iconv -f WINDOWS-1252 -t UTF-8."
    )


def _apply(arguments: _Either, context: CallContext, storing: threading.Lock) -> Output:
    """`storing` is held while the file changes, and for good once the call is cancelled."""
    path = writable(arguments.file_path, context)
    # Looking for what a wrong path or text meant gives way to other work, so it must not hold the lock.
    _require_file(arguments, context)
    try:
        with _LOCKS[hash(path) % len(_LOCKS)]:
            change = _plan(arguments, path, context)
            if context.approved and context.approved != change.basis:
                cause = f"{change.shown} changed after the user approved"
                raise ToolError(f"Nothing was written: {cause}. Repeat the call.")
            if not storing.acquire(blocking=False):
                raise ToolError("Nothing was written: the call was interrupted.")
            try:
                store(path, change.shown, change.old, change.new, context.workspace.in_state(path))
            finally:
                storing.release()
    except text.NoMatch as miss:
        raise ToolError(str(miss).removesuffix(miss.REMEDY) + explain_miss(miss.text, miss.old)) from None
    return change.output


def _action(arguments: _Either, context: CallContext) -> Action:
    workspace, editing = context.workspace, isinstance(arguments, EditArguments)
    return Action(
        "edit_file" if editing else "write_file",
        workspace.show(writable(arguments.file_path, context)),
        workspace.why_write_asks(arguments.file_path),
        file=File(workspace, arguments.file_path),
        related=[WRITE_FILE, READ_FILE] if editing else [EDIT_FILE],
    )


async def _preview(arguments: _Either, context: CallContext) -> Preview:
    path = context.workspace.resolve(arguments.file_path, write=True)

    def preview() -> Preview:
        _require_file(arguments, context)
        change = _plan(arguments, path, context)
        return Preview(change.output.detail["diff"], change.basis)

    return await paced(preview, context.owner)


def _tool(name: str, description: str, arguments: type[_Either], *aliases: str) -> TypedTool[Any]:
    async def run(given: _Either, context: CallContext) -> Output:
        storing = threading.Lock()
        try:
            return await paced(lambda: _apply(given, context, storing), context.owner)
        except asyncio.CancelledError:  # its thread goes on, and a write after the call's last snapshot would be missed
            await asyncio.to_thread(storing.acquire)
            raise

    return TypedTool(
        name, description, arguments, run, _action, _preview, rule_kind="path", aliases=aliases, brief=True
    )


WRITE_FILE: TypedTool[WriteArguments] = _tool(
    "write_file",
    "Create a file, or replace one that you have read.",
    WriteArguments,
    "Write",
)
EDIT_FILE: TypedTool[EditArguments] = _tool(
    "edit_file",
    "Replace old_string, copied exactly from the file, with new_string.",
    EditArguments,
    "Edit",
    "MultiEdit",
)


async def _judge_append(arguments: AppendArguments, context: CallContext) -> Action:
    """It is judged as an edit, so the rules for edits allow it and bind it. Rules that name it bind it too."""
    edit = await EDIT_FILE.action(EditArguments(file_path=arguments.file_path, edits=[]), context)
    return replace(edit, parts=[replace(edit, tool=APPEND_FILE.name, asks="", aliases=(), related=())])


APPEND_FILE: TypedTool[AppendArguments] = replace(
    _tool("append_file", "Add lines to the end of a file.", AppendArguments), on_action=_judge_append, priority=10
)
