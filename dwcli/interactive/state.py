"""How the followed thread stands, and the status bar that says so."""

from __future__ import annotations

import time

from rich.text import Text

from deep_worker.cli.output import one_line
from deep_worker.client.transport import Json


def _short(tokens: int) -> str:
    if tokens >= 1_000_000:
        return f"{tokens / 1e6:.3g}M"
    return f"{tokens / 1000:.{int(tokens < 10_000)}f}k" if tokens >= 1000 else str(tokens)


class State:
    def __init__(self, opened: Json) -> None:
        self.opened = dict(opened)
        self.live = False  # past the stored events, and connected
        self.busy = self.parked = False
        self.since = time.monotonic()
        self.approvals: list[Json] = []
        self.unsent: list[str] = []  # typed here, and not yet taken by the agent
        self._attached = False  # the figures in `opened` cover all events before this

    @property
    def approval(self) -> Json | None:
        return next(iter(self.approvals), None)

    def take(self, event: Json) -> None:
        kind = event["type"]
        self.parked = kind == "parked" or (self.parked and kind in ("live", "notice"))
        match kind:
            case "input" | "resumed":
                if not self.busy:
                    self.busy, self.since = True, time.monotonic()
                if event.get("source") == "user" and self.unsent:
                    self.forget(event["text"])
            case "live":
                self.live = self._attached = True
                self.busy, self.approvals = event["status"] in ("running", "waiting"), event["approvals"]
            case "reconnect":
                self.live = False
            case "ask" if self.live and all(each["id"] != event["id"] for each in self.approvals):
                self.approvals = [*self.approvals, event]
            case "answer":
                self.approvals = [each for each in self.approvals if each["id"] != event["id"]]
            case "child" if event["status"] not in ("running", "waiting"):
                self.approvals = [each for each in self.approvals if each["thread_id"] != event["thread_id"]]
            case "turn_end":
                self.busy, self.approvals = False, []
        if self._attached:
            self._count(event)

    def forget(self, text: str) -> None:
        # The daemon masks keys in what it stores, so the text may differ. It takes messages in order.
        same = [number for number, each in enumerate(self.unsent) if each.strip() == text.strip()]
        del self.unsent[same[0] if same else 0]

    def _count(self, event: Json) -> None:
        opened, kind = self.opened, event["type"]
        paid = event if kind in ("reply", "charge") else event["detail"].get("child", {}) if kind == "result" else {}
        opened["cost_usd"] = (opened["cost_usd"] or 0) + (paid.get("cost_usd") or 0)
        if kind == "reply":
            opened["context_tokens"] = event["usage"]["input_tokens"] + event["usage"]["output_tokens"]
        elif kind == "model":
            known = opened["window"] if opened["model"] == event["model"] else None
            opened |= {"provider": event["provider"], "model": event["model"], "window": event["window"] or known}

    def bar(self, width: int) -> Text:
        opened = self.opened
        used, window, cost = opened["context_tokens"] or 0, opened["window"], opened["cost_usd"]
        context = f"{used / window:.0%} of {_short(window)}" if window else f"{_short(used)} tokens"
        # In the order shown, each with its rank: a narrow window loses the highest first.
        parts = [
            (0, *self._word()),
            (2, opened["agent"], "cyan"),
            (5, one_line(opened["model"] or "no model", 40), "dim"),
            (3, context, "yellow" if window and used > 0.8 * window else "dim"),
            (4, f"${cost:.{2 if cost >= 1 else 4}f}" if cost else "", "dim"),
            (1, "no approvals" if opened["skip_permissions"] else "", "yellow"),
            (7, f"thread {opened['thread_id']}", "dim"),
            (6, "/help", "dim"),
        ]
        parts = [part for part in parts if part[1]]
        while (bar := Text(" · ", "dim").join(Text(*part[1:]) for part in parts)).cell_len > width and parts[1:]:
            parts.remove(max(parts))
        bar.style = ""
        return bar

    def _word(self) -> tuple[str, str]:
        if not self.live:
            return "reconnecting" if self._attached else "connecting", "yellow"
        if self.approvals:
            return "waiting for you", "bold yellow"
        if self.busy:
            return ("rate-limited", "yellow") if self.parked else ("working", "magenta")
        return "ready", "green"
