"""The hub against real server processes."""

import asyncio
import base64
import functools
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deep_worker.tools.base import ToolError
from deep_worker.tools.mcp.config import load_servers
from deep_worker.tools.mcp.endpoint import MAX_LOG_BYTES
from deep_worker.tools.mcp.hub import Hub
from tests.pictures import picture_bytes
from tests.tools.mcp import plain_server
from tests.tools.mcp.servers import HttpServer, pids, plain, stubborn, until, write_servers
from tests.world import alive

PNG = base64.b64encode(picture_bytes(2, 3)).decode()


@pytest.fixture
async def connect(bench):
    hubs = []

    async def connect(wait=30, **servers):
        env, root, events = {**bench.context.env, "OPENAI_API_KEY": "made-up"}, str(bench.root), []
        configs = load_servers([write_servers(bench.root / "mcp.json", **servers)], env, root)
        hub = Hub(configs, env, root, bench.prefix, bench.state, lambda event, **_: events.append(event))
        hubs.append(hub)

        async def call(name, /, **arguments):
            [tool] = [tool for tool in hub.tools if tool.name == name]
            return await tool.run(tool.parse(arguments), bench.context)

        hub.call, hub.events = call, events
        await hub.start(wait)
        return hub

    yield connect
    for hub in hubs:
        await hub.close()


def names(hub):
    return [tool.name for tool in hub.tools]


async def test_lists_are_paged_late_and_changing(connect, bench):
    hub = await connect(0.01, late=plain(GATE="gate"), s=plain())
    await until(lambda: hub.tools)
    assert names(hub) == [f"s__{name}" for name in sorted(plain_server.NAMES)]
    assert [server["state"] for server in hub.status()] == ["connecting", "connected"]
    assert bench.state.is_dir() and not list(bench.state.iterdir())  # made even for silent servers
    bench.put("gate")
    await until(lambda: "late__a.b" in names(hub))
    await hub.call("s__grow", name="grown")
    await until(lambda: "s__grown" in names(hub))
    assert hub.events == ["mcp_connected", "mcp_connected", "mcp_tools_changed"]
    assert (await hub.call("s__grown")).data["tool"] == "grown"


async def test_a_server_gets_its_own_variables_and_no_key(connect, bench):
    hub = await connect(s=plain(OWN="1"), odd=plain(**{"A-B": "2"}))
    env = (await hub.call("s__environ")).data
    assert (env["OWN"], env["HOME"], "OPENAI_API_KEY" in env) == ("1", bench.context.env["HOME"], False)
    assert (await hub.call("odd__environ")).data["A-B"] == "2"


async def test_results_become_text_images_and_data(connect):
    hub = await connect(s=plain())
    blocks = [
        {"type": "text", "text": "look"},
        {"type": "image", "data": PNG, "mimeType": "image/jpeg"},
        {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
    ]
    output = await hub.call("s__reply", content=blocks, isError=True)
    assert (output.status, [(i.media_type, i.base64) for i in output.images]) == ("error", [("image/png", PNG)])
    for part in ["look\n", "2x3", "not PNG", "audio/wav", "[file:///a]\ninside", "[link: file:///b]"]:
        assert part in output.text
    output = await hub.call("s__reply", content=[], structuredContent={"n": None})
    assert (output.text, output.data) == ('{"n": null}', {"n": None})
    text = [{"type": "text", "text": '{"ok": true}'}]
    for wrapped, data in [('{"ok": true}', {"ok": True}), ({"ok": True}, {"ok": True}), ("x", {"result": "x"})]:
        assert (await hub.call("s__reply", content=text, structuredContent={"result": wrapped})).data == data
    with pytest.raises(ToolError, match="failed the call"):
        await hub.call("s__reply", content="not a list")


async def test_the_stderr_log_is_bounded(connect, bench):
    hub = await connect(s=plain())
    await hub.call("s__noise")
    assert [0 < log.stat().st_size <= MAX_LOG_BYTES for log in bench.state.glob("mcp-s.*")] == [True, True]


async def test_a_time_out_cancels_the_call_and_keeps_the_connection(connect, bench):
    hub = await connect(s=plain())
    bench.set(mcp_timeout=0.1)
    with pytest.raises(ToolError, match=r"did not answer in 0\.1 s"):
        await hub.call("s__hang")
    await until((bench.root / "cancelled").exists)
    assert hub.events == ["mcp_connected"]


async def test_a_call_that_kills_its_server_fails_and_is_not_repeated(connect, bench):
    server = plain(API_TOKEN="made-up-token")
    # The child holds stdout open after the server has gone.
    server |= {"command": "sh", "args": ["-c", 'sleep 300 & exec "$@"', "sh", server["command"], *server["args"]]}
    hub = await connect(s=server)
    tools = hub.tools
    for error in await asyncio.gather(hub.call("s__hang"), hub.call("s__crash"), return_exceptions=True):
        assert "was lost during the call" in str(error)
    await until(lambda: hub.status()[0]["error"])
    assert hub.status()[0]["error"].endswith("fatal: bad token [masked]\n[exit code 3]")
    assert "made-up-token" not in (bench.state / "mcp-s.log").read_text()
    await until(lambda: hub.status()[0]["state"] == "connected")
    assert (await hub.call("s__a.b")).data["tool"] == "a.b"
    with pytest.raises(ToolError, match="was lost"):
        await hub.call("s__crash")
    await hub.call("s__a_b")
    assert (bench.root / "calls").read_text().split() == ["crash", "a.b", "crash", "a_b"]
    assert hub.tools is tools


async def test_bad_servers_say_why_and_closing_leaves_nothing(connect, bench):
    await (await connect(warm=plain())).close()
    files = len(os.listdir("/dev/fd"))
    hub = await connect(
        missing={"command": "no-such-server --flag"},
        exits={"command": "sh", "args": ["-c", "echo no licence >&2; exit 9"]},
        unset=plain(KEY="${NOT_SET}"),
        socket={"type": "ws", "url": "ws://127.0.0.1/"},
        good=stubborn(),
    )
    *bad, good = hub.status()
    for server, words in zip(bad, ["no program", "no licence\n[exit code 9]", "NOT_SET", "not supported"], strict=True):
        assert server["state"] == "failed" and words in server["error"]
    assert good["state"] == "connected" and all(map(alive, pids(bench.root)))
    hanging = asyncio.create_task(hub.call("good__hang"))
    await hub.call("good__a_b")
    await hub.close()
    assert not any(map(alive, pids(bench.root)))
    with pytest.raises(ToolError, match="was lost"):
        await hanging
    with pytest.raises(ToolError, match="has been stopped"):
        await hub.call("good__a_b")
    await until(lambda: len(os.listdir("/dev/fd")) <= files)


async def test_an_http_server_changes_its_tools_dies_and_restarts(connect, bench, forks):
    with HttpServer(forks, bench.root) as server:
        hub = await connect(n={"type": "http", "url": server.url, "headers": {"Authorization": "Bearer made-up"}})
        assert (await hub.call("n__save", text="one")).data == {"saved": True, "by": "Bearer made-up"}
        assert (await hub.call("n__save")).status == "error"
        await hub.call("n__grow")
        await until(lambda: "n__grown" in names(hub))
        with pytest.raises(ToolError, match="was lost during the call"):
            await hub.call("n__crash")
        server.process.wait()
        with pytest.raises(ToolError, match="is unavailable"):
            await hub.call("n__save", text="two")
        await asyncio.to_thread(server.start)
        await hub.call("n__save", text="three")
        assert [(bench.root / name).read_text() for name in ("note.txt", "crashes")] == ["three", "x"]
        assert "n__grown" not in names(hub)


async def test_the_old_sse_transport(connect, bench, forks):
    with HttpServer(forks, bench.root, "sse") as server:
        hub = await connect(n={"url": server.url, "headers": {"Authorization": "x"}})
        assert (await hub.call("n__save", text="one")).data == {"saved": True, "by": "x"}
        with pytest.raises(ToolError, match="was lost"):
            await hub.call("n__crash")


class SessionHandler(BaseHTTPRequestHandler):
    """`plain_server` over HTTP, with a token and sessions."""

    def log_message(self, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, body = 202, b""
        if self.headers["authorization"] != "Bearer right":
            status = 401
        elif request["method"] != "initialize" and self.headers["mcp-session-id"] != self.server.session:
            status = 404 if self.headers["mcp-session-id"] else 400
        elif "id" in request:
            reply = plain_server.answer(request["method"], request.get("params") or {})
            status, body = 200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        if request["method"] == "initialize":
            self.send_header("mcp-session-id", self.server.session)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    do_DELETE = do_GET


async def test_a_forgotten_session_costs_no_call_and_a_bad_token_is_named(connect, monkeypatch):
    ran = []
    monkeypatch.setattr(plain_server, "call", lambda name, _: ran.append(name) or {"content": []})
    with ThreadingHTTPServer(("127.0.0.1", 0), SessionHandler) as server:
        server.session = "first"
        threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/mcp"
        hub = await connect(s={"url": url, "headers": {"Authorization": "Bearer right"}}, wrong={"url": url})
        assert "HTTP 401" in hub.status()[1]["error"]
        server.session = "second"
        assert (await hub.call("s__a.b")).text == "(no output)"
        assert ran == ["a.b"]
        await hub.close()
        server.shutdown()
