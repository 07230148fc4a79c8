"""One open thread: its log in memory, kept in step with the store and with its followers."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from sqlite3 import Connection
from typing import Any, TypeVar

from deep_worker.config.paths import new_id
from deep_worker.engine.context import RESHAPING, Context
from deep_worker.engine.feed import Feed
from deep_worker.log.entries import (
    Ask,
    Charge,
    Entry,
    Input,
    ModelChange,
    Parked,
    Prompt,
    Repair,
    Reply,
    Result,
    Resumed,
    Summary,
    Toolset,
    TurnEnd,
    as_dict,
)
from deep_worker.log.state import Step
from deep_worker.log.views import for_ancestors, to_event
from deep_worker.providers.base import Conversation
from deep_worker.safety.secrets import mask, mask_entry
from deep_worker.store import log as sql
from deep_worker.store import spend
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.log import Loaded, Queued, ThreadSettings
from deep_worker.store.schema import transaction
from deep_worker.store.writer import Store, Work

E = TypeVar("E", bound=Entry)
Watcher = Callable[["Thread", Ask | TurnEnd], None]  # hears of what a user would want to be told


def note(text: str) -> Input:
    """The runtime's own word to the model, within a turn."""
    return Input(new_id(), f"[deep-worker] {text}", source="system", starts_turn=False)


class Thread:
    """Memory changes only after a commit, so it never runs ahead of the disk."""

    def __init__(
        self, loaded: Loaded, store: Store, agent_log: AgentLog, feed_of: Callable[[str], Feed], watcher: Watcher
    ) -> None:
        self.id, self.row, self.inbox, self.settings = (
            loaded.row.id,
            loaded.row,
            loaded.inbox,
            loaded.settings,
        )
        self.store, self.feed, self._agent_log, self._feed_of = store, feed_of(self.id), agent_log, feed_of
        self._watcher = watcher
        self._told: Entry | None = None
        self.spill = store.agent.spill(self.id)
        self.entries: list[Entry] = []
        self.step: Step | None = None  # the latest step, until an input follows it
        self.reply: Reply | None = None
        self.summary_wanted: asyncio.Future[None] | None = None  # someone waits for a summary before the next step
        self._latest: dict[type[Entry], Any] = {}
        self._context: Context | None = None
        self._writing = asyncio.Lock()
        self._changed = asyncio.Event()
        self.feed.seq = self.row.last_seq
        for entry in loaded.entries:
            self._remember(entry)

    @property
    def root_id(self) -> str:
        """The thread that the user started: this one, unless it is a sub-agent."""
        return self.settings.ancestors[0] if self.settings.ancestors else self.id

    def latest(self, kind: type[E]) -> E | None:
        entry: E | None = self._latest.get(kind)
        return entry

    @property
    def context(self) -> Context:
        self._context = self._context or Context(self.entries)
        return self._context

    def conversation(self) -> Conversation:
        conversation = self.context.conversation()
        conversation.thread_id, conversation.steps = self.id, self.row.steps
        return conversation

    async def commit(self, *entries: Entry, before: Work[None] | None = None, also: Work[None] | None = None) -> None:
        """Append to the log, in one transaction with `also`. Queued input among the entries leaves the queue.

        `before` runs just ahead of that transaction, with no other work on the store in between.
        """
        if entries:
            await self._write(lambda: self._commit(entries, before, also))

    async def enqueue(self, queued: Queued, also: Work[None] | None = None) -> None:
        queued.input.time = time.time()

        def work(db: Connection) -> None:
            sql.enqueue(db, self.id, queued)
            if also:
                also(db)

        async def write() -> None:
            await self.store.write(work)
            self.inbox.append(queued)

        await self._write(write)

    async def change_settings(self, settings: ThreadSettings) -> None:
        if settings != self.settings:
            await self.store.write(lambda db: sql.save_settings(db, self.id, settings))
            self.settings = settings

    async def settled(self) -> None:
        """Wait for a commit whose caller was cancelled."""
        await asyncio.sleep(0)
        async with self._writing:
            pass

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def log(self, event: str, **fields: Any) -> None:
        self._agent_log.write(event, thread_id=self.id, **fields)

    def notice(self, text: str) -> None:
        self.feed.announce({"type": "notice", "text": mask(text)})
        self.log("notice", text=text)

    def tell_watcher(self, entry: Ask | TurnEnd) -> None:
        """Once, though a failure to store is told before it is stored, and again then."""
        if entry is not self._told:
            self._told = entry
            self._watcher(self, entry)

    async def _write(self, write: Callable[[], Awaitable[None]]) -> None:
        async def in_turn() -> None:
            async with self._writing:
                await write()

        # Shielded: a transaction that reached the disk must reach memory too.
        await asyncio.shield(in_turn())

    async def _commit(self, entries: tuple[Entry, ...], before: Work[None] | None, also: Work[None] | None) -> None:
        row, now = self.row.copy(), time.time()
        for entry in entries:
            entry.seq, entry.time = row.last_seq + 1, now
            if isinstance(entry, TurnEnd):
                entry.totals = row.turn.totals()
            mask_entry(entry)
            row.add(entry)
        taken = [queued for queued in self.inbox if any(queued.input is entry for entry in entries)]

        def work(db: Connection) -> None:
            if before:
                before(db)
            with transaction(db):
                sql.append(db, row, entries)
                spend.record(db, self.root_id, entries)
                for queued in taken:
                    sql.dequeue(db, self.id, queued.input.id)
                if also:
                    also(db)

        await self.store.run(work)
        self.row = row
        for queued in taken:
            self.inbox.remove(queued)
        for entry in entries:
            self._remember(entry)
            self.feed.stored(entry.seq, to_event(entry, self.reply, self.id) if self.feed.followers else None)
            if self.settings.ancestors and (event := for_ancestors(entry, self.reply, row)):
                for ancestor in self.settings.ancestors:
                    self._feed_of(ancestor).announce(event)
            self._record(entry)
            if isinstance(entry, Ask | TurnEnd):
                self.tell_watcher(entry)
        self._changed.set()

    def _remember(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._latest[type(entry)] = entry
        if isinstance(entry, Reply):
            self.step, self.reply = Step(entry), entry
        elif isinstance(entry, Input):
            self.step = None
        elif self.step:
            self.step.add(entry)
        if isinstance(entry, Summary):
            self.entries = [e for e in self.entries if e.seq >= entry.first_kept or self._is_setup(e)]
        if isinstance(entry, RESHAPING):
            self._context = None
        elif self._context:
            self._context.add(entry)

    def _is_setup(self, entry: Entry) -> bool:
        return isinstance(entry, Prompt | Toolset | ModelChange) and self._latest[type(entry)] is entry

    def _record(self, entry: Entry) -> None:
        """Figures and outcomes go to agent.log; what was said stays in the store."""
        match entry:
            case Reply():
                usage = as_dict(entry.usage)
                self.log(
                    "step",
                    step=entry.step,
                    model=entry.model,
                    ms=entry.duration_ms,
                    cost=entry.cost_usd,
                    **usage,
                )
            case Result():
                self.log("tool", name=entry.name, status=entry.status, ms=entry.duration_ms)
            case Input():
                self.log("input", source=entry.source, chars=len(entry.text))
            case Summary():
                self.log("summary", messages=entry.messages, path=entry.path)
            case TurnEnd() | Resumed() | Repair() | Charge() | Parked():
                self.log(entry.kind, **entry.data())
