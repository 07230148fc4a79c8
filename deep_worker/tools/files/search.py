"""The work of ls, glob and grep, which `search_tools` declares."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import regex

from deep_worker.safety.path_rules import File, any_of
from deep_worker.safety.policy import Action
from deep_worker.safety.secret_files import has_secret_name
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.files import walk
from deep_worker.tools.files.likely import existing
from deep_worker.tools.files.matches import SECRET, Match, Skipped, matches_in
from deep_worker.tools.files.near_misses import looks_like_glob, near_misses
from deep_worker.tools.files.prefilter import Found, worth_searching
from deep_worker.tools.files.read import READ_FILE
from deep_worker.tools.files.search_arguments import GlobArguments, GrepArguments, LsArguments
from deep_worker.tools.limits import Deadline, OutOfTime

_NOTE_CHARS = 90
_MAX_REPEATS = 100_000
_MAX_CHOICES = 100
_MAX_NAMED = 5  # skipped files that a note names
_MAX_COUNTED = 10_000  # matches past the limit
_MAX_UNCOUNTED = 5  # models miscount a longer list
_MAX_LISTED = 20  # files shown for a glob that was given to grep
_NO_MATCHES = "No matches. Before you conclude that it is absent, grep again for a single word of it, such as (?i)word."


def _ls(arguments: LsArguments, context: CallContext, deadline: Deadline) -> Iterator[str]:
    workspace = context.workspace
    path = existing(arguments.path, context, folders=True)
    if path.is_file():
        yield f"{workspace.show(path)} ({_size(path.stat().st_size)})"
        return
    matches = _matcher(arguments.pattern or "*", path)
    for entry in walk.listing(path, deadline):
        if not workspace.allows(entry.path) or not matches(entry.path):
            continue
        with suppress(FileNotFoundError):
            if entry.is_symlink():
                yield f"{entry.name} -> {os.readlink(entry.path)}"
            else:
                yield f"{entry.name}/" if entry.is_dir() else f"{entry.name} ({_size(entry.stat().st_size)})"


def _matcher(glob: str, top: Path) -> Callable[[str], bool]:
    if glob == "*":
        return lambda path: True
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
    return _named_like(arguments.pattern, existing(arguments.path, context, folders=True), context, deadline)


def _named_like(glob: str, top: Path, context: CallContext, deadline: Deadline) -> Iterator[str]:
    workspace, matches = context.workspace, _matcher(glob, top)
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
    top = existing(arguments.path, context, folders=True)
    skipped: dict[str, list[str]] = {}

    def search(pattern: regex.Pattern[str]) -> Iterator[Match]:
        return _search(pattern, top, arguments, context, deadline, skipped)

    is_glob, found = looks_like_glob(arguments.pattern), False
    try:
        pattern = _compile(arguments.pattern)
    except ToolError:
        if not is_glob:
            raise
    else:
        for row in (_counted_rows if context.small_model else _rows)(search(pattern), arguments):
            found = True
            yield row
    notes = [_skipped_note(reason, names) for reason, names in skipped.items()]
    if not found and is_glob:
        yield from _files_instead(arguments.pattern, top, context, deadline)
    elif not found and arguments.glob and top.is_dir() and not any(_named_like(arguments.glob, top, context, deadline)):
        yield "No file matches that glob. Ignored files were not searched: to search one, give it as `path`."
    elif not found:
        near: list[str] = []
        with suppress(OutOfTime, TimeoutError):  # the search itself was complete
            near = near_misses(pattern, search)
        yield from [f"No matches. {near[0]}", *near[1:]] if near else [_NO_MATCHES]
    yield from notes


def _search(
    pattern: regex.Pattern[str],
    top: Path,
    arguments: GrepArguments,
    context: CallContext,
    deadline: Deadline,
    skipped: dict[str, list[str]],
) -> Iterator[Match]:
    workspace, each = context.workspace, 1 if arguments.files_only else None
    if not top.is_dir():
        shown = workspace.show(top)
        try:
            yield from islice(matches_in(str(top), shown, pattern, arguments.context, deadline, True), each)
        except Skipped as why:
            skipped[str(why)] = [shown]
        return
    wanted, forbidden = _matcher(arguments.glob or "*", top), _forbidden(arguments, context)
    files = (
        Found(path, real, has_secret_name({path, real}))
        for path, real in walk.files(top, workspace, deadline)
        if wanted(path) and not any(map(forbidden, {path, real}))
    )
    for path, real, is_secret in worth_searching(files, pattern, workspace, deadline):
        shown = workspace.show(path)
        try:
            if is_secret:
                raise Skipped(SECRET)
            with suppress(PermissionError, FileNotFoundError, ToolError):
                yield from islice(matches_in(real, shown, pattern, arguments.context, deadline, False), each)
        except Skipped as why:
            skipped.setdefault(str(why), []).append(shown)


def _size(count: int) -> str:
    return f"{count} byte{'s' * (count != 1)}"


def _rows(matches: Iterator[Match], arguments: GrepArguments) -> Iterator[str]:
    shown = 0
    for match in islice(matches, min(arguments.limit, sys.maxsize)):
        shown += 1
        yield from [match.shown] if arguments.files_only else [*match.before, match.row, *match.after]
    if rest := [match.shown for match in islice(matches, _MAX_COUNTED)]:
        count = f"{'At least ' * (len(rest) == _MAX_COUNTED)}{len(rest):,} more"
        if arguments.files_only:
            yield f"[{count} not shown. Narrow the search, or raise limit.]"
        else:
            files = f"{len(set(rest)):,} file{'s' * (len(set(rest)) > 1)}"
            yield f"[{count} not shown, in {files}. Narrow the search, set files_only, or raise limit.]"
    elif shown > _MAX_UNCOUNTED:
        yield f"[{shown} {'files' if arguments.files_only else 'lines'} match.]"


def _counted_rows(matches: Iterator[Match], arguments: GrepArguments) -> Iterator[str]:
    """A small model miscounts a long list even when its count follows, so it gets the count and a sample."""
    found = list(islice(matches, _MAX_COUNTED))
    if len(found) <= _MAX_UNCOUNTED or arguments.files_only:
        yield from _rows(iter(found), arguments)
        return
    by_file = {match.shown: match.row for match in reversed(found)}
    yield f"{'At least ' * (len(found) == _MAX_COUNTED)}{len(found)} lines match, such as:"
    yield from sorted(by_file.values())[:_MAX_LISTED]


def _skipped_note(reason: str, names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"[Skipped {', '.join(names[:_MAX_NAMED])}{more}: {reason}.]"


def _files_instead(glob: str, top: Path, context: CallContext, deadline: Deadline) -> Iterator[str]:
    yield "No matches: `pattern` is the text to find inside files, not a file name. Call grep with a word to find."
    names: list[str] = []
    with suppress(ToolError, NotADirectoryError):
        names = list(islice(_named_like(glob.removeprefix("./"), top, context, deadline), _MAX_LISTED + 1))
    if names:
        yield from [f"These files are named like {glob}:", *names[:_MAX_LISTED]]
    if len(names) > _MAX_LISTED:
        yield "[There are more. List them with glob.]"


def _forbidden(arguments: GrepArguments, context: CallContext) -> Callable[[str], bool]:
    """Return a test for the files that a search of a folder must skip, since a rule denies them or would ask."""
    settings, action = context.settings, Action("grep", related=[READ_FILE])
    folder, asking = File(context.workspace, arguments.path), [] if settings.skip_permissions else settings.ask
    # If an ask rule matches the folder itself, the user has already approved this search.
    unapproved = [rule for rule in action.limits(asking) if rule.pattern and not folder.matches(rule.pattern, True)]
    return any_of(action.limits(settings.deny) + unapproved, context.workspace)


def _collect(rows: Iterator[str], limit: int, nothing: str) -> Output:
    kept: list[str] = []
    space = limit - _NOTE_CHARS
    try:
        for row in rows:
            space -= len(row) + 1
            if space < 0:
                shown = f"{len(kept)} result{'s' * (len(kept) != 1)}"
                kept.append(f"[Cut after {shown}. For the rest, narrow the path or use a pattern.]")
                break
            kept.append(row)
    except OutOfTime:
        return Output("\n".join([*kept, "[Out of time, so this is incomplete. Narrow the path.]"]), "error")
    except TimeoutError:
        note = "[Stopped: the pattern, or one in a .gitignore, is too slow to match. Simplify it.]"
        return Output("\n".join([*kept, note]), "error")
    return Output("\n".join(kept) or nothing)


def find(arguments: LsArguments | GlobArguments | GrepArguments, context: CallContext, deadline: Deadline) -> Output:
    """Do the search that the arguments describe. This blocks."""
    limit = context.settings.max_result
    if isinstance(arguments, LsArguments):
        nothing = "(empty folder)" if arguments.pattern in ("", "*") else "No name in the folder matches the pattern."
        return _collect(_ls(arguments, context, deadline), limit, nothing)
    if isinstance(arguments, GlobArguments):
        return _collect(_glob(arguments, context, deadline), limit, "No files match. Ignored files were not searched.")
    return _collect(_grep(arguments, context, deadline), limit, _NO_MATCHES)
