"""Open the SDK's transports with an agent's environment rather than the daemon's."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from deep_worker.config.paths import make_private_dir
from deep_worker.config.proxy import proxy_for
from deep_worker.errors import Refused
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.tools.mcp.config import inherited
from deep_worker.tools.mcp.endpoint import Endpoint, signs_in
from deep_worker.tools.mcp.oauth import StoredAuth, trusted_certificates

MAX_EVENT_BYTES = 64_000_000

# The leader keeps the tag whatever the server does to its environment. When the server exits, the leader ends
# its own process group, since a child that held stdout open would hide the exit.
_LEADER = '"$@"; code=$?; [ $code = 0 ] || echo "[exit code $code]" >&2; kill -s TERM 0'


async def open_streams(endpoint: Endpoint, stack: AsyncExitStack, on_response: Callable[[Any], Any]) -> Any:
    server, enter = endpoint.server, stack.enter_async_context
    if server.transport == "stdio":
        parameters = await asyncio.to_thread(_parameters, endpoint)
        return await enter(stdio_client(parameters, stack.enter_context(endpoint.stderr.pipe())))
    http = await asyncio.to_thread(_http_client, endpoint)
    http.event_hooks["response"].append(on_response)
    shared: dict[str, Any] = {"url": server.url, "max_sse_event_size": MAX_EVENT_BYTES}
    if server.transport == "sse":
        return await enter(sse_client(httpx_client_factory=lambda *_, **__: http, **shared))
    return await enter(streamable_http_client(http_client=await enter(http), keep_open_on_network_error=True, **shared))


def _parameters(endpoint: Endpoint) -> StdioServerParameters:
    server = endpoint.server
    cwd = os.path.join(endpoint.cwd, server.cwd)
    env = {"PATH": os.defpath, **inherited(endpoint.env), **server.env, TAG_VARIABLE: endpoint.tag}
    if not os.path.isdir(cwd):
        raise Refused(f'Its folder {cwd} does not exist. Create it, or correct "cwd".')
    program = shutil.which(
        os.path.join(cwd, server.command) if "/" in server.command else server.command, path=env["PATH"]
    )
    if not program:
        raise Refused(f'There is no program {server.command!r}. Install it or give its path; arguments go in "args".')
    make_private_dir(endpoint.stderr.file.parent)  # it also tells the next daemon to look for leftovers
    words = [program, *server.args]
    if all(name.isidentifier() for name in server.env):  # a shell would drop any other name
        words = ["/bin/sh", "-c", _LEADER, "sh", *words]
    return StdioServerParameters(command=words[0], args=words[1:], env=env, cwd=cwd)


def _http_client(endpoint: Endpoint) -> httpx2.AsyncClient:
    server, env, sign_in = endpoint.server, endpoint.env, endpoint.sign_in
    return httpx2.AsyncClient(
        auth=StoredAuth(server, sign_in, env) if sign_in and signs_in(server) else None,
        headers=dict(server.headers),
        timeout=httpx2.Timeout(30, read=None),  # each call has its own limit, and a quiet stream is healthy
        proxy=proxy_for(server.url, env),
        verify=trusted_certificates(env),
        trust_env=False,
    )
