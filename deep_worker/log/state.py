"""The state that follows from a thread's log: its row in the store, its latest turn and its latest step."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from deep_worker.log.effects import Effects, SubAgent
from deep_worker.log.entries import (
    Answer,
    Ask,
    Charge,
    Checked,
    Checking,
    Entry,
    Hooked,
    Input,
    Offload,
    Parked,
    Reply,
    Result,
    Resumed,
    Started,
    Summary,
    TurnEnd,
)
from deep_worker.log.events import ChangedFile, Denial, Status
from deep_worker.log.parts import Call, Usage, as_dict

TASK_TOOL = "task"
AWAITS_JOBS = "jobs"  # the `code` of a running turn that only waits for background jobs

_TITLE_CHARS = 80
_MAX_DENIED = 30
_LONGEST_CYCLE = 12  # calls; the loop guard misses a longer one
_INTERRUPTED = "This call was interrupted while it ran, and may have had part of its effect."
_NOT_RUN = "This call was not run, because the turn ended first."


def title_of(text: str) -> str:
    return " ".join(text[:1000].split())[:_TITLE_CHARS]


def child_id(parent_id: str, call_key: str) -> str:
    """Return the id of the sub-agent that a call starts. It follows from the call, so a crash starts no second one."""
    from hashlib import sha256

    return sha256(f"{parent_id}:{call_key}".encode()).hexdigest()[:12]


def task_key(parent_id: str, call_key: str) -> str:
    """Return the key of the receipt that shows that a call has reached its sub-agent."""
    return f"task:{parent_id}:{call_key}"


@dataclass(slots=True)
class Turn:
    """The latest turn."""

    steps: int = 0
    resumed_at: int = 0  # the step limit counts from here
    resumed_seq: int = 0  # where the user last said to go on
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0  # None once a call had no known price
    recoveries: int = 0  # crashes since a tool call last finished
    open_asks: int = 0
    reply_seq: int = 0
    task_seq: int = 0  # the first input since a turn last completed: "go on" is not the task
    tool_result: dict[str, Any] | None = None  # of the turn-ending tool that has ended it
    hops: int = 0  # of the mail that began it
    # For each agent that has sent mail, the thread that an answer goes to. It is dropped once a turn has answered.
    reply_to: dict[str, str] = field(default_factory=dict)
    mailed: list[str] = field(default_factory=list)
    # The digests of recent results, each with how often it has come since the last that was new.
    repeats: dict[str, int] = field(default_factory=dict)
    parked_until: float = 0.0
    parked_model: str = ""
    parked_for: str = ""
    out_since: float = 0.0  # when the model's outage began, if no reply has come since
    fallback: str = ""  # the model that stands in until `fallback_until`
    fallback_until: float = 0.0
    ended_by: str = ""  # the tool that gave `tool_result`
    checks_left: int = 0  # of the `--verify` commands in the round under way
    verification: dict[str, Any] | None = None
    # The command of each job whose end the model has yet to be told, by id. No turn completes while there is one.
    jobs: dict[str, str] = field(default_factory=dict)
    answered: bool = False  # the latest message is a whole reply with no call
    memory_diff: str = ""  # its changes to the agent's memory file, and those of its sub-agents
    denied: list[Denial] = field(default_factory=list)  # its sub-agents' too
    objections: dict[str, int] = field(default_factory=dict)  # how often each check has sent the answer back
    output: str = ""  # see `TurnEnd`, also for the next two
    changes: list[ChangedFile] = field(default_factory=list)
    files_changed: int = 0
    has_acted: bool = False  # it has started something that can change files
    ended_at: float = 0.0
    unwatched: bool = False  # see `TurnEnd`

    def totals(self) -> dict[str, Any]:
        totals = {"steps": self.steps, "usage": as_dict(self.usage), "cost_usd": self.cost_usd}
        totals |= {"memory_diff": self.memory_diff} if self.memory_diff else {}
        totals |= {"verification": self.verification, "denied": self.denied}
        return totals if self.tool_result is None else totals | {"tool_result": self.tool_result}

    def take_check(self, entry: Checking | Checked) -> None:
        known: dict[str, Any] = self.verification or {"rounds": 0, "checks": []}
        if isinstance(entry, Checked):
            shown = {name: value for name, value in entry.data().items() if name != "audit"}
            checks, self.checks_left, self.recoveries = [*known["checks"], shown], self.checks_left - 1, 0
            passed = not self.checks_left and all(check["exit_code"] == 0 for check in checks)
            self.verification = known | {"passed": passed, "checks": checks}
        elif not entry.index:
            self.checks_left, self.verification = (
                entry.of,
                {"passed": False, "rounds": known["rounds"] + 1, "checks": []},
            )

    def take_parking(self, entry: Parked) -> None:
        self.recoveries, self.fallback, self.fallback_until = 0, entry.fallback, entry.until
        self.out_since = 0.0 if entry.cause == "daily_budget" else entry.since
        self.parked_until = 0.0 if entry.fallback else entry.until
        self.parked_model, self.parked_for = entry.model, entry.cause

    def count(self, digest: str) -> None:
        if digest in self.repeats:
            self.repeats = self.repeats | {digest: self.repeats[digest] + 1}
        else:
            self.repeats = dict.fromkeys([*self.repeats, digest][-_LONGEST_CYCLE:], 1)

    def forget_job(self, job_id: str | None) -> None:
        self.jobs = {id: command for id, command in self.jobs.items() if id != job_id}

    def next(self, input: Input, task_seq: int) -> Turn:
        reply_to = {agent: thread for agent, thread in self.reply_to.items() if agent not in self.mailed}
        reply_to |= {input.sender: input.reply_to} if input.sender else {}
        return Turn(task_seq=task_seq, hops=input.hops, reply_to=reply_to, jobs=self.jobs)


@dataclass(slots=True)
class ThreadRow:
    id: str
    parent_id: str | None = None
    title: str = ""
    status: Status = "completed"
    reason: str = ""
    code: str = ""
    created: float = 0.0
    updated: float = 0.0
    steps: int = 0
    messages: int = 0
    cost_usd: float = 0.0
    last_seq: int = 0
    context_start: int = 1  # the first entry that the model still sees
    turn: Turn = field(default_factory=Turn)

    @property
    def unfinished(self) -> bool:
        return self.status in ("running", "waiting")

    @property
    def awaits_jobs(self) -> bool:
        return self.status == "running" and self.turn.answered and bool(self.turn.jobs)

    def for_parent(self) -> Effects:
        """Return what a sub-agent's turn adds to its parent's."""
        turn = self.turn
        child = SubAgent(
            thread_id=self.id, status=self.status, steps=turn.steps, usage=as_dict(turn.usage), cost_usd=turn.cost_usd
        )
        return Effects(child=child, memory_diff=turn.memory_diff or None, denied=turn.denied or None)

    def copy(self) -> ThreadRow:
        row = ThreadRow(**as_dict(self))
        row.turn = Turn(**as_dict(self.turn))
        return row

    def add(self, entry: Entry) -> None:
        self.last_seq, self.updated, self.created = entry.seq, entry.time, self.created or entry.time
        self.messages += isinstance(entry, Input | Reply | Result)
        turn = self.turn
        turn.has_acted = turn.has_acted or isinstance(entry, Started | Checking | Hooked)
        if isinstance(entry, Result):
            self._take_result(entry)
        elif isinstance(entry, Input):
            turn.answered = False
            turn.forget_job(entry.id)
            if code := entry.objection:
                turn.objections = turn.objections | {code: turn.objections.get(code, 0) + 1}
                turn.tool_result = None
        match entry:
            case Reply():
                self.reason, self.code, turn.parked_until, turn.out_since = "", "", 0.0, 0.0
                turn.steps += entry.step > self.steps
                self.steps, turn.reply_seq = entry.step, entry.seq
                turn.answered = entry.stop == "end" and not entry.calls
                self._pay(entry.usage, entry.cost_usd)
            case Result(status="ok" | "error", effects=effects):
                turn.recoveries, turn.tool_result, turn.ended_by = 0, effects.ends_turn, entry.name
                if effects.mailed and effects.mailed not in turn.mailed:
                    turn.mailed = [*turn.mailed, effects.mailed]
            case Charge():
                self._pay(entry.usage, entry.cost_usd)
            case Input(starts_turn=True):
                self.title = self.title or title_of(entry.text)
                self.turn = turn.next(entry, entry.seq if self.status == "completed" else turn.task_seq)
                self.status, self.reason, self.code = "running", "", ""
            case Parked():
                self.reason, self.code = ("", "") if entry.fallback else (entry.reason, "parked")
                turn.take_parking(entry)
            case Checking() | Checked():
                turn.take_check(entry)
            case Summary():
                self.context_start = entry.first_kept
            case Ask() | Answer():
                turn.open_asks += 1 if isinstance(entry, Ask) else -1
                self.status = "waiting" if turn.open_asks else "running"
            case Resumed(after_crash=True):
                # A turn that only waits cannot have caused the crash.
                turn.recoveries += entry.time >= turn.parked_until and not self.awaits_jobs
            case Resumed():
                self.status, self.reason, self.code = "running", "", ""
                turn.resumed_at, turn.resumed_seq, turn.recoveries, turn.hops = turn.steps, entry.seq, 0, 0
                turn.repeats, turn.objections, turn.parked_until, turn.out_since, turn.fallback = {}, {}, 0.0, 0.0, ""
            case TurnEnd():
                self.status, self.reason, self.code, turn.open_asks = entry.status, entry.reason, entry.code, 0
                turn.output, turn.changes, turn.files_changed = entry.output, entry.changes, entry.files_changed
                turn.ended_at, turn.unwatched = entry.time, entry.unwatched
        if self.awaits_jobs:
            named = ", ".join(f"job {id} ({command})" for id, command in self.turn.jobs.items())
            self.reason, self.code = f"Waiting for {named}.", AWAITS_JOBS
        elif self.code == AWAITS_JOBS:
            self.reason, self.code = "", ""

    def _take_result(self, result: Result) -> None:
        """Count what a call did, whatever its status: an interrupted sub-agent has spent and written too."""
        turn, effects = self.turn, result.effects
        if result.digest:
            turn.count(result.digest)
        if child := effects.child:
            self._pay(Usage(**child["usage"]), child["cost_usd"])
        turn.jobs = turn.jobs | (effects.awaits or {})
        turn.forget_job(effects.stopped_job)
        turn.denied = [*turn.denied, *(new for new in effects.denied or () if new not in turn.denied)][:_MAX_DENIED]
        if effects.memory_diff:
            turn.memory_diff += effects.memory_diff.removesuffix("\n") + "\n"

    def _pay(self, usage: Usage, cost: float | None) -> None:
        turn = self.turn
        turn.usage += usage
        turn.cost_usd = None if turn.cost_usd is None or cost is None else turn.cost_usd + cost
        self.cost_usd += cost or 0


class Step:
    """A reply, and how far each of its calls has come."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.calls: list[Call] = reply.calls
        self.started: dict[int, Started] = {}
        self.results: dict[int, Result] = {}
        self.asks: dict[int, Ask] = {}
        self.answers: dict[str, Answer] = {}

    def add(self, entry: Entry) -> None:
        match entry:
            case Result():
                self.results[entry.index] = entry
            case Started():
                self.started[entry.index] = entry
            case Ask():
                self.asks[entry.index] = entry
            case Answer():
                self.answers[entry.id] = entry

    def key(self, index: int) -> str:
        """Return the name of a call within its thread. It is the same after a crash."""
        return f"{self.reply.seq}.{index}"

    @staticmethod
    def index_of(key: str) -> int:
        return int(key.partition(".")[2])

    def open_calls(self) -> list[int]:
        return [index for index in range(len(self.calls)) if index not in self.results]

    def open_tasks(self) -> list[int]:
        """Return the calls whose sub-agents may be at work."""
        return [index for index in self.open_calls() if index in self.started and self.calls[index].name == TASK_TOOL]

    def cut_short(self) -> list[Result]:
        """Return results for the calls that the end of a turn leaves open."""
        return [
            Result(index, self.calls[index].name, "interrupted", _INTERRUPTED if index in self.started else _NOT_RUN)
            for index in self.open_calls()
        ]

    def open_asks(self) -> list[Ask]:
        return [ask for ask in self.asks.values() if ask.id not in self.answers and ask.index not in self.results]


def withheld(entries: Iterable[Entry]) -> set[int]:
    """Return the numbers of the inputs that a hook has blocked, which no model may see."""
    return {entry.target for entry in entries if isinstance(entry, Offload) and not entry.path}
