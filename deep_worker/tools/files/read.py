"""read_file: text by numbered lines, and images."""

from __future__ import annotations

import base64
import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from deep_worker.log.effects import FileRead, Place
from deep_worker.log.known_files import END
from deep_worker.log.parts import Image
from deep_worker.log.text import clean_text
from deep_worker.safety.cached import cached_start
from deep_worker.safety.policy import Action
from deep_worker.safety.secrets import cut_outside_keys, known_keys
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.files.images import MAX_SOURCE_BYTES, fit_image
from deep_worker.tools.files.likely import existing
from deep_worker.tools.files.notebook import is_notebook, notebook_text
from deep_worker.tools.files.opening import SNIFF, read_up_to
from deep_worker.tools.files.opening import open_regular as open_regular
from deep_worker.tools.files.outside import Reading
from deep_worker.tools.files.pdf import is_pdf, pdf_text
from deep_worker.tools.files.text import MAX_FILE_BYTES, not_utf8
from deep_worker.tools.files.versions import digest, logged_path
from deep_worker.tools.limits import Deadline, OutOfTime, in_thread
from deep_worker.tools.typed import TypedTool

_CHUNK = 1 << 20
_MAX_COUNTED = 100_000_000  # bytes of a file whose lines are counted
_SMALL_BYTES = 16_384  # the event loop numbers the lines of a file up to this size itself
_NOTE_CHARS = 90
_NOT_UTF8 = f"\n[{not_utf8('This file')}. Each \ufffd stands for a byte that cannot be shown.]"
IMAGE_START = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


class ReadArguments(Reading):
    file_path: str = Field(min_length=1)
    offset: int = Field(1, ge=0, description="First line")
    limit: int | None = Field(None, ge=1, description="How many lines")
    # A result names these two when they are needed.
    column: SkipJsonSchema[int] = Field(1, ge=1)
    raw: SkipJsonSchema[bool] = False


def require_text(start: bytes, shown: str) -> None:
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ToolError(f"{shown} is UTF-16 or UTF-32 text. Convert it to UTF-8 first, as with iconv.")
    if b"\0" in start[:SNIFF]:
        raise ToolError(f"{shown} is a binary file. Use execute with a program that knows its format.")


def _read(arguments: ReadArguments, context: CallContext, deadline: Deadline) -> Output:
    path = existing(arguments.file_path, context)
    shown, space = context.workspace.show(path), context.settings.max_result - _NOTE_CHARS
    with open_regular(path, shown) as file:
        start = file.read(SNIFF)
        if kind := IMAGE_START.match(start):
            return as_image(start + file.read(MAX_SOURCE_BYTES), f"image/{kind.lastgroup}", shown)
        file.seek(0)
        if is_pdf(start, path):
            text = pdf_text(file, shown, arguments.offset, arguments.column + space, deadline)
            return Output(_lines(io.StringIO(text), arguments, space, deadline)[0])
        if is_notebook(path) and not arguments.raw:
            # This leaves out metadata and images, so it does not count as having seen the file.
            if cells := notebook_text(file.read(_MAX_COUNTED)):
                return _text(io.BytesIO(cells.encode()), arguments, space, deadline)[0]
            file.seek(0)
        if not context.workspace.in_state(path):  # a command's saved output may hold any byte
            require_text(start, shown)
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES or not context.workspace.allows(path, write=True):
            return _text(file, arguments, space, deadline)[0]
        data = read_up_to(file, MAX_FILE_BYTES + 1)  # read once, so that the digest is that of the text shown
    return _seen(path, data, arguments, context, deadline)


def _read_at_once(arguments: ReadArguments, context: CallContext, deadline: Deadline) -> Output:
    """Read a small text file of the workspace from the kernel's cache. Raises BlockingIOError for any other file."""
    path = context.workspace.resolve(arguments.file_path)
    data = cached_start(path, _SMALL_BYTES + 1, context.workspace.state)
    if len(data) > _SMALL_BYTES or IMAGE_START.match(data) or is_pdf(data[:SNIFF], path) or is_notebook(path):
        raise BlockingIOError
    if context.workspace.in_state(path) or not context.workspace.allows(path, write=True):
        raise BlockingIOError
    require_text(data, context.workspace.show(path))
    return _seen(path, data, arguments, context, deadline)


def _seen(path: Path, data: bytes, arguments: ReadArguments, context: CallContext, deadline: Deadline) -> Output:
    """Show the text of a file that the tools may change, and note which version the model has seen."""
    output, stop = _text(io.BytesIO(data), arguments, context.settings.max_result - _NOTE_CHARS, deadline)
    first = [max(arguments.offset, 1), arguments.column]
    output.effects.file_read = FileRead(path=logged_path(path), digest=digest(data), start=first, stop=stop)
    return output


def _text(file: BinaryIO, arguments: ReadArguments, space: int, deadline: Deadline) -> tuple[Output, Place]:
    total, breaks = _count_lines(file, deadline)
    decoded = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="\n")
    text, stop = _lines(decoded, arguments, space, deadline, total)
    if clean_text(text) == text:
        return Output(text, line_breaks=breaks), stop
    decoded.seek(0)  # again, with room for the note
    text, stop = _lines(decoded, arguments, max(space - len(_NOT_UTF8), space // 2), deadline, total)
    return Output(clean_text(text) + _NOT_UTF8, line_breaks=breaks), stop


def _count_lines(file: BinaryIO, deadline: Deadline) -> tuple[int | None, int | None]:
    """Return the number of lines, and that of line breaks."""
    try:
        size = file.seek(0, os.SEEK_END)
    except OSError:  # as in /proc
        return None, None
    count, last = 0, b"\n"
    file.seek(0)
    if not 0 < size <= _MAX_COUNTED:
        return None, None
    while chunk := file.read(_CHUNK):
        deadline.check()
        count, last = count + chunk.count(b"\n"), chunk[-1:]
    file.seek(0)
    return count + (last != b"\n"), count


def _skip(file: TextIO, arguments: ReadArguments, deadline: Deadline) -> int:
    """Move to the first character wanted, and return its line."""
    number, open_line = 1, False
    while number < arguments.offset and (piece := file.readline(_CHUNK)):
        deadline.check()
        open_line = not piece.endswith("\n")
        number += not open_line
    left = arguments.column - 1
    while left and number >= arguments.offset:
        deadline.check()
        piece = file.readline(min(left, _CHUNK))
        if not piece or piece.endswith("\n"):
            raise ToolError(f"Line {number} ends before column {arguments.column}.")
        left -= len(piece)
    return number + open_line


def _lines(
    file: TextIO, arguments: ReadArguments, space: int, deadline: Deadline, total: int | None = None
) -> tuple[str, Place]:
    """Return the numbered lines, and the place where they stop."""
    number = _skip(file, arguments, deadline)
    shown: list[str] = []
    longest_key = max(map(len, known_keys()), default=0)
    size = f": the file has {total} lines" if total else ""
    while line := file.readline(max(space, 0) + 2 + longest_key):
        label = f"{number}\t"
        row = label + (line[:-1].removesuffix("\r") if line.endswith("\n") else line)
        if shown and (len(row) > space or len(shown) == arguments.limit):
            return "\n".join([*shown, f"[More follows{size}. Continue with offset={number}.]"]), [number, 1]
        if len(row) > space:
            end = cut_outside_keys(row, space)
            column = arguments.column + end - len(label)
            note = f"[The line goes on. Continue with offset={number}, column={column}.]"
            return f"{row[:end]}\n{note}", [number, column]
        shown.append(row)
        space -= len(row) + 1
        number += 1
    if not shown and number > 1:
        raise ToolError(f"offset={arguments.offset} is past the end: the last line is {number - 1}.")
    return "\n".join(shown) or "(empty file)", END


def as_image(data: bytes, media_type: str, shown: str) -> Output:
    data, media_type, about = fit_image(data, media_type, shown)
    image = Image(media_type, base64.b64encode(data).decode(), shown)
    return Output(f"{shown}: {media_type}, {about}", images=[image])


async def _run(arguments: ReadArguments, context: CallContext) -> Output:
    context, seconds = arguments.permitted(context), context.settings.command_timeout
    try:
        with suppress(BlockingIOError):
            return _read_at_once(arguments, context, Deadline(seconds))
        return await in_thread(lambda deadline: _read(arguments, context, deadline), seconds, context.owner)
    except OutOfTime:
        raise ToolError("Reaching that offset took too long. Use execute with tail or sed.") from None


READ_FILE = TypedTool(
    "read_file",
    "Read a text file, PDF, notebook or image. The line numbers are not part of the file.",
    ReadArguments,
    _run,
    lambda given, context: given.judged(Action("read_file", given.file_path, aliases=("Read",)), context),
    ReadArguments.preview,
    brief=True,
    short_calls=True,
    read_only=True,
    rule_kind="path",
    aliases=("Read",),
)
