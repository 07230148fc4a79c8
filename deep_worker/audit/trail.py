"""Turning one thread's entries into rows. It holds only the step under way, and does no I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from deep_worker.audit.rows import Row
from deep_worker.config.services import shown
from deep_worker.log.entries import (
    Answer,
    Ask,
    Charge,
    Checked,
    Checking,
    Entry,
    Input,
    Notice,
    Reply,
    Result,
    Resumed,
    Started,
    TurnEnd,
)
from deep_worker.log.state import ThreadRow

_SUBJECTS = ("command", "file_path", "path", "url", "query", "description", "to", "id")  # the first argument present
# The notes that tell the model of a job's end and of `!command` are their record, in format 1 too.
_JOB = re.compile(r"\[deep-worker\] Job (\w+) (?:ended with exit code (-?\d+)|(was stopped)|)[^:\n]*(?:: (.*))?")
_OWN = re.compile(
    r"\[deep-worker\] The user has run a command themselves: (.*)\n"
    r"(?:They interrupted it|Its exit code was (-?\d+))\.",
    re.S,
)


@dataclass(slots=True)
class _Call:
    row: Row
    has_started: bool = False
    ask_id: str = ""  # of the approval that it has waited for
    is_waiting: bool = False


@dataclass(slots=True)
class Trail:
    agent: str
    thread: ThreadRow
    since: float  # earlier spending is left out, so that the costs add up to that of the period
    is_live: bool  # a daemon runs, so a call with no result may still be at work
    askers: list[str] = field(default_factory=list)
    _reply: Reply | None = None
    _calls: dict[int, _Call] = field(default_factory=dict)
    _command: Row | None = None  # the `--verify` or `--setup` command under way
    _step_cost: float | None = 0.0  # until a row takes it
    _other_cost: float | None = 0.0  # for the turn's row
    _time: float = 0.0

    def add(self, entry: Entry, who: str | None = None) -> Iterator[Row]:
        """Yield the rows that this entry completes. `who` is behind an input or an answer."""
        yield from self._end_command(entry)
        match entry:
            case Input():
                yield from self._input(entry, who)
            case Reply():
                yield from self.forget_step()
                if entry.provider == "imported":  # another program ran that turn
                    self.askers = []
                else:
                    self._reply, self._step_cost = entry, self._cost_of(entry)
            case Charge():
                self._other_cost = _sum(self._other_cost, self._cost_of(entry))
            case Ask(question=False) if call := self._call(entry.index, entry.time):
                call.ask_id, call.is_waiting = entry.id, True
                call.row.arguments = call.row.arguments if entry.arguments is None else entry.arguments
            case Answer():
                for call in (call for call in self._calls.values() if call.ask_id == entry.id):
                    call.is_waiting, call.row.authority, call.row.grounds = False, "person", who
            case Started() if call := self._call(entry.index, entry.time):
                call.has_started, call.row.time = True, entry.time
                _take(call.row, entry)
            case Result():
                yield from self._result(entry)
            case Checking():
                self._start_command(entry, "verify", entry.command)
            case Notice() if entry.audit.get("kind") == "setup":
                self._start_command(entry, "setup", entry.audit.get("subject"))
            case Notice() if entry.audit:
                yield self._deed(entry, entry.audit.get("grounds") or "owner")
            case TurnEnd():
                yield from self.forget_step()
                if self.askers or self._other_cost != 0:
                    yield self._turn(entry.time, entry.status)
        self._time = entry.time

    def finish(self) -> Iterator[Row]:
        """Yield what the log leaves open."""
        yield from self.forget_step("running" if self.is_live and self.thread.unfinished else "unknown")
        if self._other_cost != 0:
            yield self._turn(self._time, "unfinished" if self.thread.unfinished else None)

    def forget_step(self, outcome: str = "unknown") -> Iterator[Row]:
        """Yield the calls that have no result. After damage, this keeps a result from going to another step's call."""
        for call in self._calls.values():
            call.row.outcome = "waiting" if call.is_waiting else outcome
            yield self._completed(call.row)
        if self._command:
            self._command.outcome = outcome
            yield self._command
        self._other_cost = _sum(self._other_cost, self._step_cost)
        self._reply, self._calls, self._command, self._step_cost = None, {}, None, 0.0

    def _row(self, time: float, kind: str, **facts: Any) -> Row:
        step, asked_by = self._reply.step if self._reply else None, ", ".join(self.askers) or None
        return Row(time, self.agent, self.thread.id, self.thread.parent_id, step, kind, asked_by, **facts)

    def _cost_of(self, entry: Reply | Charge) -> float | None:
        return entry.cost_usd if entry.time >= self.since else 0.0

    def _turn(self, time: float, outcome: str | None) -> Row:
        cost, self._other_cost = self._other_cost, 0.0
        return self._row(time, "turn", outcome=outcome, cost_usd=cost)

    def _input(self, input: Input, who: str | None) -> Iterator[Row]:
        if input.source != "system":
            kept = [] if input.starts_turn else self.askers  # a message that joins a turn steers it too
            self.askers = list(dict.fromkeys([*kept, *filter(None, [who])]))
        elif input.audit.get("kind"):
            yield self._deed(input, who)
        elif own := _OWN.fullmatch(input.text):
            row = self._deed(input, who)
            row.kind, row.subject, row.exit_code = "shell", own[1], None if own[2] is None else int(own[2])
            row.outcome = _by_exit_code(row.exit_code, "interrupted")
            yield row
        elif (job := _JOB.match(input.text)) and input.id == job[1]:
            row = self._row(input.time, "job", job=job[1], subject=job[4], exit_code=int(job[2]) if job[2] else None)
            row.step, row.asked_by = None, None  # the row that started it has them
            row.outcome = _by_exit_code(row.exit_code, "interrupted" if job[3] else "unknown")
            row.take(input.audit)
            yield row
            self.askers = [f"job:{job[1]}"] if input.starts_turn else self.askers

    def _deed(self, entry: Input | Notice, who: str | None) -> Row:
        """Return the row of something that a person did without the model."""
        row = self._row(entry.time, entry.audit.get("kind", ""), subject=entry.audit.get("subject"), outcome="ok")
        row.take(entry.audit)
        row.step, row.asked_by, row.authority, row.grounds = None, who, "person", who
        return row

    def _call(self, index: int, time: float) -> _Call | None:
        if index not in self._calls and self._reply and index < len(calls := self._reply.calls):
            row = self._row(time, "call", tool=shown(calls[index].name), arguments=calls[index].arguments)
            self._calls[index] = _Call(row)
        return self._calls.get(index)

    def _result(self, result: Result) -> Iterator[Row]:
        """A call that only reads is listed if it was asked about or denied. A declined question is neither."""
        is_question = result.name == "ask_user" and not result.audit
        is_listed = result.status in ("unknown", "denied") and not is_question
        if not (result.index in self._calls or is_listed) or not (call := self._call(result.index, result.time)):
            return
        row = self._calls.pop(result.index).row
        _take(row, result)
        row.outcome = result.status
        if call.has_started:
            row.arguments = result.detail.get("updated_input", row.arguments)
            code, job = result.detail.get("exit_code"), result.detail.get("job")
            row.exit_code, row.job = code, job
            row.outcome = "started" if job else row.outcome
            if row.files is None and result.status == "ok" and {"diff", "path"} <= result.detail.keys():
                # With no snapshot, a file tool still names its file, but not whether that was new.
                row.files, row.files_changed = (
                    [{"path": result.detail["path"], "status": "written", "unsure": False}],
                    1,
                )
        elif result.status == "interrupted" and call.is_waiting:
            row.outcome = "not_run"
        elif result.status == "denied" and not result.audit and not result.text.startswith("The user d"):
            row.authority = row.grounds = None  # the answer let it through, and what denied it then is not on record
        yield self._completed(row)

    def _completed(self, row: Row) -> Row:
        given = (row.arguments or {}).get
        row.subject = next((value for name in _SUBJECTS if isinstance(value := given(name), str)), None)
        if row.time >= self.since:
            row.cost_usd, self._step_cost = self._step_cost, 0.0
        return row

    def _start_command(self, entry: Checking | Notice, kind: str, command: str | None) -> None:
        self._command = self._row(entry.time, kind, subject=command, authority="setting", grounds=kind)
        self._command.take(entry.audit)

    def _end_command(self, entry: Entry) -> Iterator[Row]:
        if not (row := self._command) or (isinstance(entry, Input | Notice) and entry.audit.get("kind") != "setup"):
            return  # messages may arrive while it runs
        if isinstance(entry, Checked):
            row.exit_code, row.outcome = entry.exit_code, _by_exit_code(entry.exit_code, "error")
            row.take(entry.audit)
        elif isinstance(entry, TurnEnd):
            has_failed = entry.reason.startswith("--setup failed")
            row.outcome = "error" if has_failed else "interrupted" if entry.status == "interrupted" else "unknown"
        else:  # a turn gets past its set-up only if that has succeeded
            row.outcome = "ok" if row.kind == "setup" and not isinstance(entry, Resumed | Notice) else "unknown"
        self._command = None
        yield row


def _take(row: Row, entry: Started | Result) -> None:
    """Only the answer's entry says which person it was."""
    person = row.grounds if row.authority == "person" else None
    row.take(entry.audit)
    row.grounds = person if row.authority == "person" else row.grounds


def _by_exit_code(code: int | None, if_none: str) -> str:
    return if_none if code is None else "error" if code else "ok"


def _sum(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second
