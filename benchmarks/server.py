"""A scripted model server on loopback, in a process of its own.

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
from benchmarks.isolation import peak_bytes
from benchmarks.wire import messages_reply, responses_reply, whole_message

_PART = "Do part"
_MEMORY_EVERY = 10  # requests
_ABSENT = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


@dataclass
class Plan:
    """Every turn is `steps` replies that each read the next file, then one that ends it."""

    steps: int
    files: int = 1
    latency: float = 0
    hold: tuple[int, ...] = ()  # requests, from 0, that are answered only on `release`
    compare: bool = False  # each request with the one before


@dataclass
class Script:
    """Every turn is the same: one reply for each list of calls, then one that ends it.

    With `sub_agents`, the turn only starts that many sub-agents, and each of those follows the script.
    """

    replies: list[list[tuple[str, dict]]]
    sub_agents: int = 0


@dataclass
class Job:
    """One turn of the race. Each step is a tool, its arguments, and text that the next request must hold."""

    steps: list[tuple[str, dict, str]]


@dataclass
class Record:
    """Times are `time.monotonic()`, which all processes share. Requests for summaries are only counted."""

    arrived: list[float] = field(default_factory=list)
    answered: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    extends: list[bool] = field(default_factory=list)
    summaries: int = 0
    failed: bool = False  # a call of a `Script` got an error
    fault: str = ""  # why a `Job` was ended early
    memory: list[dict[int, int]] = field(default_factory=list)  # readings of `peak_bytes` during a `Job`

    def overheads(self):
        """Milliseconds from the end of each reply to the last byte of the next request."""
        return [(after - before) * 1000 for before, after in zip(self.answered, self.arrived[1:], strict=False)]


class _Conversation:
    def __init__(self, plan):
        self.plan, self.record = plan, Record()
        self.gate = threading.Semaphore(0)
        self.previous = None

    def answer(self, connection, body, arrived, reply):
        plan, record = self.plan, self.record
        if b'"tools"' not in body:
            record.summaries += 1
            self.previous = None
            connection.sendall(reply(f"s{record.summaries}", len(body), [], words=200))
            return
        number = len(record.arrived)
        record.sizes.append(len(body))
        record.arrived.append(arrived)
        if plan.compare:
            self._compare(json.loads(body))
        turn, step = divmod(number, plan.steps + 1)
        path = file_name((turn * plan.steps + step) % plan.files)
        calls = [("read_file", {"file_path": path})] if step < plan.steps else []
        data = reply(number, len(body), calls)
        if number in plan.hold:
            self.gate.acquire()
        if plan.latency:
            time.sleep(plan.latency)
        record.answered.append(time.monotonic())  # before the write: the client may run before it returns
        connection.sendall(data)

    def _compare(self, request):
        messages = request.pop("messages")
        parts = [json.dumps(part) for part in (request, *messages)]
        if self.previous:
            self.record.extends.append(parts[: len(self.previous)] == self.previous)
        self.previous = parts


class _Scripted:
    def __init__(self, script):
        self.script, self.record = script, Record()

    def answer(self, connection, body, arrived, reply):
        script, record = self.script, self.record
        messages = json.loads(body)["messages"]
        replies = script.replies
        if script.sub_agents and _PART not in json.dumps(messages[0]):
            replies = [[("task", {"description": f"{_PART} {number}"}) for number in range(script.sub_agents)]]
        step = sum(message["role"] == "assistant" for message in messages)
        record.arrived.append(arrived)
        record.failed |= bool(re.search(rb'"is_error": ?true', body))
        calls = replies[step] if step < len(replies) else []
        connection.sendall(reply(step, len(body), calls))


class _Raced:
    def __init__(self, job):
        self.steps, self.record = job.steps, Record()

    def answer(self, connection, body, arrived, reply):
        record, number = self.record, len(self.record.arrived)
        if not re.search(rb'"tools": ?\[\s*\{', body):  # a side request, as for a title
            streamed = re.search(rb'"stream": ?true', body)
            connection.sendall(reply("side", len(body), []) if streamed else whole_message())
            return
        record.arrived.append(arrived)
        record.sizes.append(len(body))
        last = number >= len(self.steps)
        # The last request must still hold every result: nobody may save time by dropping history.
        for at in range(len(self.steps)) if last else range(number)[-1:]:
            if self.steps[at][2].encode() not in body:
                record.fault = record.fault or f"Request {number + 1} lacks the result of step {at + 1}."
        if self.steps and (last or number % _MEMORY_EVERY == 0):
            record.memory.append(peak_bytes())
        data = reply(number, len(body), [] if last or record.fault else [self.steps[number][:2]])
        record.answered.append(time.monotonic())
        connection.sendall(data)


_KINDS = {Plan: _Conversation, Script: _Scripted, Job: _Raced}
_ROUTES = {"v1/messages": messages_reply, "v1/responses": responses_reply}


class Server:
    def __init__(self):
        self._conversations = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        threading.Thread(target=self._accept, daemon=True).start()

    def plan(self, name, plan):
        """Begin a conversation afresh, and return its base URL."""
        self._conversations[name] = _KINDS[type(plan)](plan)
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
                if route in _ROUTES and line.startswith(b"POST"):
                    self._conversations[name].answer(connection, bytes(buffer[:length]), arrived, _ROUTES[route])
                else:
                    connection.sendall(_ABSENT)


class ServerProcess(BaseManager):
    """`ServerProcess().Server()` is a proxy for a server in another process."""


ServerProcess.register("Server", Server)
