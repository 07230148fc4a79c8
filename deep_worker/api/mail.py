"""Mail from an agent that runs in a Python program."""

from __future__ import annotations

import asyncio
import os

from deep_worker.agent.registry import Registry
from deep_worker.agent.tools.mail import Mail
from deep_worker.client.answers import AgentStatus
from deep_worker.client.routes import RemoteDaemon
from deep_worker.client.transport import Client
from deep_worker.config.paths import try_lock
from deep_worker.log.events import Receipt
from deep_worker.log.parts import as_dict


class ProgramMailer(Registry):
    """It goes through the daemon if one runs, and otherwise straight to the receiver's store."""

    async def statuses(self) -> list[AgentStatus]:
        daemon = RemoteDaemon(Client(self.home))
        return await (asyncio.to_thread(daemon.agents) if daemon.client.running() else super().statuses())

    async def deliver(self, mail: Mail) -> Receipt:
        lock = try_lock(self.home.lock)
        if lock is None:
            return await asyncio.to_thread(RemoteDaemon(Client(self.home)).mail, as_dict(mail))
        try:
            return await super().deliver(mail)
        finally:
            os.close(lock)
