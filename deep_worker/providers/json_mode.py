"""JSON mode gives tool calling to a model that has none. It wraps a model of any provider.

A malformed reply becomes a call of `invalid_reply`, which the engine logs and fails like any other bad call.
Each attempt is therefore an ordinary step, which is stored, charged and checked against the budget.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

from deep_worker.config.settings import Settings
from deep_worker.log.parts import Call, Part, Text, Thinking
from deep_worker.providers import json_reply, steering, wire
from deep_worker.providers.base import (
    AssistantMessage,
    CallResult,
    Completion,
    Conversation,
    Message,
    Model,
    ModelError,
    OnDelta,
    ResultsMessage,
    UserMessage,
)
from deep_worker.providers.json_reply import LiveReply, Malformed

MAX_TRIES = 3
INVALID = "invalid_reply"
_ABOUT_SCHEMA = re.compile("schema|grammar|response.format|structured.output", re.IGNORECASE)

_schema_refused: set[tuple[str | None, ...]] = set()


class JsonModeModel:
    def __init__(self, inner: Model, settings: Settings, is_small: bool = False) -> None:
        self.provider, self.name = inner.provider, inner.name
        self._inner, self._settings, self._is_small = inner, settings, is_small
        self._misses = 0  # the number of malformed replies in a row

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        request = _as_json_mode(conversation, self._is_small)
        if not conversation.tools:  # a request without tools, such as a summary, is answered in plain text
            return await self._inner.complete(request, on_delta, larger_output=larger_output)
        if not isinstance(conversation.messages[-1], ResultsMessage):
            self._misses = 0
        if self._misses >= MAX_TRIES:
            self._misses = 0  # so that a resumed turn tries again
            raise ModelError(
                "fatal",
                f"{self.name} gave {MAX_TRIES} replies in a row that are not the JSON it was asked for. "
                "Try again, or choose a more capable model with --model.",
            )
        live = LiveReply(on_delta)
        ask = partial(self._inner.complete, on_delta=live.feed, larger_output=larger_output)
        # The tools are part of the key, as one tool's schema may be all that the server dislikes.
        key = (self.provider, self._settings.base_url, self.name, *(tool.name for tool in conversation.tools))
        if key in _schema_refused:
            request.reply_schema = None
        elif self._is_small:
            request = request.with_schema(steering.reply_schema(conversation))
        try:
            return self._read(await ask(request), live)
        except ModelError as error:
            refusal = str(error)
            suspect = error.fault in ("fatal", "history") or _ABOUT_SCHEMA.search(str(error))
            if not (request.reply_schema and suspect) or live.shown("thinking") or conversation.unfinished:
                raise
        # Servers word this refusal in many ways. If the request succeeds without the schema, that was the cause.
        completion = await ask(request.with_schema(None))
        _schema_refused.add(key)
        completion.notices.append(
            f"The server refused the schema for {self.name}'s replies, so they are now asked for without it, and may "
            f"be malformed more often. It said: {refusal}"
        )
        return self._read(completion, live)

    def _read(self, done: Completion, live: LiveReply) -> Completion:
        if calls := [part for part in done.parts if isinstance(part, Call)]:  # the server has parsed them by itself
            self._misses = 0
            return replace(done, parts=[*calls])
        # The reasoning is kept for the user. It cannot be replayed, as the log does not hold the JSON-mode request.
        parts: list[Part] = [Thinking(p.text) for p in done.parts if isinstance(p, Thinking) and p.text]
        if done.stop == "refusal":
            return replace(done, parts=parts)
        raw = "".join(part.text for part in done.parts if isinstance(part, Text))
        try:
            thought, action = json_reply.parse(raw)
        except Malformed:
            if done.stop != "end":  # the reply was cut off, and the engine handles that
                return replace(done, parts=[*parts, Text(said)] if (said := live.shown("text")) else parts)
            self._misses += 1
            return replace(done, parts=[*parts, Call(wire.new_call_id(), INVALID, {}, malformed=raw)])
        self._misses = 0
        live.finish("thinking", thought)
        if thought:
            parts.append(Thinking(thought, {"thought": True}))
        if isinstance(action, str):
            live.finish("text", action)
        return replace(done, parts=[*parts, *([Text(action)] if isinstance(action, str) else action)], stop="end")


def _as_json_mode(conversation: Conversation, is_small: bool) -> Conversation:
    """Convert each new message into one that uses no tool calling, and return the converted conversation."""
    tools, messages = conversation.tools, conversation.messages
    if (request := conversation.json_form) is None:
        request = conversation.json_form = Conversation(conversation.system, [], [])
        if tools:
            lead = steering.examples(tools) if is_small else ""
            request.system = json_reply.system_prompt(lead + conversation.system, tools)
            request.reply_schema = json_reply.schema(tools)
    request.thread_id, request.steps = conversation.thread_id, conversation.steps
    request.summarizing, request.unfinished = conversation.summarizing, conversation.unfinished
    for index in range(len(request.messages), len(messages)):
        message = messages[index]
        if isinstance(message, AssistantMessage):
            message = AssistantMessage([Text(_said(message, plain=not tools))])
        elif isinstance(message, ResultsMessage):
            if steers := is_small and tools:
                message = ResultsMessage(list(map(steering.plainly, message.results)))
            message = _results(message, messages[index - 1])
            if steers:
                message.text += steering.reminder(messages[:index])
        request.messages.append(message)
    return request


def _invalid(message: Message) -> str | None:
    """Return the raw text of a malformed reply, or None for any other message."""
    last = message.parts[-1] if isinstance(message, AssistantMessage) else None
    return last.malformed if isinstance(last, Call) and last.name == INVALID else None


def _said(message: AssistantMessage, plain: bool) -> str:
    if (raw := _invalid(message)) is not None:
        return raw if raw.strip() else "(nothing)"
    text = "".join(part.text for part in message.parts if isinstance(part, Text))
    thought = "".join(p.text for p in message.parts if isinstance(p, Thinking) and "thought" in p.replay)
    if calls := [part for part in message.parts if isinstance(part, Call)]:
        return json_reply.render(thought or text, calls)
    return text if plain else json_reply.render(thought, text)


def _results(message: ResultsMessage, reply: Message) -> UserMessage:
    if (raw := _invalid(reply)) is not None:
        try:
            json_reply.parse(raw)
        except Malformed as problem:
            return UserMessage(f"[deep-worker] Your reply was not used. {problem}.\n{json_reply.FORMAT}")
    images = [image for result in message.results for image in result.images]
    return UserMessage("\n\n".join(map(_result, message.results)), images)


def _result(result: CallResult) -> str:
    """Wrap a result in tags. It is sent in a user message, and must not be mistaken for the user's words."""
    text = re.sub(r"(?i)<(?=\s*/?\s*tool_result)", "&lt;", result.text)
    return f'<tool_result tool="{result.name}" status="{"error" if result.is_error else "ok"}">\n{text}\n</tool_result>'
