"""One line of the audit. Its fields are the keys of the JSON and the columns of the CSV, as docs/audit.md has them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from deep_worker.log.audit import Audit, TouchedFile


@dataclass(slots=True)
class Row:
    """None means that a fact is not on record, or does not apply."""

    time: float
    agent: str
    thread_id: str
    parent_id: str | None
    step: int | None
    kind: str
    asked_by: str | None
    tool: str | None = None
    subject: str | None = None
    authority: str | None = None
    grounds: str | None = None
    ran_in: str | None = None
    outcome: str | None = None
    exit_code: int | None = None
    job: str | None = None
    files_changed: int | None = None
    files: list[TouchedFile] | None = None
    cost_usd: float | None = 0.0
    arguments: dict[str, Any] | None = None

    def take(self, audit: Audit) -> None:
        if authority := audit.get("authority"):
            self.authority, self.grounds = authority, audit.get("grounds") or None
        self.ran_in, self.arguments = audit.get("ran_in", self.ran_in), audit.get("arguments", self.arguments)
        self.files, self.files_changed = audit.get("files", self.files), audit.get("files_changed", self.files_changed)
