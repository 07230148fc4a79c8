"""Running a removal in the daemon. It takes the agent's database thread in slices, so turns go on in between."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from functools import partial
from sqlite3 import Connection

from deep_worker.agent.registry import Registry
from deep_worker.config.paths import AgentDir
from deep_worker.execution.job_files import JobFiles
from deep_worker.pacing import paced
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal, Steps, connected, needs_writer
from deep_worker.snapshots.upkeep import sweep

SLICE_SECONDS = 0.01
_IDLE_SLICES = 10  # taken as one while no turn waits, since each slice opens the database anew and may queue for it


async def in_steps(
    agents: Registry, dir: AgentDir, report: Report, act: Callable[[Removal], Steps], spare_jobs: bool = False
) -> None:
    """With `spare_jobs`, a thread counts as in use while one of its background jobs runs."""
    begun: list[tuple[Removal, Steps]] = []

    def advance(open_ids: Collection[str], seconds: float, db: Connection) -> bool:
        """Take steps for about that long, and return whether more remain."""
        in_use = {*open_ids, *(with_jobs(dir) if spare_jobs else ())}
        if not begun:
            removal = Removal(db, dir, report)
            begun.append((removal, act(removal)))
        [(removal, steps)], end = begun, time.monotonic() + seconds
        removal.use(db, in_use)
        return any(time.monotonic() >= end for _ in steps)

    def on_another_connection(open_ids: Collection[str]) -> bool:
        with connected(dir, report) as db:
            return advance(open_ids, float("inf"), db)

    if report.dry_run:  # it only reads a snapshot, so it locks nothing
        running = agents.running.get(dir.name)
        await asyncio.to_thread(on_another_connection, set(running.threads.runners if running else ()))
        return
    more = True
    while more:
        async with agents.locked(dir, with_settings=False) as agent, agent.threads.frozen() as open_ids:
            earlier = len(report.threads)
            try:
                if needs_writer(dir, report):
                    seconds = SLICE_SECONDS * (1 if open_ids else _IDLE_SLICES)
                    more = await agent.store.run(partial(advance, open_ids, seconds))
                else:
                    more = await asyncio.to_thread(on_another_connection, open_ids)
            finally:
                agents.feeds.tell_gone([t["thread_id"] for t in report.threads[earlier:] if t["fate"] == "removed"])
        if more:
            await asyncio.sleep(SLICE_SECONDS)
    if report.removed():
        await paced(lambda: sweep(dir), "housekeeping")


def with_jobs(dir: AgentDir) -> set[str]:
    """Return the threads that have a background job whose end is not reported yet."""
    return {job.thread_id for job in JobFiles(dir).unreported()}
