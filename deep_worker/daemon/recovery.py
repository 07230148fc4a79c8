"""Taking up work again: after the daemon starts, and after a missing key or model is supplied."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deep_worker.agent.registry import Registry
from deep_worker.config.paths import AgentDir
from deep_worker.daemon.erasure import erase_scratch
from deep_worker.daemon.host import Host
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.safety.secrets import learn
from deep_worker.store import log as sql
from deep_worker.store import metadata
from deep_worker.store.schema import reading

logger = logging.getLogger(__name__)


async def recover(host: Host) -> None:
    """Bring back every agent that was not stopped on purpose, with its unfinished turns."""
    with suppress(Refused):  # a bad config.json is reported to whoever uses it
        learn(host.agents.config.current(), {})
    # All are in place before any works, as the first thing that one does may be to mail another.
    for dir in await asyncio.to_thread(host.agents.dirs):
        with logging_failure(dir):
            await _bring_back(host.agents, dir)
    for agent in list(host.agents.running.values()):
        with logging_failure(agent.dir):
            await host.wake(agent)


async def resume_configured(agents: Registry) -> list[str]:
    """Go on with the turns that lacked a key or a model and now have it. Returns their threads."""
    resumed = []
    for agent in list(agents.running.values()):
        with logging_failure(agent.dir):
            for id, overrides in await asyncio.to_thread(_lacking_a_model, agent.dir):
                if not agent.settings.current(overrides).model_problem() and await agent.inbox.resume(id):
                    resumed.append(id)
    return resumed


async def _bring_back(agents: Registry, dir: AgentDir) -> None:
    saved = None if dir.memory_only else metadata.load(dir)
    if saved and saved.running:
        agent = agents.running[dir.name] = agents.make(dir, saved.flags, saved.environment)
        await agent.toolbox.end_leftover_servers()
    elif dir.memory_only:
        await agents.load(dir, with_settings=False).end_processes()
        await erase_scratch(dir, agents.feeds)
    else:
        await agents.load(dir).end_leftover_turns()


def _lacking_a_model(dir: AgentDir) -> list[tuple[str, sql.ThreadSettings]]:
    with reading(dir) as db:
        return [(id, sql.read_settings(db, id)) for id in sql.threads_paused_for(db, "no_model")]


@contextmanager
def logging_failure(dir: AgentDir) -> Iterator[None]:
    """Log an agent's trouble rather than raise it, since it must not keep the others down."""
    try:
        yield
    except DeepWorkerError as error:
        logger.error("Agent %s: %s", dir.name, error)
    except Exception:
        logger.exception("Agent %s cannot be taken up", dir.name)
