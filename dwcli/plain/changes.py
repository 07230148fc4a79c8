"""Both front ends show patches, changed files and the outcome of an undo as these lines of styled text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from deep_worker.cli.output import counted, plain

if TYPE_CHECKING:
    from deep_worker.client.answers import Diff, Undone
    from deep_worker.log.events import ChangedFile, TurnResult

Line = list[tuple[str, str]]  # pieces of text, each with a key of `_CODES` or ""

OUTSIDE = "Nothing outside the workspace is undone, and nor are commits."
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}
_UNDO_WORDS = {"added": "restored", "modified": "reverted"}
_FILES_OF_A_TURN, _STEPS_OF_A_FILE, _NAME_COLUMN = 8, 6, 50


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_lines(lines: Iterable[Line], stream: TextIO) -> None:
    colour = has_colour(stream)
    for line in lines:
        pieces = ((plain(text, reveal=True), style) for text, style in line)
        print("".join(f"\x1b[{_CODES[s]}m{text}\x1b[0m" if s and colour else text for text, s in pieces), file=stream)
    stream.flush()


def patch_lines(patch: bytes) -> Iterator[Line]:
    """Yield a patch for people to read. The encoded content of a binary file is left out."""
    part = "header"
    for line in patch.decode(errors="backslashreplace").split("\n")[:-1]:
        if line.startswith("diff --git "):
            part = "header"
        elif part == "header" and line.startswith("@@"):
            part = "hunks"
        elif part == "header" and line == "GIT binary patch":
            part = "binary"
            yield [("The content is not text.", "dim")]
        if part != "binary":
            yield [(line, "bold" if part == "header" else _PATCH_STYLES.get(line[:1], ""))]


def stat_lines(diff: Diff) -> list[Line]:
    files = diff["files"]
    lines = _file_lines(files)
    for line, file in zip(lines, files, strict=True):
        steps = diff["steps"][file["path"]]
        shown = [*steps[: _STEPS_OF_A_FILE - 1], "…", steps[-1]] if len(steps) > _STEPS_OF_A_FILE else steps
        line.append((f"  step{'s' * (len(steps) > 1)} {', '.join(map(str, shown))}", "dim"))
    added, removed = sum(file["added"] or 0 for file in files), sum(file["removed"] or 0 for file in files)
    return [*lines, [(f"{counted(len(files), 'file')} changed, ", ""), *_counts(added, removed)]]


def caveats(diff: Diff) -> list[Line]:
    doubts = [f"{_name(f['path'])} may hold someone else's change: {f['doubt']}" for f in diff["files"] if f["doubt"]]
    return warning_lines([*diff["warnings"], *doubts])


def warning_lines(warnings: Iterable[str]) -> list[Line]:
    return [[(f"Warning: {_name(text)}", "yellow")] for text in warnings]


def turn_lines(end: TurnResult, hint: str) -> list[Line]:
    """List the first few files that a turn has changed."""
    if not (total := end["files_changed"]):
        return []
    lines = _file_lines(end["changes"][:_FILES_OF_A_TURN])
    more = [[(f"  … and {total - len(lines):,} more", "dim")]] * (total > len(lines))
    return [[(f"Changed {counted(total, 'file')}", "bold"), (f" · {hint}", "dim")], *lines, *more]


def undone_lines(report: Undone, dry_run: bool) -> list[Line]:
    """Say what an undo or a redo with no conflict did, or would do, to each file."""
    verb = "redo" if report["redo"] else "undo"
    if not (report["files"] or report["applied"]):
        return [[(f"Nothing to {verb}.", "")]]
    done = f"Would {verb}" if dry_run else "Redid" if report["redo"] else "Undid"
    which = f"the changes after step {report['step']}" if report["step"] else "the changes since the thread began"
    head = f"{done} {which}" + (":" if report["files"] else ". No file had to change.")
    return [[(head, "bold")], *_file_lines(report["files"], {} if report["redo"] else _UNDO_WORDS)]


def conflict_lines(report: Undone, verb: str, diff_command: str) -> list[Line]:
    conflicts = report["conflicts"]
    texts = [f"  {_name(each['path'])}: {_name(each['reason'])}" for each in conflicts]
    texts.append(f"Nothing was changed. `{diff_command}` shows what the thread did.")
    if not all(each["unsure"] for each in conflicts):
        texts.append(
            f"Add --keep PATH for each file to leave as it is, or take out the later change, and {verb} again."
        )
    if any(each["unsure"] for each in conflicts):
        texts.append("For the changes that may be someone else's, add --unsure keep or --unsure undo.")
    return [[(f"Cannot {verb}, because of {counted(len(conflicts), 'file')}:", "red")], *([(t, "")] for t in texts)]


def _file_lines(files: Sequence[ChangedFile], words: Mapping[str, str] | None = None) -> list[Line]:
    names = [_name(file["path"]) for file in files]
    width = min(max(map(len, names), default=0), _NAME_COLUMN)
    return [
        [
            (f"  {(words or {}).get(file['status'], file['status']):8}  ", "dim"),
            (f"{name:{width}}  ", ""),
            *_counts(file["added"], file["removed"]),
        ]
        for name, file in zip(names, files, strict=True)
    ]


def _counts(added: int | None, removed: int | None) -> Line:
    if added is None:
        return [("binary, large or secret", "dim")]
    return [(f"+{added}", "green"), (" ", ""), (f"-{removed}", "red")]


def _name(text: str) -> str:
    """Spell out line breaks too, so that a file's name cannot pass for another line."""
    return re.sub("[\t\n\u2028\u2029]", lambda match: ascii(match[0])[1:-1], plain(text, reveal=True))
