"""An agent while it is open on one event loop: its lock, its MCP servers and its connections."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from deep_worker.agent.agent import Agent
from deep_worker.agent.launch import refuse_twin
from deep_worker.client.transport import Client
from deep_worker.errors import Conflict
from deep_worker.net import close_clients
from deep_worker.store import metadata

CLOSED = "The agent was closed."

logger = logging.getLogger("deep_worker")
_open_on: Counter[asyncio.AbstractEventLoop] = Counter()  # a loop's agents share its HTTP clients


class OpenAgent:
    """The first user opens the agent and the last one closes it, so nothing is left to a loop that ends."""

    def __init__(self, build: Callable[[], Agent]) -> None:
        self.agent: Agent | None = None
        self.users = 0
        self._build = build
        self._changing = asyncio.Lock()
        self._opened = AsyncExitStack()

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Agent]:
        self.users += 1
        try:
            async with self._changing:
                self.agent = self.agent or await self._opened.enter_async_context(_opened(self._build()))
            yield self.agent
        finally:
            self.users -= 1
            if not self.users:
                await asyncio.shield(self._close())

    async def _close(self) -> None:
        async with self._changing:
            if not self.users:
                self.agent = None
                await self._opened.aclose()


@asynccontextmanager
async def _opened(agent: Agent) -> AsyncIterator[Agent]:
    store = agent.store
    async with AsyncExitStack() as stack:
        stack.push_async_callback(agent.release)
        await asyncio.to_thread(_check_free, agent)
        stack.enter_context(store.in_use())
        await store.run(lambda db: _claim(agent))  # the connection holds the agent's lock
        await stack.enter_async_context(_sharing_clients())
        stack.push_async_callback(agent.end_processes)
        stack.push_async_callback(agent.stop, CLOSED)
        await agent.builder.check(agent.settings.current())
        for warning in (await agent.builder.prepare())[1]:
            logger.warning("%s", warning)
        agent.notifier.two_way = False
        await agent.notifier.recover()
        yield agent


@asynccontextmanager
async def _sharing_clients() -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    _open_on[loop] += 1
    try:
        yield
    finally:
        _open_on[loop] -= 1
        if not _open_on[loop]:
            del _open_on[loop]
            await close_clients()


def _check_free(agent: Agent) -> None:
    """Refuse an agent that belongs to the daemon. An idle one holds no lock, so its saved state is checked."""
    home, name = agent.settings.config.home, agent.name
    if agent.dir.memory_only:
        return
    refuse_twin(name, (other.name for other in home.agents()))
    saved = metadata.load(agent.dir)
    if (saved and saved.running) or (home.agent(name, memory_only=True).metadata.exists() and Client(home).running()):
        raise Conflict(
            f"Agent {name} belongs to the daemon. Run `deep-worker --stop {name}`, or use another assistant_id."
        )


def _claim(agent: Agent) -> None:
    _check_free(agent)  # again, now that no daemon can start it
    if not agent.dir.metadata.exists():
        # Save only what dwcli needs to go on with its threads. Permissions given to a program stay with it.
        flags = {
            name: value
            for name, value in agent.settings.flags.items()
            if name in ("dir", "provider", "model", "base_url")
        }
        metadata.save(agent.dir, agent.settings.metadata(running=False)._replace(flags=flags))
