"""`--port`, its guard, and the limits on requests."""

import http.client
import json
import socket
import threading

import psutil
import pytest

from deep_worker.errors import DeepWorkerError
from deep_worker.store import port as stored
from tests.fakes.model_server import Say
from tests.world import BIN, eventually


def request(port, method, path, headers, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
    response = connection.getresponse()
    connection.sock.close()  # the response keeps the descriptor until it closes itself
    return response


def status(*arguments):
    with request(*arguments) as response:
        return response.status


def signed(world):
    return {"authorization": f"Bearer {(world.home.run / 'token').read_text()}", "content-type": "application/json"}


def listening(world):
    connections = psutil.Process(world.daemon_pid()).net_connections("tcp")
    return [tuple(c.laddr) for c in connections if c.status == psutil.CONN_LISTEN]


def test_the_port_refuses_strangers_and_keeps_its_limits(world, model):
    world.patched_daemon(
        "-c",
        "import deep_worker.daemon.__main__ as m, deep_worker.daemon.http.routing as r; r.MAX_STREAMS=2; m.main()",
    )
    eventually(world.client.running)
    assert listening(world) == []
    assert "Listening on" in world.dw("a", "-sp", "--port", 0).stderr
    port, good = world.client.get("/v1/health")["port"], signed(world)
    assert listening(world) == [("127.0.0.1", port)]
    assert (world.home.run / "token").stat().st_mode & 0o777 == 0o600

    path, body = "/v1/agents/a/messages", json.dumps({"text": "go", "thread_id": "main"})
    for code, change in [
        (401, {"authorization": None}),
        (401, {"authorization": "Bearer "}),
        (401, {"authorization": "Bearer é"}),
        (401, {"authorization": good["authorization"][:-1]}),
        (403, {"origin": "https://other.example"}),
        (403, {"origin": "null"}),
        (403, {"origin": f"http://127.0.0.1:{port + 1}"}),
        (403, {"host": f"other.example:{port}"}),
        (403, {"host": f"localhost.other.example:{port}"}),
        (415, {"content-type": "text/plain"}),
        (415, {"content-type": None}),
        (413, {"content-length": str(10**10)}),  # answered with no wait for the rest
    ]:
        assert status(port, "POST", path, good | change, body) == code, change
    assert status(port, "GET", "/v1/health", {}) == 401
    assert status(port, "POST", "/internal/shutdown", good, "{}") == 404
    assert not model.requests and world.dw_json("--list") == []

    hold = threading.Event()
    model.queue(Say(calls=[("execute", {"command": f"cat {world.home.run}/token"})]), Say("Held.", hold=hold))
    own = {"host": f"LocalHost:{port}", "origin": f"http://localhost:{port}"}
    with request(port, "POST", path, good | own | {"content-type": "Application/JSON; charset=utf-8"}, body) as sent:
        thread = json.load(sent)["thread_id"]
    eventually(lambda: len(model.requests) == 2)
    assert "[masked key]" in model.requests[1].last_text
    assert [status(port, "POST", path, good, body) for _ in range(101)] == [202] * 100 + [409]

    events = f"/v1/threads/{thread}/events"
    streams = [request(port, "GET", events, good) for _ in range(3)]
    assert [stream.status for stream in streams] == [200, 200, 429]
    streams[0].close()
    eventually(lambda: status(port, "GET", events, good) == 200)

    world.dw("--no-port")
    assert listening(world) == []
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        streams[1].read()
    for stream in streams:
        stream.close()


def test_the_port_is_kept_and_a_busy_one_stops_nothing(world):
    world.dw("--no-port")
    for wrong in (["--port", "http"], ["--port", 65536], ["--port", 0, "--list"], ["--port", 0, "-sp"]):
        world.dw(*wrong, code=2)
    assert not world.client.running()
    port, headers = world.dw_json("--port", 0)["port"], signed(world)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in world.dw("--port", taken.getsockname()[1], code=1).stderr
    world.kill_daemon()
    world.dw("a")
    assert world.dw_json("--status")["daemon"]["port"] == port
    assert status(port, "GET", "/v1/agents", headers) == 200

    world.dw("--port", port)
    world.dw("--shutdown")
    with socket.create_server(("127.0.0.1", port)):
        world.dw("a")
        assert "already in use" in world.dw("--status").stderr and listening(world) == []
    world.dw("--port", port)
    shown = world.dw("--status")
    assert f"127.0.0.1:{port}" in shown.stdout and not shown.stderr
    world.dw("--no-port")
    assert stored.load(world.home) is None


def test_the_files_as_an_editor_leaves_them(world):
    token = stored.ensure_token(world.home)
    (world.home.run / "token").write_bytes(f"\ufeff{token}\r\n".encode())
    assert stored.ensure_token(world.home) == token
    (world.home.run / "token").write_text("short")
    with pytest.raises(DeepWorkerError, match="Delete it"):
        stored.ensure_token(world.home)
    for text in ("", "[]", '{"number": "80", "any_free": false}'):
        (world.home.run / "port.json").write_text(text)
        with pytest.raises(DeepWorkerError, match="damaged"):
            stored.load(world.home)


def test_a_foreground_daemon_takes_a_port(world):
    world.patched_daemon(BIN / "deep-worker", "--serve", "--port", 0)
    eventually(world.client.running)
    assert status(world.client.get("/v1/health")["port"], "GET", "/v1/agents", signed(world)) == 200
