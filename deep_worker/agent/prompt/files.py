"""Reading the files that go into a prompt, within limits. The caller checks their links first, with `Links`."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deep_worker.safety.paths import real_path

MAX_CHARS = 40_000
MAX_ENTRIES = 1000
MAX_FOLDERS = 100


class Unusable(Exception):
    """A file must be left out. The message gives the cause and the remedy."""


class Files:
    """Reads files for one prompt, and collects at most one warning for each."""

    def __init__(self) -> None:
        self.warnings: dict[Path, str] = {}

    def warn(self, path: Path, text: str) -> None:
        self.warnings[path] = f"{path} {text}"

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
        """List a folder by name, without hidden entries. A missing folder counts as empty."""
        found: list[os.DirEntry[str]] = []
        if os.path.lexists(folder):
            with self.skipping(folder), os.scandir(folder) as scan:
                found = list(itertools.islice(scan, MAX_ENTRIES + 1))
        if len(found) > MAX_ENTRIES:
            self.warn(folder, f"is skipped: it has over {MAX_ENTRIES:,} entries. Move some out.")
            return []
        return sorted((entry for entry in found if not entry.name.startswith(".")), key=lambda entry: entry.name)

    def markdown_under(self, top: Path) -> Iterator[Path]:
        """Yield the `.md` files of a folder, then those of its subfolders. The caller must check their links."""
        folders, seen = [top], set[Path]()
        for folder in folders:
            if not os.path.lexists(folder) or (real := real_path(folder)) in seen:
                continue
            if len(seen) == MAX_FOLDERS:
                self.warn(top, f"is only partly read: it has over {MAX_FOLDERS} folders. Move some out.")
                return
            seen.add(real)
            for entry in self.entries(folder):
                if os.path.isdir(entry.path):
                    folders.append(Path(entry.path))
                elif entry.name.lower().endswith(".md"):
                    yield Path(entry.path)

    def read_cut(self, path: Path, target: Path) -> str:
        """Read a file whose start is of use even if it is too long."""
        if len(text := self.read(path, target)) > MAX_CHARS:
            self.warn(path, f"is cut at {MAX_CHARS:,} characters. Shorten it, or move parts into skills.")
            text = f"{text[:MAX_CHARS]}\n[Cut here. The file goes on.]"
        return text.strip()

    def read(self, path: Path, target: Path) -> str:
        """Read `target`, the checked real path of `path`, up to one character past the limit."""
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
