"""The real engine, store and providers in the test's own process: for tests in which the daemon is not the point."""

import asyncio

from deep_worker.agent.agent import Agent
from deep_worker.agent.environments import Environments, capture, saved_part
from deep_worker.config.in_force import ConfigFile
from deep_worker.engine.feed import Feeds
from deep_worker.log.views import approvals
from deep_worker.net import close_clients
from deep_worker.store import log
from deep_worker.store.history import history
from deep_worker.store.schema import reading


class Rig:
    def __init__(self, world):
        self.world = world
        self.flags = {"dir": str(world.workspace), "skip_permissions": True, "max_steps": 0}
        self.agent = None
        self.dir = world.home.agent("rig")

    async def start(self, **flags):
        """Start the agent anew, leaving any turn as a crash would."""
        if self.agent:
            await self.agent.suspend()
        self.flags |= flags
        config, environments = ConfigFile(self.world.home), Environments()
        await environments.keep(env := capture(self.world.env, self.flags, config.current()))
        self.agent = Agent(self.dir, dict(self.flags), saved_part(env), config, environments, Feeds())
        return self.agent

    async def idle(self, thread_id):
        """Wait for the thread to have no work, and return its row."""
        async with self.agent.threads.open(thread_id) as runner:
            await runner.wake()
            while runner.busy:
                await runner._task
            return runner.thread.row

    async def send(self, text, thread_id="new", **options):
        """Start a turn without waiting, and return its thread's id."""
        agent = self.agent or await self.start()
        return (await agent.inbox.send(thread_id, text, **options))["thread_id"]

    async def turn(self, text, thread_id="new"):
        return await self.idle(await self.send(text, thread_id))

    async def resume(self, thread_id):
        await self.agent.inbox.resume(thread_id)
        return await self.idle(thread_id)

    async def answer_all(self, thread_id, approve):
        """Answer each approval until the turn ends, and return the arguments that were asked about."""
        asked = []
        async with self.agent.threads.open(thread_id) as runner, asyncio.timeout(30):
            thread = runner.thread
            while thread.row.unfinished:
                await asyncio.sleep(0.005)
                for approval in approvals("rig", thread_id, thread.step) if thread.row.status == "waiting" else ():
                    asked.append(approval["arguments"])
                    await runner.answer(approval["id"], approve)
        return asked

    def results(self, thread_id):
        """The status and text of each call's result."""
        return [(m["status"], m["content"]) for m in self.history(thread_id) if m["role"] == "tool"]

    def history(self, thread_id):
        return history(self.dir, thread_id)["messages"]

    def entries(self, thread_id):
        with reading(self.dir) as db:
            return list(log.read_entries(db, thread_id))

    async def close(self):
        if self.agent:
            await self.agent.stop("The test is over.")
        await close_clients()


async def until(condition):
    """As `eventually`, while the event loop goes on."""
    async with asyncio.timeout(30):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def is_summary_request(request):
    return not request.tool_names
