"""ls, glob and grep."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import regex
from pydantic import Field

from deep_worker.safety.path_rules import File, any_of
from deep_worker.safety.policy import Action
from deep_worker.safety.secret_files import has_secret_name, is_private_key
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.files import walk
from deep_worker.tools.files.read import READ_FILE, SNIFF, open_regular
from deep_worker.tools.limits import Deadline, OutOfTime, in_thread
from deep_worker.tools.typed import Arguments, TypedTool

_BLOCK = 1 << 18
_MAX_LINE = 1 << 23  # a longer line is searched in pieces
_SHOWN = 400  # characters of a matching line
_NOTE_CHARS = 90
_MAX_REPEATS = 100_000
_MAX_CHOICES = 100
_MAX_NAMED = 5  # skipped files that a note names
_SECRET = "may hold secrets. To search one, give it as `path`"
_WIDE = "UTF-16 or UTF-32 text. Convert it to UTF-8 first, as with iconv"
# A pattern with none of these cannot match across lines, so a whole block can be ruled out with one search.
_SEES_PAST_A_LINE = re.compile(r"\[\^|\[:|\\[sWDAZzGpPRXn]|\(\?(?!:|i\))")


class PathArguments(Arguments):
    path: str = Field(".", description="Relative to the workspace, or absolute.")


class LsArguments(PathArguments):
    pattern: str = Field("*", max_length=1000, description="List only names that match, as `*.py`.")


class GlobArguments(PathArguments):
    pattern: str = Field(min_length=1, max_length=1000, description="Such as `*.py` or `src/**/*.{ts,tsx}`.")


class GrepArguments(PathArguments):
    pattern: str = Field(min_length=1, max_length=5000, description="A regular expression, Python syntax.")
    glob: str | None = Field(None, max_length=1000, description="Search only files that match, as `*.py`.")


A = TypeVar("A", bound=PathArguments)


class _Skipped(Exception):
    """A search of a folder passes over this file, and tells the model why."""


class _Note(str):
    """A row that is not a result."""


def _ls(arguments: LsArguments, context: CallContext, deadline: Deadline) -> Iterator[str]:
    workspace = context.workspace
    path = workspace.resolve(arguments.path)
    if path.is_file():
        yield f"{workspace.show(path)} ({path.stat().st_size} bytes)"
        return
    matches = _matcher(arguments.pattern or "*", path)
    for entry in walk.listing(path, deadline):
        if not workspace.allows(entry.path) or not matches(entry.path):
            continue
        with suppress(FileNotFoundError):
            if entry.is_symlink():
                yield f"{entry.name} -> {os.readlink(entry.path)}"
            else:
                yield f"{entry.name}/" if entry.is_dir() else f"{entry.name} ({entry.stat().st_size} bytes)"


def _matcher(glob: str, top: Path) -> Callable[[str], bool]:
    base = str(top).rstrip("/") + "/"
    if ".." in glob.split("/") or (glob.startswith("/") and not glob.startswith(base)):
        raise ToolError("The glob must be relative to `path`. Put the folder to search in `path`.")
    choices = [re.sub(r"^\./", "/", "/" + glob[len(base) :] if glob.startswith(base) else glob)]
    for at, choice in enumerate(choices):  # grows as braces are expanded
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", choice):
            choices += [choice[: braces.start()] + x + choice[braces.end() :] for x in braces[1].split(",")]
            choices[at] = ""
        if len(choices) > 2 * _MAX_CHOICES:
            raise ToolError(f"The glob has over {_MAX_CHOICES} alternatives. Use fewer.")
    try:
        rules = [walk.wildcard(re.sub(r"^[#!]", r"\\\g<0>", re.sub("/$", "/**", c))) for c in choices if c]
    except (ValueError, regex.error):
        raise ToolError(f"{glob!r} is not a valid glob.") from None
    patterns = [rule[0] for rule in rules if rule]
    return lambda path: any(p.search(path[len(base) :], timeout=walk.MATCH_SECONDS) for p in patterns)


def _glob(arguments: GlobArguments, context: CallContext, deadline: Deadline) -> Iterator[str]:
    workspace = context.workspace
    top = workspace.resolve(arguments.path)
    matches = _matcher(arguments.pattern, top)
    return (workspace.show(path) for path, _ in walk.files(top, workspace, deadline) if matches(path))


def _compile(pattern: str) -> regex.Pattern[str]:
    # Compiling unrolls counted repeats, with the GIL held and no time-out.
    counts = [(group, int(n[:9]) or 1) for group, n in re.findall(r"(\)?)\s*\{\s*0*(\d+)", pattern)]
    nested = math.prod(n for group, n in counts if group)
    if nested * max(sum(n for group, n in counts if not group), 1) > _MAX_REPEATS:
        raise ToolError("The pattern's repeat counts are too large. Use + or * instead.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ToolError(f"The pattern is not a valid regular expression: {error}. Escape ( [ * with \\.") from None


def _grep(arguments: GrepArguments, context: CallContext, deadline: Deadline) -> Iterator[str]:
    workspace = context.workspace
    top = workspace.resolve(arguments.path)
    pattern = _compile(arguments.pattern)
    if not top.is_dir():
        yield from _grep_file(str(top), workspace.show(top), pattern, deadline, named=True)
        return
    matches = _matcher(arguments.glob or "*", top)
    forbidden = _forbidden(arguments, context)
    skipped: dict[str, list[str]] = {}
    for path, real in walk.files(top, workspace, deadline):
        if not matches(path) or any(map(forbidden, {path, real})):
            continue
        try:
            if has_secret_name({path, real}):
                raise _Skipped(_SECRET)
            with suppress(PermissionError, FileNotFoundError, ToolError):
                yield from _grep_file(real, workspace.show(path), pattern, deadline, named=False)
        except _Skipped as why:
            skipped.setdefault(str(why), []).append(workspace.show(path))
    for reason, names in skipped.items():
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        yield _Note(f"[Skipped {', '.join(names[:_MAX_NAMED])}{more}: {reason}.]")


def _forbidden(arguments: GrepArguments, context: CallContext) -> Callable[[str], bool]:
    """Return a test for the files that a search of a folder must skip, since a rule denies them or would ask."""
    settings, action = context.settings, Action(GREP.name, related=[READ_FILE])
    folder, asking = File(context.workspace, arguments.path), [] if settings.skip_permissions else settings.ask
    # If an ask rule matches the folder itself, the user has already approved this search.
    unapproved = [rule for rule in action.limits(asking) if rule.pattern and not folder.matches(rule.pattern, True)]
    return any_of(action.limits(settings.deny) + unapproved, context.workspace)


def _grep_file(path: str, shown: str, pattern: regex.Pattern[str], deadline: Deadline, named: bool) -> Iterator[str]:
    by_block = not _SEES_PAST_A_LINE.search(pattern.pattern)
    first, encoding = 1, "utf-8-sig"
    with open_regular(path, shown) as file:
        start = file.read(SNIFF)
        if not named and is_private_key(start):
            raise _Skipped(_SECRET)
        if start.startswith((b"\xff\xfe", b"\xfe\xff")) or _is_bare_utf16(start):
            raise ToolError(f"{shown} is {_WIDE}.") if named else _Skipped(_WIDE)
        if b"\0" in start and not named:
            return
        file.seek(0)
        while data := file.read(_BLOCK) + file.readline(_MAX_LINE):
            deadline.check()
            block = data.decode(encoding, "replace").replace("\r\n", "\n")
            if not by_block or pattern.search(block, concurrent=True, timeout=walk.MATCH_SECONDS):
                for number, line in enumerate(block.removesuffix("\n").split("\n"), first):
                    deadline.check()
                    if match := pattern.search(line, concurrent=True, timeout=walk.MATCH_SECONDS):
                        at = max(match.start() - _SHOWN // 4, 0) if len(line) > _SHOWN else 0
                        cut = "…" * (at > 0) + line[at : at + _SHOWN] + "…" * (len(line) > at + _SHOWN)
                        yield f"{shown}:{number}:{cut}"
            first, encoding = first + block.count("\n"), "utf-8"


def _is_bare_utf16(start: bytes) -> bool:
    """Recognise UTF-16 with no BOM, in which every other byte of Latin text is zero."""
    return bool(re.match(rb"\0?(?:[\t\n\r -~]\0){4}", start)) and b"\0\0" not in start


def _collect(rows: Iterator[str], limit: int, nothing: str) -> Output:
    kept: list[str] = []
    space = limit - _NOTE_CHARS
    try:
        for row in rows:
            if isinstance(row, _Note) and not kept:
                kept.append(nothing)
            space -= len(row) + 1
            if space < 0:
                kept.append(f"[Cut after {len(kept)} results. For the rest, narrow the path or use a pattern.]")
                break
            kept.append(row)
    except OutOfTime:
        return Output("\n".join([*kept, "[Out of time, so this is incomplete. Narrow the path.]"]), "error")
    except TimeoutError:
        note = "[Stopped: the pattern, or one in a .gitignore, is too slow to match. Simplify it.]"
        return Output("\n".join([*kept, note]), "error")
    return Output("\n".join(kept) or nothing)


def _tool(
    name: str,
    description: str,
    model: type[A],
    find: Callable[[A, CallContext, Deadline], Iterator[str]],
    nothing: str,
    related: Sequence[Tool] = (),
) -> TypedTool[A]:
    async def run(arguments: A, context: CallContext) -> Output:
        settings = context.settings
        return await in_thread(
            lambda limit: _collect(find(arguments, context, limit), settings.max_result, nothing),
            settings.command_timeout,
        )

    def action(arguments: A, context: CallContext) -> Action:
        return Action(name, arguments.path, related=related)

    return TypedTool(name, description, model, run, action, read_only=True, rule_kind="path")


LS = _tool("ls", "List one folder, hidden files included. Folders end with `/`.", LsArguments, _ls, "(empty folder)")
GLOB = _tool(
    "glob",
    "Find files by name under a folder. A pattern with no `/` matches at any depth. "
    "Skips what .gitignore ignores, unless `path` names the ignored folder.",
    GlobArguments,
    _glob,
    "No files match. Ignored files were not searched.",
)
GREP = _tool(
    "grep",
    "Search a file, or the files under a folder, line by line. Gives `path:line:text`. Start the pattern "
    "with (?i) to ignore case. Skips binary files and what .gitignore ignores, unless `path` names them.",
    GrepArguments,
    _grep,
    "No matches. Before you conclude that it is absent, grep again for a single word of it, such as (?i)word.",
    related=[READ_FILE],
)
