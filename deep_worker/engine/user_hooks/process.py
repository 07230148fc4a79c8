"""Running one hook's command where the thread's own commands run, with JSON on its input."""

from __future__ import annotations

import asyncio
from contextlib import closing
from dataclasses import dataclass
from typing import cast

from deep_worker.execution.base import RELAUNCHES
from deep_worker.execution.executors import executor_for
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.execute import prepare

MAX_OUTPUT = 5_000_000  # bytes kept of each stream
_LINGER = 0.5  # seconds to wait for the end of its output, which a background child may hold open


@dataclass(slots=True)
class Exit:
    code: int | None  # None if it did not run to its end; `stderr` then says why
    stdout: str = ""
    stderr: str = ""


class _Listener(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output[fd] += data[: MAX_OUTPUT - len(self.output[fd])]

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run_command(
    command: str, given: bytes, seconds: float, context: CallContext, retries: int = RELAUNCHES
) -> Exit:
    try:
        with closing(await prepare(command, context)) as launch:
            start = asyncio.get_running_loop().subprocess_exec(
                _Listener, *launch.tagged_argv(context.tag),
                cwd=context.workspace.root, env=launch.env, pass_fds=launch.fds, start_new_session=True,
            )  # fmt: skip
            starting = asyncio.create_task(start)
            try:
                ended = await _wait(*await asyncio.shield(starting), given, seconds)
            finally:
                await asyncio.shield(_end(starting, context))
    except (ToolError, OSError, ValueError) as error:
        return Exit(None, stderr=f"it could not start: {error}")
    if retries and launch.was_false_start(ended.code, ended.stdout.encode(), ended.stderr.encode()):
        return await run_command(command, given, seconds, context, retries - 1)
    return ended


async def _wait(transport: asyncio.SubprocessTransport, listener: _Listener, given: bytes, seconds: float) -> Exit:
    stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    if not stdin.is_closing():
        stdin.write(given)
        stdin.write_eof()
    if not await _within(seconds, listener.exited):
        return Exit(None, stderr=f"it timed out after {seconds:g} s")
    await _within(_LINGER, listener.drained)
    stdout, stderr = (data.decode("utf-8-sig", "replace").strip() for data in listener.output.values())
    return Exit(transport.get_returncode(), stdout, stderr)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    try:
        await asyncio.wait_for(event.wait(), seconds)
    except TimeoutError:
        return False
    return True


async def _end(starting: asyncio.Task[tuple[asyncio.SubprocessTransport, _Listener]], context: CallContext) -> None:
    """End the hook's processes if it still runs, once its start is through."""
    await asyncio.wait([starting])
    if starting.cancelled() or starting.exception():
        return
    transport, listener = starting.result()
    with closing(transport):
        if transport.get_returncode() is None:
            await executor_for(context.settings).end(context.tag, transport.get_pid())
            await _within(_LINGER, listener.exited)
