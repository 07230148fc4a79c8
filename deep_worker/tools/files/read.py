"""read_file: text by numbered lines, and images."""

from __future__ import annotations

import base64
import io
import os
import re
import stat
from pathlib import Path
from typing import BinaryIO, TextIO

from pydantic import Field

from deep_worker.log.effects import FileRead, Place
from deep_worker.log.entries import Image, clean_text
from deep_worker.log.known_files import END
from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.files.pdf import is_pdf, pdf_text
from deep_worker.tools.files.text import MAX_FILE_BYTES, not_utf8
from deep_worker.tools.files.versions import digest, logged_path
from deep_worker.tools.limits import Deadline, OutOfTime, in_thread
from deep_worker.tools.typed import Arguments, TypedTool

MAX_IMAGE_BYTES = 5_000_000
MAX_IMAGE_SIDE = 8000
SNIFF = 8192
_CHUNK = 1 << 20
_NOTE_CHARS = 80
_NOT_UTF8 = f"\n[{not_utf8('This file')}. Each \ufffd stands for a byte that cannot be shown.]"
IMAGE_START = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


class ReadArguments(Arguments):
    file_path: str = Field(min_length=1, description="Relative to the workspace, or absolute.")
    offset: int = Field(1, ge=0, description="The first line to show, from 1.")
    limit: int | None = Field(None, ge=1, description="The most lines to show.")
    column: int = Field(1, ge=1, description="Where to start in the first line. Only for very long lines.")


def open_regular(path: Path | str, shown: str) -> io.BufferedReader:
    """Open a plain file. A FIFO would block for ever, and opening a device can act on it."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{shown} is a folder. List it with ls.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{shown} is a pipe, socket or device, not a regular file.")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW))


def require_text(start: bytes, shown: str) -> None:
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ToolError(f"{shown} is UTF-16 or UTF-32 text. Convert it to UTF-8 first, as with iconv.")
    if b"\0" in start[:SNIFF]:
        raise ToolError(f"{shown} is a binary file. Use execute with a program that knows its format.")


def _read(arguments: ReadArguments, context: CallContext, deadline: Deadline) -> Output:
    path = context.workspace.resolve(arguments.file_path)
    shown, space = context.workspace.show(path), context.settings.max_result - _NOTE_CHARS
    with open_regular(path, shown) as file:
        start = file.read(SNIFF)
        if kind := IMAGE_START.match(start):
            return as_image(start + file.read(MAX_IMAGE_BYTES), f"image/{kind.lastgroup}", shown)
        file.seek(0)
        if is_pdf(start, path):
            text = pdf_text(file, shown, arguments.offset, arguments.column + space, deadline)
            return Output(_lines(io.StringIO(text), arguments, space, deadline)[0])
        if not context.workspace.in_state(path):  # a command's saved output may hold any byte
            require_text(start, shown)
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES or not context.workspace.allows(path, write=True):
            return Output(_text(file, arguments, space, deadline)[0])
        data = file.read(MAX_FILE_BYTES + 1)  # read once, so that the digest is that of the text shown
    text, stop = _text(io.BytesIO(data), arguments, space, deadline)
    output, first = Output(text), [max(arguments.offset, 1), arguments.column]
    output.effects.file_read = FileRead(path=logged_path(path), digest=digest(data), start=first, stop=stop)
    return output


def _text(file: BinaryIO, arguments: ReadArguments, space: int, deadline: Deadline) -> tuple[str, Place]:
    decoded = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="\n")
    text, stop = _lines(decoded, arguments, space, deadline)
    if clean_text(text) == text:
        return text, stop
    decoded.seek(0)  # again, with room for the note
    text, stop = _lines(decoded, arguments, max(space - len(_NOT_UTF8), space // 2), deadline)
    return clean_text(text) + _NOT_UTF8, stop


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


def _lines(file: TextIO, arguments: ReadArguments, space: int, deadline: Deadline) -> tuple[str, Place]:
    """Return the numbered lines, and the place where they stop."""
    number = _skip(file, arguments, deadline)
    shown: list[str] = []
    while line := file.readline(max(space, 0) + 2):
        label = f"{number}\t"
        row = label + (line[:-1].removesuffix("\r") if line.endswith("\n") else line)
        if shown and (len(row) > space or len(shown) == arguments.limit):
            return "\n".join([*shown, f"[More follows. Continue with offset={number}.]"]), [number, 1]
        if len(row) > space:
            column = arguments.column + space - len(label)
            return f"{row[:space]}\n[The line goes on. Continue with offset={number}, column={column}.]", [
                number,
                column,
            ]
        shown.append(row)
        space -= len(row) + 1
        number += 1
    if not shown and number > 1:
        raise ToolError(f"offset={arguments.offset} is past the end: the last line is {number - 1}.")
    return "\n".join(shown) or "(empty file)", END


def as_image(data: bytes, media_type: str, shown: str) -> Output:
    import imagesize  # type: ignore[import-untyped, unused-ignore]

    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{shown} is over the {MAX_IMAGE_BYTES:,} bytes allowed. Read a smaller copy.")
    try:
        width, height = imagesize.get(io.BytesIO(data))
    except ValueError:
        width = height = 0
    if min(width, height) <= 0:
        raise ToolError(f"{shown} starts like {media_type}, but is damaged.")
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ToolError(f"{shown} is {width}x{height}, over {MAX_IMAGE_SIDE} pixels. Read a smaller copy.")
    image = Image(media_type, base64.b64encode(data).decode(), shown)
    return Output(f"{shown}: {media_type}, {width}x{height}", images=[image])


async def _run(arguments: ReadArguments, context: CallContext) -> Output:
    try:
        return await in_thread(lambda deadline: _read(arguments, context, deadline), context.settings.command_timeout)
    except OutOfTime:
        raise ToolError("Reaching that offset took too long. Use execute with tail or sed.") from None


READ_FILE = TypedTool(
    "read_file",
    "Read a text file or a PDF, or look at a PNG, JPEG, GIF or WebP image. Each line comes after its number and a "
    "tab, which are not part of the file. A long file is cut, with a note on how to continue.",
    ReadArguments,
    _run,
    lambda given, context: Action("read_file", given.file_path),
    read_only=True,
    rule_kind="path",
    aliases=("Read",),
)
