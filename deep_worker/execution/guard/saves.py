"""Finding the protected files that were created or replaced since a command began."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from deep_worker.safety.secret_files import has_secret_name

HIDDEN, FIXED, PINNED = "hidden", "fixed", "pinned"  # the kinds of cover; see `protected`
JOB = "--deep-worker-guard-job"  # the guard's last argument, for a job
_MAX_BYTES = 1 << 20  # read of each file
_SHORTEST = 6  # masking a shorter text, such as "true", would garble the output
_EXAMPLE = re.compile("example|sample|template|tmpl|tpl|dist", re.IGNORECASE)
# Only programs write these. Terraform must not be ended halfway, and Vim makes its file when one is only viewed.
_NOT_SAVED_BY_HAND = re.compile(r"\.(tfstate(\.backup)?|sw[a-px])\Z")
_VALUE = re.compile(rb"""[#\s]*(?:export\s+)?["']?[\w.-]+["']?\s*[=:]\s*(?:"(.*?)"|'(.*?)'|([^=\s].*?)(?:\s+#|$))""")


class Exposed(Exception):
    """The command must end. The text says why, for the model and the user."""


class Saves:
    def __init__(self, covers: dict[str, tuple[str, int | None]], projects: list[str], command: str) -> None:
        self._covers, self._command = covers, command.encode(errors="replace")
        self._tops = [folder for root in projects for folder in (root, f"{root}/.github")]
        self._hidden_folders = tuple(f"{path}/" for path, (kind, _) in covers.items() if kind == HIDDEN)
        self._secrets = {path for path in covers if covers[path][0] == HIDDEN and os.path.dirname(path) in self._tops}
        self._harmless: dict[str, bytes] = {}  # the content of new files, which stays so if its example changes
        self._held: dict[str, int] = {}
        self.folders = {*self._tops, *map(os.path.dirname, covers)}  # where a save can show
        for path in covers:
            self._hold(path)

    def new_secrets(self) -> Iterator[tuple[str, frozenset[bytes]]]:
        """Yield each new secret file with the texts to mask.

        Linux does not say who wrote a file. So what counts is whether it holds something that the command could not
        know from its own text or from an example file beside it.
        """
        for folder in self._tops:
            names = _names(folder)
            for name in filter(_is_secret, names):
                path = os.path.realpath(f"{folder}/{name}")
                if self._covers.get(path, ("",))[0] == HIDDEN:
                    self._secrets.add(path)  # a link may lead elsewhere
                elif not path.startswith(self._hidden_folders) and (content := _read(path)):
                    examples = (_read(f"{folder}/{other}") for other in names if _is_example(other))
                    if texts := _unknown(
                        content, b"\n".join([self._command, self._harmless.get(path, b""), *examples])
                    ):
                        yield path, texts
                    else:
                        self._harmless[path] = content

    def uncovered(self) -> Iterator[tuple[str, str]]:
        """Yield each path that has lost its mount, with the kind. The caller must put the mount back.

        Raises Exposed for a project's secret file, since a server that watches it may have read it already.
        """
        for path, (kind, known) in self._covers.items():
            if inode(path) not in (None, known):
                if path in self._secrets:
                    raise Exposed(f"{path} was saved while it ran, and could not be kept hidden from it.")
                self._covers[path] = kind, self._hold(path)
                yield path, kind

    def _hold(self, path: str) -> int | None:
        """Keep a file open, so that no later one can get its inode number, and return that number."""
        if path in self._held:
            os.close(self._held.pop(path))
        with suppress(OSError, AttributeError):  # macOS has no O_PATH, and does not reuse the numbers
            self._held[path] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            return os.fstat(self._held[path]).st_ino
        return inode(path)


def inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except PermissionError:
        raise Exposed(f"{folder} can no longer be listed, so its secret files cannot be protected.") from None
    except OSError:
        return []


@lru_cache(1 << 16)
def _is_secret(name: str) -> bool:
    return has_secret_name([f"/{name}"]) and not _NOT_SAVED_BY_HAND.search(name)


def _is_example(name: str) -> bool:
    return bool(_EXAMPLE.search(name)) and not has_secret_name([f"/{name}"])


def _read(path: str) -> bytes:
    """Follow no link, since the guard can read what the command cannot."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(_MAX_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    return b""


@lru_cache(32)
def _unknown(content: bytes, known: bytes) -> frozenset[bytes]:
    """Return the values that `known` lacks, and their whole lines. A line that sets nothing is its own value."""
    texts = set[bytes]()
    for line in map(bytes.strip, content.removeprefix(b"\xef\xbb\xbf").splitlines()):
        value = found[found.lastindex or 0] if (found := _VALUE.match(line)) else line
        if value not in known:
            texts |= {text for text in (line, value) if len(text) >= _SHORTEST}
    return frozenset(texts)
