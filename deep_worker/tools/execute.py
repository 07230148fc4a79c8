"""The shell tool."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL

from pydantic import Field, PrivateAttr

from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.base import RELAUNCHES, Executor, Launch
from deep_worker.execution.executors import executor_for
from deep_worker.execution.output import excerpt
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.execution.unattended import advice, unattended
from deep_worker.safety.policy import Action, Reading
from deep_worker.safety.secrets import mask_bytes
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.limits import fit, spill
from deep_worker.tools.typed import Arguments, TypedTool

_CHUNK = 1 << 16
_LONGEST_KEY = 4096  # bytes held back, so that a key is masked even if it comes in two reads
_PIPE_CHUNKS = 17  # more than the largest pipe holds
_HIT_A_LIMIT = re.compile("Read-only file system|Network is unreachable|resolve host|name resolution|EAI_AGAIN", re.I)
_EDITOR = re.compile(r"\s*(n?vim?|nano|pico|emacs)(\s|$)")
_DRAIN = "exec 3<&0; command -p cat <&3 &"


class ExecuteArguments(Arguments):
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, description="Seconds")
    _env: Mapping[str, str] | None = PrivateAttr(None)  # the one in which it was judged only to read

    @property
    def only_reads(self) -> bool:
        return self._env is not None


class _Stream:
    """Reads a pipe, and keeps its first `keep` bytes and its last few."""

    def __init__(self, name: str, limit: int, keep: int) -> None:
        self.name, self.limit = name, limit
        self.window = 4 * limit + 4  # bytes that are sure to hold more than `limit` characters
        self.keep = max(keep, self.window)
        self.head, self.tail = bytearray(), bytearray()
        self.held = b""
        self.size = 0
        self.ended = False
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        asyncio.get_running_loop().add_reader(self.reader, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self.reader, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self.ended = True
            asyncio.get_running_loop().remove_reader(self.reader)
        masked = mask_bytes(self.held + data)
        self._keep(masked[:-_LONGEST_KEY])
        self.held = masked[-_LONGEST_KEY:]
        return bool(data)

    def _keep(self, data: bytes) -> None:
        self.size += len(data)
        self.head += data[: self.keep - len(self.head)]
        self.tail += data
        del self.tail[: -self.window]

    async def finish(self, env: dict[str, str]) -> None:
        """Take what the shell left in the pipe, and keep background children from blocking on it."""
        asyncio.get_running_loop().remove_reader(self.reader)
        for _ in range(_PIPE_CHUNKS):
            if not self._read():
                break
        self._keep(self.held)
        if not self.ended:
            # A separate process discards their output, since they may outlive the daemon.
            os.set_blocking(self.reader, True)
            drain = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", _DRAIN,
                stdin=self.reader, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=env, start_new_session=True,
            )  # fmt: skip
            await drain.wait()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.reader)
        os.close(self.reader)

    async def text(self, stem: Path, keep: int) -> str:
        head = self.head[: self.window].decode(errors="replace")
        if len(head) <= self.limit:
            return head.removesuffix("\n")
        what = "all of it" if self.size <= keep else f"the first {keep:,} bytes"
        where = await asyncio.to_thread(spill, self.head[:keep], Path(f"{stem}.{self.name}"), what)
        tail = self.tail.decode(errors="replace").removesuffix("\n")
        return excerpt(head, tail, f"cut from {self.size:,} bytes; {where}", self.limit)


async def _action(arguments: ExecuteArguments, context: CallContext) -> Action:
    if "\0" in arguments.command:
        raise ToolError("A command cannot hold a NUL character.")
    if context.small_model and _EDITOR.match(arguments.command):
        raise ToolError("Not run: an editor needs a terminal. Use read_file, then edit_file or append_file.")
    settings, reads = context.settings, Reading()
    asks = await _why_it_asks(context)
    if any(getattr(arguments, name, False) for name in ("background", "server", "stdin")):
        reads = Reading(doubt="it starts a job")
    elif settings.plan or (asks and not settings.skip_permissions):
        from deep_worker.safety.shell.reading import reading

        reads = await asyncio.to_thread(reading, arguments.command, context.workspace, context.env, settings)
    arguments._env = reads.env
    return Action("execute", arguments.command, asks, reading=reads)


async def _why_it_asks(context: CallContext) -> str:
    executor = executor_for(context.settings)
    if not context.settings.confirm_shell:
        return ""
    if not executor.confined:
        return "it runs a shell command"
    try:
        gap = await asyncio.to_thread(executor.gap, context.tag, context.env, context.workspace, context.spill / "tmp")
    except (CapabilityError, OSError) as error:
        raise ToolError(f"The command did not run. {error}") from None
    return gap and f"it runs a shell command, and {gap}"


async def prepare(command: str, context: CallContext) -> Launch:
    """Ask the agent's executor how to start a command. If it cannot, the command does not run anywhere else."""
    launch, temp = executor_for(context.settings).launch, context.spill / "tmp"
    env = unattended(context.env, context.settings.pass_env)
    try:
        return await asyncio.to_thread(launch, command, context.tag, env, context.workspace, temp)
    except CapabilityError as error:
        raise ToolError(f"The command did not run. {error}") from None


async def _end(starting: asyncio.Task[asyncio.subprocess.Process], executor: Executor, tag: str) -> None:
    """End a command, once its start is through."""
    await asyncio.wait([starting])
    process = None if starting.cancelled() or starting.exception() else starting.result()
    await executor.end(tag, process.pid if process and process.returncode is None else None)


async def _run(arguments: ExecuteArguments, context: CallContext, retries: int = RELAUNCHES) -> Output:
    settings, executor = context.settings, executor_for(context.settings)
    seconds = min(arguments.timeout or settings.command_timeout, settings.max_command_timeout)
    launch = await prepare(arguments.command, replace(context, env=arguments._env) if arguments._env else context)
    code: int | None = None
    with ExitStack() as readers, ExitStack() as writers:
        writers.callback(launch.close)
        out = readers.enter_context(closing(_Stream("stdout", settings.max_stdout, settings.max_output)))
        writers.callback(os.close, out.writer)
        err = readers.enter_context(closing(_Stream("stderr", settings.max_stderr, settings.max_output)))
        writers.callback(os.close, err.writer)
        start = asyncio.create_subprocess_exec(
            *launch.tagged_argv(context.tag),
            stdin=DEVNULL, stdout=out.writer, stderr=err.writer,
            cwd=context.workspace.root, env=launch.env, pass_fds=launch.fds, start_new_session=True,
        )  # fmt: skip
        starting = asyncio.create_task(start)
        try:
            # If a start is cancelled, asyncio kills the shell alone, and its children can no longer be found.
            process = await asyncio.shield(starting)
            writers.close()
            try:
                async with asyncio.timeout(seconds):
                    code = await process.wait()
            except TimeoutError:
                await _end(starting, executor, context.tag)
            for stream in (out, err):
                await stream.finish({TAG_VARIABLE: context.tag})
        except asyncio.CancelledError:
            await asyncio.shield(_end(starting, executor, context.tag))
            raise

    if retries and launch.was_false_start(code, out.head, err.head):
        return await _run(arguments, context, retries - 1)

    # The two spill files share the cap, and neither stream can crowd the other out.
    stem, cap = context.spill / context.key, settings.max_output
    for_err = min(err.size, max(cap // 2, cap - out.size))
    parts = [await out.text(stem, cap - for_err)]
    if err.size:
        parts.append(f"[stderr]\n{await err.text(stem, for_err)}")
    if code is None:
        most = settings.max_command_timeout
        parts.append(f"[timed out after {seconds:g} s and was ended; `timeout` can be up to {most:g}]")
    elif code:
        code = code if code > 0 else 128 - code
        parts.append(f"[exit code {code}]")
    if code:
        parts.append(advice("\n".join(parts)))
    if executor.limits and code and any(map(_HIT_A_LIMIT.search, parts)):
        parts.append(f"[{executor.limits}]")
    if launch.news and context.meter:  # only the model's own calls have a meter
        parts.append(await asyncio.to_thread(launch.news))
    text = await fit("\n".join(filter(None, parts)) or "(no output)", settings.max_result, Path(f"{stem}.txt"))
    detail = {"exit_code": code} if code is not None else {"exit_code": None, "timed_out": True}
    return Output(text, "ok" if code == 0 else "error", detail=detail)


def describe(settings: Settings) -> str:
    seconds = min(settings.command_timeout, settings.max_command_timeout)
    return f"{EXECUTE.description} It times out after {seconds:g} s."


EXECUTE = TypedTool(
    "execute",
    "Run a shell command in the workspace, in a fresh shell with no input.",
    ExecuteArguments,
    _run,
    _action,
    rule_kind="command",
    aliases=("Bash",),
    brief=True,
)
