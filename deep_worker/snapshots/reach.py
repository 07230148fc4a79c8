"""Finding out whether a command can write only what it names. Any doubt means that it can write anything."""

from __future__ import annotations

import glob
import os
import re
from itertools import islice

from deep_worker.safety.shell.parser import Command, Script
from deep_worker.safety.shell.readers import Doubt, reach_of
from deep_worker.safety.shell.words import Word
from deep_worker.snapshots.claims import Claim, pattern_of

_WRITES_NOTHING = re.compile(  # whatever its arguments are
    r"|echo|printf|cat|true|false|:|\[|test|set|exit|read|pwd|ls|head|tail|grep|wc|cut|tr|nl|du|stat|jq|diff|date|seq"
    r"|basename|dirname|which|sleep|wait"
)
_GIT_READS = ("status", "diff", "log", "show", "blame", "ls-files", "rev-parse", "add")
_UTILITIES = ("rm", "rmdir", "mv", "cp", "ln", "touch", "mkdir", "chmod", "tee", "truncate", "sed")
_PLAIN_OPTION = re.compile(r"-[adfinprsuvERT]+|-e|-i\.\w+|--(force|recursive|parents|append|verbose|in-place)")
_SED_WRITES = re.compile(r"(?<![a-zA-Z])[gpiI]*[wW]\s")
_UNKNOWN = re.compile(r"[$`\[]|\{.*\{", re.DOTALL)  # in a word that the shell expands
_MAX_FOLDERS, _MAX_PATHS = 16, 200


def of_script(script: Script, root: bytes) -> set[Claim] | None:
    """Return all that the script can write, in lower case since a file system may ignore that. This blocks."""
    folders, words = {os.fsdecode(root)}, list[Word]()
    try:
        for part in script.commands:
            words += [redirect.target for redirect in part.redirects if redirect.writes]
            if part.program == "cd" and len(part.words) == 2 and part.words[1].literal:
                folders |= {os.path.join(folder, part.words[1].text) for folder in folders}
            else:
                words += _written_by(part)
            if len(folders) > _MAX_FOLDERS:
                return None
    except Doubt:
        return None
    if script.problems or any(not word.literal and _UNKNOWN.search(word.text) for word in words):
        return None
    if any("\0" in text for text in (*folders, *(word.text for word in words))):
        return None
    paths = [*islice((path for word in words for folder in folders for path in _paths(word, folder)), _MAX_PATHS)]
    if len(paths) == _MAX_PATHS:
        return None
    patterns = {pattern_of(word).lower() for word in (*words, *paths)}
    return {Claim(each, "any") for each in patterns} | {Claim(f"{each}?*", "any", "added") for each in patterns}


def _written_by(part: Command) -> list[Word]:
    """Return the words that name what it writes, or raise Doubt."""
    program, arguments = part.program, [word.text for word in part.words[1:]]
    if part.place.wrappers or (part.words and (part.assignments or part.words[0].text != program)):
        raise Doubt
    if _WRITES_NOTHING.fullmatch(program):
        return []
    if any(not word.literal and _UNKNOWN.search(word.text) for word in part.words):
        raise Doubt
    if program == "git" and arguments and arguments[0] in _GIT_READS and "--output" not in " ".join(arguments):
        return []
    options = [text for text in arguments if text.startswith("-")]
    operands = [word for word in part.words[1:] if not word.text.startswith("-")]
    if program not in _UTILITIES or (program == "sed" and not any("i" in option for option in options)):
        reach_of(program, arguments)
        return []
    if not all(map(_PLAIN_OPTION.fullmatch, options)) or (program in ("cp", "ln") and len(operands) < 2):
        raise Doubt
    if program == "sed" and (any("f" in option for option in options) or any(map(_SED_WRITES.search, arguments))):
        raise Doubt
    return operands[-1:] if program == "cp" else operands


def _paths(word: Word, folder: str) -> list[Word]:
    """Return the absolute paths that a word may stand for. A write to a link changes what it leads to."""
    if word.literal:
        return [Word(os.path.join(folder, word.text))]
    matches = islice(glob.iglob(word.text, root_dir=folder), _MAX_PATHS)
    return [Word(os.path.join(folder, word.text), False), *(Word(os.path.join(folder, each)) for each in matches)]
