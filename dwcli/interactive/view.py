"""The turn view: events become finished rows for the scrollback, and a few live rows above the input."""

from __future__ import annotations

import time

from rich.text import Text

from deep_worker.cli.output import one_line
from deep_worker.client.transport import Json
from dwcli.interactive import cards
from dwcli.interactive.markdown import MarkdownStream
from dwcli.interactive.paint import Painter, styled
from dwcli.interactive.state import State
from dwcli.plain.ask import choices
from dwcli.plain.render import YELLOW, describe_call, describe_end, remark

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_THINKING_CHARS, _THINKING_ROWS = 800, 4


class View:
    def __init__(self, painter: Painter, opened: Json) -> None:
        self._painter = painter
        self.state = State(opened)
        self.last_result: Json | None = None
        self._done: list[Text] = []
        self._reply: MarkdownStream | None = None
        self._thought = self._thinking = ""  # the start of the thinking under way, and its end
        self._calls: dict[int, Json] = {}  # of this step, with no result yet
        self._children: dict[str, str] = {}
        self._todo = self._asked = self._diff_seen = ""

    def take(self, event: Json) -> None:
        self.state.take(event)
        match event["type"]:
            case "thinking":
                self._thought = (self._thought + event["text"])[:_THINKING_CHARS]
                self._thinking = (self._thinking + event["text"])[-_THINKING_CHARS:]
            case "text":
                self._end_thinking()
                self._reply = self._reply or MarkdownStream(self._painter)
                self._done += self._reply.feed(event["text"])
            case "discard" if event["what"] == "thinking":
                self._thought = self._thinking = ""
            case "discard":
                self.end_reply()
                self.say("(That reply was cut off. It starts again.)", "yellow")
            case "reply":
                self.end_reply()
                self._calls = dict(enumerate(event["calls"]))
            case "input":
                self._done += cards.message(self._painter, event["text"], event["source"])
            case "result":
                self._result(event)
            case "child":
                self._child(event)
            case "turn_end":
                self._end_turn(event)
            case _ if said := remark(event):
                self.say(said[0], "yellow" if said[1] == YELLOW else "dim")
        if (approval := self.state.approval) and approval["id"] != self._asked:
            self._asked, self._diff_seen = approval["id"], approval["preview"]
            self._done += cards.approval(approval, self.state.opened["thread_id"])

    def add(self, rows: list[Text]) -> None:
        self._done += rows

    def say(self, text: str, style: str = "") -> None:
        self._done += (styled(line, style) for line in text.split("\n"))

    def finished(self) -> list[Text]:
        done, self._done = self._done, []
        return done

    def end_reply(self) -> None:
        self._end_thinking()
        if self._reply:
            self._done += self._reply.finish()
        self._reply = None

    def live(self, typed: str) -> list[Text]:
        state, now = self.state, time.monotonic()
        if state.approval:
            return [self._painter.fit(row) for row in self._menu(state.approval, typed)]
        spinner = _SPINNER[int(now * 10) % len(_SPINNER)]
        rows = list(self._reply.tail()) if self._reply else []
        if self._thinking.strip():
            rows += [Text(), *self._dimmed(self._thinking)[-_THINKING_ROWS:]]
        if self._calls:
            rows += [Text(), *(cards.call_row(call, "○", "dim") for call in self._calls.values())]
        rows += (styled(f"  ↳ {doing}", "dim") for doing in self._children.values())
        if state.busy:
            doing = "Thinking" if self._thinking else one_line(self._todo, 40) or "Working"
            hint = f" {int(now - state.since)} s · Esc interrupts · type to steer"
            rows += [Text(), Text.assemble((f"{spinner} {doing}…", "magenta"), (hint, "dim"))]
        return [*map(self._painter.fit, rows + self._unsent()), Text()]

    def _unsent(self) -> list[Text]:
        label = "for the next step" if self.state.busy else "sending"
        return [styled(f"  {label}: {one_line(text, 200)}", "cyan") for text in self.state.unsent]

    def _menu(self, approval: Json, typed: str) -> list[Text]:
        more = len(self.state.approvals) - 1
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
        if self._thought.strip():
            rows = self._dimmed(self._thought)
            if len(rows) > _THINKING_ROWS or len(self._thought) == _THINKING_CHARS:
                rows = [*rows[:_THINKING_ROWS], Text("…", "dim")]
            self._done += [Text(), *rows]
        self._thought = self._thinking = ""

    def _result(self, event: Json) -> None:
        # The recent history may start after the reply that holds the call.
        call = self._calls.pop(event["index"], {"name": event["name"], "arguments": {}})
        self.last_result = event
        self._done += [
            Text(),
            *cards.result(self._painter, call, event, event["detail"].get("diff") == self._diff_seen),
        ]
        if todos := event["detail"].get("todos"):
            self._todo = next((todo["content"] for todo in todos if todo["status"] == "in_progress"), "")

    def _child(self, event: Json) -> None:
        id, title = event["thread_id"], one_line(event["title"], 40)
        if event["status"] in ("running", "waiting"):
            doing = [title, f"step {event['steps']}", *map(describe_call, event["calls"][:1])]
            self._children[id] = " · ".join(doing)
        else:
            self._children.pop(id, None)
            self.say(f"  ↳ {title} · {event['status']} · thread {id}", "dim")

    def _end_turn(self, event: Json) -> None:
        self.end_reply()
        self._calls, self._children, self._todo = {}, {}, ""
        self.say("\n" + describe_end(event), {"completed": "dim", "failed": "red"}.get(event["status"], "yellow"))
