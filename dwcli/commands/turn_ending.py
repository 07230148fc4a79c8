"""`turn-ending` shows or replaces the tools whose success ends an agent's turn."""

from __future__ import annotations

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, notes, print_result
from deep_worker.cli.threads import agents_named
from deep_worker.client.routes import RemoteAgent, connect
from deep_worker.client.transport import Client
from deep_worker.config.options import turn_ending_spec
from deep_worker.config.paths import Home, check_agent_name
from deep_worker.config.turn_ending import declare, from_spec
from deep_worker.errors import Refused
from deep_worker.store import metadata


def turn_ending_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument("specs", nargs="*", default=[], metavar="SPEC", help="NAME or NAME:FIELD; replaces the list")
    parser.add_argument("--clear", action="store_true", help="remove every declaration")
    args = parser.parse(argv)
    if args.clear and args.specs:
        raise Refused("Give either --clear or declarations. A new list replaces the old one anyway.")
    check_agent_name(args.agent)
    try:
        checked = [turn_ending_spec(spec) for spec in args.specs]
    except ValueError as error:
        raise Refused(f"{error}.") from None
    declare(map(from_spec, checked))
    client = Client(Home())
    running = client.running()
    saved = None if running else metadata.load(*agents_named(client.home, args.agent))  # a typo starts no daemon
    if args.specs or args.clear:
        changed = RemoteAgent(connect(), args.agent).set_turn_ending(args.specs)
        specs = changed["specs"]
        notes(changed["warnings"])
    elif running:
        specs = RemoteAgent(client, args.agent).turn_ending()["specs"]
    else:
        specs = list(saved.flags.get("turn_ending_tool", ())) if saved else []
    if specs or args.format == "json":
        return print_result(args.format, {"agent": args.agent, "specs": specs}, "\n".join(specs))
    note(f"Agent {args.agent} declares no turn-ending tool of its own.")
    return 0
