"""`schedule` manages schedules. `list`, `pause` and `rm` start no daemon, since a daemon runs what is due."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from deep_worker.cli.agent_states import agent_states
from deep_worker.cli.flags import Parser, add_launch_flags, caller, launch_flags
from deep_worker.cli.output import counted, note, notes, one_line, print_listing, print_result, print_table
from deep_worker.cli.states import add_states, in_words, trouble
from deep_worker.cli.threads import agents_named
from deep_worker.client.answers import ScheduleId
from deep_worker.client.routes import RemoteAgent, RemoteDaemon, connect
from deep_worker.client.transport import Client, Json
from deep_worker.config.paths import AgentDir, Home, check_agent_name
from deep_worker.config.settings import describe
from deep_worker.errors import Refused
from deep_worker.store import schedules as stored
from dwcli.stdin import read_stdin

_KINDS = ("every", "cron", "at")


def schedule_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("action", nargs="?", type=str.lower, choices=("add", "list", *_BY_ID), default="list")
    parser.add_argument("words", nargs="*", metavar="TASK | ID", help="for add, - reads the task from stdin")
    parser.add_argument("--agent", metavar="A", help="who does the work; with list, this agent only")
    parser.add_argument("--every", metavar="INTERVAL", help="such as 30m, 2h or 1d; the first run is after one")
    parser.add_argument("--cron", metavar="EXPR", help="five fields, such as '30 9 * * mon-fri'")
    parser.add_argument("--at", metavar="TIME", help="once: 17:30, '2027-03-01 09:00' or +20m")
    parser.add_argument("--timezone", metavar="ZONE", help="for --cron and --at; default: this machine's")
    add_launch_flags(parser)
    args = parser.parse(argv)
    given = [name for name in (*_KINDS, "timezone") if getattr(args, name) is not None]
    if args.action == "add":
        kinds = [name for name in given if name in _KINDS]
        if args.agent is None or len(kinds) != 1 or not args.words:
            parser.error("`schedule add` takes --agent, one of --every, --cron and --at, and a task")
        parser.refuse_spill(argv, args.words)
        return _add(args, kinds[0])
    if stray := [*(f"--{name}" for name in given), *describe(launch_flags(args))]:
        parser.error(f"{stray[0].split()[0]} goes with `schedule add`")
    if args.action == "list":
        if args.words:
            parser.error("`schedule list` takes only flags")
        return _list(args.agent, args.format)
    if len(args.words) != 1:
        parser.error(f"`schedule {args.action}` takes one id")
    if not args.words[0].strip():
        raise Refused("The id is empty. `dwcli schedule list` shows the schedules.")
    return _BY_ID[args.action](args.words[0], args.format)


def _add(args: Namespace, kind: str) -> int:
    name = check_agent_name(args.agent)
    task = read_stdin() if args.words == ["-"] else " ".join(args.words)
    zone = args.timezone or ("UTC" if kind == "every" else _local_zone())
    shell = caller(launch_flags(args))
    added = Json(RemoteAgent(connect(), name).add_schedule(shell, task, kind, getattr(args, kind), zone))
    notes(added.pop("notes"))
    text = f"Schedule {added['id']} of {added['agent']}: {_when(added)}. Next run: {_local(added['next_run'])}"
    return print_result(args.format, added | {"active": True}, text)


def _local_zone() -> str:
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError, OSError):
        raise Refused("This machine's time zone has no name. Give one, as in --timezone Europe/Paris.") from None


def _list(agent: str | None, format: str) -> int:
    home = Home()
    rows, problems = stored.report(agents := agents_named(home, agent))
    statuses = agent_states(home, agents) if rows else []
    add_states([row["last_run"] for row in rows if row["last_run"]], statuses)
    for row in rows:
        row |= _of_agent(next((status for status in statuses if status["name"] == row["agent"]), {}))
    if_empty = "No schedules. Add one with: dwcli schedule add --agent A --every 1h TASK"
    return print_listing(format, rows, _print, if_empty, problems)


def _of_agent(status: Mapping[str, Any]) -> Json:
    state = status.get("state", "stopped")
    return {"active": state != "stopped", "agent_state": state, "agent_problem": status.get("problem", "")}


def _print(rows: list[Json]) -> None:
    table = []
    for row in rows:
        last = [in_words(run["state"]), run["thread_id"]] if (run := row["last_run"]) else ["-", "-"]
        due = "paused" if row["paused"] else _local(row["next_run"])
        table.append([row["id"], row["agent"], _when(row), due, *last, one_line(row["task"], 60)])
    print_table(["ID", "AGENT", "WHEN", "NEXT RUN", "LAST RUN", "THREAD", "TASK"], table)
    for row in rows:
        if row["flags"]:
            note(f"{row['id']} runs with: {one_line(' '.join(describe(row['flags'])), 300)}")
        if (run := row["last_run"]) and run["state"] in ("paused", "parked", "failed"):
            note(f"{row['id']}: the last run {run['state']}. {one_line(run['reason'], 300)}")
        if row["problem"]:
            skipped = f"{counted(row['skipped'], 'due time')} skipped. " if row["skipped"] else ""
            note(f"{row['id']}: {skipped}{one_line(row['problem'], 300)}")
    for name in sorted({row["agent"] for row in rows if row["next_run"] and not row["active"]}):
        note(_waits(name))
    for name, row in {row["agent"]: row for row in rows if row["agent_problem"]}.items():
        note(trouble({"name": name, "state": row["agent_state"], "problem": row["agent_problem"]}))


def _pause(prefix: str, format: str) -> int:
    client = Client(Home())
    paused = _offline(client, prefix, stored.pause) or RemoteDaemon(client).pause_schedule(prefix)
    text = f"Paused schedule {paused['id']} of {paused['agent']}. Undo it with: dwcli schedule resume {paused['id']}"
    return print_result(format, paused, text)


def _resume(prefix: str, format: str) -> int:
    resumed = RemoteDaemon(connect()).resume_schedule(prefix)
    if not resumed["active"]:
        note(_waits(resumed["agent"]))
    text = f"Resumed schedule {resumed['id']} of {resumed['agent']}. Next run: {_local(resumed['next_run'])}"
    return print_result(format, resumed, text)


def _run(prefix: str, format: str) -> int:
    run = RemoteDaemon(connect()).run_schedule(prefix)
    text = f"Started a run of schedule {run['id']}. Follow it with: dwcli wait {run['thread_id']}"
    return print_result(format, run, text)


def _remove(prefix: str, format: str) -> int:
    client = Client(Home())
    removed = _offline(client, prefix, stored.remove) or RemoteDaemon(client).remove_schedule(prefix)
    return print_result(format, removed, f"Removed schedule {removed['id']} of {removed['agent']}. Its threads stay.")


_BY_ID = {"pause": _pause, "resume": _resume, "run": _run, "rm": _remove}


def _offline(client: Client, prefix: str, change: Callable[[AgentDir, str], None]) -> ScheduleId | None:
    """Change a schedule in its file. Returns None if a daemon runs, which must then do it."""

    def work() -> ScheduleId:
        dir, id = stored.find(client.home.agents(), prefix)
        change(dir, id)
        return {"id": id, "agent": dir.name}

    return client.run_offline(work)


def _waits(agent: str) -> str:
    return f"Agent {agent} is not running, so its schedules wait. Start it with: deep-worker {agent}"


def _when(row: Json) -> str:
    if row["kind"] == "at":
        return f"once, at {_local(row['when'])}"
    return f"every {row['when']}" if row["kind"] == "every" else f"{row['when']} ({row['timezone']})"


def _local(moment: str | None) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if moment else "-"
