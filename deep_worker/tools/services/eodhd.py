"""EODHD: prices, fundamentals and symbols of the world's exchanges."""

from __future__ import annotations

import asyncio
import json
import re
from typing import Any, Literal
from urllib.parse import quote

from pydantic import Field

from deep_worker.net import Answer
from deep_worker.tools.base import CallContext, Tool, ToolError
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.markets import Prices, Symbol, price_table, rows_of, table
from deep_worker.tools.services.results import clip
from deep_worker.tools.typed import Arguments

_OVERVIEW = "General,Highlights,Valuation"
_BULKY = ("Officers", "Listings", "AddressData", "LogoURL")
_MAX_FUNDAMENTALS = 12_000  # characters
_MATCH = ("Name", "Type", "Country", "Currency", "ISIN", "previousClose")
_SPENT = re.compile("exceeded your daily|only EOD data", re.IGNORECASE)


class Eod(Prices):
    period: Literal["d", "w", "m"] = "d"


class Fundamentals(Symbol):
    filter: str | None = Field(
        None,
        description=f"Sections; {_OVERVIEW} by default. Such as Earnings::History, "
        "Financials::Income_Statement::yearly or ETF_Data.",
    )


class Search(Arguments):
    query: str = Field(min_length=1, max_length=200)
    limit: int = Field(15, ge=1, le=100)
    exchange: str | None = None
    type: Literal["stock", "etf", "fund", "bond", "index", "crypto"] | None = None


def _fault(answer: Answer) -> Fault | None:
    said = answer.data
    if isinstance(said, dict):
        said = said.get("error") or said.get("errors") or (answer.status != 200 and said.get("message")) or None
    elif answer.status == 200 and not (isinstance(said, str) and (said == "Unauthenticated" or _SPENT.search(said))):
        return None  # a filter may pick out one string
    if said is None:
        return None
    if "unauthenticated" in str(said).lower():
        return Fault(str(said), "key")
    return Fault(str(said), "quota" if answer.status == 403 or _SPENT.search(str(said)) else "")


def _search_fault(answer: Answer) -> Fault | None:
    if answer.status == 404:  # EODHD answers 404 when nothing matches
        answer.status, answer.data = 200, []
    return _fault(answer)


def _segment(text: str) -> str:
    if not text.strip(". "):  # a segment of dots would lead to a parent path, however it is encoded
        raise ToolError("Give a symbol or a name.")
    return quote(text.strip(), safe="")


def _pruned(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return {name: _pruned(value) for name, value in data.items() if value not in (None, "", "NA", {}, [])}


def _fundamentals(given: Fundamentals, data: Any) -> str:
    if not given.filter and isinstance(general := data.get("General") if data else None, dict):
        data["General"] = {name: value for name, value in general.items() if name not in _BULKY}
    if (data := _pruned(data)) in (None, "", "NA", {}, []):
        return f"EODHD has no {given.filter or 'fundamentals'} for {given.symbol}."
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    head = f"{given.symbol} {given.filter or _OVERVIEW} from EODHD."
    if len(text) > _MAX_FUNDAMENTALS and isinstance(data, dict):
        head += f" It is cut short; narrow the filter with ::NAME, from: {clip(', '.join(data), 1000)}"
    return f"{head}\n{clip(text, _MAX_FUNDAMENTALS)}"


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    params = {"api_token": key or "", "fmt": "json"}
    api = Api("eodhd", base_url or "https://eodhd.com/api", key, _fault, params=params)
    searching = Api("eodhd", api.base_url, key, _search_fault, params=params)

    async def eod(given: Eod, context: CallContext) -> str:
        dates = given.dates()
        rows = rows_of((await api.get(f"/eod/{_segment(given.symbol)}", {**dates, "period": given.period})).data)
        # For dates that the plan does not cover, a row has a warning, and may lack prices or lie outside the range.
        warnings = dict.fromkeys(f"EODHD warns: {clip(row['warning'], 300)}" for row in rows if row.get("warning"))
        first, last = dates.get("from", ""), dates.get("to", "9999")
        priced = [row for row in rows if row.get("close") is not None]
        kept = [row for row in priced if not row.get("warning") or first <= row["date"] <= last]
        columns = ("date", "open", "high", "low", "close", "adjusted_close", "volume")
        return "\n".join([*warnings, price_table("EODHD", given, kept, columns)])

    async def fundamentals(given: Fundamentals, context: CallContext) -> str:
        answer = await api.get(f"/v1.1/fundamentals/{_segment(given.symbol)}", {"filter": given.filter or _OVERVIEW})
        return await asyncio.to_thread(_fundamentals, given, answer.data)

    async def search(given: Search, context: CallContext) -> str:
        wanted = {"limit": given.limit, "exchange": given.exchange or None, "type": given.type}
        if not (rows := rows_of((await searching.get(f"/search/{_segment(given.query)}", wanted)).data)):
            return "EODHD found no symbols."
        lines = ([f"{row['Code']}.{row['Exchange']}", *map(row.get, _MATCH)] for row in rows)
        more = " There may be more: raise limit." if len(rows) >= given.limit else ""
        return f"Symbols from EODHD: {len(rows)}.{more}\n{table([('Symbol', *_MATCH), *lines])}"

    return [
        capability("eodhd.eod", "Daily, weekly or monthly prices. A symbol is CODE.EXCHANGE, as AAPL.US.", Eod, eod),
        capability("eodhd.fundamentals", "Fundamentals of a company or fund, as AAPL.US.", Fundamentals, fundamentals),
        capability("eodhd.search", "Find symbols by name, ticker or ISIN.", Search, search),
    ]
