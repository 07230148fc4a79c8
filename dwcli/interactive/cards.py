"""These functions draw inputs, calls, results and approvals, each as a list of rows."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.text import Text

from deep_worker.cli.output import counted, one_line, plain
from deep_worker.client.transport import Json
from deep_worker.log.events import Approval, Intent, ResultEvent
from dwcli.interactive.paint import Painter, styled
from dwcli.plain.changes import Line
from dwcli.plain.render import MEMORY_CHANGED, TODO_MARKS, describe_approval, describe_call

_INPUT_LINES, _DIFF_LINES, _OUTPUT_LINES = 12, 30, 4
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_TODO_STYLES = {"pending": "", "in_progress": "bold", "completed": "dim"}


def duration(ms: int) -> str:
    if (seconds := ms / 1000) < 1:
        return f"{ms} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def message(painter: Painter, text: str, source: str = "user", by: str = "") -> list[Text]:
    text = text.strip()
    shown = "\n".join(text[:1000].split("\n")[:_INPUT_LINES])
    if source == "system":
        return [Text(), *painter.rows(styled(f"• {one_line(text, 300)}", "dim"))]
    rows = painter.rows(styled(shown, "bold"), indent=2) or [Text("  ")]
    rows[0] = Text.assemble(("> ", "bold cyan"), rows[0][2:])
    if by or source != "user":
        rows.insert(0, styled(f"From {by or source.replace('agent:', 'agent ')}", "magenta"))
    if shown != text:
        lines = counted(text.count("\n") + 1, "line")
        rows.append(Text(f"  … {lines}, {len(text):,} characters in all", "dim"))
    return [Text(), *rows]


def call_row(call: Intent, mark: str, style: str) -> Text:
    name, _, subject = describe_call(call, 300).partition(" ")
    return Text.assemble((f"{mark} ", style), (name, "bold"), f" {subject}".rstrip())


def diff_rows(diff: str) -> list[Text]:
    lines = diff.rstrip("\n").split("\n")
    if lines[0].startswith("--- "):  # the call names the file
        lines = lines[2:]
    return [styled(f"    {line}", _DIFF_STYLES.get(line[:1], "dim")) for line in lines]


def line_rows(lines: Iterable[Line]) -> list[Text]:
    return [Text.assemble(*(styled(plain(text, reveal=True), style) for text, style in line)) for line in lines]


def memory_change(diff: str) -> list[Text]:
    """Show the whole change, with its control characters spelt out, since it steers later threads."""
    return [Text(), styled(MEMORY_CHANGED, "yellow"), *diff_rows(plain(diff, reveal=True))] if diff else []


def todo_rows(todos: list[Json]) -> list[Text]:
    return [
        styled(f"  {TODO_MARKS[todo['status']]} {one_line(todo['content'], 200)}", _TODO_STYLES[todo["status"]])
        for todo in todos
    ]


def result(painter: Painter, call: Intent, event: ResultEvent, diff_seen: bool) -> list[Text]:
    detail, failed = event["detail"], event["status"] != "ok"
    head = call_row(call, "✗" if failed else "●", "red" if failed else "green")
    if todos := detail.get("todos"):
        return [head, *map(painter.fit, todo_rows(todos))]
    lines = [line for line in event["text"].splitlines() if line.strip()]
    facts = [f"exit {detail['exit_code']}"] if detail.get("exit_code") else [str(event["status"])] * failed
    facts.append(
        one_line(lines[0], 300 if failed else 120).removesuffix(".") if len(lines) == 1 else counted(len(lines), "line")
    )
    facts.append(duration(event["duration_ms"]))
    rows = [painter.fit(head), *painter.rows(styled(f"└ {' · '.join(facts)}", "red" if failed else "dim"), indent=2)]
    if detail.get("diff") and not diff_seen:
        body = diff_rows(detail["diff"])
        rows += map(painter.fit, body[:_DIFF_LINES])
        if more := len(body[_DIFF_LINES:]):
            rows.append(Text(f"    … {counted(more, 'more line')} (Ctrl-O shows all)", "dim"))
    elif len(lines) > 1 and (failed or "exit_code" in detail or "child" in detail):
        # A command's last lines say how it went, and so do the first lines of a sub-agent's report.
        chosen = lines[-_OUTPUT_LINES:] if "exit_code" in detail else lines[:_OUTPUT_LINES]
        rows += (painter.fit(styled(f"    {line[:1000]}", "dim")) for line in chosen)
    return rows


def whole_result(event: ResultEvent) -> list[Text]:
    if diff := event["detail"].get("diff"):
        return diff_rows(diff)
    return [styled(line) for line in event["text"].rstrip("\n").split("\n")]


def approval(request: Approval, thread_id: str) -> list[Text]:
    """Show all that would run. Wrapping is left to the terminal, so that no space character is lost."""
    head, *body = describe_approval(request).split("\n")
    if request["thread_id"] != thread_id:
        head = f"Sub-agent {request['thread_id']} · {head}"
    rows = [Text(), styled(head, "bold yellow")]
    for line in body:
        change = re.match(r"  ([-+@])", line) if request["preview"] else None
        rows.append(styled(line, _DIFF_STYLES[change[1]] if change else ""))
    return rows
