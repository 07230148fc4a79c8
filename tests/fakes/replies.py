"""What the fake model can answer, and each answer's events in Messages and chat completions."""

import json
import threading
from dataclasses import dataclass, field

from tests.fakes import anthropic_rules, chat_rules
from tests.fakes.rules import digest

# Places in a stream where the server may stall or break it.
HALFWAY, IN_CALL = object(), object()

_ERROR_TYPES = {
    401: "authentication_error", 402: "billing_error", 403: "permission_error", 404: "not_found_error",
    413: "request_too_large", 429: "rate_limit_error", 500: "api_error", 529: "overloaded_error",
}  # fmt: skip
_FINISH = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


@dataclass
class Say:
    """A streamed reply."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments); arguments given as text go out raw
    thinking: str | None = None
    stop: str | None = None  # Anthropic's word, translated for chat; "unstated", or any other word as it is
    chunk: int = 16  # characters per delta
    delay: float = 0  # seconds between events
    hold: threading.Event | None = None  # stall halfway through the text until this is set
    pings: bool = False  # send only keep-alives from halfway: until `hold` is set, or for ever
    cut: bool = False  # drop the connection halfway through the last call, or else the text
    error: str | None = None  # an overload error with this message, halfway, under HTTP 200
    ids: str = "unique"  # "same": the same ids in every reply; "none": no ids (chat)
    index: str = "count"  # chat: "zero" for all calls, or "none"
    redacted: bool = False  # Anthropic: the thinking is a redacted block
    cached: int = 0  # prompt tokens read from the cache
    cost: float | None = None  # chat: the cost stated with the usage
    usage: dict = field(default_factory=dict)  # chat: more fields of the usage, or other values for them

    def pieces(self, text):
        return [text[i : i + self.chunk] for i in range(0, len(text), self.chunk)]

    def halves(self, text):
        return self.pieces(text[: len(text) // 2]), self.pieces(text[len(text) // 2 :])

    def wire_calls(self, request):
        """Each call's id, name and the two halves of its arguments. `max_tokens` cuts off the last."""
        for i, (name, arguments) in enumerate(self.calls):
            first, second = self.halves(arguments if isinstance(arguments, str) else json.dumps(arguments))
            last = i == len(self.calls) - 1
            call_id = f"call_{request.number}_{i}" if self.ids == "unique" else f"call_{i}"
            rest = [] if last and self.stop == "max_tokens" else second
            yield call_id, name, [*first, *([IN_CALL] if last else []), *rest]

    def wire_text(self):
        first, second = self.halves(self.text)
        return [*first, HALFWAY, *second]

    @property
    def stop_reason(self):
        return self.stop or ("tool_use" if self.calls else "end_turn")

    @property
    def output_tokens(self):
        return max(1, len(self.text + (self.thinking or "") + str(self.calls)) // 4)


@dataclass
class Fail:
    """An HTTP error."""

    status: int = 500
    message: str = "Something went wrong"
    headers: dict | None = None
    extra: dict | None = None  # more fields of the error object
    raw: bytes | None = None  # a body in place of the JSON error, as a proxy would send

    def body(self, protocol):
        kind = _ERROR_TYPES.get(self.status, "invalid_request_error")
        error = {"type": kind, "message": self.message, **(self.extra or {})}
        if protocol == "anthropic":
            return {"type": "error", "error": error, "request_id": "req_fake"}
        return {"error": {"code": self.status, **error}}


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _each(pieces, make):
    return (make(piece) if isinstance(piece, str) else piece for piece in pieces)


def keep_alive(protocol):
    return _event("ping") if protocol == "anthropic" else ": OPENROUTER PROCESSING\n\n"


def stream_error(protocol, message):
    if protocol == "anthropic":
        return _event("error", error={"type": "overloaded_error", "message": message})
    if protocol == "responses":
        return _event("error", code="server_error", message=message, param=None, sequence_number=0)
    choices = [{"index": 0, "delta": {}, "finish_reason": "error"}]
    return f"data: {json.dumps({'error': {'code': 502, 'message': message}, 'choices': choices})}\n\n"


def anthropic_events(say, request):
    usage = {
        "input_tokens": request.tokens - say.cached,
        "cache_read_input_tokens": say.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "content": []}
    yield _event("message_start", message=message | {"model": request.body["model"], "usage": usage})
    yield _event("ping")
    index = -1

    def block(start, *deltas):
        nonlocal index
        index += 1
        yield _event("content_block_start", index=index, content_block=start)
        for kind, key, pieces in deltas:
            for piece in pieces:
                delta = {"type": kind, key: piece}
                yield (_event("content_block_delta", index=index, delta=delta) if isinstance(piece, str) else piece)
        yield _event("content_block_stop", index=index)

    if say.redacted:
        yield from block({"type": "redacted_thinking", "data": anthropic_rules.sign(request.body, "")})
    elif say.thinking is not None:
        yield from block(
            {"type": "thinking", "thinking": "", "signature": ""},
            ("thinking_delta", "thinking", say.pieces(say.thinking)),
            ("signature_delta", "signature", [anthropic_rules.sign(request.body, say.thinking)]),
        )
    if say.text:
        yield from block({"type": "text", "text": ""}, ("text_delta", "text", say.wire_text()))
    else:
        yield HALFWAY
    for call_id, name, pieces in say.wire_calls(request):
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        yield from block(start, ("input_json_delta", "partial_json", pieces))
    details = {"type": "refusal", "explanation": "Against policy."} if say.stop == "refusal" else None
    delta = {"stop_reason": say.stop_reason, "stop_details": details}
    yield _event("message_delta", delta=delta, usage={"output_tokens": say.output_tokens})
    yield _event("message_stop")


def chat_events(say, request):
    head = {"id": f"chat-{request.number}", "object": "chat.completion.chunk", "model": request.body["model"]}

    def chunk(finish=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps(head | {'choices': [choice]})}\n\n"

    yield chunk(role="assistant", content=None)
    server = chat_rules.vendor(request.body["model"])
    if say.thinking and server == "openrouter":
        detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        for piece in say.pieces(say.thinking):
            yield chunk(reasoning=piece, reasoning_details=[detail | {"text": piece}])
        yield chunk(reasoning_details=[detail | {"signature": digest(say.thinking)}])
    elif say.thinking and server == "mistral":
        for piece in say.pieces(say.thinking):
            yield chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}])
    elif say.thinking and server == "groq":
        yield from _each(say.pieces(say.thinking), lambda piece: chunk(reasoning=piece))
    elif say.thinking and server not in ("openai", "gemini"):
        yield from _each(say.pieces(say.thinking), lambda piece: chunk(reasoning_content=piece))
    yield from _each(say.wire_text(), lambda piece: chunk(content=piece))
    for i, (call_id, name, pieces) in enumerate(say.wire_calls(request)):
        place = {"count": {"index": i}, "zero": {"index": 0}, "none": {}}[say.index]
        named = {} if say.ids == "none" else {"id": call_id}
        named |= {"extra_content": chat_rules.sign(call_id)} if server == "gemini" and i == 0 else {}
        yield chunk(tool_calls=[place | named | {"type": "function", "function": {"name": name}}])
        yield from _each(pieces, lambda p, at=place: chunk(tool_calls=[at | {"function": {"arguments": p}}]))
    if say.stop != "unstated":
        yield chunk(_FINISH.get(say.stop_reason, say.stop_reason))
    if server in ("openrouter", "mistral") or request.body.get("stream_options", {}).get("include_usage"):
        usage = {
            "prompt_tokens": request.tokens,
            "completion_tokens": say.output_tokens,
            "prompt_tokens_details": {"cached_tokens": say.cached},
            **({} if say.cost is None else {"cost": say.cost}),
            **say.usage,
        }
        yield f"data: {json.dumps(head | {'choices': [], 'usage': usage})}\n\n"
    yield "data: [DONE]\n\n"
