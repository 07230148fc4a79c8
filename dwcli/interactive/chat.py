"""The chat is the interactive front end. A thread's events go to the screen, and typed lines to the daemon."""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from rich.console import RenderableType

from deep_worker.cli.output import note
from deep_worker.cli.suggest import how_to_attach
from deep_worker.client.answers import OpenedThread
from deep_worker.client.mentions import mentions
from deep_worker.client.routes import CallerBody, FilesBody, RemoteAgent, RemoteThread
from deep_worker.client.stream import DaemonShutDown, follow
from deep_worker.client.transport import Client
from deep_worker.config.settings import Flags
from deep_worker.errors import DeepWorkerError
from deep_worker.log.events import Approval
from dwcli.interactive import cards
from dwcli.interactive.completion import InputCompleter
from dwcli.interactive.editor import Editor
from dwcli.interactive.paint import Painter
from dwcli.interactive.screen import CLEAR, Frame, Screen
from dwcli.interactive.shell import OwnCommand, is_shell
from dwcli.interactive.slash import lines as slash
from dwcli.interactive.slash.table import is_built_in
from dwcli.interactive.view import View
from dwcli.plain.ask import parse_answer
from dwcli.plain.changes import Line

_RECENT_ENTRIES = 40
_HISTORY_SECONDS = 2


class TerminalChat:
    """Every method except `run` may be called from any Python thread."""

    def __init__(self, client: Client, opened: OpenedThread, caller: CallerBody, flags: Flags, apart: bool) -> None:
        self.caller, self.launch_flags, self.apart = caller, flags, apart
        self.thread = RemoteThread(client, opened["agent"], opened["thread_id"])
        self._editor = Editor(self, InputCompleter(self), client.home.run / "input-history")
        self._screen = Screen(self._editor, self._frame)
        self.in_terminal, self.close = self._screen.in_terminal, self._screen.close
        self.offer = self._screen.offer
        self._painter = Painter(self._screen.columns)
        self._view = View(self._painter, opened)
        self._lock = threading.Condition()  # guards the view, and tells of its changes
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()  # runs in the order typed
        self._delivered = threading.Event()  # the latest message or answer has reached the daemon
        self._delivered.set()
        self._clear = self._detached = self._in_command = False
        self._failure: Exception | None = None
        self._running: OwnCommand | None = None

    @property
    def opened(self) -> OpenedThread:
        return self._view.state.opened

    @property
    def busy(self) -> bool:
        return self._view.state.busy

    @property
    def approval(self) -> Approval | None:
        return self._view.state.approvals.first

    def run(self) -> int:
        threading.Thread(target=self._serve, daemon=True).start()
        self._screen.run(started=self._start_following)
        with self._lock:
            self._detached = True
            self._view.end_reply()
            print(self._frame().finished, end="", flush=True)
        if running := self._running:
            running.end()
        self._delivered.wait()  # a message sent just before leaving still arrives
        if isinstance(self._failure, DaemonShutDown):
            note("The daemon was shut down.")
        elif self._failure:
            raise self._failure
        else:
            note(f"\nDetached. The agent goes on; come back with: {self._way_back()}")
        return 0

    def _way_back(self) -> str:
        if self.apart:
            with suppress(DeepWorkerError, OSError):  # a thread with no message is not stored
                return f"dwcli resume {self.thread.state()['thread_id']}"
        return how_to_attach(self.thread.agent)

    def say(self, text: str, style: str = "") -> None:
        with self._changing() as view:
            view.say(text, style)

    def show(self, renderable: RenderableType) -> None:
        with self._changing() as view:
            view.done.extend(self._painter.rows(renderable))

    def print(self, lines: Iterable[Line]) -> None:
        rows = cards.line_rows(lines)
        with self._changing() as view:
            view.done += rows

    def wait_for_history(self) -> None:
        """Wait until the thread's recent history is shown, so that it does not bury what is said next."""
        with self._lock:
            self._lock.wait_for(lambda: self._view.state.attached, _HISTORY_SECONDS)

    def switch(self, opened: OpenedThread) -> None:
        with self._changing() as view:
            if (opened["agent"], opened["thread_id"]) == (self.thread.agent, self.thread.id):
                view.state.opened = opened.copy()
                return
            view.end_reply()
            self.thread = RemoteThread(self.thread.client, opened["agent"], opened["thread_id"])
            self._view = View(self._painter, opened)
            self._view.done.extend(view.finished())
            self._start_following()

    def clear_screen(self) -> None:
        with self._changing() as view:
            view.finished()
            self._clear = True

    def submit(self, text: str, answering: Approval | None) -> bool:
        if slash.is_command(text):
            call = partial(self._command, text.strip())
            (self._work.put if is_built_in(text.split()[0]) else self._deliver)(call)  # the others become messages
        elif is_shell(text) and not (answering and answering["question"]):
            self._deliver(lambda: self._shell(text.strip()))
        elif answering:
            return self._answer(answering, text)
        else:  # text begun before an approval appeared is a message too, and does not answer it
            with self._changing() as view:
                view.state.unsent.append(text)
            self._deliver(lambda: self._send(text, view))
        return True

    def send(self, text: str) -> None:
        """Send a message from within a slash command."""
        with self._changing() as view:
            view.state.unsent.append(text)
        self._send(text, view)

    def interrupt(self) -> bool:
        """Return False if there is nothing to interrupt."""
        if running := self._running:
            running.end()
            return True
        if not (self.busy or self._view.state.unsent):
            return False
        if self._in_command:  # a slash command may take long, so do not queue behind it
            threading.Thread(target=self._attempt, args=[self.thread.interrupt], daemon=True).start()
        else:
            self._deliver(self.thread.interrupt)
        return True

    def expand(self) -> None:
        with self._changing() as view:
            if view.last_result:
                view.done.extend(cards.whole_result(view.last_result))

    @contextmanager
    def _changing(self) -> Iterator[View]:
        with self._lock:
            yield self._view
            self._lock.notify_all()
            if self._detached:
                sys.stdout.write(self._frame().finished)
        self._screen.refresh()

    def _frame(self) -> Frame:
        with self._lock:
            view, ansi = self._view, self._painter.ansi
            finished = CLEAR * self._clear + "".join(row + "\n" for row in ansi(view.finished()))
            self._clear = False
            live, (bar,) = ansi(view.live(self._editor.buffer.text)), ansi([view.state.bar(self._painter.width)])
            return Frame(finished, live, bar, self.busy and not self.approval)

    def _start_following(self) -> None:
        threading.Thread(target=self._follow, args=[self.thread, self._view], daemon=True).start()

    def _follow(self, thread: RemoteThread, view: View) -> None:
        try:
            with closing(follow(thread, tail=_RECENT_ENTRIES)) as events:
                for event in events:
                    with self._changing() as current:
                        if self._detached or current is not view:
                            return
                        view.take(event)
        except Exception as error:  # raised again in the main thread
            if self._view is view and not self._detached:
                self._failure = error
                self.close()

    def _serve(self) -> None:
        while True:
            self._attempt(self._work.get())

    def _attempt(self, call: Callable[[], object]) -> None:
        try:
            call()
        except (DeepWorkerError, OSError) as error:
            self.say(str(error), "red")
        except Exception as error:  # raised again in the main thread
            self._failure = error
            self.close()

    def _deliver(self, call: Callable[[], object]) -> None:
        self._delivered = threading.Event()
        self._work.put(call)
        self._work.put(self._delivered.set)

    def _command(self, line: str) -> None:
        if not slash.is_secret(line):
            with self._changing() as view:
                view.done.extend(cards.message(self._painter, line))
        self._in_command = True
        try:
            slash.run(self, line)
        finally:
            self._in_command = False

    def _shell(self, line: str) -> None:
        with self._changing() as view:
            view.done.extend(cards.message(self._painter, line))
            if self._detached:
                return view.say("Not run, since you left the chat.", "yellow")
            self._running = running = OwnCommand(self, line[1:].strip())
            view.state.own_command = True
        try:
            running.run()
        finally:
            with self._changing():
                self._running, view.state.own_command = None, False

    def _send(self, text: str, typed_in: View) -> None:
        thread, files = self.thread, FilesBody(paths=[], mentions=mentions(text), folder="")
        try:
            RemoteAgent(thread.client, thread.agent).send(self.caller, thread.id, text, steer=True, files=files)
        except (DeepWorkerError, OSError):
            with self._changing():
                if text in typed_in.state.unsent:
                    typed_in.state.drop_unsent(text)
            raise

    def _answer(self, approval: Approval, text: str) -> bool:
        verdict = parse_answer(approval, text)
        if approval["id"] not in self._view.state.approvals.waiting:
            # A "y" meant for one call must never approve the next.
            if approval["question"] or not verdict:
                return self.submit(text, None)
            self.say("That was already answered elsewhere.", "yellow")
        elif verdict:
            self._deliver(lambda: self.thread.answer(approval["id"], verdict))
        else:
            self.say("Answer y, or n with a reason if you like.", "yellow")
            return False
        return True
