"""A version is what one path holds at one time. None stands for a path that holds nothing."""

from __future__ import annotations

import os
import stat
from typing import NamedTuple

MAX_FILE_BYTES = 50_000_000  # the content of a larger file is not saved
_UNSAVED = "!"
CARRIED = f"{_UNSAVED}from:"  # see `carried`


class Version(NamedTuple):
    mode: int  # the type and the permissions, as in `st_mode`
    oid: str = ""  # the git blob of a file's bytes or of a link's target

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_saved(self) -> bool:
        return not self.oid.startswith(_UNSAVED)

    def __str__(self) -> str:
        return f"{self.mode:o} {self.oid}"


class Change(NamedTuple):
    path: bytes  # absolute
    old: Version | None
    new: Version | None
    doubt: str = ""  # why it may be someone else's, if it may

    @property
    def is_of_folder(self) -> bool:
        return all(version is None or version.is_folder for version in (self.old, self.new))

    @property
    def is_carried(self) -> bool:
        return bool(self.new and self.new.oid.startswith(CARRIED))

    @property
    def status(self) -> str:
        old, new = (version and not version.is_folder for version in (self.old, self.new))
        return "modified" if old and new else "added" if new else "deleted"


def dump(version: Version | None) -> str | None:
    return str(version) if version else None


def parse(text: str | None) -> Version | None:
    mode, _, oid = (text or "").partition(" ")
    return Version(int(mode, 8), oid) if mode else None


def unsaved(found: os.stat_result) -> Version:
    """A file that is too large or cannot be read is known only by its size and time."""
    return Version(found.st_mode, f"{_UNSAVED}{found.st_size}:{found.st_mtime_ns}")


def content(path: bytes, found: os.stat_result) -> bytes | None:
    """Return the bytes of a file or the target of a link, or None if they cannot be saved."""
    try:
        if stat.S_ISLNK(found.st_mode):
            return os.readlink(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_FILE_BYTES:
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            return file.readall()
    except OSError:
        return None


def is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def folders_between(root: bytes, path: bytes) -> list[bytes]:
    """List the folders that lead from `root` to `path`, outermost first and without either."""
    folders = []
    while len(path := os.path.dirname(path)) > len(root):
        folders.append(path)
    return folders[::-1]


def shown(path: bytes, root: bytes) -> str:
    return os.path.relpath(path, root).decode(errors="replace")
