"""A scripted Anthropic server on loopback, in a process of its own.

Each conversation has its own base URL, so a reply needs no parsing of the request. Whatever is checked is checked
between a request's arrival and its reply, which no figure counts.
"""

import json
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.managers import BaseManager

from benchmarks.corpus import file_name

WORD = "token "
_PART = "Do part"
_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_ABSENT = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


@dataclass
class Plan:
    """Every turn is `steps` replies that each read the next file, then one that ends it."""

    steps: int
    files: int = 1
    deltas: int = 1  # of text, in the first reply
    pace: float = 0  # seconds between them
    latency: float = 0
    hold: tuple[int, ...] = ()  # requests, from 0, that are answered only on `release`
    compare: bool = False  # each request with the one before


@dataclass
class Script:
    """Every turn is the same: one reply for each list of calls, then one that ends it.

    With `helpers`, the turn only starts that many sub-agents, and each of those follows the script.
    """

    replies: list[list[tuple[str, dict]]]
    helpers: int = 0


@dataclass
class Record:
    """Times are `time.monotonic()`, which all processes share. Requests for summaries are only counted."""

    arrived: list[float] = field(default_factory=list)
    answered: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    extends: list[bool] = field(default_factory=list)
    summaries: int = 0
    failed: bool = False  # a call of a `Script` got an error

    def overheads(self):
        """Milliseconds from the end of each reply to the last byte of the next request."""
        return [(after - before) * 1000 for before, after in zip(self.answered, self.arrived[1:], strict=False)]


class _Conversation:
    def __init__(self, plan):
        self.plan, self.record = plan, Record()
        self.gate = threading.Semaphore(0)
        self.previous = None

    def answer(self, connection, body, arrived):
        plan, record = self.plan, self.record
        if b'"tools"' not in body:
            record.summaries += 1
            self.previous = None
            connection.sendall(b"".join(_reply(f"s{record.summaries}", len(body), 200, [])))
            return
        number = len(record.arrived)
        record.sizes.append(len(body))
        record.arrived.append(arrived)
        if plan.compare:
            self._compare(json.loads(body))
        turn, step = divmod(number, plan.steps + 1)
        path = file_name((turn * plan.steps + step) % plan.files)
        calls = [("read_file", {"file_path": path})] if step < plan.steps else []
        *pieces, last = _reply(number, len(body), 1 if number else plan.deltas, calls)
        if number in plan.hold:
            self.gate.acquire()
        if plan.latency:
            time.sleep(plan.latency)
        if plan.pace or len(pieces) > 100:
            for piece in pieces if plan.pace else [b"".join(pieces)]:
                connection.sendall(piece)
                time.sleep(plan.pace)
        else:
            last = b"".join([*pieces, last])
        record.answered.append(time.monotonic())  # before the write: the client may run before it returns
        connection.sendall(last)

    def _compare(self, request):
        messages = request.pop("messages")
        parts = [json.dumps(part) for part in (request, *messages)]
        if self.previous:
            self.record.extends.append(parts[: len(self.previous)] == self.previous)
        self.previous = parts


class _Scripted:
    def __init__(self, script):
        self.script, self.record = script, Record()

    def answer(self, connection, body, arrived):
        script, record = self.script, self.record
        messages = json.loads(body)["messages"]
        replies = script.replies
        if script.helpers and _PART not in json.dumps(messages[0]):
            replies = [[("task", {"description": f"{_PART} {number}"}) for number in range(script.helpers)]]
        step = sum(message["role"] == "assistant" for message in messages)
        record.arrived.append(arrived)
        record.failed |= bool(re.search(rb'"is_error": ?true', body))
        calls = replies[step] if step < len(replies) else []
        connection.sendall(b"".join(_reply(step, len(body), 1, calls)))


def _event(kind, **fields):
    data = f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _reply(number, request_bytes, deltas, calls):
    """One HTTP chunk for each event, as the real service sends them."""
    usage = {"input_tokens": request_bytes // 4, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-opus-5-6"}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
    events = [
        _STREAM + _event("message_start", message=message),
        _event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *[_event("content_block_delta", index=0, delta={"type": "text_delta", "text": WORD})] * deltas,
        _event("content_block_stop", index=0),
    ]
    for index, (name, given) in enumerate(calls, 1):
        call = {"type": "tool_use", "id": f"toolu_{number:022}{index:02}", "name": name, "input": {}}
        arguments = {"type": "input_json_delta", "partial_json": json.dumps(given)}
        events += [
            _event("content_block_start", index=index, content_block=call),
            _event("content_block_delta", index=index, delta=arguments),
            _event("content_block_stop", index=index),
        ]
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events.append(_event("message_delta", delta=end, usage={"output_tokens": deltas + 20}))
    return [*events, _event("message_stop") + b"0\r\n\r\n"]


class Server:
    def __init__(self):
        self._conversations = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        threading.Thread(target=self._accept, daemon=True).start()

    def plan(self, name, plan):
        """Begin a conversation afresh, and return its base URL."""
        self._conversations[name] = _Scripted(plan) if isinstance(plan, Script) else _Conversation(plan)
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}/{name}"

    def count(self, name):
        return len(self._conversations[name].record.arrived)

    def record(self, name):
        return self._conversations[name].record

    def release(self, *names):
        for name in names:
            self._conversations[name].gate.release()

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        buffer = memoryview(bytearray())
        with connection, connection.makefile("rb") as stream, suppress(ConnectionError):
            while line := stream.readline():
                length = 0
                while (header := stream.readline().lower()).strip():
                    if header.startswith(b"content-length:"):
                        length = int(header[15:])
                if length > len(buffer):
                    buffer = memoryview(bytearray(2 * length))
                if stream.readinto(buffer[:length]) < length:
                    return
                arrived = time.monotonic()
                name, _, route = line.split()[1].decode().partition("?")[0][1:].partition("/")
                if route == "v1/messages":
                    self._conversations[name].answer(connection, bytes(buffer[:length]), arrived)
                else:
                    connection.sendall(_ABSENT)


class ServerProcess(BaseManager):
    """`ServerProcess().Server()` is a proxy for a server in another process."""


ServerProcess.register("Server", Server)
