"""Programs that run another command, and where in their arguments it is."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from deep_worker.safety.shell.words import Word, join

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})


class _Syntax(NamedTuple):
    valued: str = ""  # the options that take a value
    operands: int = 0  # arguments before the command
    inert: str = ""  # the options with which nothing runs


_PREFIXES = {
    "sudo": _Syntax(
        "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir --chroot --role --type",
        inert="-l -e --list --edit",
    ),
    "doas": _Syntax("-u -C"),
    "env": _Syntax("-u -C -P -S -a --unset --chdir --split-string --argv0"),
    "timeout": _Syntax("-s -k --signal --kill-after", 1),
    "xargs": _Syntax("-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"),
    "command": _Syntax(inert="-v -V"),
    "exec": _Syntax("-a"),
    "nice": _Syntax("-n --adjustment"),
    "ionice": _Syntax("-c -n --class --classdata"),
    "stdbuf": _Syntax("-i -o -e --input --output --error"),
    "time": _Syntax("-f -o --format --output"),
    "watch": _Syntax("-n --interval"),
    "flock": _Syntax("-w -E --timeout --wait --conflict-exit-code", 1),
    "chroot": _Syntax("--userspec --groups", 1),
    "taskset": _Syntax(operands=1),
    "chrt": _Syntax(operands=1),
    # After `!` or `time`, the grammar takes these keywords for programs.
    **dict.fromkeys(("!", "{", "if", "then", "elif", "else", "while", "until", "do"), _Syntax()),
    **dict.fromkeys(("nohup", "setsid", "builtin", "busybox", "coproc", "caffeinate", "unshare"), _Syntax()),
}


def _split(arguments: list[Word], valued: str) -> tuple[dict[str, Word], list[Word]]:
    """Split the arguments into the leading options, as getopt reads them, and the rest."""
    options: dict[str, Word] = {}
    takes_value = valued.split()
    at = 0
    while at < len(arguments) and (word := arguments[at]).text.startswith("-"):
        at += 1
        if word.text == "--":
            break
        if word.text.startswith("--"):
            name, _, value = word.text.partition("=")
        else:
            name = value = ""
            for index, letter in enumerate(word.text[1:], 2):
                name = f"-{letter}"
                options[name] = Word("")
                if name in takes_value:
                    value = word.text[index:]
                    break
        options[name] = Word(value, word.literal)
        if name in takes_value and not value and at < len(arguments):
            options[name] = arguments[at]
            at += 1
    return options, arguments[at:]


def wrapped(program: str, arguments: list[Word], stdin: Word | None) -> Iterator[list[Word] | Word]:
    """Yield the commands that a program runs, each as a list of words or as one word of shell source."""
    if program in SHELLS:
        dashed = [Word("-" + w.text[1:]) if w.text.startswith("+") else w for w in arguments]
        options, rest = _split(dashed, "-o -O --rcfile --init-file")
        if "-c" in options:
            yield from rest[:1]
        elif (not rest or "-s" in options) and not options.keys() & {"--version", "--help"}:
            yield stdin or Word("", literal=False)
    elif program == "eval":
        yield join(_split(arguments, "")[1], " ")
    elif program == "trap":
        yield from _split(arguments, "")[1][:-1][:1]
    elif program in ("su", "runuser"):
        yield from _command_option(arguments)
    elif program == "find":
        yield from _find_actions(arguments)
    elif syntax := _PREFIXES.get(program):
        options, rest = _split(arguments, syntax.valued)
        if options.keys() & syntax.inert.split():
            return
        rest = rest[syntax.operands :]
        if program == "env" and (line := options.get("-S") or options.get("--split-string")):
            yield join([Word("env"), line, *rest], " ")
        elif program == "flock" and rest and rest[0].text in ("-c", "--command"):
            yield from rest[1:2]
        elif program == "watch":
            yield join(rest, " ")
        elif rest:
            start = next((i for i, w in enumerate(rest) if not re.match(r"\w+=", w.text)), len(rest))
            if rest := rest[start:]:
                # xargs adds arguments that only its input knows.
                yield [*rest, Word("", literal=False)] if program == "xargs" else rest


def _command_option(arguments: list[Word]) -> Iterator[Word]:
    for at, word in enumerate(arguments):
        if re.fullmatch(r"-[a-z]*c|--command", word.text):
            yield from arguments[at + 1 : at + 2]
        elif word.text.startswith("--command="):
            yield Word(word.text.partition("=")[2], word.literal)


def _find_actions(arguments: list[Word]) -> Iterator[list[Word]]:
    action: list[Word] | None = None
    for word in arguments:
        if action is None:
            action = [] if word.text in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif word.text == ";" or (word.text == "+" and action and action[-1].text == "{}"):
            yield action
            action = None
        else:
            action.append(Word(word.text, literal=False) if "{}" in word.text else word)
    if action:
        yield action
