"""One thread that an editor has open. It is followed all the time, whoever starts its turns."""

from __future__ import annotations

import asyncio
import select
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import acp
from acp import schema

from deep_worker.cli.output import note, one_line
from deep_worker.client.answers import OpenedThread
from deep_worker.client.routes import CallerBody, FilesBody, RemoteAgent, RemoteThread, VerdictBody, restart_daemon
from deep_worker.client.stream import PendingApprovals, StreamEvent, follow
from deep_worker.client.transport import Client, DaemonGone
from deep_worker.config.settings import PLAN_TOOL, Flags
from deep_worker.errors import Conflict, DeepWorkerError, NotFound, Refused
from deep_worker.log.events import Approval, TurnEndEvent
from dwcli.acp import asking, modes
from dwcli.acp.updates import Updates, command_list
from dwcli.plain.render import describe_approval, how_to_answer

T = TypeVar("T")
_SETTLE_SECONDS = 0.2  # for a message that is already on its way to arrive first


@dataclass
class _Prompt:
    """A `session/prompt` that waits for its turn to end."""

    input_id: str | None = None  # None once its turn is under way
    cancelled: bool = False
    stopped: asyncio.Future[schema.StopReason] = field(default_factory=asyncio.Future)


class Session:
    def __init__(
        self, editor: acp.Client, id: str, client: Client, opened: OpenedThread, caller: CallerBody, has_forms: bool
    ) -> None:
        self.opened, self.thread = opened, RemoteThread(client, opened["agent"], opened["thread_id"])
        self._editor, self._id, self._caller, self._has_forms = editor, id, caller, has_forms
        self._agent = RemoteAgent(client, opened["agent"])
        self._updates, self._approvals = Updates(opened["dir"]), PendingApprovals()
        self._prompts: list[_Prompt] = []
        self._asking: dict[str, asyncio.Task[None]] = {}  # by approval
        self._question = ""  # the one that the next message answers
        self._tasks: set[asyncio.Task[None]] = set()
        self._order = asyncio.Lock()  # no event is taken between sending a message and noting its receipt
        self._caught_up: asyncio.Future[None] | None = None  # None while nothing follows the thread
        self._cursor, self._last_stop, self._placed = 0, "", False
        self._known = self._closed = False  # `_known`: the editor has had the answer that opens this session

    async def catch_up(self) -> None:
        """Follow the thread, and return once the editor has all that is stored."""
        if not self._caught_up:
            self._caught_up = asyncio.Future()
            threading.Thread(target=self._follow, args=[asyncio.get_running_loop()], daemon=True).start()
        await asyncio.shield(self._caught_up)
        if not self._known:
            self._spawn(self._greet())

    def close(self) -> None:
        """Stop following. The thread's turn goes on."""
        self._closed = True
        for task in self._tasks:
            task.cancel()
        self._release("cancelled")

    async def prompt(self, text: str, files: FilesBody) -> schema.StopReason:
        self._known = True
        self._prompts.append(prompt := _Prompt("not sent yet"))
        try:
            if not self._caught_up:  # the daemon was shut down, and a new message is a reason to start it
                await asyncio.to_thread(self.thread.client.ensure_daemon)
                await self.catch_up()
            async with self._order:
                if prompt.cancelled:
                    return "cancelled"
                if self._question in self._approvals.waiting and files.get("contents"):
                    raise Refused("The agent waits for an answer, which takes no attachments. Answer in words first.")
                if self._question in self._approvals.waiting and await self._answer(self._question, {"answer": text}):
                    prompt.input_id = None
                else:
                    sent = await asyncio.to_thread(self._agent.send, self._caller, self.thread.id, text, True, files)
                    prompt.input_id, self._caller["flags"] = sent["input_id"], {}  # the thread has them now
                    self._updates.own_inputs.add(sent["input_id"])
                    # The message waits behind whatever was left unanswered, so that is asked again.
                    self._asking = {id: task for id, task in self._asking.items() if not task.done()}
                    self._ask_and_withdraw()
            return await prompt.stopped
        finally:
            self._prompts.remove(prompt)

    async def cancel(self) -> None:
        for prompt in self._prompts:
            prompt.cancelled = True
        async with self._order:
            if not await self._interrupt():  # then no end of a turn may come to release them
                self._release("cancelled")

    async def configure(self, flags: Flags) -> None:
        async with self._order:
            unsaved = self._caller["flags"]  # those of a thread with no message yet
            caller: CallerBody = {**self._caller, "flags": unsaved | flags}
            await self._show_state(await self._call(lambda: self._agent.configure(caller, self.thread.id)))
            if unsaved:
                self._caller = caller

    async def _greet(self) -> None:
        """An editor drops what it gets for a session before the answer that opens it."""
        await asyncio.sleep(_SETTLE_SECONDS)
        self._known = True
        self._ask_and_withdraw()
        with suppress(DeepWorkerError):  # the next turn reports what is wrong with the settings
            found = await asyncio.to_thread(self._agent.commands, self._caller, self.thread.id)
            await self._show(command_list(found["commands"]))

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        """This runs in a Python thread of its own, since the client blocks."""
        try:
            with closing(follow(self.thread, self._cursor, with_idle=True)) as events:
                for event in events:
                    if event["type"] == "idle":
                        while not (self._closed or select.select([event["fd"]], [], [], 1)[0]):
                            pass
                    elif not self._closed:
                        asyncio.run_coroutine_threadsafe(self._take(event), loop).result()
                    if self._closed:
                        return
        except (Exception, CancelledError) as error:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._fail, error)

    def _fail(self, error: BaseException) -> None:
        waiting: list[Any] = [self._caught_up, *(prompt.stopped for prompt in self._prompts)]
        self._caught_up = None
        if not self._closed:
            note(f"Thread {self.thread.id}: {error}")
            for future in waiting:
                if future and not future.done():
                    future.set_exception(error)

    async def _take(self, event: StreamEvent) -> None:
        async with self._order:
            self._cursor = dict[str, Any](event).get("seq", self._cursor)
            self._approvals.take(event)
            if event["type"] == "reply" and not self._placed:  # a worktree is made only once the thread works
                self._placed = True
                with suppress(DeepWorkerError):  # the history of a thread whose folder is gone still loads
                    found = await self._call(lambda: self._agent.workspace(self._caller, self.thread.id))
                    self._updates.folder = found["folder"]
            for update in self._updates.of(event):
                await self._show(update)
            self._ask_and_withdraw()
            live = self._caught_up and self._caught_up.done()
            match event["type"]:
                case "live" if self._caught_up and not live:
                    self._caught_up.set_result(None)
                case "input":
                    for prompt in self._prompts:
                        if prompt.input_id == event["id"]:
                            prompt.input_id = None
                            if prompt.cancelled:  # it was still queued then, and has now got a turn of its own
                                await self._interrupt()
                case "reply":
                    self._last_stop = event["stop"]
                case "result" if live and event["name"] == PLAN_TOOL:
                    await self._refresh()
                case "turn_end" if live:
                    await self._refresh()
                    self._finish(event)

    def _finish(self, end: TurnEndEvent) -> None:
        for prompt in self._prompts:
            if prompt.input_id or prompt.stopped.done():
                continue
            if prompt.cancelled or end["status"] == "interrupted":
                prompt.stopped.set_result("cancelled")
            elif end["status"] == "failed" or end["code"] == "no_model":
                prompt.stopped.set_exception(DeepWorkerError(end["reason"]))
            elif end["code"] == "step_limit":
                prompt.stopped.set_result("max_turn_requests")
            else:
                early: dict[str, schema.StopReason] = {"max_tokens": "max_tokens", "refusal": "refusal"}
                prompt.stopped.set_result(early.get(self._last_stop, "end_turn"))

    def _release(self, reason: schema.StopReason) -> None:
        """Give the editor its input box back, though the turn has not ended."""
        for prompt in self._prompts:
            if not prompt.stopped.done():
                prompt.stopped.set_result(reason)

    def _ask_and_withdraw(self) -> None:
        waiting = self._approvals.waiting
        for id in self._asking.keys() - waiting.keys():
            self._asking.pop(id).cancel()
        for id, approval in waiting.items() if self._known else ():
            # A typed answer can be for only one question, so they come one at a time.
            behind = approval["question"] and any(waiting[other]["question"] for other in self._asking)
            if id not in self._asking and not behind:
                self._asking[id] = self._spawn((self._ask if approval["question"] else self._seek_approval)(approval))

    async def _ask(self, question: Approval) -> None:
        if self._has_forms and (verdict := await asking.form(self._editor, self._id, question)):
            await self._answer(question["id"], verdict)
            return
        await self._show(self._updates.aside(f"{describe_approval(question)}\n\nYour next message is the answer."))
        self._question = question["id"]
        self._release("end_turn")

    async def _seek_approval(self, approval: Approval) -> None:
        for update in self._updates.introduce(approval):
            await self._show(update)
        call_id = self._updates.asked[approval["id"]]
        if verdict := await asking.permission(self._editor, self._id, approval, call_id, self._updates.folder):
            await self._answer(approval["id"], verdict)
            return
        await asyncio.sleep(_SETTLE_SECONDS)  # editors drop the request just before they cancel the turn
        if not any(prompt.cancelled for prompt in self._prompts):
            await self._show(self._updates.aside(f"The call still waits. Answer with {how_to_answer(approval)}."))
            self._release("cancelled")

    async def _answer(self, id: str, verdict: VerdictBody) -> bool:
        """Return False if another client was first."""
        try:
            await self._call(lambda: self.thread.answer(id, verdict))
        except (NotFound, Conflict):
            if any(each["id"] == id for each in (await self._call(self.thread.state))["approvals"]):
                raise
            return False
        return True

    async def _interrupt(self) -> bool:
        with suppress(NotFound):  # the thread has no message yet
            return (await self._call(self.thread.interrupt))["interrupted"]
        return False

    async def _refresh(self) -> None:
        with suppress(DeepWorkerError):  # these figures are not worth failing a turn for
            await self._show_state(await asyncio.to_thread(self._agent.open, self._caller, self.thread.id))

    async def _show_state(self, now: OpenedThread) -> None:
        before, self.opened = self.opened, now
        if modes.current(now) != modes.current(before):
            await self._show(schema.CurrentModeUpdate(current_mode_id=modes.current(now)))
        if now["title"] != before["title"]:
            await self._show(schema.SessionInfoUpdate(title=one_line(now["title"])))
        if now["window"] and now["context_tokens"]:
            cost = schema.Cost(amount=now["cost_usd"], currency="USD") if now["cost_usd"] else None
            await self._show(schema.UsageUpdate(used=now["context_tokens"], size=now["window"], cost=cost))

    async def _show(self, update: Any) -> None:
        await self._editor.session_update(session_id=self._id, update=update)

    async def _call(self, request: Callable[[], T]) -> T:
        """Make a request that is safe to repeat, and start the daemon again if it has died."""
        failures = 0
        while True:
            try:
                return await asyncio.to_thread(request)
            except DaemonGone as error:
                failures += 1
                await asyncio.to_thread(restart_daemon, self.thread.client, failures, error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, ConnectionError):
                note(f"Thread {self.thread.id}: {error}")
                for prompt in self._prompts:
                    if not prompt.stopped.done():
                        prompt.stopped.set_exception(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task
