"""Who a request comes from: the daemon's owner, or one of the team's members."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass, field, replace
from secrets import token_urlsafe
from typing import Literal

from starlette.types import Scope

from deep_worker.config.paths import Home
from deep_worker.daemon.http.sign_in import Session
from deep_worker.errors import Conflict, DeepWorkerError, NotFound
from deep_worker.safety import secrets
from deep_worker.store import members as stored
from deep_worker.store.members import Member, Role
from deep_worker.store.sessions import digest

MAX_MEMBERS = 1000

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Visitor:
    name: str  # what the log records as `by`; empty for the owner
    role: Role | Literal["owner"]
    agents: frozenset[str] | None = None  # None stands for all
    removed: asyncio.Event | None = field(default=None, compare=False)  # of a member
    session: Session | None = None  # of a browser

    @property
    def endings(self) -> list[asyncio.Event]:
        """Access ends when any of these is set."""
        return [event for event in (self.removed, self.session and self.session.ended) if event]

    @property
    def has_access(self) -> bool:
        expired = self.session and self.session.until <= time.time()
        return not expired and not any(event.is_set() for event in self.endings)

    @property
    def may_act(self) -> bool:
        return self.role != "viewer"

    def reaches(self, role: Role | None) -> bool:
        """Say whether a route that asks for this role is open. One that asks for none is the owner's alone."""
        return self.role == "owner" or role == "viewer" or (role == self.role == "operator")

    def own_key(self, kind: str, key: str) -> str:
        """Set an idempotency key apart from those of other people, and from those of mail, jobs and schedules."""
        return f"{kind}/{self.name}:{key}" if self.name else f"{kind}:{key}"


OWNER = Visitor("", "owner")


def visitor_of(scope: Scope) -> Visitor:
    """The port's guard names the visitor. Only the owner can open the socket."""
    visitor: Visitor = scope.get("user", OWNER)
    return visitor


class Members:
    """A member is known by the hash of their token, so one who is added again under a name gets no old session."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._members: dict[str, tuple[Member, asyncio.Event]] = {}
        self._is_loaded = False
        self._unsaved_removals: set[str] = set()
        self._changing = asyncio.Lock()

    async def restore(self) -> None:
        """A damaged file shuts the members out, and must not keep the agents down."""
        try:
            await self.all()
        except DeepWorkerError as error:
            logger.error("%s", error)

    async def all(self) -> list[Member]:
        async with self._changing:
            return await self._loaded()

    def with_token(self, token: str) -> Visitor | None:
        if visitor := self._visitor(digest(token)):
            secrets.remember([token])  # pasted into a shared thread, it would let the others pass for this member
        return visitor

    def with_session(self, session: Session) -> Visitor | None:
        visitor = self._visitor(session.owner) if session.owner else OWNER
        return visitor and replace(visitor, session=session)

    async def add(self, name: str, role: Role, agents: list[str] | None) -> tuple[Member, str]:
        """Return the member and their token, which cannot be had again."""
        async with self._changing:
            others = await self._loaded()
            if any(other.name == name for other in others):
                raise Conflict(f"{name} is a member already. For a new token or role, first: dwcli member rm {name}")
            if len(others) >= MAX_MEMBERS:
                raise Conflict(f"There are {MAX_MEMBERS:,} members. Remove one with: dwcli member rm NAME")
            token = f"dwm_{token_urlsafe(32)}"
            member = Member(name, role, agents, digest(token), time.time())
            await asyncio.to_thread(stored.save, self._home, [*others, member])
            self._members[member.token_hash] = member, asyncio.Event()
        secrets.remember([token])
        return member, token

    async def remove(self, name: str) -> None:
        """Access ends before the file is written, so that a full disk cannot keep a member in."""
        async with self._changing:
            if member := next((one for one in await self._loaded() if one.name == name), None):
                self._members.pop(member.token_hash)[1].set()
                self._unsaved_removals.add(name)
            elif name not in self._unsaved_removals:
                raise NotFound(f"No member is named {name!r}. See them with: dwcli member list")
            try:
                await asyncio.to_thread(stored.save, self._home, await self._loaded())
            except OSError as error:
                raise DeepWorkerError(
                    f"{name} has no access now, but would have it with the next daemon, since the removal could not "
                    f"be saved: {error.strerror}. Free some space, and run the command again."
                ) from None
            self._unsaved_removals.clear()

    async def _loaded(self) -> list[Member]:
        if not self._is_loaded:
            found = await asyncio.to_thread(stored.load, self._home)
            self._members, self._is_loaded = {one.token_hash: (one, asyncio.Event()) for one in found}, True
        return [member for member, _ in self._members.values()]

    def _visitor(self, token_hash: str) -> Visitor | None:
        if token_hash not in self._members:
            return None
        member, removed = self._members[token_hash]
        return Visitor(member.name, member.role, None if member.agents is None else frozenset(member.agents), removed)
