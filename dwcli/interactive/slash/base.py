"""Every slash command works with the context and the helpers in this module."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from prompt_toolkit import prompt
from prompt_toolkit.application import create_app_session
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import one_line
from deep_worker.client.answers import OpenedThread
from deep_worker.client.routes import CallerBody, RemoteAgent, RemoteThread
from deep_worker.config.settings import Flags
from deep_worker.errors import NotFound, Refused
from dwcli.plain.changes import Line
from dwcli.subcommands import handler

T = TypeVar("T")


class SlashContext(Protocol):
    """A slash command may use this much of the chat."""

    thread: RemoteThread
    caller: CallerBody  # with no flags, which would undo later changes to a thread's settings
    launch_flags: Flags  # each new thread gets them
    apart: bool  # it was opened with --new, and leaves the main thread to other terminals

    @property
    def opened(self) -> OpenedThread: ...
    @property
    def busy(self) -> bool: ...
    def say(self, text: str, style: str = "", /) -> None: ...
    def show(self, renderable: RenderableType, /) -> None: ...
    def print(self, lines: Iterable[Line], /) -> None: ...
    def send(self, text: str, /) -> None: ...
    def offer(self, text: str, /) -> None: ...
    def wait_for_history(self) -> None: ...
    def switch(self, opened: OpenedThread, /) -> None: ...
    def in_terminal(self, work: Callable[[], T], /) -> T: ...
    def clear_screen(self) -> None: ...
    def close(self) -> None: ...


class BadArguments(Exception):
    """The arguments do not fit. The user is shown how the command is written."""


def words(text: str, most: int | None = None) -> list[str]:
    try:
        found = shlex.split(text)
    except ValueError:  # a lone apostrophe is part of its word
        found = text.split()
    if most is not None and len(found) > most:
        raise BadArguments
    return found


def agent_of(chat: SlashContext) -> RemoteAgent:
    """Return the agent on screen, after starting the daemon if it has died."""
    chat.thread.client.ensure_daemon()
    return RemoteAgent(chat.thread.client, chat.thread.agent)


def in_folder(chat: SlashContext) -> CallerBody:
    """Return the caller with its --dir, which says whose main thread is meant."""
    flags = {name: value for name, value in chat.launch_flags.items() if name == "dir"}
    return CallerBody(cwd=chat.caller["cwd"], env=chat.caller["env"], flags=flags)


def adopt(chat: SlashContext, thread: str) -> OpenedThread:
    """Make a thread the main one, unless this chat works apart. A new one gets the launch flags."""
    agent = agent_of(chat)
    caller = chat.caller | {"flags": chat.launch_flags} if thread == "new" else in_folder(chat)
    return agent.configure(caller, thread) if chat.apart else agent.make_main(caller, thread)


def require_messages(chat: SlashContext) -> None:
    """Refuse if the thread on screen is empty. A thread is stored only with its first message."""
    chat.thread.client.ensure_daemon()
    try:
        chat.thread.state()
    except NotFound:
        raise Refused("This thread is empty so far. Send a message first.") from None


def subcommand(chat: SlashContext, name: str, argv: list[str]) -> None:
    """Run one of dwcli's own commands, which print straight to the terminal."""

    def work() -> None:
        with suppress(SystemExit):  # how argparse ends its help
            handler(name)(Parser(f"/{name}"), argv)

    chat.in_terminal(work)


def ask(question: str, hidden: bool = False) -> str:
    """Read a line inside `in_terminal`, or "" on Ctrl-C or Ctrl-D. `input` would miss Ctrl-C off the main thread."""
    with create_app_session(), suppress(KeyboardInterrupt, EOFError):
        return prompt(question, is_password=hidden).strip()
    return ""


def table(header: Sequence[str], rows: Iterable[Sequence[object]], stretch: str, wrap: bool = False) -> Table:
    """Cells are text, never markup. In a narrow window the `stretch` column shrinks."""
    grid = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for name in header:
        grid.add_column(name, no_wrap=not (wrap and name == stretch), ratio=1 if name == stretch else None)
    for row in rows:
        grid.add_row(*(Text(one_line(str(cell), 300)) for cell in row))
    return grid
