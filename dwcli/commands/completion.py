"""`completion` prints a Tab completion script for bash, zsh or fish. The script calls it again for the words."""

from __future__ import annotations

from contextlib import suppress
from typing import NoReturn

from deep_worker.cli.flags import Parser
from deep_worker.cli.main import make_parser
from deep_worker.cli.output import out
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.errors import DeepWorkerError
from deep_worker.store import schedules
from deep_worker.store.reader import list_threads
from dwcli.commands.config import PLAIN_KEYS
from dwcli.subcommands import COMMANDS, handler

_SCRIPTS = {
    "bash": """_deep_worker() {
    local IFS=$'\\n'
    COMPREPLY=($(dwcli completion --words "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null))
}
complete -o default -F _deep_worker dwcli deep-worker""",
    "zsh": """_deep_worker() {
    local -a found=(${(f)"$(dwcli completion --words "${(@)words[1,CURRENT]}" 2>/dev/null)"})
    if (($#found)); then compadd -a found; else _files; fi
}
compdef _deep_worker dwcli deep-worker""",
    "fish": """for command in dwcli deep-worker
    complete -c $command -a '(dwcli completion --words (commandline -opc) (commandline -ct | string collect -a))'
end""",
}
_RECENT_THREADS = 50


class _FlagCollector(Parser):
    """This parser stops a command before it runs, so that its flags can be listed."""

    def read(self, argv: list[str]) -> NoReturn:
        raise SystemExit  # as argparse does for --help


def completion_command(parser: Parser, argv: list[str]) -> int:
    if argv[:1] == ["--words"] and len(argv) >= 3:
        with suppress(DeepWorkerError):
            for word in sorted(word for word in _candidates(*argv[1:]) if word.startswith(argv[-1])):
                out(word)
        return 0
    parser.add_argument("shell", type=str.lower, choices=list(_SCRIPTS))
    out(_SCRIPTS[parser.read(argv).shell])
    return 0


def _candidates(program: str, *words: str) -> list[str]:
    *before, typed = [word for word in words[:-1] if word != "="] + [words[-1]]  # bash splits --agent=x at the sign
    is_client, previous = program.endswith("dwcli"), before[-1] if before else ""
    name = before[0] if before and before[0] in COMMANDS else "attach"
    parser = _parser_of(name) if is_client else make_parser()
    agents = [agent.name for agent in Home().agents(with_memory_only=True)]
    if typed.startswith("-"):
        return [flag for flag in parser.flags() if typed.startswith("--no") or not flag.startswith("--no-")]
    if before == ["config", "set"]:
        return [*PLAIN_KEYS, *(f"apiKeys.{service}" for service in (*PROVIDERS, *SERVICES))]
    if before[:1] == ["schedule"] and before[1:] in (["pause"], ["resume"], ["run"], ["rm"]):
        return [row["id"] for row in schedules.report(Home().agents())[0]]
    if previous == "--provider":
        return list(PROVIDERS)
    if previous in ("--thread", "--history", "-rm"):
        return _threads()
    if previous == "--agent":
        return agents
    if previous and (choices := parser.choices_after(previous)) is not None:
        return choices
    if is_client and (not before or before == ["help"]):
        return [*COMMANDS, *([] if before else agents)]
    takes = COMMANDS[name].arguments.lstrip("[") if is_client else "AGENT"
    if takes.startswith(("AGENT", "ID")):
        return agents if takes.startswith("AGENT") else _threads()
    return parser.choices_after("") or []


def _parser_of(name: str) -> Parser:
    collector = _FlagCollector(name)
    with suppress(SystemExit):
        handler(name)(collector, [])
    return collector


def _threads() -> list[str]:
    return [row["thread_id"] for row in list_threads(Home().agents())[0][:_RECENT_THREADS]]
