"""Work that the engine does by itself: input, summaries, sub-agents, mail and schedules."""

import json
import re
from itertools import pairwise

from deep_worker.config.paths import new_id
from deep_worker.log.entries import Input, Reply, Result, Summary, TurnEnd
from deep_worker.store import schedules
from deep_worker.store.summaries import render_message
from tests.chaos.workloads.base import AGENTS, Workload, once


class Messages(Workload):
    """Input from a user. One that gets no answer is sent again under its key, as a careful client would."""

    points = (":input:user", ":queued:user", ":main:", ":prompt:", ":toolset:", ":model:", ":reply:", ":turn_end:")
    proof = ("inputs acknowledged", "inputs sent again for want of an answer")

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
        client, agent = self.world.client, self.some_agent(self.random)
        if sum(described["working"] for described in client.get("/v1/agents")) >= 3:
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


class Summaries(Workload):
    """Long results fill the small window."""

    points = (":summary:", ":charge:", ":offload:", ":result:read_file")
    tool, weight = "read_file", 3
    proof = ("summaries",)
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
    proof = ("sub-agents",)

    def arguments(self, token, random):
        return {"description": token}

    def check(self, record, figures):
        given = record.inputs("parent")
        figures["sub-agents"] = given.total()
        for call in record.calls(self.tool):
            token = call.arguments["description"]
            yield from once(f"sub-agent {token} was started", given[call.agent, token], call.statuses)


class Mail(Workload):
    points = (":input:agent:", ":queued:agent:", ":result:send_message_to_agent")
    tool, weight = "send_message_to_agent", 1
    proof = ("letters delivered",)

    def arguments(self, token, random):
        return {"agent": self.some_agent(random), "message": token}

    def check(self, record, figures):
        received = record.inputs("agent:")
        figures["letters delivered"] = received.total()
        for call in record.calls(self.tool):
            times = received.pop((call.arguments["agent"], call.arguments["message"]), 0)
            yield from once(f"letter {json.dumps(call.arguments)} arrived", times, call.statuses)
        for _, text in received:
            yield f"letter {text} arrived, but no thread holds its call"


class Schedules(Workload):
    """Many that are due once, each with a task of its own, and one that is due every two seconds."""

    points = (":schedules:",)
    proof = ("schedules that were due once", "runs of the schedule that repeats")
    _MOST_WAITING = 1

    def __init__(self, world, random):
        super().__init__(world, random)
        self.added, self.waiting, self.ticking = [], {}, None
        self.pending = self._schedule("bob", "every", "2s", "tick")

    def drive(self, winding_down):
        client = self.world.client
        if not self.pending and not winding_down and len(self.waiting) < self._MOST_WAITING:
            self.pending = self._schedule(self.some_agent(self.random), "at", "+1s", f"once-{len(self.added)}")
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

    def busy(self):
        return bool(self.waiting)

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
        figures["runs of the schedule that repeats"] = given["bob", "tick"]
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
