"""A strict fake model on loopback, for Anthropic Messages, chat completions and OpenAI's Responses.

Over chat, the model's name picks the server that is imitated: `deepseek…`, `gpt-…`, `gemini…`, `groq-…`,
`mistral…`, `grok…`, `vendor/name` (OpenRouter), or anything else (llama.cpp).
Names that start with `retired` get a 404.
"""

import contextlib
import json
import select
import socket
import threading
from collections import deque
from http.server import ThreadingHTTPServer
from urllib.parse import unquote

from tests.fakes import anthropic_rules, chat_rules, replies, responses_events, responses_rules
from tests.fakes.replies import Fail, Say
from tests.fakes.rules import Overflow, Refusal, count_tokens, need, parse_body, text_of
from tests.fakes.serving import QuietHandler, serve_in_background

__all__ = ["Fail", "FakeModel", "Request", "Say"]

_PROTOCOLS = {"/v1/messages": "anthropic", "/v1/chat/completions": "chat", "/v1/responses": "responses"}
_PROTOCOLS["/openai/v1/responses"] = "responses"  # Azure
_RULES = {"anthropic": anthropic_rules, "chat": chat_rules, "responses": responses_rules}
_EVENTS = {"anthropic": replies.anthropic_events, "chat": replies.chat_events, "responses": responses_events.events}


class Request:
    def __init__(self, protocol, headers, raw, port):
        self.protocol, self.raw, self.port = protocol, raw, port  # the port tells connections apart
        self.headers = {name.lower(): value for name, value in headers.items()}
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        self.key = self.headers.get("x-api-key") or self.headers.get("api-key") or bearer or None
        self.body, self.status, self.error = None, 200, None
        self.number = self.tokens = 0
        self.continues_pause = False  # after `pause_turn`, a request may end on that reply

    def __repr__(self):
        return f"<{self.protocol} request {self.number}: {self.status} {self.error or 'OK'}>"

    @property
    def system(self):
        if self.protocol == "anthropic":
            return text_of(self.body.get("system"))
        if self.protocol == "responses":
            return self.body.get("instructions", "")
        first = self.body["messages"][0]
        return text_of(first["content"]) if first["role"] == "system" else ""

    @property
    def tool_names(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def callable_names(self):
        """The tools that the request carries, and those that `load_tools` names."""
        tools = [tool.get("function", tool) for tool in self.body.get("tools", [])]
        named = [tool["description"].partition(": ")[2] for tool in tools if tool["name"] == "load_tools"]
        return self.tool_names + "".join(named).split(", ")

    @property
    def messages(self):
        """Each is {role: user, assistant or tool; text}. An assistant's has `calls`: [(name, arguments)]."""
        return _RULES[self.protocol].neutral_messages(self.body)

    @property
    def last_text(self):
        key = "input" if self.protocol == "responses" else "messages"
        last = [message for message in self.body[key] if message.get("role") != "system"][-1:]
        return _RULES[self.protocol].neutral_messages({key: last})[-1]["text"]


_USED_ADDRESSES = set()


class FakeModel:
    def __init__(self):
        self.requests = []
        self.refused = []  # the invalid requests; overflows and scripted errors are not among them
        self.respond = lambda request: Say("ok")  # answers when the queue is empty
        self.window = 1_000_000
        self.tell_window = False  # True answers the GET routes that state the window
        self.models = ["fake-model"]  # the names that those routes list
        self.pricing = None  # as OpenRouter lists it, in USD a token
        self.window_route = None  # the one such path that answers; None for all of them
        self.lookups = []  # (path, key) of each request that is not for a reply
        self.card = None  # what Ollama's /api/show answers; with one, /api/generate loads a model into `models`
        self.meta = None  # as llama.cpp lists it
        self.max_body = 32 * 2**20
        self.keys = None  # the keys that are accepted; None takes any
        self.keep = True  # False keeps only the last request's body
        self.stopped = threading.Event()
        self.connections = set()
        self._queue = deque()
        self._paused = False
        self._lock = threading.Lock()

    def start(self):
        # The product remembers facts by address, so no two fakes in one process may have the same port.
        while (server := _Server(("127.0.0.1", 0), _Handler)).server_address in _USED_ADDRESSES:
            server.server_close()
        _USED_ADDRESSES.add(server.server_address)
        self._server = server
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        serve_in_background(self._server)
        return self

    def stop(self):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def queue(self, *answers):
        """Each is a Say, a Fail, plain text, or a function from the request to one of these."""
        self._queue.extend(answers)

    def answer(self, request):
        failure, request.continues_pause = None, self._paused
        try:
            self._check(request)
        except Refusal as refusal:
            failure = Fail(refusal.status, refusal.message, extra=refusal.extra)
            request.status, request.error = refusal.status, refusal.message
            if not isinstance(refusal, Overflow):
                self.refused.append(request)
        with self._lock:
            if self.requests and not self.keep:
                self.requests[-1].body = self.requests[-1].raw = None
            request.number = len(self.requests) + 1
            self.requests.append(request)
            reply = failure or (self._queue.popleft() if self._queue else self.respond)
        if callable(reply):
            reply = reply(request)
        self._paused = isinstance(reply, Say) and reply.stop == "pause_turn"
        if isinstance(reply, Fail):
            request.status, request.error = reply.status, reply.message
        return Say(reply) if isinstance(reply, str) else reply

    def describe(self, path, request):
        """The status and body for a GET."""
        self.lookups.append((path, request.key))
        bodies = {
            "/v1/models": {"object": "list", "data": [self._listing(name) for name in self.models]},
            "/props": {"default_generation_settings": {"n_ctx": self.window}},
            "/api/ps": {
                "models": [
                    {"name": name if ":" in name else f"{name}:latest", "context_length": self.window}
                    for name in self.models
                ]
            },
        }
        name = unquote(path.removeprefix("/v1/models/"))
        anthropic = path.startswith("/v1/models/") and name.startswith("claude")
        if anthropic:
            bodies[path] = {"type": "model", "id": name, "max_input_tokens": self.window}
        if not self.tell_window or path not in bodies or self.window_route not in (None, path):
            return 404, {"error": {"message": "Not found"}}
        if anthropic and not (request.key and "anthropic-version" in request.headers):
            return 400, {"error": {"message": "A key and anthropic-version are required"}}
        if path != "/api/ps" and self.keys is not None and request.key not in self.keys:
            return 401, {"error": {"message": "Incorrect API key provided"}}
        return 200, bodies[path]

    def manage(self, path, request):
        """The status and body for a POST to one of Ollama's own routes."""
        self.lookups.append((path, request.key))
        if self.card is None:
            return 404, {"error": "model not found"}
        if path == "/api/show":
            return 200, self.card
        self.models.append(json.loads(request.raw)["model"])
        return 200, {"response": "", "done": True, "done_reason": "load"}

    def _listing(self, name):
        window = {"context_length" if "/" in name else "max_model_len": self.window}
        window = {"meta": self.meta} if self.meta else window
        return {"id": name, "object": "model", **window, **({"pricing": self.pricing} if self.pricing else {})}

    def _check(self, request):
        need(request.protocol, "Not found", 404)
        request.body = parse_body(request.raw)
        known = request.key in self.keys if self.keys is not None else request.key or request.protocol == "chat"
        need(known, f"Incorrect API key provided: {request.key}", 401)
        if len(request.raw) > self.max_body:
            raise Overflow("Request exceeds the maximum allowed number of bytes.", 413)
        need(request.headers.get("content-type", "").startswith("application/json"), "Expected JSON", 415)
        rules = _RULES[request.protocol]
        try:
            request.tokens = count_tokens(request.raw, rules.check(request))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Refusal(f"A field has the wrong shape: {error!r}") from None
        need(request.body.get("stream") is True, "This fake only streams")
        rules.check_size(request, self.window)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.model = self.server.model
        self.model.connections.add(self.connection)
        super().handle()
        self.model.connections.discard(self.connection)

    def do_GET(self):
        request = Request(None, self.headers, b"", self.client_address[1])
        self._json(*self.model.describe(self.path.partition("?")[0], request))

    def _json(self, status, answer):
        body = json.dumps(answer).encode()
        self._head(status, "application/json", {"content-length": len(body)})
        self.wfile.write(body)

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionResetError
        request = Request(_PROTOCOLS.get(self.path.partition("?")[0]), self.headers, raw, self.client_address[1])
        if self.path in ("/api/show", "/api/generate"):
            self._json(*self.model.manage(self.path, request))
            return
        reply = self.model.answer(request)
        if isinstance(reply, Say):
            self._stream(reply, request)
            return
        body = reply.raw or json.dumps(reply.body(request.protocol)).encode()
        self._head(reply.status, "application/json", {"content-length": len(body), **(reply.headers or {})})
        self.wfile.write(body)

    def _head(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"content-type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, say, request):
        events = list(_EVENTS[request.protocol](say, request))
        self._head(200, "text/event-stream", {"transfer-encoding": "chunked"})
        pending = []
        for event in events:
            if isinstance(event, str):
                pending.append(event)
                if say.delay or len(pending) >= 64:
                    self._send(pending)
                    self.model.stopped.wait(say.delay)
                continue
            if event is replies.HALFWAY and (say.hold or say.pings):
                self._send(pending)
                self._stall(say, request.protocol)
            if event is replies.HALFWAY and say.error:
                pending.append(replies.stream_error(request.protocol, say.error))
                break
            if say.cut and event is (replies.IN_CALL if say.calls else replies.HALFWAY):
                self._send(pending)
                raise ConnectionAbortedError
        self._send(pending, end=b"0\r\n\r\n")

    def _stall(self, say, protocol):
        release = say.hold or threading.Event()
        while not release.wait(0.02):
            hung_up = select.poll()
            hung_up.register(self.connection, select.POLLIN)
            if self.model.stopped.is_set() or hung_up.poll(0):
                raise ConnectionAbortedError
            if say.pings:
                self._send([replies.keep_alive(protocol)])

    def _send(self, events, end=b""):
        chunks = [event.encode() for event in events]
        events.clear()
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + end)
