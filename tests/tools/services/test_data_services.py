"""OpenAlex, FMP and EODHD against their fakes."""

import random
from types import SimpleNamespace
from urllib.parse import quote, unquote

import pytest

from deep_worker.config.services import SERVICES
from deep_worker.config.settings import Settings
from deep_worker.net import close_clients
from deep_worker.tools.base import ToolError
from deep_worker.tools.services import eodhd, fmp, openalex
from tests.fakes.data_services import KEY, DataServices

MODULES = {"openalex": openalex, "fmp": fmp, "eodhd": eodhd}
NOW = {"retry-after": "0"}


class Services(DataServices):
    key = KEY

    async def call(self, name, **arguments):
        service = name.partition(".")[0]
        tools = {tool.name: tool for tool in MODULES[service].tools(self.key, f"{self.url}/{service}")}
        assert tuple(tools) == SERVICES[service].capabilities
        return (await tools[name].run(tools[name].parse(arguments), SimpleNamespace(settings=Settings()))).text

    async def error(self, name, **arguments):
        with pytest.raises(ToolError) as raised:
            await self.call(name, **arguments)
        return str(raised.value)


@pytest.fixture
async def fake():
    with Services() as services:
        yield services
        await close_clients()


async def test_openalex(fake):
    wanted = {"filter": "publication_year:>2000", "sort": "cited_by_count:desc", "per_page": 1}
    assert await fake.call("openalex.works", query="graphene?", **wanted) == (
        "Works 1-1 of 2. For more, pass page=2.\n\n1. Graphene & 100% of C_60\n"
        "citations: 900; id: https://openalex.org/W2\nAuthor 0, Author 1, Author 2, Author 3, Author 4 et al.\n"
        "published: 2004-10-22; venue: A Journal; doi: https://doi.org/10.1/g_2\nThin films beat thick films"
    )
    assert fake.requests[0][1].items() >= (wanted | {"search": "graphene", "per_page": "1", "page": "1"}).items()
    assert fake.authorization == f"Bearer {KEY}"
    fake.key = None
    last = await fake.call("openalex.works", page=2, **wanted)
    assert last.startswith("Works 2-2 of 2.\n\n2. Graphene, briefly") and "RETRACTED" in last
    assert fake.authorization is None
    assert "past the end" in await fake.call("openalex.works", page=3, **wanted)
    assert "A1\nworks: 2; h index: 2; at: Lab 1" in await fake.call("openalex.authors", search="author")
    assert "country: GB; ror: https://ror.org/01" in await fake.call("openalex.institutions", query="lab")
    for kind in ("works", "authors", "institutions"):
        assert await fake.call(f"openalex.{kind}", query="nothing") == f"No {kind} found."
    assert "first 10,000" in await fake.error("openalex.works", query="x", page=1001)
    assert "Give a query" in await fake.error("openalex.works", query=" ? ")


async def test_fmp(fake):
    quoted = await fake.call("fmp.quote", symbol=" acme ")
    assert quoted.endswith("price: 12.5\nchange: 0\ntime: 2025-03-07 12:00 UTC")
    assert fake.requests == [("quote", {"apikey": KEY, "symbol": "ACME"})]
    assert await fake.call("fmp.profile", symbol="ACME") == "Profile from FMP\nsymbol: ACME\nsector: Industrials"
    income = await fake.call("fmp.financialStatements", symbol="ACME")
    assert income.endswith("out.\ndate,2025-09-30,2024-09-30\nreportedCurrency,USD,USD\nrevenue,900,800")
    balance = await fake.call("fmp.financialStatements", symbol="ACME", type="Balance", period="quarterly", limit=1)
    assert balance.endswith("totalAssets,70") and "Raise limit" in balance
    assert fake.requests[-1][1] == {"apikey": KEY, "symbol": "ACME", "period": "quarter", "limit": "1"}
    assert "freeCashFlow,-5" in await fake.call("fmp.financialStatements", symbol="ACME", statement_type="cash-flow")
    assert "Do not retry" in await fake.error("fmp.financialStatements", symbol="ACME", limit=6)
    assert await fake.call("fmp.historicalPrices", symbol="ACME", from_date="2025-03-04", limit=1) == (
        "ACME prices from FMP: 1 of 4 rows, newest first. For older ones, pass to_date=2025-03-06.\n"
        "date,open,high,low,close,volume\n2025-03-07,1,9,1,7,100"
    )
    backwards = {"from_date": "2025-03-04", "to_date": "2025-03-03"}
    assert "is after" in await fake.error("fmp.historicalPrices", symbol="ACME", **backwards)
    for name in SERVICES["fmp"].capabilities:
        assert (await fake.call(name, symbol="NONE")).startswith("FMP has no ")


async def test_eodhd(fake):
    text = await fake.call("eodhd.eod", symbol="acme.us", to_date="2025-03-04", period="w")
    assert text.endswith("adjusted_close,volume\n2025-03-04,1,9,1,4,2.0,100\n2025-03-03,1,9,1,3,1.5,100")
    assert fake.requests == [("eod/ACME.US", {"api_token": KEY, "fmt": "json", "to": "2025-03-04", "period": "w"})]
    assert "has no prices" in await fake.call("eodhd.eod", symbol="ACME.US", to_date="2001-01-01")
    fake.queue.append((200, [{"warning": "One year only"}, {"date": "2025-03-03", "close": 3, "warning": "Limited"}]))
    warned = await fake.call("eodhd.eod", symbol="ACME.US", to_date="2001-01-01")
    assert warned.startswith("EODHD warns: One year only\nEODHD warns: Limited\nEODHD has no prices")
    assert "(404): Ticker Not Found" in await fake.error("eodhd.eod", symbol="NONE.US")

    overview = '{"General":{"Name":"Acme"},"Highlights":{"PERatio":21.5},"Valuation":{"ForwardPE":0}}'
    assert (await fake.call("eodhd.fundamentals", symbol="ACME.US")).endswith(overview)
    assert (await fake.call("eodhd.fundamentals", symbol="ACME.US", filter="General::Name")).endswith('"Acme"')
    assert "has no ETF_Data" in await fake.call("eodhd.fundamentals", symbol="ACME.US", filter="ETF_Data")
    long = await fake.call("eodhd.fundamentals", symbol="ACME.US", filter="Financials")
    assert "from: Part0, Part1, Part2, Part3" in long and len(long) < 13_000

    assert '\nACME.US,"Acme, Inc",Common Stock' in await fake.call("eodhd.search", query="acme", type="stock")
    assert fake.requests[-1] == ("search/acme", {"api_token": KEY, "fmt": "json", "limit": "15", "type": "stock"})
    fake.queue.append((200, []))
    for _ in ("an empty list", "a 404"):
        assert await fake.call("eodhd.search", query="nothing") == "EODHD found no symbols."


FAULTS = {
    "openalex": [
        ((400, {"error": "Invalid query", "message": "yr is not a field"}), "Invalid query: yr is not a field"),
        ((429, {"error": "Rate limit exceeded"}, {"x-ratelimit-remaining": "0", **NOW}), "Do not retry"),
        ((429, {"error": "Plan upgrade required"}), "Do not retry"),
        ((429, {"error": "Rate limit exceeded"}, {"retry-after": "60"}), "Try again in 60 s"),
        ((200, {"error": "Search is paused"}), "Search is paused"),
        ((200, "<html>"), "unknown form"),
    ],
    "fmp": [
        ((429, {"Error Message": "Limit Reach . Please upgrade your plan"}), "Do not retry"),
        ((200, {"Error Message": "Limit Reach . Please upgrade your plan"}), "Do not retry"),
        ((200, {"Error Message": "Invalid API KEY."}), "FMP_API_KEY"),
        ((402, "Premium Query Parameter: symbol"), "Do not retry"),
        ((403, "Blocked: $URL"), "apikey="),
        ((200, {}), "unknown form"),
    ],
    "eodhd": [
        ((402, "You exceeded your daily API requests limit."), "Do not retry"),
        ((200, "You exceeded your daily API requests limit."), "Do not retry"),
        ((403, "Only EOD data allowed for free users."), "Do not retry"),
        ((403, "Unauthenticated"), "EODHD_API_KEY"),
        ((422, {"errors": {"to": ["Not a date"]}}), "Not a date"),
        ((400, "Bad request: $URL"), "api_token="),
    ],
}


@pytest.mark.parametrize("service", MODULES)
async def test_every_capability_reports_its_services_errors_once_and_without_the_key(fake, service):
    for name in SERVICES[service].capabilities:
        arguments = {"query" if service == "openalex" or "search" in name else "symbol": "acme"}
        for answer, expected in FAULTS[service]:
            fake.queue.append(answer)
            fake.requests.clear()
            said = await fake.error(name, **arguments)
            assert expected in said and len(fake.requests) == 1
            assert KEY not in said and quote(KEY, safe="") not in said
        fake.key = "a-wrong-key"
        assert f"{service.upper()}_API_KEY" in await fake.error(name, **arguments)
        fake.key = KEY


async def test_model_text_stays_text_in_paths_and_queries(fake):
    rng = random.Random(7)
    for _ in range(25):
        text = "X" + "".join(rng.choices([*"/?#&=%+;\\É中", "../", "%2F", "\r\n", " ", "&FMT=CSV"], k=6)) + "X"
        await fake.call("eodhd.search", query=text)
        path, query = fake.requests[-1]
        assert [*map(unquote, path.split("/"))] == ["search", text] and set(query) == {"api_token", "fmt", "limit"}
        await fake.call("fmp.quote", symbol=text)
        assert fake.requests[-1] == ("quote", {"apikey": KEY, "symbol": text})
    assert "Give a symbol" in await fake.error("eodhd.eod", symbol="..")
