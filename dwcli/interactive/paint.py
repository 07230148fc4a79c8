"""All of rich's output reaches the terminal through the painter, which removes control characters from it."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.style import Style
from rich.text import Text
from rich.theme import Theme

from deep_worker.cli.output import plain

# The theme uses only the terminal's sixteen colours and no backgrounds, so it suits light and dark terminals.
_THEME = Theme(
    {"markdown.code": "cyan", "markdown.block_quote": "italic", "markdown.link_url": "blue", "markdown.link": "none"}
    | {f"markdown.h{level}": "bold magenta" if level < 3 else "bold" for level in range(1, 7)}
)


def styled(text: str, style: str = "") -> Text:
    """Return text in which neither markup nor escape sequences mean anything."""
    return Text(plain(text).expandtabs(4), style)


class Painter:
    def __init__(self, columns: Callable[[], int]) -> None:
        self._columns = columns
        self.colour = not os.environ.get("NO_COLOR")
        self._console = Console(file=io.StringIO(), theme=_THEME, markup=False, emoji=False, highlight=False)

    @property
    def width(self) -> int:
        return max(self._columns() - 1, 10)

    def rows(self, renderable: RenderableType, indent: int = 0) -> list[Text]:
        """Lay something out for the window's current width, with no padding at the ends of rows."""
        options = self._console.options.update(width=max(self.width - indent, 4))
        rows = []
        for segments in self._console.render_lines(renderable, options, pad=False):
            row = Text.assemble(" " * indent, *((s.text, s.style or "") for s in segments if not s.control))
            row.rstrip()
            rows.append(row)
        return rows

    def fit(self, row: Text) -> Text:
        row.truncate(self.width, overflow="ellipsis")
        return row

    def ansi(self, rows: Iterable[Text]) -> list[str]:
        return [
            "".join(self._paint(plain(part.text), part.style) for part in Text.assemble(row).render(self._console))
            for row in rows
        ]

    def _paint(self, text: str, style: Style | None) -> str:
        if not style or not self.colour:
            return text
        return (style.update_link() if style.link else style).render(text, color_system=ColorSystem.EIGHT_BIT)
