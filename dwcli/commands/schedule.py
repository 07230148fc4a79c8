"""`schedule add`, `schedule list` and `schedule rm`. Only the first starts a daemon, which would run what is due."""

from __future__ import annotations

from argparse import Namespace
from datetime import datetime

from deep_worker.cli.flags import Parser, add_format, caller, segment
from deep_worker.cli.output import counted, note, one_line, out, print_json, print_table
from deep_worker.cli.threads import agents_named
from deep_worker.client import threads
from deep_worker.client.transport import Client, DaemonGone, Json
from deep_worker.config.paths import Home, check_agent_name, new_id
from deep_worker.errors import Refused
from deep_worker.store import schedules as stored
from dwcli.stdin import read_stdin

_KINDS = ("every", "cron", "at")


def schedule_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("action", nargs="?", type=str.lower, choices=("add", "list", "rm"), default="list")
    parser.add_argument("words", nargs="*", metavar="TASK | ID", help="for add, - reads the task from stdin")
    parser.add_argument("--agent", metavar="A", help="who does the work; with list, this agent only")
    parser.add_argument("--every", metavar="INTERVAL", help="such as 30m, 2h or 1d; the first run is after one")
    parser.add_argument("--cron", metavar="EXPR", help="five fields, such as '30 9 * * mon-fri'")
    parser.add_argument("--at", metavar="TIME", help="once: 17:30, '2027-03-01 09:00' or +20m")
    parser.add_argument("--timezone", metavar="ZONE", help="for --cron and --at; default: this machine's")
    add_format(parser)
    args = parser.parse_intermixed_args(argv)
    given = [name for name in (*_KINDS, "timezone") if getattr(args, name) is not None]
    if args.action == "add":
        kinds = [name for name in given if name in _KINDS]
        if args.agent is None or len(kinds) != 1 or not args.words:
            parser.error("`schedule add` takes --agent, one of --every, --cron and --at, and a task")
        return _add(args, kinds[0])
    if given:
        parser.error(f"--{given[0]} goes with `schedule add`")
    if len(args.words) != (args.action == "rm"):
        parser.error("`schedule rm` takes one id" if args.action == "rm" else "`schedule list` takes only flags")
    return _remove(args.words[0], args.format) if args.action == "rm" else _list(args.agent, args.format)


def _add(args: Namespace, kind: str) -> int:
    path = f"/internal/agents/{check_agent_name(args.agent)}/schedules"
    body = {
        "id": new_id(),
        "task": read_stdin() if args.words == ["-"] else " ".join(args.words),
        "kind": kind,
        "when": getattr(args, kind),
        "timezone": args.timezone or ("UTC" if kind == "every" else _local_zone()),
    }
    added = threads.post_until_answered(threads.connect(), path, caller() | body)
    for line in added.pop("notes"):
        note(line)
    if args.format == "json":
        print_json(added | {"active": True})
    else:
        out(f"Schedule {added['id']} of {added['agent']}: {_when(added)}. Next run: {_local(added['next_run'])}")
    return 0


def _local_zone() -> str:
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError, OSError):
        raise Refused("This machine's time zone has no name. Give one, as in --timezone Europe/Paris.") from None


def _list(agent: str | None, format: str) -> int:
    home = Home()
    found, problems = stored.report(agents_named(home, agent))
    try:
        running = {row["name"] for row in Client(home).get("/v1/agents") if row["state"] != "stopped"}
    except DaemonGone:
        running = set()
    rows = [row | {"active": row["agent"] in running} for row in found]
    if format == "json":
        print_json(rows)
    elif rows:
        _print(rows)
    else:
        note("No schedules. Add one with: dwcli schedule add --agent A --every 1h TASK")
    for problem in problems:
        note(problem)
    return 1 if problems else 0


def _print(rows: list[Json]) -> None:
    print_table(
        ["ID", "AGENT", "WHEN", "NEXT RUN", "LAST RUN", "THREAD", "TASK"],
        [
            [
                *(row["id"], row["agent"], _when(row), _local(row["next_run"])),
                *([last["status"], last["thread_id"]] if (last := row["last_run"]) else ["-", "-"]),
                one_line(row["task"], 60),
            ]
            for row in rows
        ],
    )
    for row in rows:
        if row["last_run"] and row["last_run"]["status"] in ("paused", "failed"):
            note(f"{row['id']}: the last run {row['last_run']['status']}. {one_line(row['last_run']['reason'], 300)}")
        if row["problem"]:
            note(f"{row['id']}: {counted(row['skipped'], 'due time')} skipped. {one_line(row['problem'], 300)}")
    for name in sorted({row["agent"] for row in rows if row["next_run"] and not row["active"]}):
        note(f"Agent {name} is not running, so its schedules wait. Start it with: deep-worker {name}")


def _remove(prefix: str, format: str) -> int:
    home = Home()

    def offline() -> Json:
        dir, id = stored.find(home.agents(), prefix)
        stored.remove(dir, id)
        return {"id": id, "agent": dir.name}

    if not prefix.strip():
        raise Refused("The id is empty. `dwcli schedule list` shows the schedules.")
    removed = Client(home).post_or(offline, f"/internal/schedules/{segment(prefix)}/remove")
    if format == "json":
        print_json(removed)
    else:
        out(f"Removed schedule {removed['id']} of {removed['agent']}. Its threads stay.")
    return 0


def _when(row: Json) -> str:
    if row["kind"] == "at":
        return f"once, at {_local(row['when'])}"
    return f"every {row['when']}" if row["kind"] == "every" else f"{row['when']} ({row['timezone']})"


def _local(moment: str | None) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if moment else "-"
