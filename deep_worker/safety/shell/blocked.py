"""The commands that never run. This list catches accidents, and does not replace a sandbox."""

from __future__ import annotations

import posixpath
import re

from deep_worker.safety.shell.parser import Command, Script
from deep_worker.safety.shell.words import Word

_POWER = ("shutdown", "reboot", "halt", "poweroff")
_DISK = re.compile(r"/dev/((sd|hd|vd|xvd)[a-z]+\d*|(nvme|mmcblk|r?disk|md|dm-|loop|nbd)\d\w*|root|(disk|mapper|md)/.+)")
_WRITES_EVERY_OPERAND = ("tee", "shred", "blkdiscard", "mkswap", "wipefs", "truncate")
_OPEN_TO_ALL = re.compile(r"0*[0-7]?777|(a|[ugo]{3})[+=][rwx]{3}")


def blocked_reason(script: Script, cwd: str) -> str | None:
    """Say why a script is never run, or return None."""
    if script.too_big:
        return f"{script.problems[-1]}, too much to check; put it in a script file"
    folders: dict[tuple[int, ...], str] = {(): cwd}
    self_calls: dict[str, int] = {}
    for part in script.commands:
        scope = part.place.subshells
        here = next(folders[scope[:n]] for n in range(len(scope), -1, -1) if scope[:n] in folders)
        if part.program in ("cd", "pushd", "popd"):
            targets = _arguments(part)[1]
            known = targets and targets[0].literal and targets[0].text != "-"
            folders[scope] = _path(targets[0].text, here) if known else ""
        if part.words and part.words[0].text == part.place.function and part.place.concurrent:
            # One call with arguments, as in a walk of a tree, is ordinary recursion.
            self_calls[part.program] = self_calls.get(part.program, 0) + 1
            if len(part.words) == 1 or self_calls[part.program] > 1:
                return "it is a fork bomb"
        if reason := _command_reason(part, here):
            return reason
    return None


def _command_reason(command: Command, cwd: str) -> str | None:
    program = command.program.lower()  # macOS finds programs in any letter case
    options, operands = _arguments(command)
    texts = [word.text for word in operands if word.text]
    written = [redirect.target.text for redirect in command.redirects if redirect.writes]
    if program in _WRITES_EVERY_OPERAND:
        written += texts
    elif program in ("cp", "mv", "install"):
        written += texts[-1:]
    elif program == "dd":
        written += [text[3:] for text in texts if text.startswith("of=")]
    if any(_DISK.fullmatch(_path(target, cwd)) for target in written):
        return "it writes to a disk device"

    recursive = "-R" in options or any(len(o) > 2 and "--recursive".startswith(o) for o in options)
    if program == "rm" and (recursive or "-r" in options) and any(_is_root(w, cwd) for w in operands):
        return "it removes the whole file system"
    opens = program == "chmod" and recursive and any(map(_OPEN_TO_ALL.fullmatch, texts))
    if opens and any(_is_root(word, cwd) for word in operands):
        return "it opens the whole file system to everyone"
    if program == "chown" and recursive:
        return "chown -R changes the owner of a whole tree"
    if program.startswith(("mkfs", "newfs")) or program in ("mke2fs", "mkdosfs", "mkntfs"):
        return "it formats a file system"
    if program == "dd" and any(text.startswith("if=") for text in texts):
        return "dd if= copies raw data"
    if (
        program in _POWER
        or (program in ("init", "telinit") and ("0" in texts or "6" in texts))
        or (program == "systemctl" and texts and texts[0] in _POWER)
    ):
        return "it stops or restarts the machine"
    return None


def _arguments(command: Command) -> tuple[set[str], list[Word]]:
    """Return the options, with `-rf` taken apart, and the operands. GNU programs take them in any order."""
    options: set[str] = set()
    operands: list[Word] = []
    words = iter(command.words[1:])
    for word in words:
        if word.text == "--":
            operands += words
        elif word.text.startswith("--"):
            options.add(word.text)
        elif word.text.startswith("-") and word.text != "-":
            options.update(f"-{letter}" for letter in word.text[1:])
        else:
            operands.append(word)
    return options, operands


def _path(text: str, cwd: str) -> str:
    return posixpath.normpath(re.sub("/+", "/", posixpath.join(cwd, text)))


def _is_root(word: Word, cwd: str) -> bool:
    """Tell whether a word names `/`, or everything in it."""
    spellings = [word.text]
    if word.pattern and (braces := re.fullmatch(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)", word.text)):
        spellings = [braces[1] + choice + braces[3] for choice in braces[2].split(",")[:100]]
    # What follows an expansion is relative to a folder that we do not know.
    paths = [_path(text, cwd) for text in spellings if text and not re.search(r"^~|[$`]", text)]
    return any(path == "/" or (word.pattern and re.fullmatch(r"(/\??\*+)+", path)) for path in paths)
