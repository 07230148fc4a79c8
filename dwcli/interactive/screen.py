"""The screen redraws the bottom of the terminal, and lets finished output scroll away above it."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from prompt_toolkit.application import Application, create_app_session, in_terminal
from prompt_toolkit.filters import has_completions
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.layout import BufferControl, FormattedTextControl, Layout
from prompt_toolkit.layout.containers import AnyContainer, ConditionalContainer, HSplit, VerticalAlign, VSplit, Window
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from dwcli.interactive.editor import Editor

T = TypeVar("T")
CLEAR = "\x1b[H\x1b[2J"
_INPUT_ROWS, _MENU_ROWS = 10, 8
_STYLE = Style.from_dict(
    {
        "mark": "bold ansicyan",
        "rule": "ansibrightblack",
        "completion-menu": "bg:default default",
        "completion-menu.completion.current": "bg:default ansicyan bold reverse",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default default",
        "scrollbar.background": "bg:default",
    }
)


class Frame(NamedTuple):
    finished: str  # for the scrollback
    live: list[str]
    status: str
    animated: bool


class _Output(Vt100_Output):
    """This sends a frame in one write. Two writes would flicker, and a paste between them would count as typing."""

    holding = False

    def flush(self) -> None:
        if not self.holding:
            super().flush()


class Screen:
    """The screen knows nothing of agents. Every method except `run` works from any Python thread."""

    def __init__(self, editor: Editor, frame: Callable[[], Frame]) -> None:
        self._next_frame, self._frame = frame, Frame("", [], "", False)
        self._editor = editor
        self._tick: asyncio.TimerHandle | None = None
        self._output = _Output(sys.stdout, Vt100_Output.from_pty(sys.stdout).get_size, enable_cpr=False)
        self._app: Application[None] = Application(
            self._layout(),
            style=_STYLE,
            key_bindings=editor.keys,
            output=self._output,
            color_depth=ColorDepth.from_env(),  # NO_COLOR
            erase_when_done=True,
            min_redraw_interval=0.025,
            before_render=self._before,
            after_render=self._after,
        )
        self.refresh = self._app.invalidate
        self._app.ttimeoutlen = self._app.timeoutlen = 0.05  # how long Esc waits to become Alt and a key

    def columns(self) -> int:
        return self._output.get_size().columns

    def run(self, started: Callable[[], None]) -> None:
        """Take input until Ctrl-D or `close`."""
        # A separate prompt_toolkit session lets the work given to `in_terminal` run an application of its own.
        with create_app_session(self._app.input, self._output), suppress(EOFError):
            self._app.run(pre_run=started)

    def close(self) -> None:
        app = self._app
        if app.loop:
            app.loop.call_soon_threadsafe(lambda: app.is_done or not app.is_running or app.exit())

    def offer(self, text: str) -> None:
        """Put text into the editor, unless the user has begun to type something else."""
        if text and self._app.loop:
            self._app.loop.call_soon_threadsafe(self._insert, text, context=self._app.context)

    def _insert(self, text: str) -> None:
        if not self._editor.buffer.text:
            self._editor.insert(text)

    def in_terminal(self, work: Callable[[], T]) -> T:
        """Run a blocking function with the terminal to itself. Output waits until it returns."""

        async def run_alone() -> T:
            self._write_finished()
            async with in_terminal():
                return await asyncio.get_running_loop().run_in_executor(None, work)

        loop, context = self._app.loop, self._app.context
        if not (loop and context):
            return work()
        return context.copy().run(lambda: asyncio.run_coroutine_threadsafe(run_alone(), loop)).result()

    def _write_finished(self) -> None:
        self._frame = self._next_frame()
        if self._frame.finished:
            self._app.renderer.erase()
            self._output.write_raw(self._frame.finished)

    def _before(self, app: Application[None]) -> None:
        self._output.holding = True
        self._write_finished()

    def _after(self, app: Application[None]) -> None:
        self._output.holding = False
        self._output.flush()
        if self._tick:
            self._tick.cancel()
        if self._frame.animated and app.loop:
            self._tick = app.loop.call_later(0.1, app.invalidate)

    def _live(self) -> ANSI:
        # Rows that scrolled off the top could never be erased.
        typed = min(self._editor.buffer.document.line_count, _INPUT_ROWS)
        height = max(self._output.get_size().rows - typed - 3, 1)
        return ANSI("\n".join(self._frame.live[-height:]))

    def _layout(self) -> Layout:
        search = SearchToolbar(ignore_case=True)
        control = BufferControl(
            self._editor.buffer,
            input_processors=[TabsProcessor(char1=" ", char2=" ")],
            search_buffer_control=search.control,
            preview_search=True,
        )
        typing = Window(control, wrap_lines=True, dont_extend_height=True, height=Dimension(min=1, max=_INPUT_ROWS))
        mark = Window(FormattedTextControl([("class:mark", "❯")]), width=2, dont_extend_height=True)
        status = Window(FormattedTextControl(lambda: ANSI(self._frame.status)), height=1)
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(self._live), dont_extend_height=True),
            VSplit([mark, typing]),
            # A full-width row must be below the cursor. Above it, it would leave debris when the window narrows.
            Window(char="─", height=1, style="class:rule"),
            search,
            CompletionsMenu(max_height=_MENU_ROWS),
            ConditionalContainer(status, ~has_completions),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP), focused_element=typing)
