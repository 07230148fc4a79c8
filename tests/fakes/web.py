"""Exa, Tavily, Firecrawl, OpenRouter, Anthropic's search and a web site, on one loopback port.

A service is under `/<its name>`. It checks the key and the fields as its documents say, then gives the queued reply.
"""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer

from tests.fakes.serving import QuietHandler, serve_in_background

SERVICES = ("exa", "tavily", "firecrawl", "openrouter", "anthropic")
_EXA = {
    "numResults": range(1, 101), "includeDomains": list, "excludeDomains": list, "startPublishedDate": str,
    "endPublishedDate": str, "contents": dict,
    "category": ("company", "news", "publication", "people", "personal site", "financial report"),
}  # fmt: skip
_ROUTES = {  # required fields, optional fields: each a type, or the values allowed
    "POST /exa/search": ({"query": str}, _EXA | {"type": ("auto", "lite", "deep", "fast")}),
    "POST /exa/findSimilar": ({"url": str}, _EXA | {"excludeSourceDomain": bool}),
    "POST /exa/contents": ({"urls": list}, {"text": bool | dict, "highlights": bool, "maxAgeHours": int}),
    "POST /exa/answer": ({"query": str}, {"text": bool}),
    "POST /tavily/search": ({"query": str}, {
        "max_results": range(21), "search_depth": ("basic", "advanced", "fast", "ultra-fast"),
        "topic": ("general", "news", "finance"), "time_range": ("day", "week", "month", "year"),
        "include_domains": list, "exclude_domains": list, "include_answer": bool,
    }),
    "POST /tavily/extract": ({"urls": list}, {"extract_depth": ("basic", "advanced"), "timeout": range(1, 61)}),
    "POST /firecrawl/v2/scrape": ({"url": str}, {"formats": list, "onlyMainContent": bool, "maxAge": int}),
    "POST /firecrawl/v2/search": ({"query": str}, {"limit": range(1, 101), "tbs": str, "country": str}),
    "POST /firecrawl/v2/map": ({"url": str}, {"search": str, "limit": range(1, 100_001)}),
    "POST /openrouter/chat/completions": (
        {"model": str, "messages": list}, {"temperature": int | float, "max_completion_tokens": int}
    ),
    "GET /openrouter/models": ({}, {}),
    "POST /anthropic/v1/messages": (
        {"model": str, "max_tokens": int, "messages": list}, {"system": str, "tools": list}
    ),
}  # fmt: skip


def key_of(service):
    return f"made-up-{service}-key"


@dataclass
class Reply:
    body: object = b""  # bytes, or JSON data
    status: int = 200
    headers: dict = field(default_factory=dict)
    stall: bool = False  # send the head, and never the body
    drop: bool = False  # hang up without a word


def failure(service, status, message, **headers):
    """An error in the service's own shape."""
    body = {
        "exa": {"requestId": "r1", "error": message, "tag": "SOME_TAG"},
        "tavily": {"detail": {"error": message}},
        "firecrawl": {"success": False, "error": message},
        "openrouter": {"error": {"code": status, "message": message}},
        "anthropic": {"type": "error", "error": {"type": "api_error", "message": message}},
    }[service]
    return Reply(body, status, {"retry-after": "0"} | {k.replace("_", "-"): v for k, v in headers.items()})


@dataclass
class Seen:
    path: str
    headers: dict
    body: object


class FakeWeb:
    def __init__(self):
        self.seen, self.refused, self.pages = [], [], {}
        self.replies = deque()
        self.stopped = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.web = self
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        serve_in_background(self._server)

    def stop(self):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def env(self, *keyed):
        """Every service's address, and the keys of those named."""
        addresses = {f"{service.upper()}_BASE_URL": f"{self.url}/{service}" for service in SERVICES}
        return addresses | {f"{service.upper()}_API_KEY": key_of(service) for service in keyed}

    def queue(self, *replies):
        self.replies.extend(reply if isinstance(reply, Reply) else Reply(reply) for reply in replies)

    def page(self, path, body=b"", kind="text/html", status=200, stall=False, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"content-type": kind}
        self.pages[path] = Reply(body.encode() if isinstance(body, str) else body, status, headers, stall)
        return self.url + path

    def answer(self, method, seen):
        self.seen.append(seen)
        service = seen.path.split("/")[1]
        if service not in SERVICES:
            return self.pages.get(seen.path, Reply(status=404))
        bare = service == "exa" or (service == "anthropic" and "x-api-key" in seen.headers)
        key = seen.headers.get("x-api-key" if bare else "authorization")
        if key != ("" if bare else "Bearer ") + key_of(service):
            return failure(service, 401, f"Invalid API key: {key}")
        if problem := _problem(f"{method} {seen.path}", seen) or (not self.replies and "No reply is queued"):
            self.refused.append((seen, problem))
            return failure(service, 400, problem)
        return self.replies.popleft()


def _problem(route, seen):
    if route not in _ROUTES:
        return "No such route"
    if seen.body is not None and seen.headers.get("content-type") != "application/json":
        return "Expected JSON"
    if "anthropic" in route and "anthropic-version" not in seen.headers:
        return "anthropic-version is required"
    (required, optional), body = _ROUTES[route], seen.body or {}
    if missing := required.keys() - body.keys():
        return f"Missing: {missing}"
    for name, value in body.items():
        rule = (required | optional).get(name, ())
        if not (value in rule if isinstance(rule, tuple | range) else isinstance(value, rule)):
            return f"Unknown key or bad value: {name}"
    return None


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.web.answer(self.command, Seen(self.path, headers, json.loads(raw) if raw else None))
        if reply.drop:
            raise ConnectionAbortedError
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in ({"content-type": "application/json", "content-length": len(body)} | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if reply.stall:
            self.server.web.stopped.wait()
        self.wfile.write(body)

    do_POST = do_GET
