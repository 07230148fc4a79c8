"""These commands list threads and print their history. They read the store directly, and start no daemon."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from deep_worker.cli.output import notes, one_line, print_listing, print_result, print_table
from deep_worker.cli.states import add_states, in_words
from deep_worker.config.paths import AgentDir, Home, unknown_agent
from deep_worker.errors import NotFound
from deep_worker.store import reader

_NO_THREADS = 'No threads yet. Start one with: dwcli run "TASK"'


def agents_named(home: Home, name: str | None) -> list[AgentDir]:
    """Return the agent of that name, or all agents. Memory-only agents count only while the daemon runs."""
    agents = home.agents(with_memory_only=True)
    if any(agent.memory_only for agent in agents):
        from deep_worker.client.transport import Client

        agents = agents if Client(home).running() else home.agents()
    if name is None:
        return agents
    if chosen := [agent for agent in agents if agent.name == name]:
        return chosen
    raise unknown_agent(name, [agent.name for agent in agents])


def show_list(home: Home, agent: str | None, with_counts: bool, format: str) -> int:
    rows, problems = reader.list_threads(agents := agents_named(home, agent))
    statuses = []
    if any(row["status"] == "running" for row in rows):
        from deep_worker.cli.agent_states import agent_states

        statuses = agent_states(home, agents)
    add_states(rows, statuses)
    for row in () if with_counts else rows:
        del row["messages"]
    return print_listing(format, rows, _print_threads, _NO_THREADS, problems)


def _print_threads(rows: list[dict[str, Any]]) -> None:
    counts = [count for count in ("steps", "messages") if count in rows[0]]
    depths: dict[str | None, int] = {None: -1}
    table = []
    for row in rows:
        depth = depths[row["thread_id"]] = depths[row["parent_id"]] + 1
        cells = [row["thread_id"], row["agent"], in_words(row["state"]), _when(row["updated"])[:-3]]
        table.append([*cells, *(row[count] for count in counts), "└ " * depth + one_line(row["title"], 60)])
    print_table(["THREAD", "AGENT", "STATUS", "UPDATED (UTC)", *map(str.upper, counts), "TITLE"], table)
    parked = [row for row in rows if row["state"] == "parked" and not row["parent_id"]]
    notes(f"{row['thread_id']} is parked. {one_line(row['reason'], 300)}" for row in parked)


def show_history(home: Home, prefix: str | None, agent: str | None, format: str) -> int:
    from deep_worker.store.history import history

    agents = agents_named(home, agent)
    if prefix is None:
        rows, problems = reader.list_threads(agents)
        notes(problems)
        if not rows:
            raise NotFound(_NO_THREADS)
        prefix = rows[0]["thread_id"]
    thread = history(*reader.find_thread(agents, prefix.strip()))
    heading = f"Thread {thread['thread_id']} of {thread['agent']} (times in UTC)"
    return print_result(format, thread, "\n\n".join([heading, *map(_message, thread["messages"])]))


def _message(message: Mapping[str, Any]) -> str:
    who = " ".join(
        filter(None, [message.get("source", message["role"]), one_line(message.get("name") or message.get("by") or "")])
    )
    state = "queued" if message.get("queued") else message.get("status", "ok")
    # The lines are indented, so that no text can look like the heading of another message.
    lines = message["content"].rstrip().split("\n") if message["content"].strip() else []
    lines += [f"Attached: {one_line(name)}" for name in message.get("attachments", ())]
    for call in message.get("tool_calls") or []:
        lines.append(f"→ {one_line(call['name'])} {json.dumps(call['arguments'], ensure_ascii=False)}")
    heading = f"[{_when(message['timestamp'])}] {who}" + ("" if state == "ok" else f" ({state})")
    if answerer := message.get("answered_by"):
        heading += f", answered by {one_line(answerer)}"
    return "\n  ".join([heading, *lines])


def _when(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")
