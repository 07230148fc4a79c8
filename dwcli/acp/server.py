"""The protocol's methods. A session is a thread, and has its id."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from deep_worker import __version__
from deep_worker.cli.local import prepare_local
from deep_worker.cli.output import plain
from deep_worker.client.answers import OpenedThread
from deep_worker.client.routes import CallerBody, RemoteAgent, RemoteDaemon, RemoteThread, connect
from deep_worker.client.transport import Client
from deep_worker.config.binding import EDITOR_SERVERS
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import DEFAULT_AGENT, Home
from deep_worker.config.settings import Flags, Settings
from deep_worker.errors import CapabilityError, DeepWorkerError, NotFound, Refused
from dwcli.acp import incoming, modes
from dwcli.acp.listing import is_unstarted, list_page
from dwcli.acp.session import Session

# A thread that is loaded keeps its place and its mode.
_ONLY_FOR_NEW = ("dir", "worktree", "workspace_per_thread", "template", "conversations_dir", "plan", "skip_permissions")


async def serve(agent: str | None, flags: Flags, yes: bool) -> None:
    """Serve until the editor closes stdin. The turns under way go on in the daemon."""
    reader, writer = await acp.stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    # The streams have their own descriptors, so from here on no stray print or child process reaches the editor.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = Server(agent, flags, yes, reader.at_eof)
    try:
        await acp.run_agent(cast(acp.Agent, server), writer, reader)
    finally:
        for session in server.sessions.values():
            session.close()


@contextmanager
def _reported() -> Iterator[None]:
    """Editors show an error's message and little else, so the cause and the remedy go there."""
    try:
        yield
    except (DeepWorkerError, OSError) as error:
        code = -32002 if isinstance(error, NotFound) else -32602 if isinstance(error, Refused) else -32603
        raise RequestError(code, plain(str(error))) from None


class Server:
    def __init__(self, agent: str | None, flags: Flags, yes: bool, editor_quit: Callable[[], bool]) -> None:
        self.sessions: dict[str, Session] = {}
        self._agent, self._flags, self._yes, self._editor_quit = agent, flags, yes, editor_quit
        self._has_forms = False

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        asking = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = bool(asking and asking.form is not None)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="deep-worker", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        with _reported():
            session = await self._open(None, cwd, mcp_servers or [])
        return schema.NewSessionResponse(session_id=session.thread.id, modes=modes.state(session.opened))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _reported():
            session = await self._open(session_id, cwd, mcp_servers or [])
        return schema.LoadSessionResponse(modes=modes.state(session.opened))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _reported():
            return await asyncio.to_thread(list_page, Home(), self._agent, cwd, cursor)

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        if session := self.sessions.pop(session_id, None):
            with _reported():
                try:
                    await session.cancel()  # the protocol asks for this
                finally:
                    session.close()
        return schema.CloseSessionResponse()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        with _reported():
            await self._session(session_id).configure(modes.flags(mode_id))
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _reported():
            session = self._session(session_id)
            try:
                return schema.PromptResponse(stop_reason=await session.prompt(*incoming.message(prompt)))
            except asyncio.CancelledError:
                if not self._editor_quit():  # it has withdrawn the request
                    await session.cancel()
                raise

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.get(session_id):
            with _reported():
                await session.cancel()

    def _session(self, id: str) -> Session:
        if id not in self.sessions:
            raise NotFound(f"The thread {id[:100]!r} is not open here. Load it, or start a new one.")
        return self.sessions[id]

    async def _open(self, id: str | None, cwd: str, servers: list[Any]) -> Session:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise Refused(f"{cwd!r} is not the absolute path of a folder. Open a project folder in the editor.")
        caller = CallerBody(cwd=cwd, env={**os.environ, EDITOR_SERVERS: incoming.servers(servers)}, flags={})
        client, opened = await asyncio.to_thread(self._start if id is None else self._find, caller, id or "new")
        id = id or opened["thread_id"]
        if earlier := self.sessions.pop(id, None):
            earlier.close()
        session = self.sessions[id] = Session(self._editor, id, client, opened, caller, self._has_forms)
        await session.catch_up()
        return session

    def _start(self, caller: CallerBody, target: str) -> tuple[Client, OpenedThread]:
        caller["flags"] = prepare_local(Home(), dict(self._flags), self._yes, self._agent)
        client = connect()
        opened = RemoteAgent(client, self._agent or DEFAULT_AGENT).configure(caller, target)
        if problem := opened["problem"]:
            if opened["agent"] == DEFAULT_AGENT:  # the daemon's remedy is for a thread that exists
                problem = Settings(caller["flags"], os.environ, config_in_force(client.home)).model_problem() or problem
            raise CapabilityError(f"{problem} Then start a new thread in the editor.")
        return client, opened

    def _find(self, caller: CallerBody, id: str) -> tuple[Client, OpenedThread]:
        flags = {name: value for name, value in self._flags.items() if name not in _ONLY_FOR_NEW}
        if "model" in flags:
            flags = prepare_local(Home(), flags, self._yes, self._agent)
        client = connect()
        try:
            thread = RemoteDaemon(client).find(id, self._agent)[0]
        except NotFound:
            if not is_unstarted(client.home.agent(agent := self._agent or DEFAULT_AGENT), id):
                raise
            thread, caller["flags"] = RemoteThread(client, agent, id), flags
        return client, RemoteAgent(client, thread.agent).configure({**caller, "flags": flags}, thread.id)
