"""Requests to the daemon about one thread."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from deep_worker.cli.flags import segment
from deep_worker.client.transport import Client, DaemonGone, Json
from deep_worker.config.paths import Home, check_agent_name

RESTARTS = 5  # in a row; more than the daemon needs to pause a thread that keeps crashing it


def connect() -> Client:
    """A client of a running daemon. Starting one is what brings a crashed turn back."""
    client = Client(Home())
    client.ensure_daemon()
    return client


def revive(client: Client, failures: int, error: DaemonGone) -> None:
    """Bring the daemon back after its `failures`th death in a row, or give up."""
    if failures > RESTARTS:
        raise error
    time.sleep(0.05 * failures)  # a dying daemon holds its socket for a moment
    client.ensure_daemon()


class RemoteThread(NamedTuple):
    client: Client
    agent: str
    id: str

    def path(self, action: str = "", under: str = "v1") -> str:
        return f"/{under}/threads/{segment(self.id)}{action}?agent={self.agent}"

    def result(self) -> Json:
        result: Json = self.client.get(self.path())
        return result

    def interrupt(self) -> Json:
        result: Json = self.client.post(self.path("/interrupt"))
        return result


def find(client: Client, prefix: str, agent: str | None) -> tuple[RemoteThread, Json]:
    """The thread that an id or its prefix names, and how it stands."""
    query = "" if agent is None else f"?agent={check_agent_name(agent)}"
    result = client.get(f"/v1/threads/{segment(prefix)}{query}")
    return RemoteThread(client, result["agent"], result["thread_id"]), result


def send(client: Client, agent: str, message: Json) -> Json:
    """Hand over a message exactly once, even if the daemon dies before it says so."""
    path = f"/internal/agents/{check_agent_name(agent)}/send"
    return post_until_answered(client, path, message | {"key": os.urandom(16).hex()})


def post_until_answered(client: Client, path: str, body: Json) -> Json:
    """For a request that is harmless to repeat."""
    failures = 0
    while True:
        try:
            answered: Json = client.post(path, body)
            return answered
        except DaemonGone as error:
            failures += 1
            revive(client, failures, error)


def answer(client: Client, id: str, verdict: Json) -> Json:
    answered: Json = client.post(f"/v1/approvals/{segment(id)}", verdict)
    return answered
