"""`member` adds, lists and removes the people who share this daemon."""

from __future__ import annotations

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_listing, print_result, print_table
from deep_worker.client.answers import MemberAdded, MemberRow
from deep_worker.client.routes import RemoteDaemon, connect

_POWERS = {
    "operator": "An operator can run commands as the daemon's user, and so read your keys and reach every agent, "
    "whatever --agent says. Add only someone you would give a shell.",
    "viewer": "A viewer changes nothing, but reads all that these agents have read and written.",
}


def member_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("action", nargs="?", type=str.lower, choices=("add", "list", "rm"), default="list")
    parser.add_argument("name", nargs="?", metavar="NAME")
    parser.add_argument(
        "--role",
        type=str.lower,
        choices=("viewer", "operator"),
        help="a viewer only reads; an operator can run commands as the daemon's user",
    )
    parser.add_argument("--agent", action="append", metavar="A", help="limit the member to this agent; repeatable")
    args = parser.parse(argv)
    if args.action == "add":
        if args.name is None or not args.role:
            parser.error("`member add` takes a name, and --role viewer or --role operator")
        return _show_added(RemoteDaemon(connect()).add_member(args.name, args.role, args.agent), args.format)
    if args.role or args.agent:
        parser.error(f"{'--role' if args.role else '--agent'} goes with `member add`")
    if args.action == "list":
        if args.name is not None:
            parser.error("`member list` takes no name")
        none = "There are no members. Add one with: dwcli member add NAME --role viewer"
        return print_listing(args.format, RemoteDaemon(connect()).members(), _print_members, none)
    if args.name is None:
        parser.error("`member rm` takes a name")
    removed = RemoteDaemon(connect()).remove_member(args.name)
    print_result(args.format, removed, f"Removed {removed['name']}. Their token, sessions and streams have ended.")
    note("Their turns and schedules go on. Also take their key out of authorized_keys.")
    return 0


def key_options(port: int) -> str:
    """`port-forwarding` also allows `ssh -R`, which cannot be refused here, so it gets a port that only root binds."""
    return f'restrict,port-forwarding,permitopen="127.0.0.1:{port}",permitlisten="127.0.0.1:1",command="false"'


def _show_added(added: MemberAdded, format: str) -> int:
    name, port, options = added["name"], added["port"], key_options(added["port"])
    text = f"""\
Added {name} as {"an" if added["role"] == "operator" else "a"} {added["role"]} of {_agents(added)}.
{_POWERS[added["role"]]}

Give {name} this token. It is not shown again:

  {added["token"]}

Put their public key in the authorized_keys of a spare account on the daemon's machine. This line allows no shell:

  {options} ssh-ed25519 AAAA... {name}

They then run this, and sign in at http://127.0.0.1:{port}/ with the token:

  ssh -N -L {port}:127.0.0.1:{port} ACCOUNT@SERVER"""
    if added["opened_port"]:
        note(f"The daemon now also listens on 127.0.0.1:{port}.")
    if format == "json":
        note(_POWERS[added["role"]])
    return print_result(format, {**added, "key_options": options}, text)


def _agents(member: MemberRow) -> str:
    return "every agent" if member["agents"] is None else ", ".join(member["agents"])


def _print_members(members: list[MemberRow]) -> None:
    rows = [(member["name"], member["role"], member["added"][:10], _agents(member)) for member in members]
    print_table(("NAME", "ROLE", "ADDED", "AGENTS"), rows)
