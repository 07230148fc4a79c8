"""The importers share this code, which reads another program's JSON and builds a valid log from it."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deep_worker.config.paths import new_id
from deep_worker.errors import NotFound, Refused
from deep_worker.log.entries import Entry, Input, Reply, Result, TurnEnd
from deep_worker.log.parts import Call, Part
from deep_worker.log.text import clean_text

MAX_BYTES = 256_000_000
MAX_DEPTH = 100
_YEAR_3000 = 32_503_680_000


def read_text(path: Path) -> str:
    if not path.is_file():
        raise NotFound(f"There is no file at {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise Refused(f"{path} is over {MAX_BYTES // 10**6} MB, the most that can be imported. Import a shorter one.")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def parse_json(text: str) -> Any:
    """Parse JSON, replacing lone surrogates, NaN and infinity, which cannot be stored or sent. Raise ValueError."""
    try:
        return _clean(json.loads(text), MAX_DEPTH)
    except RecursionError:
        raise ValueError(f"it is nested over {MAX_DEPTH} deep") from None


def _clean(value: Any, depth_left: int) -> Any:
    if depth_left < 0:
        raise RecursionError
    match value:
        case str():
            return clean_text(value)
        case list():
            return [_clean(item, depth_left - 1) for item in value]
        case dict():
            return {clean_text(key): _clean(item, depth_left - 1) for key, item in value.items()}
        case float() if not math.isfinite(value):
            return None
    return value


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _seconds(stamp: Any) -> float | None:
    """Return Unix seconds, given ISO 8601 (taken as UTC if it names no zone), Unix seconds or milliseconds."""
    if isinstance(stamp, str):
        try:
            moment = datetime.fromisoformat(stamp.strip())
        except ValueError:
            return None
        stamp = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    elif isinstance(stamp, int | float) and stamp >= _YEAR_3000:
        stamp = min(stamp, _YEAR_3000 * 1000) / 1000
    return float(stamp) if isinstance(stamp, int | float) and 0 < stamp < _YEAR_3000 else None


class Transcript:
    """This collects an imported conversation as log entries, and counts what was left out."""

    def __init__(self) -> None:
        self.title = ""
        self.entries: list[Entry] = []
        self.skipped: Counter[str] = Counter()
        self._steps = 0

    def skip(self, what: str, count: int = 1) -> None:
        if count:
            self.skipped[what] += count

    def add_input(self, text: str, stamp: Any, source: str = "user") -> None:
        if text.strip():
            if source == "user" and self.entries:
                self._add(TurnEnd("completed"), None)
            self._add(Input(new_id(), text, source, starts_turn=source == "user"), stamp)

    def add_reply(self, parts: list[Part], stamp: Any, model: str = "") -> None:
        if parts:
            self._steps += 1
            self._add(Reply(self._steps, parts, "imported", model), stamp)

    def add_result(self, index: int, call: Call, text: str, ok: bool, stamp: Any, duration_ms: int = 0) -> None:
        self._add(Result(index, call.name, "ok" if ok else "error", text, duration_ms), stamp)

    def add_lost_result(self, index: int, call: Call) -> None:
        self._add(Result(index, call.name, "unknown", "The imported conversation has no result for this call."), None)

    def finish(self, source: Path, expected: str) -> Transcript:
        """End the last turn, so that nothing resumes, and give each undated entry its neighbour's time."""
        if not self.entries:
            raise Refused(f"{source} holds no messages to import. It should be {expected}, in UTF-8.")
        self._add(TurnEnd("completed"), None)
        latest = next((entry.time for entry in self.entries if entry.time), time.time())
        for entry in self.entries:
            latest = entry.time = entry.time or latest
        self.title = " ".join(self.title.split())[:80]
        return self

    def _add(self, entry: Entry, stamp: Any) -> None:
        entry.seq, entry.time = len(self.entries) + 1, _seconds(stamp) or 0.0
        self.entries.append(entry)
