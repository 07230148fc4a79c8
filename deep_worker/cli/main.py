"""The `deep-worker` command."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from functools import partial

from deep_worker import __version__
from deep_worker.cli import remote
from deep_worker.cli.flags import Parser, add_launch_flags, launch_flags
from deep_worker.cli.local import add_yes, prepare_local
from deep_worker.cli.output import guarded, print_result
from deep_worker.config.paths import Home, check_agent_name
from deep_worker.config.settings import Flags, describe
from deep_worker.errors import Refused

# Each action accepts --format and the arguments listed here. The default action is to start an agent.
_ACCEPTS = {
    "start": {"NAME", "--restart", "--clean", "--yes", "launch flags", "import", "port"},
    "stop": {"NAME"},
    "shutdown": set(),
    "status": set(),
    "serve": {"port"},
    "list": {"--agent", "--with-counts"},
    "history": {"--agent"},
    "list_summaries": {"--agent"},
    "rm": {"--agent", "--dry-run"},
    "remove_before": {"--agent", "--dry-run", "--force"},
    "doctor": {"--repair"},
    "install_service": set(),
    "version": set(),
}
_USAGE = """deep-worker NAME [launch flags] [--restart] [--clean]
       deep-worker NAME --import-claude ID_OR_PATH | --import-wdagent PATH [--import-only]
       deep-worker [NAME | --serve] --port N | --no-port
       deep-worker --stop NAME | --shutdown | --status | --serve | --install-service | --doctor [--repair] | --version
       deep-worker --list [--with-counts] [--agent A] | --history [ID] [--agent A] | --list-summaries [--agent A]
       deep-worker -rm ID [--dry-run] | --remove-before DATE [--agent A] [--dry-run] [--force]
       deep-worker --host HOST[:DIR] ... | --via COMMAND ...    any of these, on another machine"""
_EXAMPLES = """deep-worker my_agent                        start an agent in this folder
deep-worker nightly --sandbox --budget 2    one that is safe to leave alone
deep-worker my_agent --restart --model openrouter:qwen/qwen3-coder
deep-worker --remove-before 30d --dry-run"""


def main() -> int:
    return guarded("deep-worker", lambda: _run(sys.argv[1:]))


def make_parser() -> Parser:
    parser = Parser("deep-worker", _USAGE, "Start and manage durable agents. Talk to them with dwcli.", _EXAMPLES)
    parser.add_argument("name", nargs="?", metavar="NAME", help="the agent to start")
    parser.add_argument("--restart", action="store_true", help="start again; flags override saved ones")
    parser.add_argument("--clean", action="store_true", help="erase a stopped agent's history first")
    add_yes(parser)
    add_source = partial(parser.add_argument, group=parser.add_mutually_exclusive_group())
    add_source("--import-claude", metavar="ID_OR_PATH", help="start from a Claude Code session")
    add_source("--import-wdagent", metavar="PATH", help="start from a WD Agent conversation")
    parser.add_argument("--import-only", action="store_true", help="import, and leave the agent as it is")
    add_port = partial(parser.add_argument, group=parser.add_mutually_exclusive_group())
    add_port("--port", metavar="N", help="also serve the HTTP API on 127.0.0.1:N; 0: any free port")
    add_port("--no-port", action="store_true", help="stop doing so")
    add_action = partial(parser.add_argument, group=parser.add_mutually_exclusive_group())
    add_action("--stop", action="store_true", help="stop the agent NAME")
    add_action("--shutdown", action="store_true", help="stop the daemon and all its agents")
    add_action("--status", action="store_true", help="show the daemon and the agents")
    add_action("--serve", action="store_true", help="run the daemon in the foreground")
    add_action("--install-service", action="store_true", help="have the daemon return after a crash or reboot")
    add_action("--list", action="store_true", help="list threads, newest first")
    add_action("--history", nargs="?", const=True, default=False, metavar="ID", help="a thread; default: the latest")
    add_action("--list-summaries", action="store_true", help="list the summary files")
    add_action("-rm", default=False, metavar="ID", help="remove a thread, with its summary and spill files")
    add_action(
        "--remove-before", default=False, metavar="DATE", help="remove what is older than a date, or an age such as 30d"
    )
    add_action("--doctor", action="store_true", help="check config, keys, daemon, service, databases, sandbox")
    add_action("--version", action="store_true", help="show the version")
    parser.add_argument("--repair", action="store_true", help="with --doctor: save the rest of a damaged database")
    parser.add_argument("--with-counts", action="store_true", help="with --list: count messages too")
    parser.add_argument("--agent", metavar="A", help="when listing, showing or removing: this agent only")
    parser.add_argument("--dry-run", action="store_true", help="when removing: show what would go, and change nothing")
    parser.add_argument("--force", action="store_true", help="with --remove-before: accept a date in the future")
    parser.add_format()
    add_launch_flags(parser)
    return parser


def _run(argv: list[str]) -> int:
    choice, argv = remote.choose(argv)
    if choice:
        from deep_worker.cli.remote.client import run

        return run(choice, "deep_worker.cli", argv)
    parser = make_parser()
    args = parser.read(argv)
    flags = launch_flags(args)
    action = next((action for action in _ACCEPTS if getattr(args, action, False) is not False), "start")
    port_flag = "--no-port" if args.no_port else args.port is not None and "--port"
    if action in ("start", "stop") and args.name is None and not (action == "start" and port_flag):
        if args.repair:
            parser.error("--repair goes with --doctor")
        lone = "--dry-run" * args.dry_run or "--force" * args.force
        parser.error(f"{lone} goes with -rm or --remove-before" if lone else f"Name the agent to {action}")
    if action == "start" and len(argv) == 1 and args.name and os.isatty(0):
        _refuse_flag_without_dashes(args.name)
    origin = next((kind for kind in ("claude", "wdagent") if getattr(args, f"import_{kind}") is not None), None)
    if args.import_only and not origin:
        parser.error("--import-only needs --import-claude or --import-wdagent")
    given = {
        "import": origin and f"--import-{origin}",
        "port": port_flag,
        "NAME": args.name is not None and f"An agent's name ({args.name})",
        "--restart": args.restart and "--restart",
        "--clean": args.clean and "--clean",
        "--yes": args.yes and "--yes",
        "--agent": args.agent is not None and "--agent",
        "--with-counts": args.with_counts and "--with-counts",
        "--dry-run": args.dry_run and "--dry-run",
        "--repair": args.repair and "--repair",
        "--force": args.force and "--force",
        "launch flags": flags and ", ".join(describe(flags)),
    }
    for kind, words in given.items():
        if words and kind not in _ACCEPTS[action]:
            named = {"start": "a start", "rm": "-rm"}.get(action, "--" + action.replace("_", "-"))
            parser.error(f"{words} does not go with {named}")
    if port_flag:
        from deep_worker.cli import port

        wanted = None if args.no_port else port.parse(args.port)
        if action == "serve":
            port.choose_for_next_daemon(Home(), wanted)
        elif args.name is not None:
            check_agent_name(args.name)
            port.choose(Home(), wanted, None)
        elif any(words for kind, words in given.items() if kind != "port"):
            parser.error("Name the agent to start")
        else:
            return port.choose(Home(), wanted, args.format)
    if action == "start" and not args.import_only:
        flags = prepare_local(Home(), flags, args.yes, args.name and check_agent_name(args.name))
    if origin:
        from deep_worker.cli.importing import start_with_import

        return start_with_import(Home(), args, flags, origin)
    return _perform(action, args, flags, Home())


def _perform(action: str, args: Namespace, flags: Flags, home: Home) -> int:
    """Modules that are slow to import are imported only by the actions that need them."""
    match action:
        case "version":
            return print_result(args.format, {"version": __version__}, f"deep-worker {__version__}")
        case "serve":
            os.execv(sys.executable, [sys.executable, "-I", "-m", "deep_worker.daemon"])
        case "doctor":
            from deep_worker.cli.doctor import doctor

            return doctor(home, args.format, args.repair)
        case "install_service":
            from deep_worker.cli.service import install

            return install(home, args.format)
        case "list" | "history":
            from deep_worker.cli import threads

            if action == "list":
                return threads.show_list(home, args.agent, args.with_counts, args.format)
            return threads.show_history(home, None if args.history is True else args.history, args.agent, args.format)
        case "list_summaries" | "rm" | "remove_before":
            from deep_worker.cli import removal

            if action == "rm":
                return removal.remove(home, args.rm, args.agent, args.dry_run, args.format)
            if action == "remove_before":
                return removal.prune(home, args.remove_before, args.agent, args.dry_run, args.force, args.format)
            return removal.list_summaries(home, args.agent, args.format)
    from deep_worker.cli import agents

    match action:
        case "status":
            return agents.status(home, args.format)
        case "shutdown":
            return agents.shutdown(home, args.format)
        case "stop":
            return agents.stop(home, args.name, args.format)
    return agents.start(home, args.name, flags, args.restart, args.clean, args.format)


def _refuse_flag_without_dashes(name: str) -> None:
    """At a terminal, `deep-worker status` almost always means --status, and not a new agent named status."""
    verbs = ("status", "stop", "shutdown", "list", "history", "doctor", "version", "help")
    if name in verbs and not Home().agent(name).metadata.exists():
        raise Refused(f"Did you mean --{name}? To create an agent named {name}, add a flag such as --dir .")
