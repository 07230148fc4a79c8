"""These commands remove threads and list summary files. They use the daemon if one runs, and never start one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, cast

from deep_worker.cli.output import counted, one_line, out, print_listing, print_table
from deep_worker.cli.threads import agents_named
from deep_worker.client.answers import Removed
from deep_worker.client.routes import RemoteDaemon
from deep_worker.client.transport import Client
from deep_worker.config import times
from deep_worker.config.paths import AgentDir, Home, iso
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.removal.files import read_summary, summary_files
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal, connected
from deep_worker.store.reader import check_prefix, find_thread
from deep_worker.store.schema import StoreError, reading


def parse_cutoff(text: str, now: float) -> float:
    """Parse a date or a time, which is local unless it names a zone, or an age such as 7d."""
    try:
        return times.cutoff(text, now)
    except times.Ambiguous as error:
        raise Refused(str(error)) from None
    except (ValueError, OverflowError) as error:
        cause = f" ({error})"
    raise Refused(
        f"{text!r} is no date or age{cause}. Use a date (2026-01-31), a timestamp (2026-01-31T18:00, "
        "with Z or +02:00 unless it is local) or an age: 12h, 7d, 2w, 3m (months), 1y."
    )


def remove(home: Home, prefix: str, agent: str | None, dry_run: bool, format: str, drop_worktree: bool = False) -> int:
    prefix = check_prefix(prefix)

    def offline() -> object:
        report = Report(dry_run)
        dir, thread_id = find_thread(agents_named(home, agent), prefix)
        with connected(dir, report) as db:
            Removal(db, dir, report).remove(thread_id, drop_worktree)
            _sweep_snapshots(dir, report)
        return report.data()

    removed = _without_daemon(home, dry_run, offline)
    removed = removed or RemoteDaemon(Client(home)).remove(prefix, agent, dry_run, drop_worktree)
    return print_listing(format, removed, _print_removed, "", removed["problems"])


def prune(home: Home, date: str, agent: str | None, dry_run: bool, force: bool, format: str) -> int:
    now = int(time.time() * 1000) / 1000
    cutoff = parse_cutoff(date, now)
    if cutoff > now and not force:
        raise Refused(f"The cutoff {iso(cutoff)} is in the future, so every idle thread would go. If so, add --force.")

    def offline() -> object:
        report = Report(dry_run, cutoff)
        for dir in agents_named(home, agent):
            try:
                with connected(dir, report) as db:
                    Removal(db, dir, report).prune(cutoff)
                    _sweep_snapshots(dir, report)
            except DeepWorkerError as error:
                report.problems.append(str(error))
        return report.data()

    removed = _without_daemon(home, dry_run, offline) or RemoteDaemon(Client(home)).prune(cutoff, agent, dry_run)
    return print_listing(format, removed, _print_removed, "", removed["problems"])


def _sweep_snapshots(dir: AgentDir, report: Report) -> None:
    if report.removed() and not report.dry_run and dir.snapshots.exists():
        from deep_worker.snapshots.upkeep import sweep

        sweep(dir)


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
    if_empty = "No summary files. A thread gets one when it is summarised."
    columns = {"THREAD": "thread_id", "AGENT": "agent", "SECTIONS": "sections", "BYTES": "bytes", "PATH": "path"}
    table = [[row[key] for key in columns.values()] for row in rows]
    return print_listing(format, rows, lambda _: print_table(list(columns), table), if_empty, problems)


def _without_daemon(home: Home, dry_run: bool, work: Callable[[], object]) -> Removed | None:
    """Do the work in this process. Return None if a daemon runs, because then only it may write the databases."""
    client = Client(home)
    changes_nothing = dry_run or not home.agents()  # so it needs no lock, and creates no lock file
    return cast("Removed | None", work() if changes_nothing and not client.running() else client.run_offline(work))


def _print_removed(report: Removed) -> None:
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
        facts = ["a worktree, with its branch"] if file.get("worktree") else facts
        out(f"{file['fate']:<9}  {one_line(file['path'], 4096)} ({', '.join(filter(None, facts)) or 'no sections'})")
    if report["totals"]["threads"] or any(file["fate"] != "untouched" for file in report["files"]):
        out("Total: " + ", ".join(counted(number, noun[:-1]) for noun, number in report["totals"].items()) + ".")
    else:
        out("Nothing was removed." if report["problems"] else "Nothing to remove.")
    if report["dry_run"]:
        out("Dry run: nothing was changed.")
