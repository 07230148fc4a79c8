"""`help` and `version` tell about dwcli itself."""

from __future__ import annotations

from deep_worker import __version__
from deep_worker.cli.flags import Parser
from deep_worker.cli.output import out, print_result
from deep_worker.cli.suggest import did_you_mean
from deep_worker.errors import Refused
from dwcli.subcommands import COMMANDS, dispatch


def help_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("command", nargs="*", metavar="COMMAND")
    name = next(iter(parser.read(argv).command), None)
    if name in COMMANDS:
        return dispatch([name, "--help"])
    if name is not None:
        raise Refused(f"There is no command {name!r}. {did_you_mean(name, COMMANDS) or 'See: dwcli help'}")
    out("usage: dwcli [AGENT]\n       dwcli COMMAND [flags]\n")
    for name, command in COMMANDS.items():
        out(f"  {name + ' ' + command.arguments:32}  {command.summary}")
    out('\nStart with `dwcli`, or `dwcli run "TASK"`. `dwcli help COMMAND` has flags and examples.')
    out("An ID is any unique prefix of four characters or more. Start agents with: deep-worker NAME")
    out("To run any command on another machine, add --host HOST[:DIR], or --via COMMAND.")
    out("Exit codes: 0 done, 1 failed, 2 refused, 3 waiting or paused, 130 interrupted.")
    return 0


def version_command(parser: Parser, argv: list[str]) -> int:
    return print_result(parser.parse(argv).format, {"version": __version__}, f"dwcli {__version__}")
