"""One open thread: its log in memory, kept in step with the store and with its followers."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from sqlite3 import Connection
from typing import Any, TypeVar

from deep_worker.config.paths import AgentDir, new_id
from deep_worker.engine.context import RESHAPING, Context
from deep_worker.engine.feed import Feeds
from deep_worker.engine.store_wait import StoreWait
from deep_worker.log.entries import (
    Answer,
    Ask,
    Entry,
    Input,
    ModelChange,
    Prompt,
    Reply,
    Result,
    Summary,
    Toolset,
    TurnEnd,
)
from deep_worker.log.events import Event
from deep_worker.log.known_files import KnownFiles
from deep_worker.log.state import Step
from deep_worker.log.views import for_ancestors, to_event, without
from deep_worker.providers.base import Conversation
from deep_worker.safety.secrets import mask, mask_value
from deep_worker.snapshots.service import Snapshots
from deep_worker.store import log as sql
from deep_worker.store import spend, statements
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.log import Loaded, Queued, ThreadSettings
from deep_worker.store.schema import StoreError
from deep_worker.store.writer import Store, Work

E = TypeVar("E", bound=Entry)
# An observer is called with each committed entry, in order. It must not block.
Observer = Callable[["Thread", Entry], None]
# A recorder is called with each entry before its commit, and may return work for the same transaction.
Recorder = Callable[["Thread", Entry], Work[None] | None]

IN_TURN: ContextVar[Thread | None] = ContextVar("in_turn", default=None)  # the thread whose turn this code is part of

logger = logging.getLogger(__name__)


@lru_cache(maxsize=256)
def agent_tag(agent: AgentDir) -> str:
    """Return the tag that marks an agent's processes. It differs between state folders."""
    return f"{hashlib.sha256(os.fsencode(agent.path)).hexdigest()[:12]}/{agent.name}"


def checkout_tag(call_tag: str) -> str:
    return f"{call_tag}/checkout"


def note(text: str) -> Input:
    """Return a message from deep-worker itself to the model, within a turn."""
    return Input(new_id(), f"[deep-worker] {text}", source="system", starts_turn=False)


def _asks_or_ends(entries: Sequence[Entry]) -> bool:
    return any(isinstance(entry, Ask | Answer | TurnEnd) for entry in entries)


class Thread:
    """Memory changes only after a commit, so it never runs ahead of the disk."""

    def __init__(
        self,
        loaded: Loaded,
        store: Store,
        agent_log: AgentLog,
        feeds: Feeds,
        observers: Sequence[Observer],
        recorders: Sequence[Recorder],
        snapshots: Snapshots,
    ) -> None:
        self.id, self.row, self.inbox, self.settings = loaded.row.id, loaded.row, loaded.inbox, loaded.settings
        self.store, self.feed = store, feeds.of(store.agent, self.id)
        self._agent_log, self._feeds, self._observers = agent_log, feeds, observers
        self._recorders, self.snapshots = recorders, snapshots
        self._announced: TurnEnd | None = None
        self.spill = store.agent.spill(self.id)
        self.store_wait = StoreWait(self._announce_upwards)
        self.entries: list[Entry] = []
        self.step: Step | None = None  # the latest step, until an input follows it
        self.reply: Reply | None = None
        self.known_files = KnownFiles()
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
        """The id of the thread that the user started. That is this one, unless it is a sub-agent."""
        return self.settings.ancestors[0] if self.settings.ancestors else self.id

    def call_tag(self, call_key: str) -> str:
        """Return the tag that marks the processes of one call."""
        return f"{agent_tag(self.store.agent)}/{self.id}/{call_key}"

    def latest(self, kind: type[E]) -> E | None:
        entry: E | None = self._latest.get(kind)
        return entry

    @property
    def small_model(self) -> bool:
        return bool((toolset := self.latest(Toolset)) and toolset.small_model)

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
        while entries:
            try:
                await self._write(lambda: self._commit(entries, before, also))
            except StoreError as error:
                # Only the turn itself waits, and so keeps a paid reply or a command's result. Input is refused.
                task = asyncio.current_task()
                waits = IN_TURN.get() is self and task and not task.cancelling()
                if not (waits and await self.store_wait.sat_out(error)):
                    raise
            else:
                self.store_wait.over()
                return

    async def enqueue(self, queued: Queued, also: Work[None] | None = None) -> None:
        mask_value(queued.input).time = time.time()

        def work(db: Connection) -> None:
            sql.enqueue(db, self.id, queued)
            if also:
                also(db)

        async def write() -> None:
            await self.store.write(work)
            self.inbox.append(queued)

        await self._write(write)

    def dequeue(self, queued: Queued) -> Awaitable[None]:
        """Drop queued input. It leaves memory at once, so that the turn cannot take it during the write."""
        place = self.inbox.index(queued)
        del self.inbox[place]

        async def write() -> None:
            try:
                await self.store.write(lambda db: sql.dequeue(db, self.id, queued.input.id))
            except StoreError:
                self.inbox.insert(place, queued)
                raise

        return self._write(write)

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

    def announce_unstored(self, end: TurnEnd) -> None:
        """Report a turn's end that the store cannot take yet. Observers do not hear of it again once it is stored."""
        end.totals = self.row.turn.totals()
        self.feed.announce(
            without(to_event(mask_value(end), self.reply, self.store.agent.name, self.id), "seq", "time")
        )
        self._observe(end)
        self._announced = end
        self._feeds.activity.changed(agent=self.store.agent.name)

    def _announce_upwards(self, event: Event) -> None:
        self._feeds.activity.changed(agent=self.store.agent.name)
        for thread_id in (self.id, *self.settings.ancestors):
            self._feeds.of(self.store.agent, thread_id).announce(event)

    async def _write(self, write: Callable[[], Awaitable[None]]) -> None:
        async def in_turn() -> None:
            async with self._writing:
                await write()

        # A transaction that reaches the disk must reach memory too, even if the caller is cancelled.
        await asyncio.shield(in_turn())

    async def _commit(self, entries: tuple[Entry, ...], before: Work[None] | None, also: Work[None] | None) -> None:
        row, now = self.row.copy(), time.time()
        for entry in entries:
            entry.seq, entry.time = row.last_seq + 1, now
            if isinstance(entry, TurnEnd):
                entry.totals, entry.unwatched = row.turn.totals(), not self.feed.attended
            elif isinstance(entry, Result) and self.step:  # here, so that a call that was cut off has its files too
                tag = self.call_tag(self.step.key(entry.index))
                entry.audit = entry.audit | self.snapshots.take_touched(tag, checkout_tag(tag))
            row.add(mask_value(entry))
        taken = [queued for queued in self.inbox if any(queued.input is entry for entry in entries)]
        records = [record(self, e) for e in entries if e is not self._announced for record in self._recorders]
        dequeues = [partial(sql.dequeue, thread_id=self.id, input_id=queued.input.id) for queued in taken]
        more = [extra for extra in (*dequeues, *records, also) if extra]

        def work(db: Connection) -> None:
            if before:
                before(db)
            statements.commit(db, [*sql.appending(row, entries), *spend.recording(self.root_id, entries)], more)

        await self.store.run(work)
        if (activity := self._feeds.activity).watched:
            status = (row.status, row.code) != (self.row.status, self.row.code) or _asks_or_ends(entries)
            activity.changed(status, self.store.agent.name)
        self.row = row
        for queued in taken:
            self.inbox.remove(queued)
        for entry in entries:
            self._remember(entry)
            self._publish(entry)
            if entry is not self._announced:
                self._observe(entry)
        self._changed.set()

    def _publish(self, entry: Entry) -> None:
        agent = self.store.agent.name
        self.feed.stored(entry.seq, to_event(entry, self.reply, agent, self.id) if self.feed.followers else None)
        if self.settings.ancestors and (event := for_ancestors(entry, self.reply, agent, self.row)):
            for ancestor in self.settings.ancestors:
                self._feeds.of(self.store.agent, ancestor).announce(event)

    def _observe(self, entry: Entry) -> None:
        for observer in self._observers:
            try:
                observer(self, entry)
            except Exception:  # the entry is stored, so the turn must go on
                logger.exception("An observer failed in thread %s", self.id)

    def _remember(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._latest[type(entry)] = entry
        self.known_files.add(entry)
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
