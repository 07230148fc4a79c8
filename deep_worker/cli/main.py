"""The `deep-worker` command."""

from __future__ import annotations

import os
import sys

from deep_worker import __version__
from deep_worker.cli.flags import Parser, add_format, add_launch_flags_if_used, launch_flags
from deep_worker.cli.output import guarded, out, print_json
from deep_worker.config.paths import Home, check_agent_name
from deep_worker.errors import Refused

# What each use accepts besides --format. A start is the use when no other is named.
_ACCEPTS = {
    "start": {"NAME", "--restart", "--clean", "launch flags", "import", "port"},
    "stop": {"NAME"},
    "shutdown": set(),
    "status": set(),
    "serve": {"port"},
    "list": {"--agent", "--with-counts"},
    "history": {"--agent"},
    "list_summaries": {"--agent"},
    "rm": {"--agent", "--dry-run"},
    "remove_before": {"--agent", "--dry-run", "--force"},
    "doctor": set(),
    "install_service": set(),
    "version": set(),
}
_USAGE = """deep-worker NAME [launch flags] [--restart] [--clean]
       deep-worker NAME --import-claude ID_OR_PATH | --import-wdagent PATH [--import-only]
       deep-worker [NAME | --serve] --port N | --no-port
       deep-worker --stop NAME | --shutdown | --status | --serve | --install-service | --doctor | --version
       deep-worker --list [--with-counts] [--agent A] | --history [ID] [--agent A] | --list-summaries [--agent A]
       deep-worker -rm ID [--dry-run] | --remove-before DATE [--agent A] [--dry-run] [--force]"""
_EXAMPLES = """deep-worker my_agent                        start an agent in this folder
deep-worker nightly --sandbox --budget 2    one that is safe to leave alone
deep-worker my_agent --restart --model openrouter:qwen/qwen3-coder
deep-worker --remove-before 30d --dry-run"""


def main() -> int:
    return guarded("deep-worker", lambda: _run(sys.argv[1:]))


def make_parser(argv: list[str]) -> Parser:
    parser = Parser("deep-worker", _USAGE, "Start and manage durable agents. Talk to them with dwcli.", _EXAMPLES)
    parser.add_argument("name", nargs="?", metavar="NAME", help="the agent to start")
    parser.add_argument("--restart", action="store_true", help="start again; flags override saved ones")
    parser.add_argument("--clean", action="store_true", help="erase a stopped agent's history first")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--import-claude", metavar="ID_OR_PATH", help="start from a Claude Code session")
    source.add_argument("--import-wdagent", metavar="PATH", help="start from a WD Agent conversation")
    parser.add_argument("--import-only", action="store_true", help="import, and leave the agent as it is")
    port = parser.add_mutually_exclusive_group()
    port.add_argument("--port", metavar="N", help="also serve the HTTP API on 127.0.0.1:N; 0: any free port")
    port.add_argument("--no-port", action="store_true", help="stop doing so")
    use = parser.add_mutually_exclusive_group()
    use.add_argument("--stop", action="store_true", help="stop the agent NAME")
    use.add_argument("--shutdown", action="store_true", help="stop the daemon and all its agents")
    use.add_argument("--status", action="store_true", help="show the daemon and the agents")
    use.add_argument("--serve", action="store_true", help="run the daemon in the foreground")
    use.add_argument("--install-service", action="store_true", help="have the daemon return after a crash or reboot")
    use.add_argument("--list", action="store_true", help="list threads, newest first")
    use.add_argument(
        "--history", nargs="?", const=True, default=False, metavar="ID", help="a thread; default: the latest"
    )
    use.add_argument("--list-summaries", action="store_true", help="list the summary files")
    use.add_argument("-rm", default=False, metavar="ID", help="remove a thread, with its summary and spill files")
    use.add_argument(
        "--remove-before", default=False, metavar="DATE", help="remove what is older than a date, or an age such as 30d"
    )
    use.add_argument(
        "--doctor", action="store_true", help="check the config, keys, daemon, service, databases and sandbox"
    )
    use.add_argument("--version", action="store_true", help="show the version")
    parser.add_argument("--with-counts", action="store_true", help="with --list: count messages too")
    parser.add_argument("--agent", metavar="A", help="when listing, showing or removing: this agent only")
    parser.add_argument("--dry-run", action="store_true", help="when removing: show what would go, and change nothing")
    parser.add_argument("--force", action="store_true", help="with --remove-before: accept a date in the future")
    add_format(parser)
    add_launch_flags_if_used(parser, argv)
    return parser


def _run(argv: list[str]) -> int:
    parser = make_parser(argv)
    args = parser.parse_args(argv)
    flags = launch_flags(args)
    use = next((use for use in _ACCEPTS if getattr(args, use, False) is not False), "start")
    port_flag = "--no-port" if args.no_port else args.port is not None and "--port"
    if use in ("start", "stop") and args.name is None and not (use == "start" and port_flag):
        lone = "--dry-run" * args.dry_run or "--force" * args.force
        parser.error(f"{lone} goes with -rm or --remove-before" if lone else f"Name the agent to {use}")
    if use == "start" and len(argv) == 1 and args.name and os.isatty(0):
        _refuse_a_verb(args.name)
    origin = next((kind for kind in ("claude", "wdagent") if getattr(args, f"import_{kind}") is not None), None)
    if args.import_only and not origin:
        parser.error("--import-only needs --import-claude or --import-wdagent")
    given = {
        "import": origin and f"--import-{origin}",
        "port": port_flag,
        "NAME": args.name is not None and f"An agent's name ({args.name})",
        "--restart": args.restart and "--restart",
        "--clean": args.clean and "--clean",
        "--agent": args.agent is not None and "--agent",
        "--with-counts": args.with_counts and "--with-counts",
        "--dry-run": args.dry_run and "--dry-run",
        "--force": args.force and "--force",
        "launch flags": flags and _described(flags),
    }
    for kind, words in given.items():
        if words and kind not in _ACCEPTS[use]:
            named = {"start": "a start", "rm": "-rm"}.get(use, "--" + use.replace("_", "-"))
            parser.error(f"{words} does not go with {named}")
    if port_flag:
        from deep_worker.cli import port

        wanted = None if args.no_port else port.parse(args.port)
        if use == "serve":
            port.choose_for_next_daemon(Home(), wanted)
        elif args.name is not None:
            check_agent_name(args.name)
            port.choose(Home(), wanted, None)
        elif any(words for kind, words in given.items() if kind != "port"):
            parser.error("Name the agent to start")
        else:
            return port.choose(Home(), wanted, args.format)

    if use == "version":
        return show_version("deep-worker", args.format)
    if use == "serve":
        os.execv(sys.executable, [sys.executable, "-I", "-m", "deep_worker.daemon"])
    home = Home()
    if use == "doctor":
        from deep_worker.cli.doctor import doctor

        return doctor(home, args.format)
    if use == "install_service":
        from deep_worker.cli.service import install

        return install(home, args.format)
    if use in ("list", "history"):
        from deep_worker.cli import threads

        if use == "list":
            return threads.show_list(home, args.agent, args.with_counts, args.format)
        prefix = None if args.history is True else args.history
        return threads.show_history(home, prefix, args.agent, args.format)
    if use in ("list_summaries", "rm", "remove_before"):
        from deep_worker.cli import removal

        if use == "rm":
            return removal.remove(home, args.rm, args.agent, args.dry_run, args.format)
        if use == "remove_before":
            return removal.prune(home, args.remove_before, args.agent, args.dry_run, args.force, args.format)
        return removal.list_summaries(home, args.agent, args.format)
    if origin:
        from deep_worker.cli.importing import start_with_import

        source = getattr(args, f"import_{origin}")
        return start_with_import(
            home, args.name, flags, args.restart, args.clean, origin, source, args.import_only, args.format
        )
    from deep_worker.cli import agents

    if use == "status":
        return agents.status(home, args.format)
    if use == "shutdown":
        return agents.shutdown(home, args.format)
    if use == "stop":
        return agents.stop(home, args.name, args.format)
    return agents.start(home, args.name, flags, args.restart, args.clean, args.format)


def _described(flags: dict[str, object]) -> str:
    from deep_worker.config.settings import describe

    return ", ".join(describe(flags))


def _refuse_a_verb(name: str) -> None:
    """At a terminal, `deep-worker status` is far likelier a slip than a wish for a new agent of that name."""
    verbs = ("status", "stop", "shutdown", "list", "history", "doctor", "version", "help")
    if name in verbs and not Home().agent(name).metadata.exists():
        raise Refused(f"Did you mean --{name}? To create an agent named {name}, add a flag such as --dir .")


def show_version(program: str, format: str) -> int:
    if format == "json":
        print_json({"version": __version__})
    else:
        out(f"{program} {__version__}")
    return 0
