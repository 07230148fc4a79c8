"""Work in the shell: plain, confined, approved and in the background. Each command appends its token to a ledger."""

from collections import Counter, defaultdict
from contextlib import suppress
from random import Random

from deep_worker.errors import NotFound
from deep_worker.log.entries import Answer, Ask, Input
from tests.chaos.workloads.base import Workload, once


def lingering(pause):
    """A pause after which a command that has outlived its daemon stays, until the next daemon ends it."""
    return f'read born < life; sleep {pause}; read now < life; test "$born" = "$now" || sleep 900'


class _Shell(Workload):
    tool = "execute"
    ledger = None

    def arguments(self, token, random):
        return {"command": f"echo {token} >> {self.ledger}; {self.rest(token, random)}"}

    def rest(self, token, random):
        return f"{lingering(random.choice([0, 0.02, 0.1]))}; echo {token}"

    def calls(self, record):
        words = ((call.arguments["command"].split(), call) for call in record.calls(self.tool))
        return {command[1]: call for command, call in words if f"{self.ledger};" in command}

    def check_runs(self, record, what):
        ran, calls = record.ledger(self.ledger), self.calls(record)
        for token, call in calls.items():
            yield from once(f"{what} {token} ran", ran.pop(token, 0), call.statuses)
            if "error" in call.statuses:
                yield f"{what} {token} failed: {call.results[0].text}"
        for token in ran:
            yield f"{what} {token} ran, but no thread holds its call"
        # A power cut ends the strays too, so the look for them at the end would come too late.
        given_up = {token: call.results[0].time for token, call in calls.items() if "unknown" in call.statuses}
        for cut in record.cuts:
            for token in given_up.keys() & " ".join(cut.processes).split():
                if given_up[token] < cut.time:
                    yield f"{what} {token} still ran after the model was told that it was cut off"


def _cut_off(calls):
    return sum("unknown" in call.statuses for call in calls.values())


class Commands(_Shell):
    points = ("bob:started:", "bob:result:execute", ":resumed:")
    ledger, weight, agents = "commands", 3, ("bob",)
    proof = ("commands that ran to their end", "commands cut off, and reported as unknown")

    def check(self, record, figures):
        calls = self.calls(record)
        figures["commands that ran to their end"] = sum("ok" in call.statuses for call in calls.values())
        figures["commands cut off, and reported as unknown"] = _cut_off(calls)
        yield from self.check_runs(record, "command")


class Sandbox(_Shell):
    """Each also tries to write beside the workspace, where only the sandbox stops it."""

    points = ("ann:started:", "ann:result:execute")
    ledger, weight, agents = "confined", 4, ("ann",)
    proof = ("sandboxed commands that ran to their end", "sandboxed commands cut off")

    def rest(self, token, random):
        return f"echo {token} >> ../outside; {super().rest(token, random)}"

    def check(self, record, figures):
        calls = self.calls(record)
        figures["sandboxed commands that ran to their end"] = sum("ok" in call.statuses for call in calls.values())
        figures["sandboxed commands cut off"] = _cut_off(calls)
        yield from self.check_runs(record, "sandboxed command")
        for token in record.ledger("../outside"):
            yield f"sandboxed command {token} wrote outside the workspace"


class Approvals(_Shell):
    """The user takes a while to answer, and denies a third of these. Whatever else asks is approved."""

    points = (":ask:", ":answer:")
    ledger, weight, agents = "approved", 2, ("bob",)
    proof = ("approvals given", "approvals denied", "approvals that waited through a kill")

    def __init__(self, world, random):
        super().__init__(world, random)
        self.seen, self.acknowledged, self.asked_again = defaultdict(set), {}, set()
        self.approved = set()  # the tokens for which a yes was sent, whether or not it arrived

    def flags(self):
        return {"ask": ["execute(tee *)"]}

    def arguments(self, token, random):
        return {"command": f"echo {token} | tee -a {self.ledger}; {self.rest(token, random)}"}

    def drive(self, winding_down):
        client = self.world.client
        for approval in client.get("/v1/approvals"):
            id, words = approval["id"], approval["arguments"].get("command", "").split()
            token = words[1] if "tee" in words else None
            self.seen[token].add(id)
            if id in self.acknowledged:
                self.asked_again.add(id)
            if winding_down or self.random.random() < 0.6:
                if approve := not token or Random(token).random() < 2 / 3:
                    self.approved.add(token)
                with suppress(NotFound):  # its turn has just paused
                    client.post(f"/v1/approvals/{id}", {"approve": approve})
                    self.acknowledged[id] = approve

    def check(self, record, figures):
        asked, answers = {ask.id: ask.time for ask in record.entries(Ask)}, record.entries(Answer)
        figures["approvals given"] = sum(answer.approved for answer in answers)
        figures["approvals denied"] = sum(not answer.approved for answer in answers)
        figures["approvals that waited through a kill"] = sum(
            any(asked[answer.id] < birth < answer.time for birth in record.births) for answer in answers
        )
        yield from self.check_runs(record, "approved command")
        stored = Counter((answer.id, answer.approved) for answer in answers)
        for id, approved in self.acknowledged.items():
            if stored[id, approved] != 1:
                yield f"the acknowledged answer to {id} is stored {stored[id, approved]} times"
        for id in self.asked_again:
            yield f"approval {id} was pending again after its answer was acknowledged"
        for token in record.ledger(self.ledger).keys() - self.approved:
            yield f"command {token} ran without approval"
        for token, call in self.calls(record).items():
            if len(self.seen[token]) > 1:
                yield f"command {token} asked for approval {len(self.seen[token])} times"
            if token in self.approved and "denied" in call.statuses:
                yield f"command {token} was approved, but ended as denied"


class Jobs(_Shell):
    """A job outlives a kill, though not a power cut. Either way its thread is told of its end, once."""

    points = (":input:system",)
    ledger, weight = "jobs", 1
    proof = ("jobs that ran to their end", "jobs that outlived a daemon", "jobs lost in a power cut")

    def arguments(self, token, random):
        return super().arguments(token, random) | {"background": True}

    def rest(self, token, random):
        return f"sleep {random.choice([0, 0.3, 1.5])}; echo output-of-{token}; exit 7"

    def busy(self):
        return any(self.world.state.glob("*/jobs/*.json"))

    def check(self, record, figures):
        figures.update(dict.fromkeys(self.proof, 0))
        notes, ran = defaultdict(list), record.ledger(self.ledger)
        for input in record.entries(Input):
            notes[input.id].append(input)
        for token, call in self.calls(record).items():
            if (times := ran.pop(token, 0)) > 1:
                yield f"job {token} ran {times} times"
            if "error" in call.statuses:
                yield f"job {token} did not start: {call.results[0].text}"
            if call.statuses != ["ok"]:
                continue
            start = call.results[0]
            if len(told := notes[start.detail["job"]]) != 1:
                yield f"the end of job {token} was told {len(told)} times"
            elif times and "exit code 7" in told[0].text and f"\noutput-of-{token}" in told[0].text:
                figures["jobs that ran to their end"] += 1
                figures["jobs that outlived a daemon"] += any(start.time < at < told[0].time for at in record.births)
            elif "unknown" in told[0].text and any(start.time < cut.time < told[0].time for cut in record.cuts):
                figures["jobs lost in a power cut"] += 1
            else:
                yield f"job {token} ran {times} times, and its thread was told: {told[0].text!r}"
        for token in ran:
            yield f"job {token} ran, but no thread holds its call"
