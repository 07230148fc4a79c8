"""The hooks before and after one of the model's calls."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass, field, replace
from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.engine import unattended
from deep_worker.engine.hooks import Ruling
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.engine.user_hooks import dialect, responses
from deep_worker.engine.user_hooks.config import TOOL_EVENTS
from deep_worker.engine.user_hooks.firing import STOPPED, fire, logged
from deep_worker.engine.user_hooks.outcome import Outcome
from deep_worker.log.effects import Pause
from deep_worker.log.parts import Call
from deep_worker.safety.policy import decide
from deep_worker.tools.base import CallContext, Output, Tool, ToolError


@dataclass(slots=True)
class CallHooks:
    thread: Thread
    runtime: Runtime
    tool: Tool
    call: Call  # with the arguments that the tool gets
    context: CallContext
    ruling: Ruling = field(default_factory=Ruling)
    _before: Outcome = field(default_factory=Outcome)

    @property
    def apply(self) -> bool:
        """A stored outcome holds even if its hook is gone, since the user may have approved the changed input."""
        has_hooks = any(handler.event in TOOL_EVENTS for handler in self.runtime.hooks.handlers)
        return has_hooks or bool(self.runtime.hooks.lapsed or logged(self.thread, "PreToolUse", self.context.key))

    async def before(self) -> Output | None:
        """Return the refusal, if a hook blocks the call."""
        outcome = self._before = await self._fire("PreToolUse")
        if why := "\n".join(outcome.blocks) or outcome.stop:
            text = f"A PreToolUse hook blocked this call: {why}"
            if self.runtime.settings.unattended:
                return unattended.denied(text, self.thread.id, self.call, "", text[:300])
            return Output(text, "denied")
        if self.runtime.hooks.lapsed and not self.tool.read_only:  # or changing a guard would be a way to drop it
            outcome.permission, outcome.reason = "ask", self.runtime.hooks.lapsed
        self.ruling = Ruling(outcome.permission, outcome.reason)
        if outcome.input is not None:
            original = self.tool.parse(self.call.arguments)
            self.call = replace(self.call, arguments=dialect.our_arguments(self.tool, outcome.input))
            self.ruling = Ruling(outcome.permission, outcome.reason, original, self.call.arguments)
        return None

    async def after(self, output: Output, duration_ms: int | None) -> None:
        """Add what the hooks say to the output. `duration_ms` is None if the tool did not run."""
        outcome = Outcome()
        if duration_ms is not None and output.status in ("ok", "error"):
            event = "PostToolUse" if output.status == "ok" else "PostToolUseFailure"
            outcome = await self._fire(event, output, duration_ms)
        if output.data is None and self.tool.name in self.runtime.turn_ending:
            output.data = _as_json(output.text)  # the remarks below must not keep it from ending the turn
        if outcome.output is not None:
            rest = responses.split_read(output.text)[1] if self.tool.name == "read_file" else ""
            output.text, output.images, output.effects.file_read = dialect.our_text(outcome.output) + rest, [], None
        if self.ruling.arguments is not None:
            output.detail["updated_input"] = self.ruling.arguments
        for text in (*self._before.context, *outcome.blocks, *outcome.context):
            output.text += f"\n[deep-worker] A hook says: {text}"
        output.text += outcome.changed.replace("Changed files", "A hook changed files", 1)
        if stop := self._before.stop or outcome.stop:
            output.effects.pause = Pause(reason=f"A hook stopped the agent: {stop}", code=STOPPED)

    async def _fire(self, event: str, output: Output | None = None, duration_ms: int = 0) -> Outcome:
        names, parsed = dialect.names_of(self.tool), self.tool.parse(self.call.arguments)
        handlers = [each for each in self.runtime.hooks.of(event, names) if await self._meets(each.condition, parsed)]
        if not handlers:  # there may still be a stored outcome
            return await fire(self.thread, self.runtime, event, self.context.key, handlers, {})
        given = dialect.their_input(self.tool, self.call.arguments, parsed, self.runtime)
        fields: dict[str, Any] = {"tool_name": names[0], "tool_input": given, "tool_use_id": self.call.id}
        if output and output.status == "ok":
            response = await responses.their_response(self.thread, names[0], given, output, duration_ms)
            fields |= {"tool_response": response, "duration_ms": duration_ms}
        elif output:
            fields |= {"error": dialect.their_error(output), "is_interrupt": False, "duration_ms": duration_ms}
        return await fire(self.thread, self.runtime, event, self.context.key, handlers, fields)

    async def _meets(self, condition: str, parsed: Any) -> bool:
        """A hook's `if` holds where it would hold as a deny rule, and so also where that cannot be told."""
        if not condition:
            return True
        try:
            action = replace(await self.tool.action(parsed, self.context), escapes=False, insists=False, parts=())
        except ToolError:
            return True
        probe = Settings({"deny": [condition], "skip_permissions": True})
        return (await asyncio.to_thread(decide, action, probe)).verdict == "deny"


def _as_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
