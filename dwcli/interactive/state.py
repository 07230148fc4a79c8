"""The chat keeps the followed thread's status here, and draws the status bar from it."""

from __future__ import annotations

import time

from rich.text import Text

from deep_worker.cli.output import one_line
from deep_worker.client.answers import OpenedThread
from deep_worker.client.stream import PendingApprovals
from deep_worker.config.options import money


def _short(tokens: int) -> str:
    if tokens >= 1_000_000:
        return f"{tokens / 1e6:.3g}M"
    return f"{tokens / 1000:.{int(tokens < 10_000)}f}k" if tokens >= 1000 else str(tokens)


class ChatStatus:
    def __init__(self, opened: OpenedThread) -> None:
        self.opened = opened.copy()
        self.live = False  # the client is connected, and has had all stored events
        self.attached = False  # it has been live once; `opened` already counts the events before that
        self.busy = self.parked = False
        self.own_command = False  # a `!command` is running
        self.since = time.monotonic()
        self.approvals = PendingApprovals()
        self.unsent: list[str] = []  # messages typed here that the agent has not yet taken

    def begin_work(self) -> None:
        if not self.busy:
            self.busy, self.since = True, time.monotonic()

    def drop_unsent(self, text: str) -> None:
        # The daemon masks keys in what it stores, so the text may differ. Then it is the oldest message.
        same = [number for number, each in enumerate(self.unsent) if each.strip() == text.strip()]
        del self.unsent[same[0] if same else 0]

    def add_cost(self, cost_usd: float | None) -> None:
        if self.attached:
            self.opened["cost_usd"] = (self.opened["cost_usd"] or 0) + (cost_usd or 0)

    def bar(self, width: int) -> Text:
        opened = self.opened
        used, window, cost = opened["context_tokens"] or 0, opened["window"], opened["cost_usd"]
        context = f"{used / window:.0%} of {_short(window)}" if window else f"{_short(used)} tokens"
        # The parts are in the order shown. A narrow window drops those with the highest number first.
        parts = [
            (0, *self._activity()),
            (2, opened["agent"], "cyan"),
            (5, one_line(opened["model"] or "no model", 40), "dim"),
            (3, context, "yellow" if window and used > 0.8 * window else "dim"),
            (4, money(cost) if cost else "", "dim"),
            (1, "plan mode" if opened["plan"] else "", "yellow"),
            (1, "no approvals" if opened["skip_permissions"] else "", "yellow"),
            (7, f"thread {opened['thread_id']}", "dim"),
            (6, "/help", "dim"),
        ]
        parts = [part for part in parts if part[1]]
        while (bar := Text(" · ", "dim").join(Text(*part[1:]) for part in parts)).cell_len > width and parts[1:]:
            parts.remove(max(parts))
        bar.style = ""
        return bar

    def _activity(self) -> tuple[str, str]:
        if not self.live:
            return "reconnecting" if self.attached else "connecting", "yellow"
        if self.own_command:
            return "running your command; Esc ends it", "magenta"
        if self.approvals.first:
            return "waiting for you", "bold yellow"
        if self.busy:
            return ("parked", "yellow") if self.parked else ("working", "magenta")
        return "ready", "green"
