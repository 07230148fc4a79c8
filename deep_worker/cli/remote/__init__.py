"""`--host` and `--via` run a command on another machine.

The real command runs there, under `holder`, so it gives the same result by construction. This machine only carries
its input, output, signals and exit code (`client`), over a `link` that outlasts the connections that `carrier` makes.
Every command imports this file, so it imports nothing heavy.
"""

import os
from typing import NamedTuple

from deep_worker.errors import Refused

HOST_VARIABLE = "DEEP_WORKER_HOST"
FAR_END = "--link"  # the only argument of the `dwcli` that ssh starts


class Choice(NamedTuple):
    """Where the user asked for a command to run."""

    host: str
    via: str
    by_flag: bool


def choose(argv: list[str]) -> tuple[Choice | None, list[str]]:
    """Take --host and --via out of the arguments. The choice is None for this machine."""
    given: dict[str, str] = {}
    rest: list[str] = []
    words = iter(argv)
    for word in words:
        flag, equals, value = word.partition("=")
        if word in ("--", "--words"):  # what follows is another program's, or is being completed
            rest += [word, *words]
        elif flag in ("--host", "--via") and not (rest and " " in word):  # with a space, it is a task's text
            if flag in given:
                raise Refused(f"{flag} is given twice. Drop one.")
            given[flag] = (value if equals else next(words, "")).strip()
            if not given[flag]:
                raise Refused(f"{flag} needs a value, as in: --host me@server:project, or --via 'docker exec -i box'")
        else:
            rest.append(word)
    if given:
        return Choice(given.get("--host", ""), given.get("--via", ""), True), rest
    host = os.environ.get(HOST_VARIABLE, "").strip()
    return Choice(host, "", False) if host else None, rest
