"""OpenAlex, FMP and EODHD on loopback. They refuse unknown paths and parameters, as well as wrong keys."""

import json
import re
from collections import deque
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.fakes.serving import QuietHandler, serve_in_background

KEY = "made-up/data+key-0123"
DAYS = [f"2025-03-{day:02}" for day in range(3, 8)]
ENTITIES = {
    "works": [
        {
            "id": "https://openalex.org/W1", "display_name": "Graphene, briefly", "cited_by_count": 3, "doi": None,
            "publication_date": None, "authorships": [{"author": None}], "primary_location": None, "open_access": None,
            "is_retracted": True, "abstract_inverted_index": None,
        },
        {
            "id": "https://openalex.org/W2", "display_name": "Graphene & 100% of C_60", "cited_by_count": 900,
            "doi": "https://doi.org/10.1/g_2", "publication_date": "2004-10-22", "is_retracted": False,
            "authorships": [{"author": {"display_name": f"Author {n}"}} for n in range(7)],
            "primary_location": {"source": {"display_name": "A Journal"}}, "open_access": {"oa_url": None},
            "abstract_inverted_index": {"films": [1, 4], "Thin": [0], "beat": [2], "thick": [3]},
        },
    ],
    "authors": [
        {
            "id": "https://openalex.org/A1", "display_name": "Author 1", "cited_by_count": 903, "orcid": None,
            "works_count": 2, "summary_stats": {"h_index": 2}, "last_known_institutions": [{"display_name": "Lab 1"}],
        }
    ],
    "institutions": [
        {
            "id": "https://openalex.org/I1", "display_name": "Lab 1", "cited_by_count": 0, "works_count": 2,
            "ror": "https://ror.org/01", "country_code": "GB", "type": "education", "homepage_url": None,
        }
    ],
}  # fmt: skip
PERIODS = [{"date": f"{year}-09-30", "symbol": "ACME", "reportedCurrency": "USD", "other": 0} for year in (2025, 2024)]
FMP = {
    "quote": ("", [{"symbol": "ACME", "name": "Acme", "price": 12.5, "change": 0, "timestamp": 1741348800}]),
    "profile": ("", [{"symbol": "ACME", "sector": "Industrials", "image": "logo.png", "ceo": None}]),
    "income-statement": ("period limit", [row | {"revenue": 900 - 100 * n} for n, row in enumerate(PERIODS)]),
    "balance-sheet-statement": ("period limit", [row | {"totalAssets": 70} for row in PERIODS]),
    "cash-flow-statement": ("period limit", [row | {"freeCashFlow": -5} for row in PERIODS]),
    "historical-price-eod/full": ("from to", None),
}
FUNDAMENTALS = {
    "General": {"Name": "Acme", "Officers": {"0": {"Title": "CEO"}}, "CUSIP": None},
    "Highlights": {"PERatio": 21.5},
    "Valuation": {"ForwardPE": 0},
    "Financials": {f"Part{n}": {"text": "x" * 5000} for n in range(4)},
}


def prices(query):
    days = [day for day in DAYS if query.get("from", "") <= day <= query.get("to", "9")]
    return [{"date": day, "open": 1, "high": 9, "low": 1, "close": int(day[-1]), "volume": 100} for day in days]


def takes(query, names):
    return set(query) <= set(names.split()) and all(
        re.fullmatch(r"\d{4}-\d\d-\d\d", query[name]) for name in ("from", "to") if name in query
    )


def openalex(path, query, headers):
    if headers.get("authorization") not in (None, f"Bearer {KEY}"):
        return 401, {"error": "Invalid or missing API key", "message": "API key not found"}
    rows, fields = ENTITIES[path], query["select"].split(",")
    size, page, search = int(query.get("per_page", 25)), int(query.get("page", 1)), query.get("search", "")
    known = takes(query, "search filter sort select per_page page") and set(fields) <= set(rows[0])
    if not known or size > 100 or size * page > 10_000 or re.search(r"[*?]", search):
        return 400, {"error": "Invalid query parameters error.", "message": "Not a valid request."}
    rows = [row for row in rows if search.lower() in row["display_name"].lower()]
    if sort := query.get("sort"):
        rows.sort(key=lambda row: row[sort.partition(":")[0]], reverse=sort.endswith(":desc"))
    results = [{name: row[name] for name in fields} for row in rows[(page - 1) * size : page * size]]
    return 200, {"meta": {"count": len(rows)}, "results": results}


def fmp(path, query, headers):
    if query.pop("apikey", None) != KEY:
        return 401, {"Error Message": "Invalid API KEY. Feel free to create a Free API Key."}
    names, rows = FMP[path]
    if not takes(query, f"symbol {names}") or query.get("period", "annual") not in ("annual", "quarter"):
        return 400, {"Error Message": "Invalid query parameter."}
    if int(query.get("limit", 5)) > 5:
        return 402, "Premium Query Parameter: 'limit' must be between 0 and 5 under your current subscription."
    return 200, (rows or prices(query)[::-1])[: int(query.get("limit", 5000))] if query["symbol"] == "ACME" else []


def eodhd(path, query, headers):
    if query.pop("api_token", None) != KEY:
        return 401, "Unauthenticated"
    route, _, name = path.rpartition("/")
    names = {"eod": "from to period order", "v1.1/fundamentals": "filter", "search": "limit exchange type"}[route]
    if query.pop("fmt", None) != "json" or not takes(query, names):
        return 422, {"errors": {"query": ["Not a valid request."]}}
    if route == "search":
        match = {"Code": "ACME", "Exchange": "US", "Name": "Acme, Inc", "Type": "Common Stock", "ISIN": None}
        return (200, [match]) if unquote(name).lower() == "acme" else (404, "Not found")
    if name != "ACME.US":
        return 404, "Ticker Not Found."
    if route == "eod":
        return 200, [row | {"adjusted_close": row["close"] / 2} for row in prices(query)]
    found = {}
    for wanted in query["filter"].split(","):
        section, _, field = wanted.partition("::")
        found[wanted] = FUNDAMENTALS.get(section, {}).get(field, "NA") if field else FUNDAMENTALS.get(section, "NA")
    return 200, found if len(found) > 1 else found[query["filter"]]


SERVICES = {"openalex": openalex, "fmp": fmp, "eodhd": eodhd}


class _Handler(QuietHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        _, service, path = url.path.split("/", 2)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.server.requests.append((path, dict(query)))
        self.server.authorization = self.headers.get("authorization")
        scripted = self.server.queue and self.server.queue.popleft()
        status, body, *headers = scripted or SERVICES[service](path, query, self.headers)
        raw = (body.replace("$URL", self.path) if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"content-length": len(raw), **(headers[0] if headers else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw)


class DataServices(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests = []  # (path as sent, query)
        self.queue = deque()  # (status, body[, headers]) to answer first; $URL in a text body echoes the request
        serve_in_background(self)

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()
