"""Listing and history, read straight from the store. Neither starts a daemon."""

from __future__ import annotations

import json
from typing import Any

from deep_worker.cli.output import note, one_line, out, print_json, print_table
from deep_worker.config.paths import AgentDir, Home, unknown_agent
from deep_worker.errors import NotFound
from deep_worker.store import reader


def agents_named(home: Home, name: str | None) -> list[AgentDir]:
    """The agent of that name, or all of them."""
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
    rows, problems = reader.list_threads(agents_named(home, agent))
    if format == "json":
        print_json([{k: v for k, v in row.items() if with_counts or k != "messages"} for row in rows])
    elif rows:
        counts = ["steps", "messages"] if with_counts else ["steps"]
        depths: dict[str | None, int] = {None: -1}
        for row in rows:
            depths[row["thread_id"]] = depths[row["parent_id"]] + 1
        print_table(
            ["THREAD", "AGENT", "STATUS", "UPDATED (UTC)", *map(str.upper, counts), "TITLE"],
            [
                [
                    *(row["thread_id"], row["agent"], row["status"], _when(row["updated"])[:-3]),
                    *(row[count] for count in counts),
                    "└ " * depths[row["thread_id"]] + one_line(row["title"], 60),
                ]
                for row in rows
            ],
        )
    elif not problems:
        note('No threads yet. Start one with: dwcli run "TASK"')
    for problem in problems:
        note(problem)
    return 1 if problems else 0


def show_history(home: Home, prefix: str | None, agent: str | None, format: str) -> int:
    from deep_worker.store.history import history

    agents = agents_named(home, agent)
    if prefix is None:
        rows, problems = reader.list_threads(agents)
        for problem in problems:
            note(problem)
        if not rows:
            raise NotFound('No threads yet. Start one with: dwcli run "TASK"')
        prefix = rows[0]["thread_id"]
    thread = history(*reader.find_thread(agents, prefix.strip()))
    if format == "json":
        print_json(thread)
    else:
        out(f"Thread {thread['thread_id']} of {thread['agent']} (times in UTC)")
        for message in thread["messages"]:
            out("\n" + _message(message))
    return 0


def _message(message: dict[str, Any]) -> str:
    who = " ".join(filter(None, [message.get("source", message["role"]), one_line(message.get("name") or "")]))
    state = "queued" if message.get("queued") else message.get("status", "ok")
    # Indented, so that no text can pass for the heading of another message.
    lines = message["content"].rstrip().split("\n") if message["content"].strip() else []
    for call in message.get("tool_calls") or []:
        lines.append(f"→ {one_line(call['name'])} {json.dumps(call['arguments'], ensure_ascii=False)}")
    heading = f"[{_when(message['timestamp'])}] {who}" + ("" if state == "ok" else f" ({state})")
    return "\n  ".join([heading, *lines])


def _when(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")
