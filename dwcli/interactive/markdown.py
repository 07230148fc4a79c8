"""Markdown is rendered as it arrives. Finished rows are returned once, and only a short tail is drawn again."""

from __future__ import annotations

import re
import textwrap

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Heading, Markdown, TableElement
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from deep_worker.cli.output import plain
from dwcli.interactive.paint import Painter

TAIL_CHARS = 1200  # of an unfinished line, and of the lines before it in a block
_TABLE_CHARS = 6000  # a table gets more, since each part of it has its own column widths
_CONTEXT_CHARS = 2000  # of earlier code, which tells the lexer whether a line is inside a string
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})\s*([\w+#-]*)")
_LIST_MARK = re.compile(r" *(?:[-+*]|\d{1,9}[.)]) +")
_TABLE_RULE = re.compile(r"[ :-]*\|[ |:-]*-[ |:-]*")
# HTML is off, or `List<String>` would vanish. Link references are off, because each block is parsed by itself.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable(["image", "reference"])


class _Heading(Heading):
    LEVEL_ALIGN = dict.fromkeys(Heading.LEVEL_ALIGN, "left")


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # rich would cut a long path or name short
            yield table


class _Prose(Markdown):
    elements = Markdown.elements | {"heading_open": _Heading, "table_open": _Table}

    def __init__(self, source: str) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)  # a link shows its address
        self.parsed = _PARSER.parse(source)
        for token in self.parsed:
            for child in token.children or []:
                if child.type == "softbreak":  # models mean their line breaks
                    child.type = "hardbreak"


class MarkdownStream:
    def __init__(self, painter: Painter) -> None:
        self._painter = painter
        self._line = ""  # unfinished
        self._block: list[str] = []  # whole lines that are not yet handed over
        self._fence = self._language = self._context = ""
        self._margin = 0  # where the text of the open list item starts
        self._gap = True  # a blank row is due before the next one
        self._done: list[Text] = []
        self._tail: tuple[int, list[Text]] | None = None

    def feed(self, text: str) -> list[Text]:
        """Take more text, and return the rows that it finishes."""
        text = plain(text).replace("\t", "    ")
        for start in range(0, len(text), TAIL_CHARS):
            *lines, self._line = (self._line + text[start : start + TAIL_CHARS]).split("\n")
            for line in lines:
                self._take(line)
            if self._fence:
                self._commit()
            while len(self._line) > TAIL_CHARS:
                self._cut_line()
        self._tail = None
        done, self._done = self._done, []
        return done

    def finish(self) -> list[Text]:
        done = self.feed("\n") if self._line else []
        self._commit()
        return done + self.feed("")

    def tail(self) -> list[Text]:
        """Return the unfinished rows, as they look so far."""
        if not self._tail or self._tail[0] != self._painter.width:
            lines = self._block + [self._line] * bool(self._line.strip(" `~"))
            rows = self._render(lines)
            if self._fence:
                rows = [part for row in rows for part in self._painter.rows(row)]
            self._tail = self._painter.width, [Text()] * (self._gap and bool(rows)) + rows
        return self._tail[1]

    def _take(self, line: str) -> None:
        if self._fence:
            if line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
                self._end_block()
                self._fence = ""
            else:
                self._block.append(line)
        elif opening := _FENCE.match(line):
            self._end_block()
            self._fence, self._language, self._context = opening[1], opening[2], ""
        elif not line.strip():
            self._end_block()
        elif not self._block and line.startswith(" " * (self._margin + 4)):  # indented code
            self._hand_over([Text(line)])
        else:
            if mark := _LIST_MARK.match(line):
                self._margin = mark.end()
            elif not self._block:
                self._margin = min(self._margin, len(line) - len(line.lstrip(" ")))
            table = len(self._block) > 1 and _TABLE_RULE.fullmatch(self._block[1][:500])
            if sum(map(len, self._block)) > (_TABLE_CHARS if table else TAIL_CHARS):
                head = self._block[:2] if table else []
                self._commit()
                self._block = head
            self._block.append(line)

    def _end_block(self) -> None:
        self._commit()
        self._gap = True

    def _commit(self) -> None:
        self._hand_over(self._render(self._block))
        if self._fence and self._block:
            self._context += "\n".join(self._block) + "\n"
            if len(self._context) > _CONTEXT_CHARS:  # cut at a blank line, which is least likely to be inside a string
                self._context = self._context[-_CONTEXT_CHARS // 2 :].partition("\n\n")[2]
        self._block = []

    def _cut_line(self) -> None:
        """Hand over the start of an endless line, if possible where a row ends anyway."""
        self._commit()
        end = self._line.rfind(" ", TAIL_CHARS // 2, TAIL_CHARS) + 1 or TAIL_CHARS
        head, self._line = self._line[:end], self._line[end:]
        rows = self._render([head])
        last = rows[-1].plain.strip() if len(rows) > 1 else ""
        if last and len(last) < end // 2 and head.rstrip().endswith(last):
            self._line = head[head.rindex(last) :] + self._line
            rows.pop()
        self._hand_over(rows)

    def _hand_over(self, rows: list[Text]) -> None:
        if rows:
            self._done += [Text()] * self._gap + rows
            self._gap = False

    def _render(self, lines: list[str]) -> list[Text]:
        if not lines:
            return []
        source = "\n".join(lines)
        if self._fence:  # not wrapped or indented here, so that a copy of it runs
            code = self._context + source + "\n"
            coloured = Syntax("", self._language or "text", theme="ansi_dark").highlight(code)
            first = self._context.count("\n")
            return list(coloured.split("\n", allow_blank=True))[first : first + len(lines)]
        flush = textwrap.dedent(source)  # the later paragraphs of a list item
        indent = min(len(lines[0]) - len(flush.partition("\n")[0]), 12)
        rows = self._painter.rows(_Prose(flush), indent)
        filled = [number for number, row in enumerate(rows) if row.plain]
        return rows[filled[0] : filled[-1] + 1] if filled else []
