"""write_file and edit_file."""

from __future__ import annotations

import asyncio
import os
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from deep_worker.config.paths import make_private_dir, sync_dir
from deep_worker.log.entries import clean_text
from deep_worker.safety.path_rules import File
from deep_worker.safety.policy import Action
from deep_worker.safety.secrets import MASK, mask
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.files import text
from deep_worker.tools.files.read import READ_FILE, open_regular, require_text
from deep_worker.tools.typed import Arguments, TypedTool

# Two agents that edit one file must not lose each other's change. The hash of a path selects its lock.
_LOCKS = [threading.Lock() for _ in range(64)]


class _FileArguments(Arguments):
    file_path: str = Field(min_length=1, description="Relative to the workspace, or absolute.")


class WriteArguments(_FileArguments):
    content: str = Field(description="The whole text of the file.")


class EditArguments(_FileArguments):
    old_string: str = Field(min_length=1, description="The exact text to replace, without line numbers.")
    new_string: str = Field(description="What takes its place.")
    replace_all: bool = Field(False, description="Replace every occurrence.")


_Either = WriteArguments | EditArguments


def _plan(arguments: _Either, path: Path, context: CallContext) -> tuple[bytes, Output]:
    """Return the new bytes of the file, and the result to give once they are stored."""
    shown = context.workspace.show(path)
    if arguments.file_path.endswith("/"):
        raise ToolError(f"{arguments.file_path} names a folder. Give the path of a file.")
    editing, exists, data = isinstance(arguments, EditArguments), path.exists(), b""
    if exists or editing:
        with open_regular(path, shown) as file:
            data = file.read(text.MAX_FILE_BYTES + 1)
        require_text(data, shown)
        if not os.access(path, os.W_OK):
            raise ToolError(f"{shown} is read-only.")
    if len(data) > text.MAX_FILE_BYTES:
        raise ToolError(f"The file tools change files of up to {text.MAX_FILE_BYTES:,} bytes. Use execute.")
    old = data.decode(errors="surrogateescape")  # bytes that are not UTF-8 survive
    if isinstance(arguments, EditArguments):
        find, put = clean_text(arguments.old_string), clean_text(arguments.new_string)
        new, count = text.replace(old, find, put, arguments.replace_all)
        summary = f"Edited {shown}: {count} replacement{'s' * (count != 1)}."
    else:
        new = text.in_style_of(old, clean_text(arguments.content))
        summary = f"{'Replaced' if exists else 'Created'} {shown}."
    if new.count(MASK) > old.count(MASK) and mask(old) != old:
        raise ToolError(f"{shown} holds a key, which you see as {MASK}. Use edit_file on the text around it.")
    diff = text.diff(old, new, shown, context.settings.max_result)
    return new.encode(errors="surrogateescape"), Output(summary, detail={"diff": diff, "path": shown})


def _store(path: Path, data: bytes, private: bool) -> None:
    """Replace the file in one step: a reader, or a crash, finds either the old bytes or the new."""
    if private:
        make_private_dir(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    mode = 0o600 if before or private else 0o666
    temporary = path.with_name(f".deep-worker-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            if before:
                with suppress(PermissionError):  # only root may give a file away
                    os.fchown(file.fileno(), -1, before.st_gid)
                    os.fchown(file.fileno(), before.st_uid, -1)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            os.fsync(file.fileno())
        os.replace(temporary, path)
        sync_dir(path.parent)
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def _apply(arguments: _Either, context: CallContext) -> Output:
    path = context.workspace.resolve(arguments.file_path, write=True)
    with _LOCKS[hash(path) % len(_LOCKS)]:
        data, output = _plan(arguments, path, context)
        _store(path, data, context.workspace.in_state(path))
    return output


def _action(arguments: _Either, context: CallContext) -> Action:
    workspace, editing = context.workspace, isinstance(arguments, EditArguments)
    return Action(
        "edit_file" if editing else "write_file",
        workspace.show(workspace.resolve(arguments.file_path, write=True)),
        workspace.why_write_asks(arguments.file_path),
        file=File(workspace, arguments.file_path),
        related=[WRITE_FILE, READ_FILE] if editing else [EDIT_FILE],
    )


async def _preview(arguments: _Either, context: CallContext) -> str:
    path = context.workspace.resolve(arguments.file_path, write=True)
    _, output = await asyncio.to_thread(_plan, arguments, path, context)
    return str(output.detail["diff"])


def _tool(name: str, description: str, arguments: type[_Either], *aliases: str) -> TypedTool[Any]:
    async def run(given: _Either, context: CallContext) -> Output:
        return await asyncio.to_thread(_apply, given, context)

    return TypedTool(name, description, arguments, run, _action, _preview, rule_kind="path", aliases=aliases)


WRITE_FILE: TypedTool[WriteArguments] = _tool(
    "write_file",
    "Create a text file, with any missing folders, or replace one whole. To change part of a file, use edit_file.",
    WriteArguments,
    "Write",
)
EDIT_FILE: TypedTool[EditArguments] = _tool(
    "edit_file",
    "Replace text in a file. Read the file first: old_string must match exactly, indentation included, "
    "and occur once unless replace_all is set. Write line ends as \\n; the file keeps its own.",
    EditArguments,
    "Edit",
    "MultiEdit",
)
