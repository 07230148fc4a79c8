"""Taking answers from ntfy topics. An agent reads a topic only while an approval or a question is on offer there."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from hmac import compare_digest
from sqlite3 import Connection

from deep_worker import clock
from deep_worker.agent.settings import AgentSettings
from deep_worker.config.file import Env
from deep_worker.config.notify_urls import topic_of
from deep_worker.engine.runner import Runner
from deep_worker.errors import DeepWorkerError, NotFound
from deep_worker.log.entries import Answer
from deep_worker.notify import addresses, ntfy
from deep_worker.notify.message import Message
from deep_worker.safety.secrets import for_children
from deep_worker.store import log as sql
from deep_worker.store import offers
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.offers import CODE_DIGITS, Offer
from deep_worker.store.writer import Store

OpenThread = Callable[[str], AbstractAsyncContextManager[Runner]]
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0
_BUTTON = re.compile(r"(approve|deny) [0-9a-f]{32}")
_REPLY = re.compile(rf"([0-9]{{{CODE_DIGITS}}})(?:[:,.]?\s+|:)(\S.*)", re.DOTALL)

logger = logging.getLogger(__name__)


def answer_in(text: str, offer: Offer) -> Answer | None:
    """Return the answer that a post gives to this offer, if it gives one."""
    if _BUTTON.fullmatch(text):
        if compare_digest(text, offer.button("approve")):
            return Answer(offer.ask_id, True)
        if compare_digest(text, offer.button("deny")):
            return Answer(offer.ask_id, False)
    elif (reply := _REPLY.fullmatch(text)) and compare_digest(reply[1], offer.code):
        return Answer(offer.ask_id, True, reply[2])
    return None


class Replies:
    """It keeps no place in a topic across a restart, but reads all that the server has kept.

    That is safe because an offer leaves the store in the transaction of its answer, so no post can work twice.
    """

    def __init__(self, store: Store, agent_log: AgentLog, settings: AgentSettings, open_thread: OpenThread) -> None:
        self._store, self._agent_log, self._settings, self._open_thread = store, agent_log, settings, open_thread
        self._readers: dict[str, asyncio.Task[None]] = {}
        self._adjusting: set[asyncio.Task[None]] = set()
        self._taking = asyncio.Lock()  # a reader is never stopped while it commits an answer
        self._asked: dict[Offer, int] = {}  # when each question was sent, until a reply without its code gets a hint

    def follow(self, address: str) -> None:
        """Start or stop reading a topic, now that what is on offer there has changed."""
        self._adjusting.add(task := asyncio.create_task(self._adjust(address)))
        task.add_done_callback(self._adjusting.discard)

    def asked(self, offer: Offer, time: int) -> None:
        self._asked[offer] = time

    async def close(self) -> None:
        async with self._taking:
            tasks, self._readers = [*self._adjusting, *self._readers.values()], {}
            for task in tasks:
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _adjust(self, address: str) -> None:
        async with self._taking:
            try:
                is_needed = bool(await self._standing(address))
            except DeepWorkerError:
                is_needed = True  # the reader logs it, and tries again
            reader = self._readers.get(address)
            if is_needed and (not reader or reader.done()):
                self._readers[address] = asyncio.create_task(self._read(address))
            elif reader and not is_needed:
                self._readers.pop(address).cancel()

    async def _read(self, address: str) -> None:
        since, wait, trouble = "all", FIRST_WAIT, ""
        while True:
            began = time.time()
            try:
                async with self._taking:
                    if not (standing := await self._standing(address)):
                        return
                url, env = next(iter(standing.values()))
                topic = topic_of(url)
                assert topic
                async with aclosing(ntfy.posts(topic, since, env)) as posts:
                    async for post in posts:
                        async with self._taking:
                            remark = await self._take(address, post)
                        since = post.id
                        if remark:
                            await addresses.send(url, Message(f"{self._store.agent.name}: not taken", remark), env)
            except DeepWorkerError as error:
                if trouble != (trouble := str(error)):
                    self._agent_log.write("notify_failed", address=address, error=f"{error} It is tried again.")
            except Exception:  # the next answer must still be heard
                logger.exception("Reading %s failed", address)
            wait = FIRST_WAIT if time.time() - began > LONGEST_WAIT else min(wait * 2, LONGEST_WAIT)
            await clock.sleep_until(time.time() + wait)

    async def _standing(self, address: str) -> dict[Offer, tuple[str, Env]]:
        """Return the offers on a topic, each with its URL. A topic that a thread no longer names has no say."""

        def read(db: Connection) -> list[tuple[Offer, sql.ThreadSettings]]:
            return [
                (one, sql.read_settings(db, one.thread_id)) for one in offers.standing(db) if one.address == address
            ]

        found: dict[Offer, tuple[str, Env]] = {}
        for offer, overrides in await self._store.run(read):
            settings = self._settings.current(overrides)
            if url := addresses.find(settings, address):
                found[offer] = url, for_children(settings)
        self._asked = {one: at for one, at in self._asked.items() if one in found or one.address != address}
        return found

    async def _take(self, address: str, post: ntfy.Post) -> str | None:
        """Act on a post. Returns what to tell its writer, if it was meant as an answer and could not be one."""
        text = post.text.strip()
        is_answer = _BUTTON.fullmatch(text) or _REPLY.fullmatch(text)
        for offer in await self._standing(address) if is_answer or self._asked else ():
            if answer := answer_in(text, offer):
                return None if await self._settle(offer, answer) else "That no longer waits, so nothing was done."
            if not is_answer and post.time >= self._asked.get(offer, post.time + 1):
                del self._asked[offer]
                return f"To answer the question, start with its code: {offer.code} YOUR ANSWER"
        return None

    async def _settle(self, offer: Offer, answer: Answer) -> bool:
        """Give the thread an answer that came from a topic. Every such answer passes here, and only here."""
        async with self._open_thread(offer.thread_id) as runner:
            step = runner.thread.step
            ask = next((ask for ask in step.open_asks() if ask.id == offer.ask_id), None) if step else None
            # A typed code is short, so it answers only a question, and never approves a call.
            if ask and (not answer.approved or ask.question == bool(answer.text)):
                with suppress(NotFound):
                    await runner.answer(answer.id, answer.approved, answer.text, offer.address)
                    return True
        return False
