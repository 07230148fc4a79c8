"""`run`, `wait` and `resume` use a `Watch` to follow one turn to its end, and to report how it ended."""

from __future__ import annotations

import select
import sys
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from deep_worker.cli.output import note, one_line, out, plain, print_json
from deep_worker.client.routes import RemoteThread
from deep_worker.client.stream import PendingApprovals, StreamEvent, follow
from deep_worker.client.transport import DaemonGone, Json
from deep_worker.errors import NotFound
from deep_worker.log import patience
from dwcli.plain import ask, changes
from dwcli.plain.render import (
    DIM,
    MEMORY_CHANGED,
    YELLOW,
    Renderer,
    describe_approval,
    describe_denied,
    describe_end,
    how_to_answer,
)

if TYPE_CHECKING:
    from deep_worker.log.events import Approval, ThreadState, TurnEndEvent

_EXIT_CODES = {"completed": 0, "running": 0, "waiting": 3, "paused": 3, "interrupted": 130}
_FIELDS = (
    "status",
    "reason",
    "code",
    "text",
    "output",
    "steps",
    "usage",
    "cost_usd",
    "tool_result",
    "verification",
    "memory_diff",
    "denied",
    "changes",
    "files_changed",
    "approval",
)


def describe_attachments(names: list[str]) -> str:
    return f"Attached: {', '.join(map(one_line, names))}"


class Watch:
    def __init__(self, thread: RemoteThread, format: str, streams: bool = True) -> None:
        self.thread, self.format = thread, format
        self.begun = True  # False while our input waits behind another turn
        streams = streams and format == "text" and sys.stdout.isatty()
        self.renderer = Renderer(sys.stderr, sys.stdout if streams else None)
        self._approvals = PendingApprovals()
        self._leave_at: float | None = None  # set while the turn is parked
        self._asking: Approval | None = None  # the approval whose prompt is on screen
        self._held: list[StreamEvent] = []  # these wait until the prompt is gone, so that they do not break it up

    def until_end(self, cursor: int, input_id: str | None = None) -> TurnEndEvent | ThreadState:
        """Follow that input's turn, or the one under way, until it ends or waits for an approval that nobody gives."""
        self.begun = input_id is None
        approvals = self._approvals = PendingApprovals()
        with closing(follow(self.thread, cursor, with_idle=True)) as events:
            for event in events:
                approvals.take(event)
                self._note_parking(event)
                if self._asking and (event["type"] == "reconnect" or self._asking["id"] not in approvals.waiting):
                    ask.erase_prompt()
                    self._close_prompt()
                match event["type"]:
                    case "idle":
                        approval = self._asking or approvals.first
                        if approval and (unanswered := self._ask(approval, event["fd"])):
                            return unanswered
                        if not approval and (parked := self._wait_if_parked(event["fd"])):
                            return parked
                    case "input" if event["id"] == input_id:
                        self.begun = True
                        self._show(event)
                    case "turn_end" if self.begun:
                        self._show(event)
                        return event
                    case kind if self.begun or kind in ("reconnect", "parked"):
                        self._show(event)
        raise AssertionError("only an exception ends the stream")

    def report(self, outcome: TurnEndEvent | ThreadState) -> int:
        """Print the outcome, and return its exit code."""
        status, id, line = outcome["status"], self.thread.id, self.renderer.line
        self.renderer.end_line()
        if self.format != "text":
            self.print_data(outcome)
        elif (output := outcome.get("output")) is not None:
            print_json(output)  # `out` would drop some characters from its strings
        elif text := outcome["text"]:
            shown = text == self.renderer.said
            if status == "completed" and not (shown and sys.stdout.isatty()):
                out(text.rstrip("\n"))
            elif not shown:
                note(text.rstrip("\n"))
        if self.format == "text" and (diff := outcome["memory_diff"]):
            line(MEMORY_CHANGED, YELLOW)
            line(plain(diff.rstrip("\n"), reveal=True))
        if self.format == "text" and (denied := describe_denied(outcome["denied"])):
            line(denied, YELLOW)
        if self.format == "text" and status not in ("running", "waiting"):
            changes.print_lines(changes.turn_lines(outcome, f"dwcli diff {id} · dwcli undo {id}"), sys.stderr)
        if approval := Json(outcome).get("approval"):
            line(f"Answer with {how_to_answer(approval)}.")
            line(f"Then follow the turn with: dwcli wait {id}")
        elif outcome["code"] == "parked":
            line(f"Still waiting: {outcome['reason']}", YELLOW)
            line(f"Follow it with `dwcli wait {id}`, or end it with `dwcli interrupt {id}`.")
            return _EXIT_CODES["paused"]
        elif status != "completed":
            line(describe_end(outcome), YELLOW)
            if "dwcli resume" not in outcome["reason"]:
                line(f"Go on with: dwcli resume {id}")
        elif self.format == "text":
            line(f"{describe_end(outcome)}. Thread {id}", DIM)
        return _EXIT_CODES.get(status, 1)

    def print_data(self, outcome: TurnEndEvent | ThreadState) -> None:
        data: Json = {"thread_id": self.thread.id, "agent": self.thread.agent}
        data |= {field: outcome.get(field) for field in _FIELDS}
        if self.format == "json":
            print_json(data)
        else:
            print_json({"type": "done"} | data, indent=None)

    def _note_parking(self, event: StreamEvent) -> None:
        match event["type"]:
            case "parked" if event["cause"] == "daily_budget":
                self._leave_at = time.monotonic()
            case "parked" if not event["fallback"]:
                self._leave_at = self._leave_at or time.monotonic() + patience.PATIENCE
            case "live" if event["status"] == "running":  # it may have parked before we came
                self._leave_at = self._leave_at or time.monotonic() + patience.PATIENCE
            case "reply" | "result" | "turn_end" | "resumed" if not event.get("after_crash"):
                self._leave_at = None

    def _wait_if_parked(self, stream_fd: int) -> ThreadState | None:
        """Wait for news. If the turn stays parked for too long, return the thread's state to report."""
        if self._leave_at is None or select.select([stream_fd], [], [], max(self._leave_at - time.monotonic(), 0))[0]:
            return None
        self._leave_at = None
        with suppress(DaemonGone):
            if (state := self.thread.state())["code"] == "parked":
                return state if self.begun else state | {"text": ""}
        return None

    def _show(self, event: StreamEvent) -> None:
        if self._asking:
            self._held.append(event)
        elif self.format == "jsonl":
            print_json(event, indent=None)
        else:
            self.renderer.show(event)
            if event["type"] == "input" and (names := event.get("attachments")):
                self.renderer.line(describe_attachments(names), DIM)

    def _ask(self, approval: Approval, stream_fd: int) -> ThreadState | None:
        """Prompt until the stream has news. If nobody here can answer, return the thread's state to report."""
        with suppress(EOFError):
            if ask.can_ask():
                if not self._asking:
                    self.renderer.line(describe_approval(approval), YELLOW)
                    ask.open_prompt(approval)
                    self._asking = approval
                if verdict := ask.read_verdict(approval, stream_fd):
                    self._close_prompt()
                    del self._approvals.waiting[approval["id"]]
                    # The next event confirms this, or says that another client was first or that the daemon died.
                    with suppress(DaemonGone, NotFound):
                        self.thread.answer(approval["id"], verdict)
                return None
        described = self._asking
        self._close_prompt()
        with suppress(DaemonGone):
            if waiting := (state := self.thread.state())["approval"]:
                if not described:
                    self.renderer.line(describe_approval(waiting), YELLOW)
                return state if self.begun else state | {"text": ""}
        return None

    def _close_prompt(self) -> None:
        held, self._held, self._asking = self._held, [], None
        for event in held:
            self._show(event)
