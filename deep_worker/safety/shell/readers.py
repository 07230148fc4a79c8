"""The programs that only read, and the options with which that is so. Whatever is not listed needs approval.

An option is left out if it writes, starts a program, follows links, waits for ever, or names a file of its own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Doubt(Exception):
    """A command may do more than read. The message says why, as a clause."""


class Syntax(NamedTuple):
    flags: str = ""  # the letters that take no value
    valued: str = ""  # the letters that take one
    long: str = ""  # `name` takes no value, `name=` takes one, and `name?` may have one after a `=`
    counts: bool = False  # it takes `-5`
    permutes: bool = False  # options may follow operands, on every system


@dataclass(slots=True)
class Parsed:
    options: list[tuple[str, str]] = field(default_factory=list)  # each name with its dashes, and its value
    option_words: list[str] = field(default_factory=list)  # the same, as they were written
    operands: list[str] = field(default_factory=list)
    before_dashes: int | None = None  # how many operands come before `--`, if there is one

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


class Reach(NamedTuple):
    """What a command looks at."""

    paths: Sequence[str] = ()
    shows: Literal["names", "content"] = "content"
    recursive: bool = False
    only: Sequence[str] = ()  # within a folder, it reads only the files with such names
    skips: Sequence[str] = ()  # and enters no folder with one of these


_SEARCH = "count files-with-matches fixed-strings ignore-case invert-match line-number no-filename only-matching quiet "
_SEARCH += "with-filename word-regexp regexp= max-count= after-context= before-context= "
_FILE_READERS = {
    "cat": Syntax("AbEensTtv"),
    "head": Syntax("qv", "cn", "lines= bytes=", counts=True),
    "tail": Syntax("qv", "cn", "lines= bytes=", counts=True),
    "wc": Syntax("cLlmw", long="bytes chars lines words"),
    "nl": Syntax(valued="bw"),
    "cut": Syntax("s", "bcdf"),
    "sort": Syntax("bdfghMnrsuV", "kt", "numeric-sort reverse unique"),
    "diff": Syntax("bBiqsuw", "U", "brief"),
}
_LS = Syntax("1AaCcdFghilmnopRrSstu", long="all almost-all color? group-directories-first human-readable")
_GREP = Syntax(
    "acEFGHhIiLlnoPqrsvwx", "ABCem", _SEARCH + "color? extended-regexp recursive include= exclude-dir=", permutes=True
)
_RG = Syntax(
    "cFHiIlNnoqSsvwx", "ABCegmt", _SEARCH + "color= files glob= hidden no-heading smart-case type=", permutes=True
)
_FIND_FLAGS = frozenset({"-print", "-print0", "-prune", "-empty", "-not", "-o", "-or", "-a", "-and", "!", "(", ")"})
_FIND_VALUED = re.compile(r"-(i?name|i?path|type|maxdepth|mindepth|size|mtime|mmin)")
_LINES = r"(\d+|\$)(,(\d+|\$))?p"


def parse_options(program: str, arguments: Sequence[str], syntax: Syntax) -> Parsed:
    """Read the arguments as getopt would, except that a long option must be spelt out."""
    parsed, rest, long = Parsed(), iter(arguments), syntax.long.split()

    def next_value() -> str:
        if (value := next(rest, None)) is None:
            raise Doubt(f"an option of {program} lacks its value")
        parsed.option_words.append(value)
        return value

    for word in rest:
        if word == "-" or not word.startswith("-"):
            parsed.operands.append(word)
            continue
        if parsed.operands and not syntax.permutes:  # BSD's programs would take it, and its value, for files
            raise Doubt(f"the option {word} comes after a file's name")
        if word == "--":
            parsed.before_dashes = len(parsed.operands)
            parsed.operands += rest
            break
        parsed.option_words.append(word)
        unknown = Doubt(f"{program} {word} is not among the options that are known only to read")
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if f"{name}=" in long:
                value = value if equals else next_value()
            elif f"{name}?" not in long and (equals or name not in long):
                raise unknown
            parsed.options.append((f"--{name}", value))
        elif not (syntax.counts and re.fullmatch(r"-[0-9]+", word)):
            for at, letter in enumerate(word[1:], 2):
                if letter in syntax.valued:
                    parsed.options.append((f"-{letter}", word[at:] or next_value()))
                    break
                if letter not in syntax.flags:
                    raise unknown
                parsed.options.append((f"-{letter}", ""))
    return parsed


def reach_of(program: str, arguments: Sequence[str]) -> Reach:
    """Return what a program other than git looks at, or raise Doubt."""
    if syntax := _FILE_READERS.get(program):
        return Reach(parse_options(program, arguments, syntax).operands)
    match program:
        case "echo" | "pwd" | "true":
            return Reach()
        case "tr":
            parse_options(program, arguments, Syntax("cds"))
            return Reach()
        case "uniq" if not parse_options(program, arguments, Syntax("cdiu")).operands:  # a second one is written
            return Reach()
        case "ls":
            parsed = parse_options(program, arguments, _LS)
            return Reach(parsed.operands or ["."], "names", bool(parsed.values("-R")))
        case "du":
            return Reach(parse_options(program, arguments, Syntax("achks", "d")).operands or ["."], "names", True)
        case "sed":
            parsed = parse_options(program, arguments, Syntax("n"))
            if parsed.operands and re.fullmatch(rf"{_LINES}(;{_LINES})*", parsed.operands[0]):
                return Reach(parsed.operands[1:])
        case "grep" | "rg":
            return _search(program, arguments)
        case "find":
            return _find(arguments)
    raise Doubt(f"{program} is not known only to read, as it is used here")


def _search(program: str, arguments: Sequence[str]) -> Reach:
    parsed = parse_options(program, arguments, _GREP if program == "grep" else _RG)
    paths = parsed.operands if parsed.values("-e", "--regexp", "--files") else parsed.operands[1:]
    if program == "grep" and not parsed.values("-r", "--recursive"):
        return Reach(paths)
    only = parsed.values("--include")
    if not all(re.fullmatch(r"\*?[\w.-]+", glob) for glob in only):  # others may not mean the same to every grep
        only = []
    skips = [name for name in parsed.values("--exclude-dir") if re.fullmatch(r"[\w.-]+", name)]
    return Reach(paths or ["."], "names" if parsed.values("--files") else "content", True, only, skips)


def _find(arguments: Sequence[str]) -> Reach:
    start = next((at for at, word in enumerate(arguments) if word.startswith(("-", "(", "!"))), len(arguments))
    tests = iter(arguments[start:])
    for test in tests:
        if _FIND_VALUED.fullmatch(test):
            next(tests, None)
        elif test not in _FIND_FLAGS:
            raise Doubt(f"find {test} is not among the options that are known only to read")
    return Reach(arguments[:start] or ["."], "names", True)
