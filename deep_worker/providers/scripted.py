"""The scripted model plays replies from a file, so that agents can be tried with no key and no cost."""

from __future__ import annotations

import asyncio
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from deep_worker.errors import Refused
from deep_worker.log.parts import Text, Thinking
from deep_worker.providers import wire
from deep_worker.providers.base import Completion, Conversation, ModelError, OnDelta

MAX_SCRIPT = 32 * 2**20
MAX_DELAY = 3600
_EXAMPLE = '[{"text": "Looking.", "tool_calls": [{"name": "ls", "arguments": {}}]}, {"text": "Done."}]'
_REPLY = {"text": str, "thinking": str, "tool_calls": list, "delay": int | float}
_CALL = {"name": str, "arguments": dict}
_KINDS = {str: "text", list: "a list", dict: "an object", int | float: "a number"}


class ScriptedReply(NamedTuple):
    text: str
    thinking: str
    calls: list[tuple[str, str]]  # name, arguments as JSON
    delay: float


def check_script(path: str | Path) -> list[ScriptedReply]:
    """Read a script's replies. Raises Refused, with a message that says where the mistake is."""
    file = Path(path)
    try:
        if not file.is_file():
            raise ValueError("there is no such file. Give a script's path as --model")
        if file.stat().st_size > MAX_SCRIPT:
            raise ValueError(f"it is over {MAX_SCRIPT >> 20} MB. Shorten it")
        try:
            replies = json.loads(file.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error}). A script looks like {_EXAMPLE}") from None
        if not isinstance(replies, list) or not replies:
            raise ValueError(f"it must be a list of replies, like {_EXAMPLE}")
        return [_reply(reply, f"reply {number}") for number, reply in enumerate(replies, 1)]
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot play the script {path}: {error}.") from None


def _fields(value: Any, kinds: dict[str, Any], where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be an object with {', '.join(kinds)}")
    for key, item in value.items():
        if key not in kinds:
            raise ValueError(f"{where} has the unknown key {key!r}. The keys are {', '.join(kinds)}")
        if item is not None and (not isinstance(item, kinds[key]) or isinstance(item, bool)):
            raise ValueError(f"{where}: {key} must be {_KINDS[kinds[key]]}")
    return {key: item for key, item in value.items() if item is not None}


def _reply(value: Any, where: str) -> ScriptedReply:
    reply, calls = _fields(value, _REPLY, where), []
    for number, item in enumerate(reply.get("tool_calls", []), 1):
        call = _fields(item, _CALL, f"{where}, call {number}")
        if not call.get("name"):
            raise ValueError(f"{where}, call {number} needs a tool's name")
        calls.append((call["name"], json.dumps(call.get("arguments", {}))))
    text, delay = reply.get("text", ""), reply.get("delay", 0)
    if not (text.strip() or calls):
        raise ValueError(f"{where} needs text or tool_calls")
    if not 0 <= delay <= MAX_DELAY:
        raise ValueError(f"{where}: delay must be from 0 to {MAX_DELAY} seconds")
    return ScriptedReply(text, reply.get("thinking", ""), calls, delay)


class ScriptedModel:
    def __init__(self, path: str) -> None:
        """Read the script, and block meanwhile."""
        self.provider, self.name = "scripted", path
        try:
            self._replies = check_script(path)
        except Refused as error:
            raise ModelError("fatal", str(error)) from None

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        if conversation.summarizing:
            return Completion([Text("(A scripted model writes no summary. See the summary file.)")], cost_usd=0.0)
        # The step number comes from the thread's log, so the script continues correctly after a restart.
        step = conversation.steps
        if step >= len(self._replies):
            raise ModelError(
                "fatal",
                f"The script {self.name} has no reply {step + 1}: it ends after {len(self._replies)}. "
                "Add replies to it, or start a new thread.",
            )
        reply = self._replies[step]
        if reply.thinking:
            on_delta("thinking", reply.thinking)
        pieces = re.findall(r"\S+\s*|\s+", reply.text) if reply.delay and reply.text else [reply.text]
        for piece in pieces:
            if piece:
                on_delta("text", piece)
            await asyncio.sleep(reply.delay / len(pieces))
        said: list[Thinking | Text] = [Thinking(reply.thinking), Text(reply.text)]
        calls = [wire.parse_call(f"call_{step}_{i}", *call) for i, call in enumerate(reply.calls)]
        return Completion([*(part for part in said if part.text), *calls], cost_usd=0.0)
