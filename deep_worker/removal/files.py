"""Deleting and pruning a thread's files outside the database: its summary file and its spill folder.

A function that may change a file returns its line for the report, and changes nothing in a dry run.
"""

import shutil
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from deep_worker.config.paths import AgentDir, sync_dir
from deep_worker.removal import sections
from deep_worker.removal.report import file_line
from deep_worker.store import summaries


def summary_files(agent: AgentDir) -> list[Path]:
    return sorted(path for path in agent.summaries.glob("*.md") if path.is_file())


def read_summary(db: Connection, path: Path) -> tuple[int, list[sections.Section]] | None:
    """Return a summary file's size and sections as `settle` would leave them, or None if it would delete the file."""
    size = path.stat().st_size
    if found := db.execute("SELECT start FROM unconfirmed_sections WHERE thread_id = ?", (path.stem,)).fetchone():
        if not found[0]:
            return None
        size = min(size, found[0])
    return size, sections.scan(path, size)


def delete_for_thread(db: Connection, agent: AgentDir, thread_id: str, dry_run: bool) -> list[dict[str, Any]]:
    lines, summary = [], agent.summary(thread_id)
    if summary.exists() and (found := read_summary(db, summary)):
        size, parts = found
        lines.append(delete(agent, summary, dry_run) | {"sections": len(parts), "bytes": size})
    others = (sections.temporary(summary), agent.spill(thread_id))
    return lines + [delete(agent, path, dry_run) for path in others if path.exists()]


def prune_summary(db: Connection, agent: AgentDir, path: Path, cutoff: float, dry_run: bool) -> dict[str, Any] | None:
    """Drop the sections from before `cutoff`. Return None if the file is gone already."""
    if not dry_run:
        summaries.settle(db, agent, path.stem)
    if not path.exists() or not (found := read_summary(db, path)):
        return None
    size, parts = found
    old = [part for part in parts if part.time < cutoff]
    if not old:
        line = file_line(agent, path, "untouched", 0)
    elif len(old) == len(parts):
        line = delete(agent, path, dry_run) | {"bytes": size}
    else:
        if not dry_run:
            sections.drop(path, old)
        line = file_line(agent, path, "rewritten", sum(part.end - part.start for part in old))
    return line | {"sections": len(old), "sections_kept": len(parts) - len(old)}


def delete(agent: AgentDir, path: Path, dry_run: bool) -> dict[str, Any]:
    folder = path.is_dir() and not path.is_symlink()  # a link may lead into a workspace
    size = sum(p.lstat().st_size for p in (path.rglob("*") if folder else [path]) if not p.is_dir())
    if not dry_run:
        if folder:
            shutil.rmtree(path)
        else:
            path.unlink()
        sync_dir(path.parent)
    return file_line(agent, path, "deleted", size)
