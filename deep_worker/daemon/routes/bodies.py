"""The request bodies that several of the routes for our own clients share."""

from __future__ import annotations

from typing import Any

from deep_worker.agent.registry import Registry
from deep_worker.agent.settings import Caller
from deep_worker.config.settings import OPTIONS
from deep_worker.daemon import lookup
from deep_worker.daemon.http.routing import Body
from deep_worker.errors import Refused


class FromCaller(Body):
    cwd: str
    env: Any  # unchecked, since pydantic refuses the undecodable bytes that a variable may hold
    flags: Any
    this_shell: bool = False

    def caller(self) -> Caller:
        if unknown := self.flags.keys() - OPTIONS.keys():
            raise Refused(
                f"The running daemon is older than this client, and knows no {', '.join(sorted(unknown))}. "
                "Run `deep-worker --shutdown`, then run the command again."
            )
        return Caller(self.cwd, self.env, self.flags, self.this_shell)


class Start(FromCaller):
    restart: bool = False
    clean: bool = False


class Open(FromCaller):
    thread: str

    async def which(self, agents: Registry, agent: str) -> str:
        """Return `thread`, with the prefix of an id made whole."""
        if self.thread in ("main", "latest", "new") or lookup.THREAD_ID.fullmatch(self.thread):
            return self.thread
        return (await lookup.locate(agents, self.thread, agent))[1]
