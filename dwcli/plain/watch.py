"""Following one turn to its end and reporting it: what `run`, `wait` and `resume` share."""

from __future__ import annotations

import sys
from contextlib import closing, suppress

from deep_worker.cli.output import note, out, print_json
from deep_worker.client.stream import follow
from deep_worker.client.threads import RemoteThread
from deep_worker.client.transport import DaemonGone, Json
from dwcli.plain.ask import ask, can_ask
from dwcli.plain.render import (
    DIM,
    YELLOW,
    Renderer,
    describe_approval,
    describe_end,
    how_to_answer,
    takes_colour,
    writer,
)

_EXIT_CODES = {"completed": 0, "running": 0, "waiting": 3, "paused": 3, "interrupted": 130}
_FIELDS = ("status", "reason", "code", "text", "steps", "usage", "cost_usd", "tool_result", "approval")


class Watch:
    def __init__(self, thread: RemoteThread, format: str) -> None:
        self.thread, self.format = thread, format
        self.begun = True  # False while our input waits behind another turn
        words = writer(sys.stdout) if format == "text" and sys.stdout.isatty() else None
        self.renderer = Renderer(writer(sys.stderr), words, takes_colour(sys.stderr))

    def until_end(self, cursor: int, input_id: str | None = None) -> Json:
        """The outcome of that input's turn, or of the one under way. An unanswered approval ends it too."""
        self.begun, live = input_id is None, False
        with closing(follow(self.thread, cursor)) as events:
            for event in events:
                kind = event["type"]
                if kind == "input" and event["id"] == input_id:
                    self.begun = True
                if self.begun or kind == "reconnect":
                    self._show(event)
                if kind == "turn_end" and self.begun:
                    return event
                if kind in ("live", "reconnect"):
                    live = kind == "live"
                # An `ask` in the backlog may have its answer right behind it; `live` tells.
                if live and (kind == "ask" or event.get("approvals")):
                    with suppress(DaemonGone):
                        if waiting := self._settle_approvals():
                            return waiting
        raise AssertionError("a follower has no end")

    def report(self, outcome: Json) -> int:
        """Print the outcome, and return its exit code."""
        status, id, line = outcome["status"], self.thread.id, self.renderer.line
        self.renderer.end_line()
        if self.format != "text":
            self.print_data(outcome)
        elif text := outcome["text"]:
            shown = text == self.renderer.said
            if status == "completed" and not (shown and sys.stdout.isatty()):
                out(text.rstrip("\n"))
            elif not shown:
                note(text.rstrip("\n"))
        if approval := outcome.get("approval"):
            line(f"Answer with {how_to_answer(approval)}.")
            line(f"Then follow the turn with: dwcli wait {id}")
        elif status != "completed":
            line(describe_end(outcome), YELLOW)
            if "dwcli resume" not in outcome["reason"]:
                line(f"Go on with: dwcli resume {id}")
        elif self.format == "text":
            line(f"{describe_end(outcome)}. Thread {id}", DIM)
        return _EXIT_CODES.get(status, 1)

    def print_data(self, outcome: Json) -> None:
        data: Json = {"thread_id": self.thread.id, "agent": self.thread.agent}
        data |= {field: outcome.get(field) for field in _FIELDS}
        if self.format == "json":
            print_json(data)
        else:
            print_json({"type": "done"} | data, indent=None)

    def _show(self, event: Json) -> None:
        if self.format == "jsonl":
            print_json(event, indent=None)
        else:
            self.renderer.show(event)

    def _settle_approvals(self) -> Json | None:
        """Get all that is pending answered. Returns the thread's state if nobody here can."""
        while approval := (result := self.thread.result())["approval"]:
            self.renderer.line(describe_approval(approval), YELLOW)
            if not (can_ask() and ask(self.thread, approval)):
                return result if self.begun else result | {"text": ""}
            if len(result["approvals"]) == 1:
                break  # a later one has its own event, behind the results that lead up to it
        return None
