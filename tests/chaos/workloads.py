"""What the agents do between kills, and what must be true of it afterwards.

To add a kind of work, subclass `Workload` and list it in `WORKLOADS`.
"""

import json
import re
import time
from collections import Counter
from itertools import pairwise

from deep_worker.config.paths import new_id
from deep_worker.log.entries import Input, Reply, Result, Summary, TurnEnd
from deep_worker.store import schedules
from deep_worker.store.summaries import render_message

AGENTS = {
    "ann": {"provider": "openai-compatible", "model": "fake-model"},
    "bob": {"provider": "anthropic", "model": "claude-opus-5-6"},
}


class Workload:
    points = ()  # patterns for the commits that it causes; see crashing.py
    tool = None  # what the model calls for it
    weight = 0  # how often, against the other tools

    def __init__(self, world, random):
        self.world, self.random = world, random

    def drive(self, winding_down):
        """Act as the user. Called again and again while a daemon lives; it may die in any request."""

    def arguments(self, token, random):
        """For one call of `tool`. No other call has this token."""
        raise NotImplementedError

    def check(self, record, figures):
        """Add to the figures, and yield each broken promise."""
        raise NotImplementedError


def once(what, times, statuses):
    """An effect happens at most once, and exactly once if the model was told so."""
    if times > 1 or (times == 0 and "ok" in statuses):
        yield f"{what} {times} times; its call ended as {statuses}"


class Messages(Workload):
    """Input from a user. One that gets no answer is sent again under its key, as a careful client would."""

    points = (":input:user", ":queued:user", ":main:", ":prompt:", ":toolset:", ":model:", ":reply:", ":turn_end:")

    def __init__(self, world, random):
        super().__init__(world, random)
        self.acknowledged, self.pending, self.mains, self.repeats = [], None, {}, 0

    def drive(self, winding_down):
        client = self.world.client
        if self.pending:
            self.repeats += 1
        elif winding_down or not self._choose():
            return
        agent, thread, steer, text = self.pending
        body = {"cwd": str(self.world.workspace), "env": self.world.env, "flags": {}}
        body |= {"thread": thread, "steer": steer, "text": text, "key": text}
        receipt = client.post(f"/internal/agents/{agent}/send", body)
        self.acknowledged.append((agent, text))
        self.pending = None
        if thread == "main":
            self.mains[agent] = receipt["thread_id"]

    def _choose(self):
        """The next message, unless the agents have enough to do."""
        client, agent = self.world.client, self.random.choice(list(AGENTS))
        if sum(described["working"] for described in client.get("/v1/agents")) >= 4:
            return False
        thread = "new" if self.random.random() < 0.2 else "main"
        if thread == "main" and agent in self.mains and client.get(f"/v1/threads/{self.mains[agent]}")["queued"] > 1:
            return False
        self.pending = agent, thread, self.random.random() < 0.3, f"message-{len(self.acknowledged)}"
        return True

    def check(self, record, figures):
        stored = record.inputs("user")
        figures["inputs acknowledged"] = len(self.acknowledged)
        figures["inputs sent again for want of an answer"] = self.repeats
        for agent, text in self.acknowledged:
            if stored[agent, text] != 1:
                yield f"acknowledged input {text} is stored {stored[agent, text]} times"


class Commands(Workload):
    """Each appends its token to a ledger. One that outlives its daemon stays, until the next daemon ends it."""

    points = (":started:", ":result:execute", ":resumed:")
    tool, weight = "execute", 4

    def arguments(self, token, random):
        pause = random.choice([0, 0.02, 0.1])
        return {
            "command": f"echo {token} >> ledger; sleep {pause}; kill -0 $DAEMON_PID 2>&- || sleep 900; echo {token}"
        }

    def check(self, record, figures):
        ledger = self.world.workspace / "ledger"
        ran, calls = Counter(ledger.read_text().split() if ledger.exists() else []), record.calls(self.tool)
        figures["commands run"] = ran.total()
        figures["commands cut off, and reported as unknown"] = sum("unknown" in statuses for *_, statuses in calls)
        for _, arguments, statuses in calls:
            token = arguments["command"].split()[1]
            yield from once(f"command {token} ran", ran.pop(token, 0), statuses)
        for token in ran:
            yield f"command {token} ran, but no thread holds its call"


class Summaries(Workload):
    """Long results fill the small window."""

    points = (":summary:", ":charge:", ":offload:", ":result:read_file")
    tool, weight = "read_file", 3
    _LINES = 200

    def __init__(self, world, random):
        super().__init__(world, random)
        (world.workspace / "facts").write_text("".join(f"{n} {'fact ' * 300}\n" for n in range(self._LINES + 10)))

    def arguments(self, token, random):
        return {"file_path": "facts", "offset": random.randint(1, self._LINES), "limit": random.choice([2, 3, 3, 8])}

    def check(self, record, figures):
        figures["summaries"] = len(record.entries(Summary))
        for agent, row, entries in record.threads:
            expected, start = [], 0
            for summary in (entry for entry in entries if isinstance(entry, Summary) and entry.messages):
                evicted = [e for e in entries[start : summary.first_kept - 1] if isinstance(e, Input | Reply | Result)]
                expected.append("".join(map(render_message, evicted)))
                start = summary.first_kept - 1
            path = agent.summary(row.id)
            found = re.split(r"(?m)^## Summarized at \S+\n\n", path.read_text() if path.exists() else "")
            if found != ["", *expected]:
                yield f"{path} has {len(found) - 1} sections, which are not the {len(expected)} that were evicted"


class Delegation(Workload):
    points = (":settings:", ":input:parent", ":reply:child", ":turn_end:child", ":result:task")
    tool, weight = "task", 1

    def arguments(self, token, random):
        return {"description": token}

    def check(self, record, figures):
        given = record.inputs("parent")
        figures["sub-agents"] = given.total()
        for agent, arguments, statuses in record.calls(self.tool):
            token = arguments["description"]
            yield from once(f"sub-agent {token} was started", given[agent, token], statuses)


class Mail(Workload):
    points = (":input:agent:", ":queued:agent:", ":result:send_message_to_agent")
    tool, weight = "send_message_to_agent", 1

    def arguments(self, token, random):
        return {"agent": random.choice(list(AGENTS)), "message": token}

    def check(self, record, figures):
        received = record.inputs("agent:")
        figures["letters delivered"] = received.total()
        for _, arguments, statuses in record.calls(self.tool):
            times = received.pop((arguments["agent"], arguments["message"]), 0)
            yield from once(f"letter {json.dumps(arguments)} arrived", times, statuses)
        for _, text in received:
            yield f"letter {text} arrived, but no thread holds its call"


class Schedules(Workload):
    """Many that are due once, each with a task of its own, and one that is due every second."""

    points = (":schedules:",)
    _MOST_WAITING = 2

    def __init__(self, world, random):
        super().__init__(world, random)
        self.added, self.waiting, self.ticking = [], {}, None
        self.pending = self._schedule("ann", "every", "1s", "tick")

    def drive(self, winding_down):
        client = self.world.client
        if not self.pending and not winding_down and len(self.waiting) < self._MOST_WAITING:
            self.pending = self._schedule(self.random.choice(list(AGENTS)), "at", "+1s", f"once-{len(self.added)}")
        if self.pending:
            agent, body = self.pending
            client.post(f"/internal/agents/{agent}/schedules", body)
            if body["kind"] == "every":
                self.ticking = body["id"]
            else:
                self.added.append((agent, body["task"]))
                self.waiting[body["id"]] = agent
            self.pending = None
        self._remove_spent(winding_down)
        deadline = time.monotonic() + 30
        while winding_down and self.waiting and time.monotonic() < deadline:
            time.sleep(0.1)
            self._remove_spent(winding_down)

    def _schedule(self, agent, kind, when, task):
        caller = {"cwd": str(self.world.workspace), "env": self.world.env, "flags": {}}
        return agent, caller | {"id": new_id(), "kind": kind, "when": when, "task": task, "timezone": "UTC"}

    def _remove_spent(self, winding_down):
        stored = {one.id: one for agent in AGENTS for one in schedules.load(self.world.home.agent(agent))}
        for id in [*self.waiting, *([self.ticking] if winding_down else [])]:
            if id in stored and (id == self.ticking or (stored[id].last and stored[id].last.handed_over)):
                self.world.client.post(f"/internal/schedules/{id}/remove")
            elif id not in stored:
                self.waiting.pop(id, None)

    def check(self, record, figures):
        given = record.inputs("user")
        figures["schedules that were due once"] = len(self.added)
        figures["runs of the schedule that repeats"] = given["ann", "tick"]
        for agent, task in self.added:
            if given[agent, task] != 1:
                yield f"schedule {task} ran {given[agent, task]} times"
        runs = sorted(
            (row.created, next((entry.time for entry in entries if isinstance(entry, TurnEnd)), float("inf")), row.id)
            for _, row, entries in record.threads
            if row.title == "tick"
        )
        for (_, ended, earlier), (began, _, later) in pairwise(runs):
            if began < ended:
                yield f"run {later} of a schedule began before {earlier} had ended"


WORKLOADS = [Messages, Commands, Summaries, Delegation, Mail, Schedules]
