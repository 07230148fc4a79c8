"""All input to an agent's threads: the user's messages, mail, and the ends of background jobs."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from sqlite3 import Connection
from typing import TYPE_CHECKING, TypedDict, Unpack

from deep_worker.agent.attachments import Wanted, read_attachments
from deep_worker.agent.commands.arguments import may_be_command
from deep_worker.agent.runtime_builder import RuntimeBuilder
from deep_worker.agent.settings import AgentSettings, Caller
from deep_worker.agent.toolbox import Toolbox
from deep_worker.agent.tools.mail import Mail
from deep_worker.agent.worktrees import linked, refuse_moving
from deep_worker.config.paths import new_id
from deep_worker.engine.job_wait import job_note
from deep_worker.engine.thread import Thread
from deep_worker.engine.threads import Threads
from deep_worker.errors import Conflict, Refused
from deep_worker.execution.output import why_ended
from deep_worker.log.audit import Audit
from deep_worker.log.entries import Input, Notice
from deep_worker.log.events import Receipt
from deep_worker.safety import secrets
from deep_worker.store import log as sql
from deep_worker.store.writer import Store
from deep_worker.worktrees.record import nearest

if TYPE_CHECKING:
    from deep_worker.agent.commands.catalog import Catalog

_MASKED = "Your message holds an API key, which was masked. To let commands use a key, pass --pass-env VARIABLE."


class Options(TypedDict, total=False):
    """What may go with a message."""

    steer: bool  # it joins the turn under way
    key: str | None  # for idempotency
    files: Wanted | None
    by: str  # the member who wrote it


def agent_is_stopped(name: str) -> Conflict:
    return Conflict(f"Agent {name} is stopped. Start it with: deep-worker {name}")


class Inbox:
    """One input is taken at a time, so that an idempotency key is never accepted twice."""

    def __init__(
        self, settings: AgentSettings, store: Store, threads: Threads, builder: RuntimeBuilder, toolbox: Toolbox
    ) -> None:
        self.closed = False  # the agent is stopped
        self._settings, self._store, self._threads, self._builder = settings, store, threads, builder
        self._toolbox = toolbox
        self._taking = asyncio.Lock()

    async def close(self) -> None:
        """Refuse further input, once the one being taken is stored."""
        async with self._taking:
            self.closed = True

    async def pick_thread(self, which: str, caller: Caller | None) -> str:
        """Return the id that "main", "latest" or "new" stands for. Any other word is an id already."""
        folder = self._settings.folder(caller)
        if which == "main":
            return await self._store.write(lambda db: sql.main_thread(db, folder, new_id()))
        if which == "latest":
            return await self._store.run(lambda db: sql.latest_thread(db, folder)) or new_id()
        return new_id() if which == "new" else which

    async def make_main(self, thread_id: str, caller: Caller) -> None:
        await self._store.write(lambda db: sql.set_main(db, self._settings.folder(caller), thread_id))

    async def send(self, which: str, text: str, caller: Caller | None = None, **options: Unpack[Options]) -> Receipt:
        """Store an input for a thread, and return the receipt. A repeated key gets the first receipt."""
        if not text.strip():
            raise Refused("The message is empty. Say what the agent should do.")
        key, files = options.get("key"), options.get("files")
        async with self._taking:
            if self.closed:
                raise agent_is_stopped(self._store.agent.name)
            if key and (first := await self._receipt(key)):
                return first
            async with self._threads.open(await self.pick_thread(which, caller)) as runner:
                thread, input = runner.thread, Input(new_id(), text, by=options.get("by", ""))
                overrides = await self._checked(caller, thread)
                if files:
                    settings, state = self._settings.current(overrides), self._settings.config.home.root
                    tree = linked(found) if (found := nearest(self._store.agent, [thread.root_id])) else None
                    input.attachments = await read_attachments(files, settings, thread.root_id, state, tree)
                await thread.change_settings(overrides)
                holds_key = secrets.holds_key([text, *(attachment.text for attachment in input.attachments)])
                receipt = await runner.submit(input, options.get("steer", False), key)
                if holds_key:
                    await thread.commit(Notice(_MASKED))
                return receipt

    async def send_typed(
        self, which: str, text: str, caller: Caller | None = None, piped: str = "", **options: Unpack[Options]
    ) -> Receipt:
        """Send the user's own words, which may name a command. That is expanded first, while other input goes on."""
        key, files = options.get("key"), options.get("files") or Wanted()
        if self.closed or not may_be_command(text) or (key and await self._receipt(key)):
            return await self.send(which, text + piped, caller, **options)
        thread_id = await self.pick_thread(which, caller)
        message = await (await self.catalog(thread_id, caller)).expand(text)
        options["files"] = replace(files, mentions=[*files.mentions, *message.mentions])
        async with self._threads.open(thread_id) as runner:
            receipt = await self.send(thread_id, message.text + piped, caller, **options)
            said = (entry.text for entry in runner.thread.entries if isinstance(entry, Notice))
            if message.ignored and message.ignored not in said:
                message.notices.append(message.ignored)
            await runner.thread.commit(*map(Notice, message.notices))
        return receipt

    async def catalog(self, thread_id: str, caller: Caller | None) -> Catalog:
        """Return the commands of a thread as it would be with the caller's flags."""
        from deep_worker.agent.commands.catalog import Catalog

        async with self._threads.open(thread_id) as runner:
            overrides = await self._checked(caller, runner.thread)
        settings, lineage = self._settings.current(overrides), [*overrides.ancestors, thread_id]
        state = self._settings.config.home.root
        return await asyncio.to_thread(
            Catalog, self._builder, self._toolbox, self._store.agent, state, settings, lineage
        )

    async def tell(self, thread_id: str, message: Input, caller: Caller | None) -> None:
        """Put a note before the model's next step, and start no turn for it."""
        async with self._taking, self._threads.open(thread_id) as runner:
            if self.closed:
                raise agent_is_stopped(self._store.agent.name)
            await self._apply(caller, runner.thread)
            if runner.thread.row.unfinished:
                await runner.submit(message, steer=True)
            else:
                await runner.thread.commit(message)

    async def start_scheduled(self, thread_id: str, task: str, overrides: sql.ThreadSettings, by: str) -> None:
        """Start a schedule's run in a new thread with the schedule's folder and environment. A repeat does nothing."""
        async with self._threads.open(thread_id) as runner:
            if not runner.thread.row.last_seq:
                await runner.thread.change_settings(overrides)
            await self.send_typed(thread_id, task, key=f"schedule:{thread_id}", by=by)

    async def receive(self, mail: Mail) -> Receipt:
        """Store a mail once, and return the receipt. A stopped agent keeps it for its next start."""

        def address(db: Connection) -> str:
            is_reply = mail.thread and sql.read_row(db, mail.thread)
            return mail.thread if is_reply else sql.main_thread(db, self._settings.folder(), new_id())

        async with self._taking:
            if first := await self._receipt(mail.key):
                return first
            async with self._threads.open(await self._store.write(address)) as runner:
                return await runner.submit(mail.input(), key=mail.key, hold=self.closed)

    async def configure(self, thread_id: str, caller: Caller) -> None:
        """Save the caller's flags with a thread. A turn under way gets them at its next step."""
        async with self._taking, self._threads.open(thread_id) as runner:
            await self._apply(caller, runner.thread)

    async def resume(self, thread_id: str, caller: Caller | None = None) -> bool:
        async with self._taking, self._threads.open(thread_id) as runner:
            await self._apply(caller, runner.thread)
            if self.closed:
                return False
            parked = [r for r in self._threads.runners.values() if r.thread.row.code == "parked"]
            children = [r for r in parked if thread_id in r.thread.settings.ancestors]
            for child in children:  # the new flags may be what ends its wait
                own, family = runner.thread.settings, child.thread.settings
                await child.thread.change_settings(replace(own, ancestors=family.ancestors, kinds=family.kinds))
                await child.resume()
            return await runner.resume() or bool(children)

    async def job_ended(self, thread_id: str, job_id: str, text: str, audit: Audit) -> None:
        """Tell a thread that its background job has ended. Work that was stopped or paused stays so."""
        key = f"job/{thread_id}/{job_id}"
        async with self._taking:
            if self.closed:
                raise agent_is_stopped(self._store.agent.name)
            if await self._receipt(key):
                return
            ancestors = (await self._store.run(lambda db: sql.read_settings(db, thread_id))).ancestors
            for id in [thread_id, *reversed(ancestors)]:
                async with self._threads.open(id) as runner:
                    thread, message = runner.thread, replace(job_note(job_id, text), audit=audit)
                    if not thread.row.last_seq:
                        return  # the thread was removed
                    if thread.row.parent_id and not thread.row.unfinished:
                        continue  # nobody would read a finished sub-agent's answer, so its parent is told
                    if why := why_ended(text):
                        await thread.commit(Notice(f"Job {job_id} was ended: {why}"))
                    if runner.busy or thread.row.status == "completed" or thread.row.unfinished:
                        message.starts_turn = True
                        await runner.submit(message, steer=True, key=key)
                    else:
                        await thread.commit(message, also=partial(sql.save_receipt, key=key, answer={"thread_id": id}))
                    return

    async def _receipt(self, key: str) -> Receipt | None:
        return await self._store.run(lambda db: sql.read_receipt(db, key))

    async def _apply(self, caller: Caller | None, thread: Thread) -> None:
        await thread.change_settings(await self._checked(caller, thread))

    async def _checked(self, caller: Caller | None, thread: Thread) -> sql.ThreadSettings:
        """Return a thread's settings with the caller's flags. The keys are known before any input is stored."""
        refuse_moving(thread, caller.flags if caller else {})
        overrides = await self._settings.for_thread(caller, thread.settings, is_new=not thread.row.last_seq)
        with suppress(Refused):  # a damaged config.json fails the turn, with its cause
            secrets.learn(self._settings.config.current(), caller.env if caller else {})
        if caller and caller.flags:
            await self._builder.check(self._settings.current(overrides))
        return overrides
