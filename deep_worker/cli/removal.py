"""Removing, pruning and listing summary files. A running daemon is asked; none is started."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from deep_worker.cli.output import counted, note, one_line, out, print_json, print_table
from deep_worker.cli.threads import agents_named
from deep_worker.client.transport import Client, Json
from deep_worker.config.paths import Home, iso
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.removal.threads import Removal, Report, connected, read_summary, summary_files
from deep_worker.store.reader import check_prefix, find_thread
from deep_worker.store.schema import StoreError, reading

_DAYS = {"D": 1, "W": 7, "M": 30, "Y": 365}
# Stricter than fromisoformat, which takes any character for the T and so reads 2026-01-31+02:00 as 2 o'clock.
_MOMENT = r"(\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d-?\d)(?:[T ](\d[\d:.,]*))? ?(Z|UTC|[+-][\d:]+)?"


def parse_cutoff(text: str, now: float) -> float:
    """An ISO date or timestamp, local unless it names a zone, or an age such as 7d."""
    words = " ".join(text.upper().split())
    cause = ""
    try:
        if age := re.fullmatch(r"(\d+) ?([DWMY])", words):
            return (datetime.fromtimestamp(now, UTC) - timedelta(days=int(age[1]) * _DAYS[age[2]])).timestamp()
        if moment := re.fullmatch(_MOMENT, words):
            zone = (moment[3] or "").replace("UTC", "Z")
            return datetime.fromisoformat(f"{moment[1]}T{moment[2] or '00'}{zone}").timestamp()
    except (ValueError, OverflowError) as error:
        cause = f" ({error})"
    raise Refused(
        f"{text!r} is no date or age{cause}. Use a date (2026-01-31), a timestamp (2026-01-31T18:00, "
        "with Z or +02:00 unless it is local) or an age: 7d, 2w, 3m (months), 1y."
    )


def remove(home: Home, prefix: str, agent: str | None, dry_run: bool, format: str) -> int:
    prefix = check_prefix(prefix)

    def offline() -> Json:
        report = Report(dry_run)
        dir, thread_id = find_thread(agents_named(home, agent), prefix)
        with connected(dir, report) as db:
            Removal(db, dir, report).remove(thread_id)
        return report.data()

    body = {"thread": prefix, "agent": agent, "dry_run": dry_run}
    return _show(_by_the_writer(home, "/internal/remove", body, offline), format)


def prune(home: Home, date: str, agent: str | None, dry_run: bool, force: bool, format: str) -> int:
    now = int(time.time() * 1000) / 1000
    cutoff = parse_cutoff(date, now)
    if cutoff > now and not force:
        raise Refused(f"The cutoff {iso(cutoff)} is in the future, so every idle thread would go. If so, add --force.")

    def offline() -> Json:
        report = Report(dry_run, cutoff)
        for dir in agents_named(home, agent):
            try:
                with connected(dir, report) as db:
                    Removal(db, dir, report).prune(cutoff)
            except DeepWorkerError as error:
                report.problems.append(str(error))
        return report.data()

    body = {"cutoff": cutoff, "agent": agent, "dry_run": dry_run}
    return _show(_by_the_writer(home, "/internal/prune", body, offline), format)


def list_summaries(home: Home, agent: str | None, format: str) -> int:
    rows: list[dict[str, Any]] = []
    problems = []
    for dir in agents_named(home, agent):
        try:
            with reading(dir) as db:
                for path in summary_files(dir):
                    if found := read_summary(db, path):
                        where = {"agent": dir.name, "thread_id": path.stem, "path": str(path)}
                        rows.append(where | {"sections": len(found[1]), "bytes": found[0]})
        except (StoreError, OSError) as error:
            problems.append(str(error))
    if format == "json":
        print_json(rows)
    elif rows:
        columns = ("thread_id", "agent", "sections", "bytes", "path")
        print_table(["THREAD", *map(str.upper, columns[1:])], [[row[c] for c in columns] for row in rows])
    elif not problems:
        note("No summary files. A thread gets one when it is summarised.")
    return _finish(problems)


def _by_the_writer(home: Home, path: str, body: Json, offline: Callable[[], Json]) -> Json:
    client = Client(home)
    if not client.running() and (body["dry_run"] or not home.agents()):
        return offline()
    return client.post_or(offline, path, body)


def _show(report: Json, format: str) -> int:
    if format == "json":
        print_json(report)
        return _finish(report["problems"])
    if report["cutoff"]:
        out(f"Cutoff: {report['cutoff']}")
    for thread in report["threads"]:
        what = f"thread {thread['thread_id']} of {thread['agent']}, last active {thread['updated']}"
        out(f"{thread['fate']:<9}  {what}: {thread['reason'] or one_line(thread['title'], 60)}")
    for file in report["files"]:
        facts = [
            file["sections"] and f"{counted(file['sections'], 'section')} removed",
            file["sections_kept"] and f"{counted(file['sections_kept'], 'section')} kept",
            file["fate"] != "untouched" and counted(file["bytes"], "byte"),
        ]
        out(f"{file['fate']:<9}  {one_line(file['path'], 4096)} ({', '.join(filter(None, facts)) or 'no sections'})")
    if report["totals"]["threads"] or any(file["fate"] != "untouched" for file in report["files"]):
        out("Total: " + ", ".join(counted(number, noun[:-1]) for noun, number in report["totals"].items()) + ".")
    else:
        out("Nothing was removed." if report["problems"] else "Nothing to remove.")
    if report["dry_run"]:
        out("Dry run: nothing was changed.")
    return _finish(report["problems"])


def _finish(problems: list[str]) -> int:
    for problem in problems:
        note(problem)
    return 1 if problems else 0
