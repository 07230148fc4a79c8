"""Finding the parts of a command that only read, and so need no approval. Any doubt means that it asks."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from deep_worker.config.settings import Settings
from deep_worker.safety.paths import Workspace, inside
from deep_worker.safety.policy import Reading
from deep_worker.safety.shell.git_reading import DISARMED, check_git
from deep_worker.safety.shell.parser import Command, parse
from deep_worker.safety.shell.read_bounds import MAX_FILES, Bounds
from deep_worker.safety.shell.readers import Doubt, Reach, reach_of

MAX_CHARS, MAX_PARTS = 2000, 12
# The parser and the shell could disagree about odd syntax, so only this much of the language is considered.
_BARE = r"[\w@%+=:,./^-]"
_WORD = rf"""(?:{_BARE}|(?<=\w)~|\\[()!]|'[^']*'|"(?:[^"$`\\]|\\[^$`\n]|\$(?="))*+")++|(?:{_BARE}|\*)++"""
_SIMPLE = rf"(?:[ \t]*+(?:2>&1|[12]?>[ ]?/dev/null|{_WORD})(?=[ \t\n;|&]|\Z))++[ \t]*+"
_PLAIN = re.compile(rf"\n*+{_SIMPLE}(?:(?:&&|\|\|?|;|\n)\n*+{_SIMPLE})*+;?[ \t\n]*+")
_TOKEN = re.compile(rf"(?:2>&1|[12]?>[ ]?/dev/null)|({_WORD})(?=[ \t\n;|&]|\Z)")
_KEPT = re.compile(r"HOME|LANG|LC_\w+|TZ|TMPDIR|XDG_CONFIG_HOME|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)")
_MOVES_GIT = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|CEILING_DIRECTORIES)")
_BUILT_IN = ("cd", "echo", "pwd", "true")


def reading(command: str, workspace: Workspace, env: Mapping[str, str], settings: Settings) -> Reading:
    """Judge a command that would run with `env`. This blocks."""
    parts = _plain_parts(command)
    if not parts:
        return Reading(doubt="it has more than plain words, pipes and lists, such as a variable or a redirection")
    try:
        own_env = _environment(env, workspace)
        _check_all(parts, workspace, own_env, Bounds(workspace, settings), any(map(_MOVES_GIT.fullmatch, env)))
        return Reading(frozenset(parts), own_env)
    except (Doubt, OSError, UnicodeError) as doubt:
        # Another part may change the files before they are read, so beside it only what names no file is safe.
        return Reading(frozenset(part for part in parts if _names_no_file(part, workspace, env)), doubt=str(doubt))


def _plain_parts(command: str) -> list[Command]:
    if len(command) > MAX_CHARS or not _PLAIN.fullmatch(command):
        return []
    script = parse(command)
    if script.problems or script.dynamic or len(script.commands) > MAX_PARTS:
        return []
    # A second, independent reading must find the same words.
    written = [shlex.split(word)[0] for word in _TOKEN.findall(command) if word]
    found = [word.text for part in script.commands if not part.place.wrappers for word in part.assignments + part.words]
    return script.commands if found == written else []


def _environment(env: Mapping[str, str], workspace: Workspace) -> dict[str, str]:
    """Keep nothing that could load code, and no folder of programs that the workspace holds."""
    folders = [folder for folder in env.get("PATH", os.defpath).split(":") if not _in_workspace(folder, workspace)]
    path = ":".join(folders) or os.devnull  # an empty one would mean the current folder
    return {name: value for name, value in env.items() if _KEPT.fullmatch(name)} | DISARMED | {"PATH": path}


def _in_workspace(path: str, workspace: Workspace) -> bool:
    return not os.path.isabs(path) or any(inside(p, workspace.roots) for p in (path, os.path.realpath(path)))


def _find_program(name: str, workspace: Workspace, env: Mapping[str, str]) -> str:
    for folder in env.get("PATH", os.defpath).split(":"):
        if found := shutil.which(name, path=os.path.join(workspace.root, folder)):
            if _in_workspace(folder, workspace) or _in_workspace(found, workspace):
                raise Doubt(f"{name} is a program in the workspace")
            return found
    raise Doubt(f"{name} is not installed")


def _words(part: Command) -> list[str]:
    if part.assignments or part.place.wrappers or not part.words or not part.words[0].literal:
        raise Doubt("it sets a variable, or runs one program through another")
    if not all(word.literal or word.pattern for word in part.words):
        raise Doubt("an argument is known only when it runs")
    return [word.text for word in part.words]


def _check_all(
    parts: list[Command], workspace: Workspace, env: Mapping[str, str], bounds: Bounds, git_is_moved: bool
) -> None:
    cwd = str(workspace.root)
    _find_program("bash", workspace, env)
    for part in parts:
        program, *arguments = _words(part)
        expanded = {word.text: found for word in part.words if not word.literal and (found := _expand(word.text, cwd))}
        if program == "cd" and part is parts[0] and not part.place.concurrent and not expanded:
            cwd = _enter(arguments, cwd, bounds)
        elif program == "git" and not (expanded or git_is_moved):
            check_git(arguments, cwd, _find_program(program, workspace, env), env, bounds)
        else:
            reach = reach_of(program, arguments)
            if program not in _BUILT_IN:
                _find_program(program, workspace, env)
            bounds.check(_with_matches(reach, arguments, expanded), cwd)


def _enter(arguments: list[str], cwd: str, bounds: Bounds) -> str:
    # The shell takes `link/..` by its text, and the system by where the link leads.
    if len(arguments) == 1 and not arguments[0].startswith("-") and ".." not in arguments[0].split("/"):
        real = bounds.name(os.path.join(cwd, arguments[0]))
        if os.path.isdir(real) and os.access(real, os.X_OK):
            return real
    raise Doubt("its cd does not plainly lead to a folder in the workspace")


def _expand(pattern: str, cwd: str) -> list[str]:
    """Return what the shell makes of a word with `*`. With no match, it passes the word as it is."""
    names = pattern.split("/")
    may_climb = any(name.startswith(".") and fnmatchcase("..", name) for name in names)
    if may_climb or sum("*" in name for name in names) > 2 or (not names[0] and not inside(pattern, [cwd])):
        raise Doubt(f"the wildcard {pattern} may reach too far")
    found = list(islice(glob.iglob(pattern, root_dir=cwd), MAX_FILES + 1))
    if any(name.startswith(("-", "(", "!")) for name in found):
        raise Doubt(f"the wildcard {pattern} matches a name that would pass for an option")
    return found


def _with_matches(reach: Reach, arguments: list[str], expanded: Mapping[str, list[str]]) -> Reach:
    """A wildcard that matches becomes several words, so it may stand only where files do."""
    if any(arguments.count(word) != reach.paths.count(word) for word in expanded):
        raise Doubt("a wildcard stands where no file's name does")
    return reach._replace(paths=[path for given in reach.paths for path in (given, *expanded.get(given, ()))])


def _names_no_file(part: Command, workspace: Workspace, env: Mapping[str, str]) -> bool:
    """Tell whether a part only filters its input or prints its arguments, as `tail -5` does."""
    with suppress(Doubt, OSError, UnicodeError):
        program, *arguments = _words(part)
        if program == "cd":
            return arguments == [str(workspace.root)]
        if program == "echo" and part.place.concurrent:  # a rule for `psql` must not run whatever is piped into it
            return False
        if all(word.literal for word in part.words) and not reach_of(program, arguments).paths:
            return program in _BUILT_IN or bool(_find_program(program, workspace, env))
    return False
