"""What the two market-data services share: symbols, date ranges and tables of prices."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from deep_worker.tools.base import ToolError
from deep_worker.tools.typed import Arguments


class Symbol(Arguments):
    symbol: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, min_length=1, max_length=50)]


class Prices(Symbol):
    from_date: date | None = None
    to_date: date | None = None
    limit: int = Field(60, ge=1, le=500, description="Rows, from the newest.")

    def dates(self) -> dict[str, str]:
        if self.from_date and self.to_date and self.from_date > self.to_date:
            raise ToolError("from_date is after to_date.")
        return {name: day.isoformat() for name, day in (("from", self.from_date), ("to", self.to_date)) if day}


def rows_of(data: Any) -> list[dict[str, Any]]:
    if not isinstance(data, list):
        raise TypeError("a list was expected")
    return data


def table(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().rstrip("\n")


def price_table(source: str, given: Prices, rows: list[dict[str, Any]], columns: Sequence[str]) -> str:
    if not rows:
        return f"{source} has no prices for {given.symbol} in that range."
    newest = sorted(rows, key=lambda row: row["date"], reverse=True)
    shown = newest[: given.limit]
    count = f"{len(shown)} of {len(rows):,} row{'s' * (len(rows) != 1)}"
    head = f"{given.symbol} prices from {source}: {count}, newest first."
    if len(shown) < len(rows):
        head += f" For older ones, pass to_date={newest[len(shown)]['date']}."
    return f"{head}\n{table([columns, *([row.get(column) for column in columns] for row in shown)])}"
