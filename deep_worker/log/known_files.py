"""Which files a thread's model has seen, in which version and how much of each. It follows from the log."""

from __future__ import annotations

from typing import TypedDict

from deep_worker.log.effects import Effects, FileRead, FileWritten, Place
from deep_worker.log.entries import Entry, Input, Offload, Reply, Result, Summary

START: Place = [1, 1]
END: Place = [1 << 30, 1]  # past the last line of any file that the tools change
_MAX_CARRIED = 2000  # files that a summary carries; an older one must be read again


class Known(TypedDict):
    digest: str
    spans: list[list[Place]]  # the start and stop of each part that was seen, in order, with gaps between them


def first_unseen(known: Known) -> Place | None:
    start, stop = known["spans"][0]
    return START if start != START else None if stop == END else stop


class KnownFiles:
    """A read counts from the model's next reply on: the other calls of its own step were written without it."""

    def __init__(self) -> None:
        self._files: dict[str, Known] = {}  # as of the latest reply, the most recently used last
        self._fresh: dict[int, Effects] = {}  # of the results since then, by their seq
        self._attached: dict[int, list[FileRead]] = {}  # to the inputs since then

    def add(self, entry: Entry) -> None:
        match entry:
            case Result(effects=effects) if effects.file_read or effects.file_written:
                self._fresh[entry.seq] = effects
            case Offload() if entry.target in self._fresh and self._fresh[entry.target].file_read:
                del self._fresh[entry.target]  # the model gets only its head and tail
            case Input() if entry.attachments:
                self._attached[entry.seq] = [each.read for each in entry.attachments if each.read]
            case Offload():
                self._attached.pop(entry.target, None)
            case Reply():
                for reads in self._attached.values():
                    for read in reads:
                        _add_read(self._files, read)
                for effects in self._fresh.values():
                    if effects.file_read:
                        _add_read(self._files, effects.file_read)
                    if effects.file_written:
                        _add_write(self._files, effects.file_written)
                self._fresh, self._attached = {}, {}
            case Summary():
                self._files = dict(entry.known_files)
                self._fresh = {seq: effects for seq, effects in self._fresh.items() if seq >= entry.first_kept}
                self._attached = {seq: reads for seq, reads in self._attached.items() if seq >= entry.first_kept}

    def get(self, path: str) -> Known | None:
        files = {path: self._files[path]} if path in self._files else {}
        for effects in self._fresh.values():
            if effects.file_written:
                _add_write(files, effects.file_written)
        return files.get(path)

    def carried(self, first_kept: int) -> dict[str, Known]:
        """Return what a summary must hold, if it replaces the entries before `first_kept`."""
        files = dict(self._files)
        for seq, effects in self._fresh.items():
            if effects.file_written and seq < first_kept:
                _add_write(files, effects.file_written)
        return dict(list(files.items())[-_MAX_CARRIED:])


def _add_read(files: dict[str, Known], read: FileRead) -> None:
    known = files.pop(read["path"], None)
    earlier = known["spans"] if known and known["digest"] == read["digest"] else []
    spans: list[list[Place]] = []
    for start, stop in sorted([*earlier, [read["start"], read["stop"]]]):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], stop)
        else:
            spans.append([start, stop])
    files[read["path"]] = Known(digest=read["digest"], spans=spans)


def _add_write(files: dict[str, Known], written: FileWritten) -> None:
    path, edited = written["path"], written["edited"]
    known = files.get(path)
    # An edit shows nothing of the text around it, so it counts only on top of a version that was known whole.
    if edited is None or (known and known["digest"] == edited and not first_unseen(known)):
        files.pop(path, None)
        files[path] = Known(digest=written["digest"], spans=[[START, END]])
