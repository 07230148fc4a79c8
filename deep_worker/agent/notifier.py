"""The sender behind `--notify` and `--notify-url`. It tells the user that a turn has ended, or needs them."""

from __future__ import annotations

import asyncio
import json
import os
import signal
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from sqlite3 import Connection

from deep_worker.agent import notify_payload, notify_text
from deep_worker.agent.notify_payload import News
from deep_worker.agent.notify_queue import Queue, Waiting
from deep_worker.agent.notify_replies import OpenThread, Replies
from deep_worker.agent.settings import AgentSettings
from deep_worker.config.notify_urls import topic_of
from deep_worker.config.settings import Settings
from deep_worker.engine.thread import Thread
from deep_worker.errors import Refused
from deep_worker.log.entries import Answer, Ask, Entry, TurnEnd
from deep_worker.log.events import Json
from deep_worker.notify import addresses
from deep_worker.notify.message import Undelivered
from deep_worker.safety.secrets import for_children
from deep_worker.store import notifications as stored
from deep_worker.store import offers, undelivered
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.notifications import COMMAND
from deep_worker.store.offers import Offer
from deep_worker.store.schema import reading
from deep_worker.store.writer import Store, Work

TIMEOUT_SECONDS = 30


class Notifier:
    """The command and each URL have a queue of their own, so that none holds up or repeats another, or the work."""

    def __init__(
        self,
        store: Store,
        agent_log: AgentLog,
        settings: AgentSettings,
        settings_of: Callable[[Thread], Settings],
        open_thread: OpenThread,
    ) -> None:
        self.two_way = True  # false where a program gives the answers
        self._store, self._settings, self._settings_of = store, settings, settings_of
        self._queues: defaultdict[str, Queue] = defaultdict(lambda: Queue(store, agent_log, self._send))
        self._replies = Replies(store, agent_log, settings, open_thread)
        # From an entry's transaction until it is observed: the addresses to tell, and the topics whose offers changed.
        self._recorded: dict[tuple[str, int], tuple[list[str], list[str]]] = {}

    def record(self, thread: Thread, entry: Entry) -> Work[None] | None:
        """Return what to write in the entry's own transaction, so that no crash can come between the two."""
        if not isinstance(entry, Ask | Answer | TurnEnd):
            return None
        settings = self._settings_of(thread) if _is_told(thread, entry) else None
        told = _addresses(settings) if settings else []
        offered = _topics(settings) if settings and self.two_way else []

        def write(db: Connection) -> None:
            if isinstance(entry, Ask):
                for address in (topics := offered):
                    offers.add(db, thread.id, entry.id, address)
            else:
                topics = offers.withdraw(db, thread.id, entry.id if isinstance(entry, Answer) else None)
            to = topics if isinstance(entry, Answer) else told  # an answer is confirmed wherever it was on offer
            for address in to:
                stored.add(db, thread_id=thread.id, seq=entry.seq, address=address)
            self._recorded[thread.id, entry.seq] = to, topics

        return write

    def observe(self, thread: Thread, entry: Entry) -> None:
        if not isinstance(entry, Ask | Answer | TurnEnd):
            return
        to, topics = self._recorded.pop((thread.id, entry.seq), ([], []))
        seq, unstored = entry.seq, None
        if not entry.seq and isinstance(entry, TurnEnd) and _is_told(thread, entry):
            to = _addresses(self._settings_of(thread))
            seq, unstored = -thread.row.last_seq, notify_payload.of_unstored(thread, entry)
        for address in topics:
            self._replies.follow(address)
        for address in to:
            waiting = Waiting(thread.id, seq, address, settings=self._settings_of(thread), unstored=unstored)
            self._queues[address].add(waiting)

    async def recover(self) -> None:
        """Go on with the notifications and the offers that a crash or a stop left."""

        def read() -> tuple[list[stored.Notification], list[Offer]]:
            with reading(self._store.agent) as db:
                return stored.waiting(db), offers.standing(db)

        if self._store.agent.database.exists():
            waiting, standing = await asyncio.to_thread(read)
            for one in waiting:
                if not (queue := self._queues[one.address]).knows(one):
                    queue.add(Waiting(one.thread_id, one.seq, one.address, one.tries, one.due))
            for address in {offer.address for offer in standing if self.two_way}:
                self._replies.follow(address)
        for queue in self._queues.values():  # also those of the turns that were ended before the start
            queue.start()

    async def close(self) -> None:
        """Stop reading topics, and give the notifications that are due a few seconds. The rest stay stored."""
        await self._replies.close()
        await asyncio.gather(*(queue.close() for queue in self._queues.values()))

    async def _send(self, waiting: Waiting) -> str | None:
        def read(db: Connection) -> tuple[News | None, list[Offer]]:
            if not stored.holds(db, waiting):
                return None, []
            news = notify_payload.of_stored(db, self._store.agent.name, waiting.thread_id, waiting.seq)
            if news and waiting.address != COMMAND and notify_payload.is_outdated(db, news):
                return None, []
            return news, offers.standing(db)

        news, standing = (waiting.unstored, []) if waiting.unstored else await self._store.run(read)
        if not news:
            return None  # its thread was removed, or it would ask a person what is settled
        try:
            settings = self._settings.current(news.overrides)  # so that a command that was mended gets it
        except Refused:
            if not waiting.settings:
                raise
            settings = waiting.settings
        # A confirmation makes no sound, so it is no way to tell of a loss.
        lost = {} if news.answer else await asyncio.to_thread(undelivered.untold, self._store.agent)
        told = news.payload(settings, self._store.agent, lost)
        if waiting.address == COMMAND:
            if not settings.notify:
                return None
            if error := await self._run(settings, told):
                return error
        elif url := addresses.find(settings, waiting.address):
            wanted = told["approval"] and (told["approval"]["id"], waiting.address)
            offer = next((one for one in standing if (one.ask_id, one.address) == wanted), None)
            message = notify_text.of_answer(told, news.answer) if news.answer else notify_text.of_event(told, offer)
            time = await addresses.send(url, message, for_children(settings))
            if offer and told["event"] == "question":
                self._replies.asked(offer, time)
        else:
            return None
        still_down = set(_addresses(settings)) - {waiting.address}
        if over := {address: loss for address, loss in lost.items() if address not in still_down}:
            with suppress(OSError):  # then the next notification tells of it again
                await asyncio.to_thread(undelivered.mark_told, self._store.agent, over)
        return None

    async def _run(self, settings: Settings, payload: Json) -> str | None:
        """Run the command, and return what went wrong, if anything did."""
        process = await asyncio.create_subprocess_shell(
            settings.notify,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            cwd=self._settings.config.home.root,  # in the workspace, it could pick up files that the model wrote
            env=for_children(settings),
            start_new_session=True,
        )
        try:
            await asyncio.wait_for(process.communicate(json.dumps(payload).encode() + b"\n"), TIMEOUT_SECONDS)
        except TimeoutError:
            return f"It was ended after {TIMEOUT_SECONDS} s."
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return f"It exited with {process.returncode}. Its errors are in daemon.log." if process.returncode else None


def _is_told(thread: Thread, entry: Entry) -> bool:
    return isinstance(entry, Ask) or (
        isinstance(entry, TurnEnd) and not (thread.row.parent_id or thread.settings.ancestors)
    )


def _addresses(settings: Settings) -> list[str]:
    return [COMMAND] * bool(settings.notify) + addresses.names(settings)


def _topics(settings: Settings) -> list[str]:
    found = []
    for name in addresses.names(settings):
        with suppress(Undelivered):  # the try to send to it says so
            if topic_of(addresses.find(settings, name) or ""):
                found.append(name)
    return found
