"""This module runs the CLI that `claude-agent-sdk` ships, in a temporary folder.

It does not use the SDK's launcher. That one adds the daemon's whole environment to the CLI's, which no option
turns off, and it leaves the CLI running if the daemon is killed.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import json
import tempfile
import uuid
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError, how_to_install
from deep_worker.log.parts import ToolSpec
from deep_worker.providers import failures, wire
from deep_worker.providers.base import ModelError
from deep_worker.safety.secrets import for_children

Event = dict[str, Any]

_MAX_LINE = 64 * 2**20
_SERVER = "deep-worker"
# This script kills the CLI and removes its folder when stdin closes: after the step, or when the daemon dies.
_WATCHER = 'read pid && { read _; kill -s KILL -- "-$pid"; }; rm -rf "$1" || { sleep 1; rm -rf "$1"; }'
_ARGUMENTS = (
    "--input-format=stream-json", "--output-format=stream-json", "--verbose", "--include-partial-messages",
    "--setting-sources=", "--strict-mcp-config", "--disable-slash-commands", "--no-session-persistence",
    "--permission-mode=dontAsk", "--max-turns=1",
)  # fmt: skip
# These would reconfigure the CLI, load code into it or lead it to the user's files.
_DROPPED = ("CLAUDE", "ANTHROPIC_", "BUN_", "NODE_OPTIONS", "OTEL_", "XDG_", "MCP_", "MAX_THINKING_TOKENS")
_OFF = (
    "ATTACHMENTS", "AUTO_MEMORY", "CLAUDE_MDS", "CURRENT_DATE", "ENVIRONMENT_INFO", "EXPERIMENTAL_BETAS",
    "LEGACY_MODEL_REMAP", "NONESSENTIAL_TRAFFIC", "NONSTREAMING_FALLBACK", "REFUSAL_FALLBACK", "REFUSAL_RETRY",
)  # fmt: skip
_VARIABLES = {
    **{f"CLAUDE_CODE_DISABLE_{name}": "1" for name in _OFF},
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",  # tools keep the names that the log has
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
    "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1",  # a long argument must not look like silence
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "ENABLE_TOOL_SEARCH": "false",
    # The engine handles retries, compaction and the choice of model.
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "DISABLE_COMPACT": "1",
}


class MissingRequirement(ModelError, CapabilityError):
    """The extra or the key is missing. API callers catch it as CapabilityError, and a turn pauses on it."""


def find_cli() -> Path:
    spec = importlib.util.find_spec("claude_agent_sdk")
    if spec and spec.origin and (path := Path(spec.origin).parent / "_bundled" / "claude").is_file():
        return path
    raise MissingRequirement("account", f"The claude-code extra is not installed. Run: {how_to_install('claude-code')}")


def environment(api: Settings, folder: Path) -> dict[str, str]:
    """Return the agent's environment with a temporary HOME, and with no key except Anthropic's."""
    kept = {name: text for name, text in for_children(api, ()).items() if not name.startswith(_DROPPED)}
    return {
        **kept,
        **_VARIABLES,
        **dict.fromkeys(("HOME", "PWD", "TMPDIR", "CLAUDE_CONFIG_DIR"), str(folder)),
        "ANTHROPIC_API_KEY": api.api_key or "",
        "ANTHROPIC_BASE_URL": (api.base_url or "").rstrip("/").removesuffix("/v1"),
    }


@contextlib.asynccontextmanager
async def run(
    api: Settings,
    arguments: Sequence[str],
    files: Mapping[str, bytes],
    content: list[dict[str, Any]],
    timeout: float,
    tools: Sequence[ToolSpec] = (),
    variables: Mapping[str, str] | None = None,
) -> AsyncIterator[Cli]:
    """Start the CLI on one user message, with `files` in its folder. It sees `tools`, but cannot run them."""
    command = [str(find_cli()), *_ARGUMENTS, f"--model={api.model}", *arguments]
    if tools:
        command.append("--mcp-config=" + json.dumps({"mcpServers": {_SERVER: {"type": "sdk", "name": _SERVER}}}))
    folder = Path(api.env.get("TMPDIR") or tempfile.gettempdir(), f"deep-worker-claude-{uuid.uuid4().hex}").absolute()
    watcher = process = None
    try:
        try:
            watcher = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", _WATCHER, "sh", folder,
                stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env={"PATH": "/usr/bin:/bin"},
                start_new_session=True,
            )  # fmt: skip
            folder.mkdir(0o700)  # in a thread, this could run after a cancelled step had cleaned up
            for name, data in files.items():
                await asyncio.to_thread((folder / name).write_bytes, data)
            with (folder / "stderr").open("wb") as stderr:
                process = await asyncio.create_subprocess_exec(
                    *command, stdin=PIPE, stdout=PIPE, stderr=stderr, cwd=folder, limit=_MAX_LINE,
                    env=environment(api, folder) | dict(variables or {}), start_new_session=True,
                )  # fmt: skip
        except (OSError, ValueError) as error:
            raise ModelError(
                "fatal", f"Cannot start the Claude Code CLI ({error}). Check that {folder.parent} can be written to."
            ) from None
        assert watcher.stdin
        watcher.stdin.write(b"%d\n" % process.pid)
        cli = Cli(api, process, folder, tools)
        cli.send({"type": "control_request", "request_id": "start", "request": {"subtype": "initialize"}})
        # `client_composed` keeps text as text: /word is no command, and @path reads no file.
        cli.send({"type": "user", "message": {"role": "user", "content": content}, "client_composed": True})
        async with asyncio.timeout(timeout) as cli.deadline:
            yield cli
    except TimeoutError:
        raise failures.silence_error(timeout) from None
    finally:
        if process and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if watcher:
            assert watcher.stdin
            watcher.stdin.close()
            await watcher.wait()
        if process:
            await process.communicate()


class Cli:
    deadline: asyncio.Timeout  # the caller may postpone it while the model makes progress

    def __init__(self, api: Settings, process: Process, folder: Path, tools: Sequence[ToolSpec]) -> None:
        assert process.stdin and process.stdout
        self._api, self._process, self._folder, self._tools = api, process, folder, tools
        self._input, self._output = process.stdin, process.stdout

    def send(self, event: Event) -> None:
        if not self._input.is_closing():
            self._input.write(wire.encode(event) + b"\n")

    async def receive(self) -> Event:
        """Return the CLI's next event. Its control requests are answered here."""
        while True:
            try:
                if not (line := await self._output.readline()):
                    raise await self._ended()
                event: Event = json.loads(line)
            except ValueError:
                raise ModelError("transient", "The Claude Code CLI wrote something outside its protocol.") from None
            if event["type"] != "control_request":
                return event
            answer = {"mcp_response": self._serve(event["request"].get("message") or {})}
            response = {"subtype": "success", "request_id": event["request_id"], "response": answer}
            self.send({"type": "control_response", "response": response})

    def _serve(self, message: Event) -> Event:
        """Answer as an MCP server that lists our tools and refuses every other request."""
        head, method = {"jsonrpc": "2.0", "id": message.get("id")}, message.get("method", "")
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": _SERVER, "version": "1"}}
        tools = [{"name": t.name, "description": t.description, "inputSchema": t.schema} for t in self._tools]
        results = {"initialize": about | {"protocolVersion": "2025-06-18"}, "tools/list": {"tools": tools}}
        if method in results or method.startswith("notifications/"):
            return head | {"result": results.get(method, {})}
        return head | {"error": {"code": -32601, "message": "Method not found"}}

    async def _ended(self) -> ModelError:
        code = await self._process.wait()
        stderr = await asyncio.to_thread((self._folder / "stderr").read_text, errors="replace")
        said = failures.quote(self._api, stderr) or "no reason given"
        return ModelError(
            "transient" if code < 0 else "fatal",
            f"The Claude Code CLI ended with status {code}: {said}. If that repeats, use --provider anthropic.",
        )
