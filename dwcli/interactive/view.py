"""The view turns events into finished rows for the scrollback, and a few live rows above the input."""

from __future__ import annotations

import time

from rich.text import Text

from deep_worker.cli.output import one_line
from deep_worker.client.answers import OpenedThread
from deep_worker.client.stream import StreamEvent
from deep_worker.config.settings import PLAN_TOOL
from deep_worker.log.events import Approval, ChildEvent, Intent, ResultEvent
from dwcli.interactive import cards
from dwcli.interactive.markdown import MarkdownStream
from dwcli.interactive.paint import Painter, styled
from dwcli.interactive.state import ChatStatus
from dwcli.plain.ask import choices
from dwcli.plain.changes import turn_lines
from dwcli.plain.render import YELLOW, describe_call, describe_denied, describe_end, remark
from dwcli.plain.watch import describe_attachments

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_THINKING_CHARS, _THINKING_ROWS = 800, 4
_UNDO_NOTE = "[deep-worker] The user has "  # how the model is told of an undo, a redo or a rewind
_END_STYLES = {"completed": "dim", "failed": "red"}


class View:
    def __init__(self, painter: Painter, opened: OpenedThread) -> None:
        self._painter = painter
        self.state = ChatStatus(opened)
        self.last_result: ResultEvent | None = None
        self.done: list[Text] = []  # rows that are ready for the scrollback
        self._reply: MarkdownStream | None = None
        self._thinking_start = self._thinking_end = ""
        self._calls: dict[int, Intent] = {}  # this step's calls that have no result yet
        self._children: dict[str, str] = {}
        self._todo = self._asked = self._diff_seen = ""

    def take(self, event: StreamEvent) -> None:
        state, opened = self.state, self.state.opened
        state.approvals.take(event)
        if event["type"] not in ("live", "notice"):
            state.parked = event["type"] == "parked" and not event["fallback"]
        if said := remark(event):
            self.say(said[0], "yellow" if said[1] == YELLOW else "dim")
        match event["type"]:
            case "thinking":
                self._thinking_start = (self._thinking_start + event["text"])[:_THINKING_CHARS]
                self._thinking_end = (self._thinking_end + event["text"])[-_THINKING_CHARS:]
            case "text":
                self._end_thinking()
                self._reply = self._reply or MarkdownStream(self._painter)
                self.done += self._reply.feed(event["text"])
            case "discard" if event["what"] == "thinking":
                self._thinking_start = self._thinking_end = ""
            case "discard":
                self.end_reply()
                self.say("(That reply was cut off. It starts again.)", "yellow")
            case "reply":
                self.end_reply()
                self._calls = dict(enumerate(event["calls"]))
                state.add_cost(event["cost_usd"])
                if state.attached:
                    opened["context_tokens"] = event["usage"]["input_tokens"] + event["usage"]["output_tokens"]
            case "input" if event["source"] == "system" and event["text"].startswith(_UNDO_NOTE):
                if not state.attached:  # when it is new, the command has just told the user
                    self.done += cards.message(self._painter, event["text"].partition(". ")[0] + ".", "system")
            case "input":
                if event["starts_turn"]:  # a note may come between turns
                    state.begin_work()
                if event["source"] == "user" and state.unsent and not event.get("by"):
                    state.drop_unsent(event["text"])
                self.done += cards.message(self._painter, event["text"], event["source"], event.get("by", ""))
                if names := event.get("attachments"):
                    self.say(f"  {describe_attachments(names)}", "dim")
            case "result":
                state.add_cost(event["detail"].get("child", {}).get("cost_usd"))
                self._result(event)
                if state.attached and (event["name"], event["status"]) == (PLAN_TOOL, "ok"):
                    opened["plan"] = False
            case "child":
                self._child(event)
            case "turn_end":
                self.end_reply()
                state.busy, self._calls, self._children, self._todo = False, {}, {}, ""
                self.done += cards.memory_change(event["memory_diff"])
                if denied := describe_denied(event["denied"]):
                    self.say(f"\n{denied}", "yellow")
                if changed := turn_lines(event, "/diff · /undo"):
                    self.done += [Text(), *cards.line_rows(changed)]
                self.say("\n" + describe_end(event), _END_STYLES.get(event["status"], "yellow"))
            case "resumed":
                state.begin_work()
            case "charge":
                state.add_cost(event["cost_usd"])
            case "model" if state.attached:
                known = opened["window"] if opened["model"] == event["model"] else None
                opened |= {"provider": event["provider"], "model": event["model"], "window": event["window"] or known}
            case "live":
                state.live = state.attached = True
                state.busy = event["status"] in ("running", "waiting")
            case "reconnect":
                state.live = False
        if (approval := state.approvals.first) and approval["id"] != self._asked:
            self._asked, self._diff_seen = approval["id"], approval["preview"]
            self.done += cards.approval(approval, opened["thread_id"])

    def say(self, text: str, style: str = "") -> None:
        self.done += (styled(line, style) for line in text.split("\n"))

    def finished(self) -> list[Text]:
        done, self.done = self.done, []
        return done

    def end_reply(self) -> None:
        self._end_thinking()
        if self._reply:
            self.done += self._reply.finish()
        self._reply = None

    def live(self, typed: str) -> list[Text]:
        state, now = self.state, time.monotonic()
        if approval := state.approvals.first:
            return [self._painter.fit(row) for row in self._menu(approval, typed)]
        spinner = _SPINNER[int(now * 10) % len(_SPINNER)]
        rows = list(self._reply.tail()) if self._reply else []
        if self._thinking_end.strip():
            rows += [Text(), *self._dimmed(self._thinking_end)[-_THINKING_ROWS:]]
        if self._calls:
            rows += [Text(), *(cards.call_row(call, "○", "dim") for call in self._calls.values())]
        rows += (styled(f"  ↳ {doing}", "dim") for doing in self._children.values())
        if state.busy:
            doing = "Thinking" if self._thinking_end else one_line(self._todo, 40) or "Working"
            hint = f" {int(now - state.since)} s · Esc interrupts · type to steer"
            rows += [Text(), Text.assemble((f"{spinner} {doing}…", "magenta"), (hint, "dim"))]
        return [*map(self._painter.fit, rows + self._unsent()), Text()]

    def _unsent(self) -> list[Text]:
        label = "for the next step" if self.state.busy else "sending"
        return [styled(f"  {label}: {one_line(text, 200)}", "cyan") for text in self.state.unsent]

    def _menu(self, approval: Approval, typed: str) -> list[Text]:
        more = len(self.state.approvals.waiting) - 1
        title = "Type your answer." if approval["question"] else "Approve?"
        hint = "" if approval["question"] else " A letter or ↑↓, then Enter ·"
        hint += " Esc interrupts" + f" · {more} more waiting" * bool(more)
        rows = [*self._unsent(), Text(), Text.assemble((title, "bold yellow"), (hint, "dim"))]
        for keys, meaning in choices(approval).items():
            chosen = typed[:1].lower() == keys[0]
            rows.append(Text(f"{'❯' if chosen else ' '} {keys[0]}  {meaning}", "bold cyan" if chosen else ""))
        return [*rows, Text()]

    def _dimmed(self, text: str) -> list[Text]:
        return self._painter.rows(styled(" ".join(text.split()), "dim italic"))

    def _end_thinking(self) -> None:
        if self._thinking_start.strip():
            rows = self._dimmed(self._thinking_start)
            if len(rows) > _THINKING_ROWS or len(self._thinking_start) == _THINKING_CHARS:
                rows = [*rows[:_THINKING_ROWS], Text("…", "dim")]
            self.done += [Text(), *rows]
        self._thinking_start = self._thinking_end = ""

    def _result(self, event: ResultEvent) -> None:
        # The recent history may start after the reply that holds the call.
        call = self._calls.pop(event["index"], {"name": event["name"], "arguments": {}})
        self.last_result = event
        diff_seen = event["detail"].get("diff") == self._diff_seen
        self.done += [Text(), *cards.result(self._painter, call, event, diff_seen)]
        if todos := event["detail"].get("todos"):
            self._todo = next((todo["content"] for todo in todos if todo["status"] == "in_progress"), "")

    def _child(self, event: ChildEvent) -> None:
        id, title = event["thread_id"], one_line(event["title"], 40)
        if event["status"] in ("running", "waiting"):
            doing = [title, f"step {event['steps']}", *map(describe_call, event["calls"][:1])]
            self._children[id] = " · ".join(doing)
        else:
            self._children.pop(id, None)
            self.say(f"  ↳ {title} · {event['status']} · thread {id}", "dim")
