"""What every slash command works with."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, TypeVar

from prompt_toolkit import prompt
from prompt_toolkit.application import create_app_session
from rich.table import Table
from rich.text import Text

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import one_line
from deep_worker.client.threads import RemoteThread
from deep_worker.client.transport import Json
from deep_worker.config.settings import Flags
from deep_worker.errors import NotFound, Refused

if TYPE_CHECKING:
    from rich.console import RenderableType

T = TypeVar("T")


class SlashContext(Protocol):
    @property
    def thread(self) -> RemoteThread: ...
    @property
    def caller(self) -> Json: ...
    @property
    def opened(self) -> Json: ...
    @property
    def busy(self) -> bool: ...
    def say(self, text: str, style: str = "", /) -> None: ...
    def show(self, renderable: RenderableType, /) -> None: ...
    def switch(self, opened: Json, /) -> None: ...
    def in_terminal(self, work: Callable[[], T], /) -> T: ...
    def clear_screen(self) -> None: ...
    def close(self) -> None: ...


class Usage(Exception):
    """The arguments do not fit. The user is shown how the command is written."""


def words(text: str, most: int | None = None) -> list[str]:
    try:
        found = shlex.split(text)
    except ValueError:  # a lone apostrophe is part of its word
        found = text.split()
    if most is not None and len(found) > most:
        raise Usage
    return found


def ask_daemon(
    session: SlashContext, action: str, thread: str = "", flags: Flags | None = None, agent: str = ""
) -> Json:
    """One of the routes of an attached client; by default about the thread on screen."""
    here = session.thread
    here.client.ensure_daemon()
    body = session.caller | {"thread": thread or here.id, "flags": flags or {}}
    answer: Json = here.client.post(f"/internal/agents/{agent or here.agent}/{action}", body)
    return answer


def started(session: SlashContext) -> Json:
    """How the thread on screen stands. It exists only from its first input."""
    session.thread.client.ensure_daemon()
    try:
        return session.thread.result()
    except NotFound:
        raise Refused("This thread is empty so far. Send a message first.") from None


def subcommand(session: SlashContext, name: str, command: Callable[[Parser, list[str]], int], argv: list[str]) -> None:
    """Run one of dwcli's own commands, which print straight to the terminal."""

    def work() -> None:
        with suppress(SystemExit):  # how argparse ends its help
            command(Parser(name), argv)

    session.in_terminal(work)


def ask(question: str, hidden: bool = False) -> str:
    """One line, inside `in_terminal`. Empty on Ctrl-C or Ctrl-D, which `input` would not see off the main thread."""
    with create_app_session(), suppress(KeyboardInterrupt, EOFError):
        return prompt(question, is_password=hidden).strip()
    return ""


def table(header: Sequence[str], rows: Iterable[Sequence[object]], stretch: str, wrap: bool = False) -> Table:
    """Cells are text, never markup. In a narrow window the `stretch` column gives way."""
    grid = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for name in header:
        grid.add_column(name, no_wrap=not (wrap and name == stretch), ratio=1 if name == stretch else None)
    for row in rows:
        grid.add_row(*(Text(one_line(str(cell), 300)) for cell in row))
    return grid
