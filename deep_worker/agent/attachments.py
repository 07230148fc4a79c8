"""Reading the files that a user attaches to a message. Whatever cannot be attached refuses the whole message."""

from __future__ import annotations

import os
import stat
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.log.effects import FileRead
from deep_worker.log.known_files import END, START
from deep_worker.log.parts import Attachment
from deep_worker.safety.claude_settings import ClaudeSettings
from deep_worker.safety.path_rules import File
from deep_worker.safety.paths import Linked, Workspace
from deep_worker.safety.policy import Action
from deep_worker.safety.secret_files import holds_secrets
from deep_worker.tools.base import ToolError
from deep_worker.tools.files.images import MAX_SOURCE_BYTES
from deep_worker.tools.files.opening import SNIFF
from deep_worker.tools.files.pdf import is_pdf, pdf_text
from deep_worker.tools.files.read import IMAGE_START, READ_FILE, as_image, open_regular
from deep_worker.tools.files.versions import digest, logged_path
from deep_worker.tools.limits import Deadline, in_thread

MAX_FILES = 20
MAX_TEXT = 1_000_000  # bytes of a text file, or characters of a PDF's text
MAX_TOTAL = 20_000_000  # characters as stored; a larger request is refused by some providers
_SECONDS = 30
_PUNCTUATION = ".,;:!?)]'\"…。，"
_NAME_IT = "Name it in the message without attaching it, and the agent will use its tools on it."


@dataclass(slots=True, frozen=True)
class Wanted:
    paths: Sequence[str] = ()  # each must be a file
    mentions: Sequence[str] = ()  # the @words that the user typed; one that names no file is only text
    folder: str = ""  # where relative names start. Mentions are then also looked for in the workspace
    contents: Sequence[Sequence[str]] = ()  # from an editor: a name, the file that it is from or "", and base64

    def __bool__(self) -> bool:
        return bool(self.paths or self.mentions or self.contents)


async def read_attachments(
    wanted: Wanted, settings: Settings, thread_id: str, state: Path, tree: Linked | None = None
) -> list[Attachment]:
    home = settings.env.get("HOME")
    root = Path(tree.in_worktree(tree.dir) if tree else settings.workspace(thread_id))
    workspace = Workspace(root, state, user_home=Path(home) if home else None, worktree=tree)
    return await in_thread(lambda deadline: _read_all(wanted, settings, workspace, deadline), _SECONDS, thread_id)


def _read_all(wanted: Wanted, settings: Settings, workspace: Workspace, deadline: Deadline) -> list[Attachment]:
    named = [(_absolute(path, wanted.folder, workspace), False) for path in wanted.paths]
    named += [(path, True) for path in mentioned(wanted, workspace)]
    if not (named or wanted.contents):
        return []
    ClaudeSettings(settings, workspace.root).add_to(settings, [READ_FILE])
    attached: dict[str, Attachment] = {}
    for path, is_mention in named:
        file = File(workspace, path)
        real = file.real()
        name = workspace.show(real)
        try:
            check_readable(file, settings)
            if real in attached:
                continue
            if len(attached) == MAX_FILES:
                raise Refused(f"A message takes at most {MAX_FILES} files. Send the rest in another.")
            # An @word may come with pasted text, so it is not enough to give a secret away.
            if is_mention and (workspace.in_state(real) or holds_secrets(real, os.path.normpath(path))):
                raise Refused("Such a file usually holds secrets. If the model should see it, use run --attach.")
            attached[real] = _read(Path(real), name, deadline)
        except (Refused, ToolError) as error:
            raise Refused(f"Cannot attach {name}, so nothing was sent. {error}") from None
        except OSError as error:
            raise Refused(f"Cannot attach {name}, so nothing was sent. {error.strerror}. Check the path.") from None
    for number, (name, path, data) in enumerate(wanted.contents):
        name = name.replace(path, workspace.show(path), 1) if path else name
        try:
            if len(attached) == MAX_FILES:
                raise Refused(f"A message takes at most {MAX_FILES} files. Send the rest in another.")
            if path:
                check_readable(File(workspace, path), settings)
            # An editor's text may be unsaved, or a part, so it does not count as having read the file.
            attached[str(number)] = _parse(BytesIO(_decoded(data)), Path(name), name, deadline, is_file=False)
        except (Refused, ToolError) as error:
            raise Refused(f"Cannot attach {name}, so nothing was sent. {error}") from None
    if sum(len(each.image.base64 if each.image else each.text) for each in attached.values()) > MAX_TOTAL:
        raise Refused(f"The attachments take over {MAX_TOTAL // 10**6} MB together, so nothing was sent. Attach fewer.")
    return list(attached.values())


def _absolute(name: str, folder: str, workspace: Workspace) -> str:
    return workspace.absolute(name if name.startswith("~/") else os.path.join(folder, name))


def mentioned(wanted: Wanted, workspace: Workspace) -> Iterator[str]:
    own = [workspace.worktree.in_worktree(wanted.folder)] if workspace.worktree else []
    for word in wanted.mentions:
        names = (word, word.rstrip(_PUNCTUATION), word.removesuffix("'s"))
        paths = (_absolute(name, folder, workspace) for name in names for folder in (*own, wanted.folder, ""))
        if path := next(filter(os.path.isfile, paths), None):
            yield path


def check_readable(file: File, settings: Settings) -> None:
    """Only a deny rule refuses. Where a rule would ask, the user has answered by naming the file."""
    for rule in Action(READ_FILE.name, aliases=READ_FILE.aliases).limits(settings.deny):
        if not rule.pattern or file.matches(rule.pattern, limiting=True):
            raise Refused(f"The deny rule {rule.text} covers it. Leave the file out, or remove the rule.")


def _read(path: Path, name: str, deadline: Deadline) -> Attachment:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise Refused("It is a folder. Attach the files in it one by one.")
    if not stat.S_ISREG(mode):
        raise Refused("It is a pipe, socket or device. Save its content as a file first.")
    with open_regular(path, name) as file:
        return _parse(file, path, name, deadline)


def _decoded(data: str) -> bytes:
    try:
        return b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise Refused("Its content is not base64. Attach it again.") from None


def _parse(file: BinaryIO, path: Path, name: str, deadline: Deadline, is_file: bool = True) -> Attachment:
    start = file.read(SNIFF)
    file.seek(0)
    if kind := IMAGE_START.match(start):
        image = as_image(file.read(MAX_SOURCE_BYTES + 1), f"image/{kind.lastgroup}", name).images[0]
        return Attachment(name, image=image)
    if is_pdf(start, path):
        text = pdf_text(file, name, 1, MAX_TEXT, deadline)
        if len(text) >= MAX_TEXT:
            raise Refused(f"Its text is over {MAX_TEXT:,} characters. {_NAME_IT}")
        return Attachment(name, text)
    data = file.read(MAX_TEXT + 1)
    if b"\0" in data and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Refused(f"It is binary, and neither a PDF nor a PNG, JPEG, GIF or WebP image. {_NAME_IT}")
    if len(data) > MAX_TEXT:
        raise Refused(f"It is over the {MAX_TEXT:,} bytes allowed for text. {_NAME_IT}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        raise Refused("It is not UTF-8 text. Save it as UTF-8, or convert it with iconv.") from None
    if not is_file:
        return Attachment(name, text)
    return Attachment(name, text, read=FileRead(path=logged_path(path), digest=digest(data), start=START, stop=END))
