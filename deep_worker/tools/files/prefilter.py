"""Ruling out, with ripgrep, the files in which a pattern cannot match.

ripgrep decides nothing else. It is given only files that the search may read, and answers only with their names.
Every file that it names is then searched as usual, so a result is the same with it and without it.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import regex

from deep_worker.execution.ripgrep import find_ripgrep
from deep_worker.safety.paths import Workspace
from deep_worker.tools.files.matches import MAY_BE_SKIPPED, NOT_UTF8
from deep_worker.tools.files.rust_regex import loosened
from deep_worker.tools.limits import Deadline

_FEW = 200  # files that are searched sooner than a process starts
_BATCH = 2000  # files for one process; their names must fit on a command line
_LARGEST_BYTES = 50_000_000  # ripgrep holds a whole line in memory, and a disk image may be one line
_CHECK_SECONDS = 0.005
_OPTIONS = (
    "--no-config", "--no-ignore", "--max-depth=0", "--no-mmap", "--threads=2",
    "--text", "--encoding=none", "--no-unicode", "--files-with-matches", "--null",
)  # fmt: skip


class Found(NamedTuple):
    path: str
    real: str
    is_secret: bool  # by its name, so it is not opened


def worth_searching(
    files: Iterator[Found], pattern: regex.Pattern[str], workspace: Workspace, deadline: Deadline
) -> Iterator[Found]:
    """Yield the files in their order, without some that would give neither a match nor a note."""
    yield from islice(files, _FEW)
    sift = None
    while batch := list(islice(files, _BATCH)):
        sift = sift or _sieve(pattern, workspace, deadline)
        dropped = sift(file.real for file in batch if not file.is_secret)
        yield from (file for file in batch if file.is_secret or file.real not in dropped)


def _sieve(
    pattern: regex.Pattern[str], workspace: Workspace, deadline: Deadline
) -> Callable[[Iterable[str]], set[str]]:
    """Return a function that tells which of some files need no search."""
    if not (program := find_ripgrep(workspace.roots)) or not (loose := loosened(pattern, deadline)):
        return lambda paths: set()
    wanted = [loose, MAY_BE_SKIPPED] if pattern.pattern.isascii() else [loose, MAY_BE_SKIPPED, NOT_UTF8]
    command = [program, *_OPTIONS, *(f"--regexp={each}" for each in wanted), "--"]

    def ruled_out(paths: Iterable[str]) -> set[str]:
        given = list(filter(_is_small, paths))
        return set(given).difference(given and _matching(command, given, deadline))

    return ruled_out


def _is_small(path: str) -> bool:
    try:
        return os.stat(path).st_size <= _LARGEST_BYTES
    except OSError:
        return False


def _matching(command: list[str], paths: list[str], deadline: Deadline) -> list[str]:
    """Return the paths that ripgrep names, or all of them if it fails in any way."""
    null, names = subprocess.DEVNULL, None
    try:
        process = subprocess.Popen([*command, *paths], stdin=null, stdout=subprocess.PIPE, stderr=null, env={}, cwd="/")
    except OSError:
        return paths
    with process:
        try:
            while names is None:
                deadline.check()
                with suppress(subprocess.TimeoutExpired):
                    names = process.communicate(timeout=_CHECK_SECONDS)[0]
        finally:
            process.kill()
    return os.fsdecode(names).split("\0") if process.returncode in (0, 1) else paths  # 1 means that none matches
