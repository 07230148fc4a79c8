"""An inline list: type to filter, arrows to move, Enter to choose. It leaves nothing on the screen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.utils import get_cwidth

from deep_worker.cli.output import one_line
from dwcli.setup.columns import matches

_PAGE = 14
_NARROWEST_NAME = 20
_MOVES = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -_PAGE, "pagedown": _PAGE}


class Row(NamedTuple):
    value: str
    cells: Sequence[str]
    words: str = ""  # what the filter searches, beside the value and the first cell


class Tab(NamedTuple):
    """The user pressed Tab, with this in the filter."""

    query: str


def pick(title: str, rows: Sequence[Row], current: str | None = None) -> str | None:
    """Return the chosen row's value, or None for Esc. Ctrl-C raises KeyboardInterrupt."""
    chosen = Picker(title, rows, current).run()
    return chosen if isinstance(chosen, str) else None


class Picker:
    def __init__(
        self,
        title: str,
        rows: Sequence[Row],
        current: str | None = None,
        *,
        query: str = "",
        header: Sequence[str] = (),  # with a header, the columns after the first are aligned right
        notice: str = "",
        tab: str = "",  # what Tab leads to
        any_name: bool = False,  # Enter takes a word that matches no row
    ) -> None:
        self._rows = [row._replace(cells=[one_line(cell, 200) for cell in row.cells]) for row in rows]
        self._header, self._tab, self._any_name = header, tab, any_name
        table = [cells for cells in (header, *(row.cells for row in self._rows)) if cells]
        self._widths = [max(map(get_cwidth, column)) for column in zip(*table, strict=True)]
        self._filter = Buffer(document=Document(query), multiline=False, on_text_changed=lambda _: self._narrow())
        self._at = self._top = 0  # the chosen row, and the first one shown
        self._narrow()
        self._at = next((n for n, row in enumerate(self._shown) if row.value == current), self._at)
        heading: StyleAndTextTuples = [("bold", one_line(title))]
        heading += [("", f"\n{one_line(notice, 400)}")] if notice else []
        parts = [
            Window(FormattedTextControl(heading), wrap_lines=True, dont_extend_height=True),
            typing := Window(BufferControl(self._filter, [BeforeInput("Filter: ")]), height=1),
            Window(FormattedTextControl(self._table), dont_extend_height=True),
            Window(FormattedTextControl(self._footer), wrap_lines=True, dont_extend_height=True),
        ]
        self._app: Application[str | Tab | None] = Application(
            Layout(HSplit(parts), typing), key_bindings=self._keys(), erase_when_done=True
        )
        self._app.ttimeoutlen = 0.05  # Esc must not feel slow
        self.run = self._app.run

    def _narrow(self) -> None:
        query = self._filter.text.strip().casefold()
        self._shown = [row for row in self._rows if matches(query, f"{row.value} {row.cells[0]} {row.words}")]
        self._shown.sort(key=lambda row: row.value.casefold() != query)  # a name typed in full comes first
        self._at, self._top = 0, 0

    def _choice(self) -> str | None:
        if self._shown:
            return self._shown[self._at].value
        typed = self._filter.text.strip()
        return typed if self._any_name and typed and typed.isprintable() and " " not in typed else None

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        def move(event: KeyPressEvent) -> None:
            self._at = max(0, min(self._at + _MOVES[event.key_sequence[0].key], len(self._shown) - 1))

        for key in _MOVES:
            keys.add(key)(move)

        @keys.add("enter")
        def choose(event: KeyPressEvent) -> None:
            if choice := self._choice():
                event.app.exit(result=choice)

        keys.add("escape", eager=True)(lambda event: event.app.exit(result=None))
        keys.add("c-d")(lambda event: event.app.exit(result=None))
        keys.add("c-c")(lambda event: event.app.exit(exception=KeyboardInterrupt()))
        if self._tab:
            keys.add("tab")(lambda event: event.app.exit(result=Tab(self._filter.text)))
        return keys

    def _table(self) -> StyleAndTextTuples:
        size = self._app.output.get_size()
        if not self._shown:
            return [("", "  Enter uses this name as typed." if self._choice() else "  Nothing matches.")]
        page = max(1, min(_PAGE, size.rows - 8))
        self._top = max(min(self._top, self._at), self._at - page + 1)
        widths = self._fitted(size.columns - 3)
        lines: StyleAndTextTuples = [("bold", f"  {self._line(self._header, widths)}\n")] if self._header else []
        for number, row in enumerate(self._shown[self._top : self._top + page], self._top):
            style, mark = ("reverse", ">") if number == self._at else ("", " ")
            lines.append((style, f"{mark} {self._line(row.cells, widths)}\n"))
        return [*lines[:-1], (lines[-1][0], lines[-1][1][:-1])]

    def _fitted(self, width: int) -> list[int]:
        """Fit the columns into a width: shrink the name first, and then drop columns from the right."""
        name, *others = self._widths
        while others and min(name, _NARROWEST_NAME) + sum(others) + 2 * len(others) > width:
            others.pop()
        return [max(1, min(name, width - sum(others) - 2 * len(others))), *others]

    def _line(self, cells: Sequence[str], widths: list[int]) -> str:
        parts: list[str] = []
        for cell, width in zip(cells, widths, strict=False):
            while get_cwidth(cell) > width:
                cell = "…" + cell[2:]  # models differ at the end of their names
            padding = " " * (width - get_cwidth(cell))
            parts.append(padding + cell if parts and self._header else cell + padding)
        return "  ".join(parts)

    def _footer(self) -> str:
        count = f"{len(self._shown)} of {len(self._rows)}" if self._header else ""
        return " · ".join(filter(None, [count, "↑↓ Enter", self._tab and f"Tab {self._tab}", "Esc cancels"]))
