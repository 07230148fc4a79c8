"""Read the files of a briefing. Their text goes to the model unasked, so links are checked first."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deep_worker.log.entries import clean_text
from deep_worker.safety.paths import Workspace

MAX_CHARS = 40_000
MAX_ENTRIES = 1000


class Unusable(Exception):
    """Why a file is left out, and the remedy."""


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def in_workspace(path: Path, workspace: Workspace, remedy: str = "Copy the file here instead.") -> Path:
    """The real path of a workspace's file. Anyone may have written a workspace, so its links stay inside it."""
    if not workspace.allows(target := real(path)):
        raise Unusable(f"it leads outside the workspace, or into the state folder. {remedy}")
    return target


class Files:
    """One pass over the files, with at most one warning for each."""

    def __init__(self) -> None:
        self._warnings: dict[Path, str] = {}

    @property
    def warnings(self) -> list[str]:
        return [clean_text(f"{path} {text}") for path, text in self._warnings.items()]

    def warn(self, path: Path, text: str) -> None:
        self._warnings[path] = text

    @contextmanager
    def skipping(self, path: Path) -> Iterator[None]:
        """Turn a failure with this file into its warning."""
        try:
            yield
        except Unusable as error:
            self.warn(path, f"is skipped: {error}")
        except OSError as error:
            self.warn(path, f"is skipped: {error.strerror}. Make it readable, or remove it.")

    def entries(self, folder: Path) -> list[os.DirEntry[str]]:
        """What a folder holds, by name, without hidden entries. A missing folder holds nothing."""
        found: list[os.DirEntry[str]] = []
        if os.path.lexists(folder):
            with self.skipping(folder), os.scandir(folder) as scan:
                found = list(itertools.islice(scan, MAX_ENTRIES + 1))
        if len(found) > MAX_ENTRIES:
            self.warn(folder, f"is skipped: it has over {MAX_ENTRIES:,} entries. Move some out.")
            return []
        return sorted((entry for entry in found if not entry.name.startswith(".")), key=lambda entry: entry.name)

    def read(self, path: Path, target: Path) -> str:
        """The text of `target`, the checked real path of `path`: one character past the limit at most."""
        if not stat.S_ISREG(os.stat(target).st_mode):
            raise Unusable("it is not a regular file. Replace it with a Markdown file.")
        with open(target, encoding="utf-8-sig", errors="replace", opener=_open_no_link) as file:
            text = file.read(MAX_CHARS + 1)
        if "\0" in text:
            raise Unusable("it is binary or UTF-16. Save it as UTF-8 text.")
        if "\ufffd" in text:
            self.warn(path, "has bytes that are not UTF-8, and those characters are lost. Save it as UTF-8.")
        return text


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
