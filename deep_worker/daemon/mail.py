"""Carrying mail to an agent, whether it runs or not."""

from __future__ import annotations

import asyncio
import os
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from deep_worker.agent.agent import Agent
from deep_worker.agent.tools.mail import Letter
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home, try_lock
from deep_worker.config.settings import Settings
from deep_worker.errors import NotFound
from deep_worker.log.entries import as_dict
from deep_worker.store import log as sql
from deep_worker.store.schema import reading

if TYPE_CHECKING:
    from deep_worker.daemon.host import Host


class HostPost:
    """For the daemon's own agents."""

    def __init__(self, host: Host) -> None:
        self.host = host

    async def agents(self) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self.host.describe_all)

    async def settings(self, agent: str, thread: str) -> Settings:
        def own(receiver: Agent, db: Connection) -> sql.ThreadSettings:
            replied = thread and sql.read_row(db, thread)
            return sql.read_settings(db, thread if replied else sql.find_main(db, receiver.main_folder) or "")

        def read() -> Settings:
            receiver = self._find(agent)
            with reading(receiver.dir) as db:
                return receiver.settings("", own(receiver, db))

        return await asyncio.to_thread(read)

    async def deliver(self, letter: Letter) -> dict[str, Any]:
        async with self.host.holding((await asyncio.to_thread(self._find, letter.receiver)).dir) as receiver:
            return await receiver.receive(letter)

    def _find(self, name: str) -> Agent:
        try:
            return self.host.agent(self.host.find(name))
        except NotFound:
            known = ", ".join(dir.name for dir in self.host.home.agents(with_memory_only=True))
            raise NotFound(f"No agent is named {name!r}. The agents are: {known}.") from None


class OutsidePost(HostPost):
    """For an agent in another process. Its mail goes through the daemon if one runs."""

    def __init__(self, home: Home, sender_name: str) -> None:
        from deep_worker.daemon.host import Host

        super().__init__(Host(home))
        self._client = Client(home)

    async def agents(self) -> list[dict[str, Any]]:
        if not self._client.running():
            return await super().agents()
        return list(await asyncio.to_thread(self._client.get, "/v1/agents"))

    async def deliver(self, letter: Letter) -> dict[str, Any]:
        lock = try_lock(self.host.home.lock)
        if lock is None:
            return dict(await asyncio.to_thread(self._client.post, "/internal/mail", as_dict(letter)))
        try:
            return await super().deliver(letter)
        finally:
            os.close(lock)
