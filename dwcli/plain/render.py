"""Turning events into plain text for people."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TextIO

from deep_worker.cli.output import counted, one_line, plain
from deep_worker.client.stream import StreamEvent
from deep_worker.config.options import money
from dwcli.plain.changes import has_colour

if TYPE_CHECKING:
    from deep_worker.log.events import Approval, Call, Check, Denial, ResultEvent, ThreadState, TurnEndEvent

DIM, BOLD, RED, YELLOW = "2", "1", "31", "33"
_SUBJECTS = ("command", "file_path", "pattern", "path", "description", "question", "query", "url", "agent")
MEMORY_CHANGED = "This turn changed the agent's memory, which later threads will read:"
TODO_MARKS = {"pending": "☐", "in_progress": "▸", "completed": "☑"}


def describe_call(call: Mapping[str, Any], width: int = 100) -> str:
    arguments = call["arguments"]
    subject = next((arguments[key] for key in _SUBJECTS if key in arguments), None)
    if subject is None:
        subject = json.dumps(arguments, ensure_ascii=False) if arguments.keys() - {"todos"} else ""
    return one_line(f"{call['name']} {subject}", width)


def options_of(question: Approval) -> list[str]:
    return [str(option) for option in question["arguments"].get("options") or ()]


def describe_approval(approval: Approval) -> str:
    """Show a call's whole arguments, or an edit's diff, with control characters spelt out."""
    if approval["question"]:
        numbered = (f"{number}. {option}" for number, option in enumerate(options_of(approval), 1))
        return plain("\n".join([f"Question: {approval['arguments']['question']}", *numbered])).replace("\n", "\n  ")
    lines = [f"Approval needed for {approval['tool']}" + (f": {approval['reason']}" * bool(approval["reason"]))]
    for name, value in approval["arguments"].items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if not (approval["preview"] and name in ("content", "old_string", "new_string")):
            lines.append(f"{name}: {text}")
    if approval["preview"]:
        lines.append(approval["preview"].rstrip("\n"))
    if approval["always"]:
        lines.append(f"Always would allow: {', '.join(approval['always'])}")
    if approval["similar"]:
        lines.append(f"Similar would allow: {', '.join(approval['similar'])}")
    return plain("\n".join(lines), reveal=True).replace("\n", "\n  ")


def describe_denied(denied: list[Denial]) -> str:
    """List what an unattended turn was denied, and the flags that would allow it."""
    lines = [
        f"  {one_line(each['tool'])} {one_line(each['subject'], 120)} ({one_line(each['reason'], 120)})"
        for each in denied
    ]
    if rules := dict.fromkeys(rule for each in denied for rule in each["allow"]):
        lines.append(plain(f"To allow: {' '.join(f'--allow {shlex.quote(rule)}' for rule in rules)}", reveal=True))
    return "\n".join(["Denied in this unattended turn:", *lines]) if denied else ""


def how_to_answer(approval: Approval) -> str:
    id = approval["id"]
    return (
        f"`dwcli answer {id} TEXT`" if approval["question"] else f"`dwcli approve {id}` or `dwcli deny {id} [REASON]`"
    )


def describe_end(end: TurnEndEvent | ThreadState) -> str:
    """Say how a turn ended, and how many steps, tokens and dollars it took."""
    facts = [counted(end["steps"], "step")]
    if tokens := end["usage"]["input_tokens"] + end["usage"]["output_tokens"]:
        facts.append(f"{tokens:,} tokens")
    if end["cost_usd"]:
        facts.append(money(end["cost_usd"]))
    if (verification := end["verification"]) and verification["passed"]:
        facts.append("verified")
    return f"{end['status'].capitalize()} ({', '.join(facts)})" + (f": {end['reason']}" * bool(end["reason"]))


def _describe_check(check: Check) -> str:
    took, code = f"({check['duration_ms'] / 1000:.1f} s)", check["exit_code"]
    if code == 0:
        return f"  passed {took}"
    last = [line for line in check["output"].splitlines() if line.strip()][-5:]
    return "\n".join([f"  failed {took}", *(f"  │ {one_line(line)}" for line in last)])


def remark(event: StreamEvent) -> tuple[str, str] | None:
    """Return the text and style of an event that both front ends show as a single line."""
    match event["type"]:
        case "summary":
            return f"Summarised {counted(event['messages'], 'message')}; all are in {event['path']}", DIM
        case "offload" if event["path"]:  # with none, a hook has withheld the input and says so itself
            return f"That was too large for the model. It gets a preview, and the file {event['path']}", YELLOW
        case "answer":
            verdict = "Denied" if not event["approved"] else "Answered" if event["text"] else "Approved"
            verdict += f" by {by}" if (by := event.get("by")) else ""
            return f"{verdict}: {event['text']}" if event["text"] else f"{verdict}.", DIM
        case "retry":
            return f"Retry {event['attempt']} of {event['of']} in {event['delay']:.1f} s: {event['reason']}", YELLOW
        case "parked":
            return event["reason"], YELLOW
        case "checking":
            return f"Checking: {one_line(event['command'], 200)}", DIM
        case "checked":
            return _describe_check(event), DIM if event["exit_code"] == 0 else YELLOW
        case "notice":
            return event["text"], YELLOW
        case "repair":
            return f"Going on without earlier {event['drop']}: {event['reason']}", YELLOW
        case "reconnect":
            return "The daemon went away. Starting it again.", YELLOW
        case "resumed":
            return "Recovered after a crash." if event["after_crash"] else "Resumed.", YELLOW
    return None


class Renderer:
    """A renderer writes the steps to one stream, and the model's words to another as they arrive.

    Without `words`, the caller prints the answer at the end, and the words before a tool call go with the steps.
    """

    def __init__(self, steps: TextIO, words: TextIO | None) -> None:
        self._steps, self._words = steps, words
        self._colour = has_colour(steps)
        self._calls: list[Call] = []
        self._announced: set[int] = set()
        self._in_line = False
        self.said = ""  # the text of the latest reply that was shown

    def show(self, event: StreamEvent) -> None:
        match event["type"]:
            case "text" if self._words and (text := plain(event["text"])):
                print(text, end="", file=self._words, flush=True)
                self._in_line = not text.endswith("\n")
            case "discard" if self._words and event["what"] == "text":
                self.line("(That reply was cut off. It starts again.)", YELLOW)
            case "reply":
                self.end_line()
                self._calls, self._announced = event["calls"], set()
                if event["text"].strip():
                    self.said = event["text"] if self._words or self._calls else ""
                    if self.said and not self._words:
                        self.line(self.said.strip())
            case "input" if event.get("by") and event["source"] == "user":
                self.line(f"From {event['by']}: {one_line(event['text'], 200)}", DIM)
            case "started":
                self._announce(event["index"])
            case "result":
                self._result(event)
            case "child":
                doing = [describe_call(call) for call in event["calls"]]
                if event["status"] != "running" or not event["steps"]:
                    doing = [f"{event['status']}: {one_line(event['title'], 60)}"]
                for what in doing:
                    self.line(f"  ↳ {event['thread_id']} {what}", DIM)
            case _ if said := remark(event):
                self.line(*said)

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        text = plain(text)
        print(f"\x1b[{style}m{text}\x1b[0m" if style and self._colour else text, file=self._steps, flush=True)

    def end_line(self) -> None:
        if self._in_line and self._words:
            print(file=self._words, flush=True)
        self._in_line = False

    def _announce(self, index: int, name: str = "") -> None:
        if index not in self._announced:
            # A client that joined in mid-step never saw the reply that holds the call.
            call = describe_call(self._calls[index]) if index < len(self._calls) else name
            if call:
                self._announced.add(index)
                self.line(f"→ {call}", BOLD)

    def _result(self, result: ResultEvent) -> None:
        self._announce(result["index"], result["name"])
        if todos := result["detail"].get("todos"):
            self.line("\n".join(f"  {TODO_MARKS[todo['status']]} {one_line(todo['content'])}" for todo in todos))
            return
        lines = [line for line in result["text"].splitlines() if line.strip()]
        code = result["detail"].get("exit_code")
        facts: list[str] = [] if result["status"] == "ok" else [result["status"]]
        if code:
            facts.append(f"exit {code}")
        failed = bool(facts)
        facts.append(one_line(lines[0], 160 if failed else 70) if len(lines) == 1 else counted(len(lines), "line"))
        self.line(f"  {', '.join(facts)} ({result['duration_ms'] / 1000:.1f} s)", RED if failed else DIM)
        if len(lines) > 1 and (failed or code is not None):  # a command's last lines say how it went
            self.line("\n".join(f"  │ {one_line(line)}" for line in lines[-3:]), DIM)
