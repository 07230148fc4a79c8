"""Starting the tests' MCP servers."""

import asyncio
import json
import os
import socket
import sys
import time
from pathlib import Path

from tests.forking import Forked
from tests.world import eventually

HERE = Path(__file__).parent


def plain(label="one", **env):
    return {"command": sys.executable, "args": ["-S", str(HERE / "plain_server.py"), label], "env": env}


def stubborn(label="one"):
    """Behind a wrapper that ignores EOF, with a child in a session of its own. Their ids go to `pids`."""
    script = 'setsid sleep 300 </dev/null >/dev/null & echo $! $$ >> pids; "$@"; exec sleep 300'
    return {"command": "sh", "args": ["-c", script, "sh", sys.executable, *plain(label)["args"]]}


def pids(folder):
    return [int(word) for word in (folder / "pids").read_text().split()]


def write_servers(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}))
    return str(path)


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


class HttpServer:
    """It is forked, since importing the SDK takes over a second."""

    def __init__(self, forks, folder, transport="streamable-http"):
        self.forks, self.folder, self.transport = forks, folder, transport
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/{'sse' if transport == 'sse' else 'mcp'}"

    def start(self):
        argv = [HERE / "sdk_server.py", self.transport, self.port]
        with open(os.devnull, "r+") as nothing:
            streams = [nothing.fileno(), nothing.fileno(), 2]
            self.process = Forked(self.forks.address, argv, {"HOME": self.folder}, self.folder, streams)
        eventually(self._listening)

    def _listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
