"""`agents` shows who works, who waits, and the spend. It starts no daemon."""

from __future__ import annotations

from itertools import chain

from deep_worker.cli.agents import describe_stopped, model_name
from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, notes, one_line, out, print_json, print_listing, print_table
from deep_worker.cli.states import add_states, in_words, print_troubles
from deep_worker.cli.threads import agents_named
from deep_worker.client.routes import RemoteDaemon
from deep_worker.client.transport import Client, DaemonGone, Json
from deep_worker.config import hosts
from deep_worker.config.in_force import config_in_force
from deep_worker.config.options import money
from deep_worker.config.paths import Home
from deep_worker.errors import Refused
from deep_worker.store.reader import list_threads
from deep_worker.store.usage import report
from dwcli.plain.render import describe_call

_UNFINISHED = ("running", "waiting", "paused")
_MOST_THREADS = 10  # of one agent, in text


def agents_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--all-hosts", action="store_true", help="also ask each of `hosts` in config.json")
    args = parser.parse(argv)
    if args.all_hosts:
        return _show_all_hosts(args.format)
    agents, problems = _gather(Home())
    if_empty = "No agents yet. Start one with `deep-worker NAME`, or just run `dwcli`."
    return print_listing(args.format, agents, _print, if_empty, problems)


def _show_all_hosts(format: str) -> int:
    """Text shows each host as soon as it answers. The exit code is 1 if any has a problem."""
    from deep_worker.cli.remote.survey import Survey

    names = hosts.names(config_in_force(Home()))
    if not names:
        raise Refused("config.json names no hosts. Add one with: dwcli config set hosts.NAME me@server:DIR")
    rows: list[Json] = []
    with Survey(names, ["agents", "--format", "json"]) as survey:
        for name, agents, problems in chain([(None, *_gather(Home()))], survey.answers()):
            rows.append({"host": name, "agents": agents, "problems": problems})
            if format == "text":
                out("\n" * bool(name) + f"== {name or 'this machine'} ==")
                if agents:
                    _print(agents, f"dwcli --host {name}" if name else "dwcli")
                else:
                    out("No answer." if agents is None else "No agents.")
                notes(problems)
    if format == "json":
        print_json(sorted(rows, key=lambda row: [None, *names].index(row["host"])))
    return int(any(row["problems"] for row in rows))


def _gather(home: Home) -> tuple[list[Json], list[str]]:
    daemon, dirs = RemoteDaemon(Client(home)), agents_named(home, None)
    try:
        statuses, approvals = daemon.agents(), daemon.approvals()
    except DaemonGone:
        statuses, approvals = [describe_stopped(home, dir) for dir in dirs], []
    threads, problems = list_threads(dirs)
    add_states(threads, statuses)
    unfinished = [row for row in threads if row["status"] in _UNFINISHED and not row["parent_id"]]
    ever, today = ({row["agent"]: row for row in report(dirs, days)["agents"]} for days in (0, 1))
    agents = [Json(status) for status in statuses]
    for agent in agents:
        name = agent["name"]
        agent["cost_today_usd"] = today.get(name, {}).get("cost_usd", 0.0)
        agent["cost_usd"] = ever.get(name, {}).get("cost_usd", 0.0)
        agent["unpriced_calls"] = ever.get(name, {}).get("unpriced_calls", 0)
        agent["threads"] = [
            {key: row[key] for key in ("thread_id", "title", "status", "state", "reason")}
            for row in unfinished
            if row["agent"] == name
        ]
        agent["approvals"] = [
            {key: approval.get(key) for key in ("id", "thread_id", "tool", "arguments", "question")}
            for approval in approvals
            if approval["agent"] == name
        ]
    return agents, problems


def _print(agents: list[Json], dwcli: str = "dwcli") -> None:
    rows = []
    for agent in agents:
        in_all = money(agent["cost_usd"]) + "+" * bool(agent["unpriced_calls"])
        rows.append([agent["name"], agent["state"], money(agent["cost_today_usd"]), in_all, model_name(agent)])
    print_table(["AGENT", "STATE", "TODAY", "IN ALL", "MODEL"], rows)
    print_troubles(agents)
    for agent in agents:
        if lines := _activity(agent, dwcli):
            out("\n  ".join([f"\n{agent['name']}:", *lines]))
    if any(agent["approvals"] for agent in agents):
        note(f"\nSettle one with `{dwcli} approve ID`, `{dwcli} deny ID` or `{dwcli} answer ID TEXT`.")
    if any(agent["unpriced_calls"] for agent in agents):
        note(f"+ Some calls had no price. Give one with: {dwcli} config set prices.MODEL INPUT,OUTPUT")


def _activity(agent: Json, dwcli: str) -> list[str]:
    lines = []
    for approval in agent["approvals"]:
        if approval["question"]:
            what = f"asks: {one_line(approval['arguments']['question'])}"
        else:
            what = f"waits for approval: {describe_call(approval | {'name': approval['tool']})}"
        lines.append(
            f"{approval['thread_id']}  {what} ({'question' if approval['question'] else 'approval'} {approval['id']})"
        )
    for thread in agent["threads"][:_MOST_THREADS]:
        state = in_words(thread["state"])
        reason = f" ({one_line(thread['reason'], 200)})" if state in ("paused", "parked", "failed") else ""
        lines.append(f"{thread['thread_id']}  {state}: {one_line(thread['title'], 50)}{reason}")
    if (more := len(agent["threads"]) - _MOST_THREADS) > 0:
        lines.append(f"and {more} more; see: {dwcli} list --agent {agent['name']}")
    return lines
