"""Match a rule's pattern against one simple command: strictly for allow rules, loosely for deny and ask rules."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase as _like
from functools import lru_cache
from itertools import pairwise

from deep_worker.config.rule_syntax import command_tokens
from deep_worker.safety.shell.parser import Command
from deep_worker.safety.shell.words import Word

# Words are joined by NUL, so `git "status x"` is not `git status x`. A character that the shell would expand is
# replaced by a private-use one when it is quoted, so a rule for `rm '*'` does not cover `rm *`.
_GAP = "\0"
_QUOTED = {character: chr(0xF0000 + ord(character)) for character in "*?[{$~"}
_AS_QUOTED = str.maketrans(_QUOTED)
_NO_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr")
_HARMLESS_WRAPPER = re.compile(
    r"(timeout\0[\d.]+[smh]?|nice(\0-n\0\d+)?|nohup|time|command|env)\0[\w./][^=\0]*(\0.*)?|(ba)?sh\0-c\0[^-+\0][^\0]*",
    re.DOTALL,
)


@dataclass(slots=True, frozen=True)
class _Pattern:
    """Each word is in fnmatch's syntax."""

    assignments: tuple[str, ...]
    words: tuple[str, ...]
    writes: tuple[tuple[str, str], ...]  # operator and target


def _glob(token: str) -> str:
    glob, quote = "", ""
    for piece in re.findall(r"\\.|.", token, re.DOTALL):
        character = piece[-1]
        if piece in ("'", '"') and quote in ("", piece):
            quote = "" if quote else piece
        elif piece in ("*", "?") or character not in _QUOTED:
            glob += character
        else:
            glob += _QUOTED[character] if quote == "'" else f"[{character}{_QUOTED[character]}]"
    return glob


@lru_cache(maxsize=4096)
def _read(pattern: str) -> tuple[_Pattern, ...]:
    assignments: list[str] = []
    words: list[str] = []
    writes = []
    tokens = iter(command_tokens(pattern))
    for token in tokens:
        if token.startswith(">"):
            writes.append((token, posixpath.normpath(_glob(next(tokens, "")))))
        else:
            (assignments if not words and re.match(r"\w+=", token) else words).append(_glob(token))
    readings = [words]
    if words and words[-1].endswith(":*"):  # Claude Code's way to say "with any arguments"
        readings.append([*words[:-1], words[-1][:-2], "*"])
    return tuple(_Pattern(tuple(assignments), tuple(reading), tuple(writes)) for reading in readings)


def _fits(texts: Sequence[str], globs: Sequence[str]) -> bool:
    if not texts:
        return not globs or tuple(globs) == ("*",)
    text = _GAP.join(texts)
    bare = len(globs) > 1 and globs[-1] == "*"  # `git *` is `git` too
    return _like(text, _GAP.join(globs)) or (bare and _like(text, _GAP.join(globs[:-1])))


def _text(word: Word) -> str:
    return word.text.translate(_AS_QUOTED) if word.literal else word.text


def _writes(command: Command) -> list[tuple[str, Word]]:
    writing = (r for r in command.redirects if r.writes and r.target.text not in _NO_FILES)
    return [(">>" if ">>" in redirect.operator else ">", redirect.target) for redirect in writing]


def needs_no_rule(command: Command) -> bool:
    """Tell whether a command does nothing by itself. A command that it wraps is judged separately."""
    if command.assignments or _writes(command):
        return False
    return not command.words or bool(_HARMLESS_WRAPPER.fullmatch(_GAP.join(word.text for word in command.words)))


def covers(pattern: str, command: Command) -> bool:
    """Tell whether an allow rule grants all that this part does."""
    return any(_covers(reading, command) for reading in _read(pattern))


def _covers(pattern: _Pattern, command: Command) -> bool:
    words = [_text(word) for word in command.words]
    if words and not (pattern.words and ("/" not in words[0] or _same_path(words[0], pattern.words[0]))):
        return False
    return (
        _fits(words, pattern.words)
        and all(any(_like(_text(word), glob) for glob in pattern.assignments) for word in command.assignments)
        and all(
            target.literal
            and any(
                granted in (">", operator) and _same_path(posixpath.normpath(_text(target)), glob)
                for granted, glob in pattern.writes
            )
            for operator, target in _writes(command)
        )
    )


def _same_path(path: str, glob: str) -> bool:
    """Match a path, in which a wildcard stands for neither a `/` nor `..`."""
    names, globs = path.split("/"), glob.split("/")
    return len(names) == len(globs) and all(
        name == wanted if name in ("", "..") else _like(name, wanted) for name, wanted in zip(names, globs, strict=True)
    )


def matches(pattern: str, command: Command) -> bool:
    """Tell whether a deny or ask rule names this part, in any folder and with its options in any order."""
    return any(_matches(reading, command) for reading in _read(pattern))


def _matches(pattern: _Pattern, command: Command) -> bool:
    targets = [posixpath.normpath(_plain(target)) for _, target in _writes(command)]
    if not all(any(_like(target, glob) for target in targets) for _, glob in pattern.writes):
        return False
    if not all(any(_like(_plain(word), glob) for word in command.assignments) for glob in pattern.assignments):
        return False
    if not pattern.words or not command.words:
        return pattern.words in ((), ("*",))
    program, wanted = _program(_plain(command.words[0])), _program(pattern.words[0])
    arguments = [_plain(word) for word in command.words[1:]]
    if _fits([program, *arguments], [wanted, *pattern.words[1:], "*"]):
        return True
    options = _options(arguments)
    if not _like(program, wanted) or not all(any(_like(o, g) for o in options) for g in _options(pattern.words[1:])):
        return False
    globs = [_tidy(glob) for glob in pattern.words[1:] if not glob.startswith("-")]
    operands = [(at, _tidy(text)) for at, text in enumerate(arguments) if not text.startswith("-")]
    texts = [text for _, text in operands]
    for skipped, (at, _) in enumerate(operands[:20]):
        if _fits(texts[skipped:], [*globs, "*"]):
            return True
        if not at or not arguments[at - 1].startswith("-"):  # else it may be a value, as in `git -C x push`
            return False
    return _fits([], globs)


def might_match(pattern: str, command: Command) -> bool:
    """Tell whether the rule could name this part once the shell has filled in its variables and wildcards."""
    unknown = next((at for at, word in enumerate(command.words) if not word.literal), 0)
    if not unknown:
        return False
    known = [_plain(word) for word in command.words[:unknown]]
    operands = [text for before, text in pairwise(known) if not text.startswith("-") and not before.startswith("-")]
    for reading in _read(pattern):
        if not reading.words or reading.writes or reading.assignments:
            continue
        if not any(_may_become(word, glob) for word in command.words[unknown:] for glob in reading.words):
            continue
        globs = [glob for glob in reading.words[1:] if not glob.startswith("-")]
        if reading.words[0].startswith("*"):
            return True
        if _like(_program(known[0]), _program(reading.words[0])) and (
            not operands or not globs or _like(operands[0], globs[0]) or len(globs) == 1 < len(reading.words) - 1
        ):
            return True
    return False


def _may_become(word: Word, glob: str) -> bool:
    if word.literal or not word.pattern or re.search(r"[$`{~\[]", word.text):
        return not word.literal
    if glob == "*":  # it matches the word as it stands
        return False
    if "[" in glob or "?" in glob:
        return True
    if "*" not in glob:
        return _like(glob, word.text)
    # Two wildcards can name the same file only if their fixed starts agree, and their fixed ends.
    ours, theirs = re.split(r"[*?]", word.text), glob.split("*")
    return (ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])) and (
        ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1])
    )


def _plain(word: Word) -> str:
    return word.text.partition("\0")[0].translate(_AS_QUOTED)  # the shell ends a word at a NUL


def _program(text: str) -> str:
    return text.rpartition("/")[2].lower()  # macOS finds programs in any letter case


def _tidy(operand: str) -> str:
    return posixpath.normpath(operand) if "/" in operand else operand


def _options(words: Sequence[str]) -> set[str]:
    """Return the options, with `-rf` taken apart, and `--force=yes` also as `--force`."""
    options: set[str] = set()
    for word in words:
        if re.fullmatch(r"-[A-Za-z]+\*?", word):
            options.update(f"-{letter}" for letter in word[1:].rstrip("*"))
        elif word.startswith("-"):
            options.update((word, word.partition("=")[0]))
    return options


def pattern_for(command: Command) -> str:
    """Return the pattern that covers this part, with no wildcard."""
    tokens = []
    for assignment in command.assignments:
        name, _, value = assignment.text.partition("=")
        tokens.append(f"{name}={_quoted(Word(value, assignment.literal))}")
    tokens += map(_quoted, command.words)
    tokens += (f"{operator} {_quoted(target)}" for operator, target in _writes(command))
    return " ".join(tokens)


def _quoted(word: Word) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]+", word.text):
        return word.text
    if word.literal or not word.text:
        return "'" + re.sub(r"[\\'*?]", r"\\\g<0>", word.text) + "'"
    return re.sub(r"""[\s\\'"*?<>|&;()`]""", r"\\\g<0>", word.text)
