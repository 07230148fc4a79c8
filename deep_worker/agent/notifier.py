"""The observer behind `--notify`. It tells the user's command that a turn has ended, or needs them."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from deep_worker.config.paths import Home, iso
from deep_worker.config.settings import Settings
from deep_worker.engine.thread import Thread
from deep_worker.log import views
from deep_worker.log.entries import Ask, Entry, TurnEnd
from deep_worker.log.events import Json
from deep_worker.safety.secrets import for_children, mask_value
from deep_worker.store.agent_log import AgentLog

TIMEOUT_SECONDS = 30
MAX_WAITING = 1000
_CLOSING_SECONDS = 3
_FIELDS = ("status", "reason", "code", "text", "output", "memory_diff", "denied", "steps", "cost_usd")


class Notifier:
    """One agent's commands run one at a time and in order, and never hold up its work."""

    def __init__(self, home: Home, agent_log: AgentLog, settings_of: Callable[[Thread], Settings]) -> None:
        self._home, self._agent_log, self._settings_of = home, agent_log, settings_of
        self._waiting: deque[tuple[Settings, Json]] = deque()
        self._task: asyncio.Task[None] | None = None

    def observe(self, thread: Thread, entry: Entry) -> None:
        if not isinstance(entry, Ask | TurnEnd) or (isinstance(entry, TurnEnd) and thread.row.parent_id):
            return
        if not (settings := self._settings_of(thread)).notify:
            return
        if len(self._waiting) >= MAX_WAITING:
            thread.log("notify_failed", error=f"{MAX_WAITING} notifications are waiting; this one is dropped.")
            return
        self._waiting.append((settings, mask_value(_payload(settings, thread, entry))))
        self._task = self._task or asyncio.create_task(self._send_all())

    async def close(self) -> None:
        """Give the waiting notifications a few seconds to go out."""
        if task := self._task:
            await asyncio.wait([task], timeout=_CLOSING_SECONDS)
            task.cancel()
            await asyncio.wait([task])

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                settings, payload = self._waiting.popleft()
                try:
                    error = await self._run(settings, payload)
                except OSError as failure:
                    error = str(failure)
                if error:
                    self._agent_log.write("notify_failed", thread_id=payload["thread_id"], error=error)
        finally:
            self._task = None

    async def _run(self, settings: Settings, payload: Json) -> str | None:
        """Run the command, and return what went wrong, if anything did."""
        process = await asyncio.create_subprocess_shell(
            settings.notify,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            cwd=self._home.root,  # in the workspace, it could pick up files that the model wrote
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


def _payload(settings: Settings, thread: Thread, entry: Ask | TurnEnd) -> Json:
    agent, approval = thread.store.agent.name, None
    state: Json
    if isinstance(entry, Ask):
        approval = next(found for found in views.approvals(agent, thread.id, thread.step) if found["id"] == entry.id)
        event, state = (
            "question" if entry.question else "approval",
            dict(views.thread_state(agent, thread.row, thread.step)),
        )
    else:
        event, state = entry.status, dict(views.to_event(entry, thread.reply, agent, thread.id))
    return {
        "event": event,
        "time": iso(entry.time or time.time()),
        "agent": agent,
        "thread_id": thread.root_id,
        "title": thread.row.title,
        "dir": settings.workspace(thread.root_id),
        **{name: state[name] for name in _FIELDS},
        "approval": approval,
    }
