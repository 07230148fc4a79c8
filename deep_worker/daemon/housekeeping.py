"""What the daemon does each hour so that nothing grows for ever: old threads, spill files, environments, memory."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from deep_worker import clock
from deep_worker.agent.environments import INHERITED
from deep_worker.agent.registry import Registry
from deep_worker.config import retention
from deep_worker.config.paths import AgentDir, make_private_dir, new_id
from deep_worker.config.settings import ENVIRONMENT_ID
from deep_worker.daemon.memory import release_memory
from deep_worker.daemon.pruning import SLICE_SECONDS, in_steps, with_jobs
from deep_worker.errors import DeepWorkerError
from deep_worker.pacing import paced
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal, why_busy
from deep_worker.snapshots.upkeep import sweep
from deep_worker.store import log as sql
from deep_worker.store import metadata, packer, schedules, tombstones
from deep_worker.store.room import size_of
from deep_worker.store.schema import reading

EVERY_SECONDS = 3600
OLD_SECONDS = 3600  # a newer spill file stays, whatever the cap
_BATCH_FILES = 200
_PACK_BATCHES = 16  # between which an agent cannot start or stop

logger = logging.getLogger(__name__)


async def keep_house(agents: Registry) -> None:
    while True:
        for chore in (finish_removals, apply_retention, pack_logs, cap_spill, sweep_snapshots, forget_environments):
            try:
                await chore(agents)
            except (DeepWorkerError, OSError) as error:
                logger.error("Housekeeping: %s", error)
            except Exception:  # the next pass must still come
                logger.exception("Housekeeping failed")
        await release_memory()
        await clock.sleep_until(time.time() + EVERY_SECONDS)


async def finish_removals(agents: Registry) -> None:
    """A thread whose removal was cut off is no longer listed, so nobody would know that its text is still stored."""
    for dir in await asyncio.to_thread(agents.dirs):
        try:
            if await asyncio.to_thread(_has_tombstones, dir):
                await in_steps(agents, dir, Report(False), Removal.finishing)
        except DeepWorkerError as error:
            logger.error("Removal: %s", error)


def _has_tombstones(dir: AgentDir) -> bool:
    with reading(dir) as db:
        return bool(tombstones.ids(db))


async def apply_retention(agents: Registry) -> None:
    if not (age := retention.limit(agents.config.current(), "retention")) or agents.config.warning:
        return  # an edit with a typo may have been meant to keep more
    cutoff = max(time.time() - age, 0)
    report = Report(False, cutoff)
    for dir in await asyncio.to_thread(agents.dirs):
        try:
            await in_steps(agents, dir, report, lambda removal: removal.pruning(cutoff), spare_jobs=True)
        except DeepWorkerError as error:
            report.problems.append(str(error))
    for problem in report.problems:
        logger.error("Retention: %s", problem)
    if any((totals := report.data()["totals"]).values()):
        logger.info("Retention removed %(threads)d threads, %(sections)d sections and %(bytes)d bytes", totals)


async def pack_logs(agents: Registry) -> None:
    """Pack what no idle moment has: the log of an older format, or that of an agent which never rests."""
    for dir in await asyncio.to_thread(agents.dirs):
        try:
            more = await asyncio.to_thread(_needs_packing, dir)
            while more:
                async with agents.locked(dir, with_settings=False) as agent:
                    for _ in range(_PACK_BATCHES):
                        # The agent may have been erased meanwhile, and writing would make its database again.
                        if more := more and dir.database.exists() and await agent.store.run(packer.pack_some):
                            await asyncio.sleep(SLICE_SECONDS)
        except DeepWorkerError as error:
            logger.error("Packing: %s", error)


def _needs_packing(dir: AgentDir) -> bool:
    with reading(dir) as db:
        return packer.is_behind(db)


class _Spilled(NamedTuple):
    changed: float
    size: int
    path: Path
    agent: AgentDir


async def cap_spill(agents: Registry) -> None:
    """Delete the oldest spill files of idle threads until all of them together fit the cap."""
    if (cap := retention.limit(agents.config.current(), "spillLimit")) is None or agents.config.warning:
        return
    files = await asyncio.to_thread(lambda: [file for dir in agents.dirs() for file in _spilled(dir)])
    excess = over = sum(file.size for file in files) - cap
    old = sorted((file for file in files if file.changed < time.time() - OLD_SECONDS), key=lambda file: -file.changed)
    while old and excess > 0:
        batch, dir, size = list[_Spilled](), old[-1].agent, 0
        while old and old[-1].agent is dir and size < excess and len(batch) < _BATCH_FILES:
            batch.append(old.pop())
            size += batch[-1].size
        with suppress(DeepWorkerError):  # with its database unreadable, none of its threads is known to be idle
            async with agents.locked(dir, with_settings=False) as agent, agent.threads.frozen() as open_ids:
                excess -= await asyncio.to_thread(_set_aside, dir, batch, open_ids)
        await asyncio.to_thread(shutil.rmtree, dir.path / "trash", ignore_errors=True)
    if excess < over:
        logger.info("Deleted %d bytes of old spill files, to keep within spillLimit", over - excess)


def _spilled(dir: AgentDir) -> list[_Spilled]:
    shutil.rmtree(dir.path / "trash", ignore_errors=True)  # what a crash left
    found = []
    for folder in dir.spill("any").parent.glob("*"):
        for path in () if folder.is_symlink() else folder.glob("*"):  # a link may lead into a workspace
            with suppress(FileNotFoundError):
                found.append(_Spilled(path.lstat().st_mtime, size_of(path), path, dir))
    return found


def _set_aside(dir: AgentDir, files: list[_Spilled], open_ids: Collection[str]) -> int:
    """Move the files of idle threads to the trash, which is quick even for a large folder. Return their size."""
    in_use, size = {*open_ids, *with_jobs(dir)}, 0
    with reading(dir) as db:
        for file in files:
            id = file.path.parent.name
            with suppress(DeepWorkerError, FileNotFoundError):
                # A working thread may read what its sub-agents wrote, and they what it wrote.
                if not any(why_busy(db, one, in_use) for one in [id, *sql.read_settings(db, id).ancestors]):
                    os.rename(file.path, make_private_dir(dir.path / "trash") / new_id())
                    size += file.size
    return size


async def sweep_snapshots(agents: Registry) -> None:
    """Erase the saved contents that the user's own edits have since replaced, which no undo needs."""
    for dir in await asyncio.to_thread(agents.dirs):
        changed = (path.stat().st_mtime for path in dir.snapshots.glob("changes.db"))
        if max(changed, default=0) > time.time() - 2 * EVERY_SECONDS:
            await paced(partial(sweep, dir), "housekeeping")


async def forget_environments(agents: Registry) -> None:
    """Drop the environments, and so the keys, that no agent, thread or schedule has any longer."""

    def in_use() -> set[str]:
        saved = []
        for dir in agents.dirs():
            saved += [found.environment] if (found := metadata.load(dir)) else []
            saved += [schedule.environment for schedule in schedules.load(dir)]
            with reading(dir) as db:
                ids = db.execute("SELECT min(thread_id) FROM thread_settings GROUP BY environment").fetchall()
                saved += [sql.read_settings(db, id).environment for (id,) in ids]
        return {environment.get(ENVIRONMENT_ID, "") for environment in saved}

    used = await asyncio.to_thread(in_use)
    used |= {agent.settings.saved.get(ENVIRONMENT_ID, "") for agent in agents.running.values()}
    if "" in used:  # what 0.1.0 saved has no id
        used.add(INHERITED)
    await agents.environments.forget_all_but(used)
