"""Financial Modeling Prep, through its `stable` API."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AliasChoices, Field, field_validator

from deep_worker.net import Answer
from deep_worker.tools.base import CallContext, Tool
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.markets import Prices, Symbol, price_table, rows_of, table
from deep_worker.tools.services.results import clip

_QUOTE = (
    *("symbol", "name", "exchange", "price", "change", "changePercentage", "open", "previousClose", "dayLow"),
    *("dayHigh", "yearLow", "yearHigh", "volume", "marketCap", "time"),
)
_PROFILE = (
    *("symbol", "companyName", "exchange", "sector", "industry", "country", "currency", "marketCap", "beta", "ceo"),
    *("fullTimeEmployees", "ipoDate", "website", "description"),
)
_STATEMENTS = {
    "income": "income-statement",
    "balance_sheet": "balance-sheet-statement",
    "cash_flow": "cash-flow-statement",
}


class Statements(Symbol):
    type: Literal["income", "balance_sheet", "cash_flow"] = Field(
        "income", validation_alias=AliasChoices("type", "statement_type")
    )
    period: Literal["annual", "quarter"] = "annual"
    limit: int = Field(5, ge=1, le=40)  # the free plan refuses more than 5

    @field_validator("type", "period", mode="before")
    @classmethod
    def _any_spelling(cls, given: Any) -> Any:
        starts = {"income": "income", "balance": "balance_sheet", "cash": "cash_flow"}
        starts |= {"annual": "annual", "quarter": "quarter"}
        return next((name for start, name in starts.items() if str(given).lower().startswith(start)), given)


def _fault(answer: Answer) -> Fault | None:
    said = answer.data.get("Error Message") if isinstance(answer.data, dict) else answer.data
    if not isinstance(said, str):
        return None
    if re.search("limit reach|premium|restricted endpoint", said, re.IGNORECASE):
        return Fault(said, "quota")
    return Fault(said, "key" if "invalid api key" in said.lower() else "")


def _nothing(what: str, given: Symbol) -> str:
    return f"FMP has no {what} for {given.symbol}. Check the symbol."


def _facts(what: str, row: dict[str, Any], names: tuple[str, ...]) -> str:
    lines = [f"{name}: {clip(str(row[name]), 2000)}" for name in names if row.get(name) not in (None, "")]
    return "\n".join([f"{what} from FMP", *lines])


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    api = Api("fmp", base_url or "https://financialmodelingprep.com/stable", key, _fault, params={"apikey": key or ""})

    async def fetch(path: str, given: Symbol, **params: Any) -> list[dict[str, Any]]:
        return rows_of((await api.get(f"/{path}", {"symbol": given.symbol, **params})).data)

    async def quote(given: Symbol, context: CallContext) -> str:
        if not (rows := await fetch("quote", given)):
            return _nothing("quote", given)
        stamp = rows[0].get("timestamp")
        time = stamp and f"{datetime.fromtimestamp(stamp, UTC):%Y-%m-%d %H:%M} UTC"
        return _facts("Quote", rows[0] | {"time": time}, _QUOTE)

    async def profile(given: Symbol, context: CallContext) -> str:
        rows = await fetch("profile", given)
        return _facts("Profile", rows[0], _PROFILE) if rows else _nothing("profile", given)

    async def statements(given: Statements, context: CallContext) -> str:
        rows = (await fetch(_STATEMENTS[given.type], given, period=given.period, limit=given.limit))[: given.limit]
        if not rows:
            return _nothing("statements", given)
        names = dict.fromkeys(name for row in rows for name in row if name not in ("symbol", "cik", "acceptedDate"))
        lines = ([name, *(row.get(name) for row in rows)] for name in names if any(row.get(name) for row in rows))
        more = " Raise limit for older periods." if len(rows) == given.limit else ""
        head = f"{given.symbol} {given.type} from FMP, a column for each period. Lines of all zeros are left out."
        return f"{head}{more}\n{table(lines)}"

    async def prices(given: Prices, context: CallContext) -> str:
        rows = await fetch("historical-price-eod/full", given, **given.dates())
        return price_table("FMP", given, rows, ("date", "open", "high", "low", "close", "volume"))

    return [
        capability("fmp.quote", "The latest price of a stock, such as AAPL.", Symbol, quote),
        capability("fmp.profile", "A listed company's business, sector and size.", Symbol, profile),
        capability("fmp.financialStatements", "A company's financial statements.", Statements, statements),
        capability("fmp.historicalPrices", "Daily prices of a stock, not adjusted for dividends.", Prices, prices),
    ]
