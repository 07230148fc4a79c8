"""An agent: launch settings and an environment, turned into what its threads work with."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from sqlite3 import Connection
from typing import Any
from weakref import WeakKeyDictionary

from deep_worker.agent.notifier import Notifier
from deep_worker.agent.runtime_builder import RuntimeBuilder
from deep_worker.agent.tools.mail import Letter, Post
from deep_worker.config.file import ConfigFile, Env, variable
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir, new_id
from deep_worker.config.settings import (
    Flags,
    Settings,
    overlay,
    resolve_script_path,
    restore_environment,
    saved_environment,
    switch_provider,
)
from deep_worker.config.turn_ending import TurnEndingTool, declare, from_spec
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.engine.threads import Feeds, Threads
from deep_worker.engine.tool_calls import agent_tag
from deep_worker.errors import Conflict, DeepWorkerError, Refused
from deep_worker.execution.processes import end_tagged
from deep_worker.log.entries import Ask, Input, TurnEnd, clean_text
from deep_worker.safety.secrets import mask
from deep_worker.store import log as sql
from deep_worker.store.log import ThreadSettings
from deep_worker.tools.base import Tool
from deep_worker.tools.jobs import Jobs


class Caller:
    """The command behind a request: its folder, its environment and its launch flags."""

    def __init__(self, cwd: str, env: Env, flags: Flags) -> None:
        self.cwd, self.env, self.flags = cwd, env, flags

    @property
    def folder(self) -> str:
        return self.flags.get("dir") or os.path.realpath(self.cwd)


class Agent:
    def __init__(
        self,
        dir: AgentDir,
        flags: Flags,
        env: Env,
        config: ConfigFile,
        feeds: Feeds,
        post: Post | None = None,
        tools: Sequence[Tool] = (),
        turn_ending: Sequence[TurnEndingTool] = (),
    ) -> None:
        self.name, self.dir, self.flags, self.env, self.config = dir.name, dir, flags, env, config
        self.threads = Threads(dir, self._runtime, feeds, self._notify)
        self.notifier = Notifier(config.home, self.threads.agent_log)
        self.jobs = Jobs(dir, self._job_ended)
        self.equipment = RuntimeBuilder(config.home, self.threads, self.jobs, post, tools, turn_ending)
        declare([*turn_ending, *map(from_spec, flags.get("turn_ending_tool", ()))])  # refuses a duplicate
        self.stopped = False
        self.recovered = False  # its own environment was lost with an earlier daemon
        self._thread_envs: dict[str, Env] = {}  # the default agent's threads each have their own
        self._runtimes: WeakKeyDictionary[Thread, tuple[tuple[object, ...], Runtime]] = WeakKeyDictionary()
        self._sending = asyncio.Lock()

    def settings(self, thread_id: str = "", own: ThreadSettings | None = None) -> Settings:
        own = own or ThreadSettings()
        return Settings(overlay(self.flags, own.flags), self.environment(thread_id, own), self.config.current())

    @property
    def main_folder(self) -> str:
        """Whose main thread gets the mail. Only the default agent has one for each folder."""
        return str(self.flags.get("dir", "")) if self.name == DEFAULT_AGENT else ""

    async def check(self) -> None:
        """Raise what is wrong with its settings."""
        await self.equipment.check(self.settings(), self.env, self.config.current())

    async def prepare(self) -> list[str]:
        """Load its tools and start its MCP servers. Returns the warnings."""
        await self.check()
        return (await self.equipment.prepare(self.settings(), self.env))[1]

    async def pick_thread(self, which: str, caller: Caller | None) -> str:
        """The id for "main", "latest" or "new". Any other word is an id already."""
        folder = self._folder(caller)
        if which == "main":
            return await self.threads.store.write(lambda db: sql.main_thread(db, folder, new_id()))
        if which == "latest":
            return await self.threads.store.run(lambda db: sql.latest_thread(db, folder)) or new_id()
        return new_id() if which == "new" else which

    async def send(
        self, which: str, text: str, caller: Caller | None = None, steer: bool = False, key: str | None = None
    ) -> dict[str, Any]:
        """Store an input for a thread, and return the receipt. A repeated key gets the first receipt."""
        if not text.strip():
            raise Refused("The message is empty. Say what the agent should do.")
        async with self._sending:
            if self.stopped:
                raise Conflict(f"Agent {self.name} is stopped. Start it with: deep-worker {self.name}")
            if key and (first := await self.threads.store.run(lambda db: sql.read_receipt(db, key))):
                return first
            async with self.threads.open(await self.pick_thread(which, caller)) as runner:
                if caller:
                    await self._take_from(caller, runner.thread, lend_key=self.recovered or self.name == DEFAULT_AGENT)
                return await runner.submit(Input(new_id(), clean_text(text)), steer, key)

    async def receive(self, letter: Letter) -> dict[str, Any]:
        """Store a letter once, and return the receipt. A stopped agent keeps it for its next start."""

        def address(db: Connection) -> str:
            replied = letter.thread and sql.read_row(db, letter.thread)
            return letter.thread if replied else sql.main_thread(db, self.main_folder, new_id())

        async with self._sending:
            if first := await self.threads.store.run(lambda db: sql.read_receipt(db, letter.key)):
                return first
            async with self.threads.open(await self.threads.store.write(address)) as runner:
                return await runner.submit(letter.input(), key=letter.key, hold=self.stopped)

    async def configure(self, thread_id: str, caller: Caller) -> None:
        """Save the caller's flags with a thread. A turn under way gets them at its next step."""
        async with self._sending, self.threads.open(thread_id) as runner:
            await self._take_from(caller, runner.thread, lend_key=True)

    async def make_main(self, thread_id: str, caller: Caller) -> None:
        await self.threads.store.write(lambda db: sql.set_main(db, self._folder(caller), thread_id))

    async def resume(self, thread_id: str, caller: Caller | None = None) -> bool:
        async with self._sending, self.threads.open(thread_id) as runner:
            if caller:
                await self._take_from(caller, runner.thread, lend_key=True)
            return not self.stopped and await runner.resume()

    async def stop(self, reason: str) -> list[str]:
        """Interrupt every turn but those that only wait for the user. Returns the threads that were at work."""
        async with self._sending:
            self.stopped = True
        async with AsyncExitStack() as held:
            runners = [await held.enter_async_context(self.threads.open(id)) for id in list(self.threads.runners)]
            await asyncio.gather(*(runner.suspend() for runner in runners))
            waiting: set[str] = set()
            if runners and not self.dir.memory_only:
                with suppress(DeepWorkerError):  # a broken store must not keep the agent from stopping
                    waiting = await self.threads.store.run(sql.threads_left_waiting)
            ending = [runner for runner in runners if runner.thread.id not in waiting]
            at_work = [r.thread.id for r in ending if r.thread.row.unfinished and not r.thread.row.parent_id]
            await asyncio.gather(*(runner.stop(reason) for runner in ending), return_exceptions=True)
        await self.jobs.close(stop=True)
        await self.notifier.close()
        await self.equipment.close()
        await self.threads.close()
        return at_work

    async def suspend(self) -> None:
        """Let go of every turn, for the next process to recover."""
        self.stopped = True
        await asyncio.gather(*(runner.suspend() for runner in list(self.threads.runners.values())))
        await self.jobs.close(stop=False)
        await self.notifier.close()
        await self.equipment.close()
        await self.threads.close()

    async def end_processes(self) -> None:
        """End what its commands left running in the background."""
        await end_tagged(agent_tag(self.dir))

    def own_settings(self, own: ThreadSettings, caller: Caller) -> ThreadSettings:
        """A thread's settings once the caller's flags are added."""
        given = dict(caller.flags)
        if given.pop("memory_only", self.dir.memory_only) != self.dir.memory_only:
            raise Refused(
                "Storage is chosen per agent. Start one with `deep-worker NAME --memory-only`, then pass --agent."
            )
        if self.name == DEFAULT_AGENT and "dir" not in own.flags:
            own = replace(own, flags=own.flags | {"dir": caller.folder}, environment=saved_environment(caller.env))
        if not given:
            return own
        given = switch_provider(self.settings("", own).provider, given)
        # A None stays, since it also drops the agent's value for this thread.
        flags = overlay(own.flags, given) | {name: None for name, value in (own.flags | given).items() if value is None}
        provider = self.settings("", replace(own, flags=flags)).provider
        return replace(own, flags=resolve_script_path(flags, caller.cwd, provider) if given.get("model") else flags)

    def _folder(self, caller: Caller | None) -> str:
        return caller.folder if caller and self.name == DEFAULT_AGENT else self.main_folder

    def _notify(self, thread: Thread, entry: Ask | TurnEnd) -> None:
        try:
            settings = self.settings(thread.root_id, thread.settings)
        except Refused:  # config.json is broken, which may be the very failure to tell of
            known = self._runtimes.get(thread)
            settings = known[1].settings if known else Settings(overlay(self.flags, thread.settings.flags))
        self.notifier.tell(settings, thread, entry)

    async def _job_ended(self, thread_id: str, key: str, text: str) -> None:
        """Tell a thread that its background job has ended. Work that was stopped or paused stays so."""
        async with self._sending:
            if self.stopped:
                raise Conflict(f"Agent {self.name} is stopped.")
            if await self.threads.store.run(lambda db: sql.read_receipt(db, key)):
                return
            ancestors = (await self.threads.store.run(lambda db: sql.read_settings(db, thread_id))).ancestors
            for id in [thread_id, *reversed(ancestors)]:
                async with self.threads.open(id) as runner:
                    thread, message = runner.thread, note(mask(clean_text(text)))
                    if not thread.row.last_seq:
                        return  # it was removed
                    if thread.row.parent_id and not thread.row.unfinished:
                        continue  # nobody would read a finished sub-agent's answer
                    if runner.busy or thread.row.status == "completed" or thread.row.unfinished:
                        message.starts_turn = True
                        await runner.submit(message, steer=True, key=key)
                    else:
                        await thread.commit(message, also=partial(sql.save_receipt, key=key, answer={"thread_id": id}))
                    return

    async def _take_from(self, caller: Caller, thread: Thread, lend_key: bool) -> None:
        own = self.own_settings(thread.settings, caller)
        if caller.flags:
            await self.equipment.check(self.settings(thread.id, own), caller.env, self.config.current())
        if self.name == DEFAULT_AGENT and thread.id not in self._thread_envs:
            env = restore_environment(caller.env, own.environment)
            # Most threads come from the same few shells, so equal environments are shared.
            self._thread_envs[thread.id] = next((e for e in reversed(self._thread_envs.values()) if e == env), env)
        await thread.change_settings(own)
        settings = self.settings(thread.id, own)
        name = variable(settings.key_service, "API_KEY")
        if lend_key and not settings.api_key and name in caller.env:
            if thread.id in self._thread_envs:
                self._thread_envs[thread.id] = {**self._thread_envs[thread.id], name: caller.env[name]}
            else:
                self.env = {**self.env, name: caller.env[name]}

    def environment(self, thread_id: str, own: ThreadSettings) -> Env:
        if env := self._thread_envs.get(thread_id):
            return env
        return restore_environment(self.env, own.environment) if own.environment else self.env

    async def _runtime(self, thread: Thread) -> Runtime:
        config, root, own = self.config.current(), thread.root_id, thread.settings
        basis = (config, self.flags, self.env, own, self._thread_envs.get(root))
        old, runtime = self._runtimes.get(thread, ((), None))
        if not runtime or runtime.outdated() or any(now is not then for now, then in zip(basis, old, strict=True)):
            runtime = await self.equipment.runtime(
                self.settings(root, own), self.environment(root, own), config, root, own
            )
            self._runtimes[thread] = basis, runtime
        return runtime
