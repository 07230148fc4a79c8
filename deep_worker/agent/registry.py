"""The agents of one state folder, running or stopped: finding them, and saying how they stand."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from deep_worker.agent import fitness
from deep_worker.agent.agent import Agent
from deep_worker.agent.environments import Environments
from deep_worker.agent.inbox import agent_is_stopped
from deep_worker.agent.tools.mail import Mail
from deep_worker.client.answers import AgentStatus
from deep_worker.config.file import Env
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import AgentDir, Home, unknown_agent
from deep_worker.config.settings import Flags, Settings
from deep_worker.engine.feed import Feeds
from deep_worker.errors import DeepWorkerError, NotFound
from deep_worker.log.events import Receipt
from deep_worker.safety.claude_settings import ClaudeSettings, add_allow_rules
from deep_worker.safety.trust import Trust
from deep_worker.store import log as sql
from deep_worker.store import metadata, standing
from deep_worker.store.schema import reading
from deep_worker.store.standing import Unfinished


class Registry:
    """It is also the `Mailer` of the agents that it makes."""

    def __init__(self, home: Home, environments: Environments) -> None:
        self.environments = environments
        self.home, self.config, self.feeds = home, ConfigFile(home), Feeds()
        self.running: dict[str, Agent] = {}
        self.schedule_trouble: dict[str, str] = {}  # why an agent's due runs cannot start; the disk may not take it
        self.unwoken: dict[str, str] = {}  # why an agent has not taken up its unfinished work yet
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def dirs(self, name: str | None = None) -> list[AgentDir]:
        """Return the folder of the named agent, or those of all."""
        return self.home.agents(with_memory_only=True) if name is None else [self.find(name)]

    def find(self, name: str) -> AgentDir:
        if agent := self.running.get(name):
            return agent.dir
        known = {dir.name: dir for dir in self.dirs()}
        if name not in known:
            raise unknown_agent(name, list(known))
        return known[name]

    def require_running(self, name: str) -> Agent:
        if name not in self.running:
            raise agent_is_stopped(name)
        return self.running[name]

    def make(self, dir: AgentDir, flags: Flags, saved: Env) -> Agent:
        return Agent(dir, flags, saved, self.config, self.environments, self.feeds, self)

    def load(self, dir: AgentDir, with_settings: bool = True) -> Agent:
        """Return the running agent, or a stopped one. Without its saved settings, damage to them does no harm."""
        if agent := self.running.get(dir.name):
            return agent
        saved = metadata.load(dir) if with_settings else None
        agent = self.make(dir, saved.flags, saved.environment) if saved else self.make(dir, {}, {})
        agent.inbox.closed = True
        return agent

    def lock(self, name: str) -> asyncio.Lock:
        """Return the lock that is held while an agent starts or stops."""
        return self._locks[name.lower()]

    @asynccontextmanager
    async def locked(self, dir: AgentDir, with_settings: bool = True) -> AsyncIterator[Agent]:
        """Yield an agent, running or stopped. It neither starts nor stops meanwhile."""
        async with self.lock(dir.name):
            agent = self.load(dir, with_settings)
            try:
                yield agent
            finally:
                await (agent.release() if agent.stopped else agent.store.close())

    def status(self, dir: AgentDir) -> AgentStatus:
        """Say how an agent stands. It reads files, so call it off the event loop."""
        agent, settings, problem = self.running.get(dir.name), None, ""
        try:
            settings = self.load(dir).settings.current()
            if agent:
                problem = self.unwoken.get(dir.name) or self.schedule_trouble.get(dir.name) or fitness.obstacle(agent)
        except DeepWorkerError as error:
            problem = str(error)
        if agent:
            threads = _unfinished(agent, self.unwoken.get(dir.name, ""))
            unsaved = next((thread.reason for thread in threads if thread.status == "failed"), "")
            status = standing.describe(dir, threads, True, problem or unsaved)
        else:
            status = standing.describe_stopped(dir)
            if problem:
                status["problem"] = problem
        if settings:
            status.update({"dir": settings.dir, "provider": settings.provider, "model": settings.model})
        return status

    async def statuses(self) -> list[AgentStatus]:
        return await asyncio.to_thread(lambda: [self.status(dir) for dir in self.dirs()])

    async def receiver_settings(self, mail: Mail) -> Settings:
        def read() -> Settings:
            receiver = self.load(self._find_receiver(mail))
            with reading(receiver.dir) as db:
                is_reply = mail.thread and sql.read_row(db, mail.thread)
                thread_id = mail.thread if is_reply else sql.find_main(db, receiver.settings.folder()) or ""
                settings = receiver.settings.current(sql.read_settings(db, thread_id))
            ClaudeSettings(settings, Path(settings.workspace(thread_id))).add_to(settings)
            add_allow_rules(settings, Trust(receiver.settings.config.home, settings.dir))
            return settings

        return await asyncio.to_thread(read)

    async def deliver(self, mail: Mail) -> Receipt:
        async with self.locked(await asyncio.to_thread(self._find_receiver, mail)) as receiver:
            return await receiver.inbox.receive(mail)

    def _find_receiver(self, mail: Mail) -> AgentDir:
        try:
            return self.find(mail.receiver)
        except NotFound:  # the usual message tells a person how to start one, which a model cannot do
            known = ", ".join(dir.name for dir in self.dirs())
            raise NotFound(f"No agent is named {mail.receiver!r}. The agents are: {known}.") from None


def _unfinished(agent: Agent, unwoken: str) -> list[Unfinished]:
    """Return the turns under way, with what the store could not be told, and those that are yet to be taken up."""
    found: dict[str, Unfinished] = {}
    if unwoken:
        with suppress(DeepWorkerError):
            found = {t.id: t._replace(code="parked", reason=unwoken) for t in standing.read_unfinished(agent.dir)}
    for runner in list(agent.threads.runners.values()):
        if (row := runner.thread.row).unfinished:
            thread = Unfinished(row.id, row.parent_id, row.status, row.code, row.reason)
            if end := runner.unsaved_end:
                thread = thread._replace(status=end.status, code=end.code, reason=end.reason)
            elif trouble := runner.trouble:
                thread = thread._replace(code="parked", reason=trouble)
            found[row.id] = thread
    return list(found.values())
