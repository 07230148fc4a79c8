"""The engine and the providers exchange these types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from deep_worker.log.parts import Call, Image, Part, Thinking, ToolSpec, Usage

BYTES_A_TOKEN = 3  # few, so that an estimate errs towards the cap
_BLOCK_BYTES = 32_000
_FRAME_BYTES = 60  # around each message, call, result and tool


@dataclass(slots=True)
class UserMessage:
    text: str  # never blank
    images: list[Image] = field(default_factory=list)
    objection: str = ""  # the code of the check that sent the last answer back with this message


@dataclass(slots=True)
class AssistantMessage:
    """A reply holds a call or non-blank text. Its call ids are legal and unique, and its reasoning can be replayed."""

    parts: list[Part]
    added_tools: list[ToolSpec] = field(default_factory=list)  # those that were loaded just before this reply


@dataclass(slots=True)
class CallResult:
    call_id: str
    name: str
    text: str  # never blank
    is_error: bool = False
    images: list[Image] = field(default_factory=list)


@dataclass(slots=True)
class ResultsMessage:
    """This message holds the results of all the calls in the message before it, in the same order."""

    results: list[CallResult]


Message = UserMessage | AssistantMessage | ResultsMessage


def _measure(message: Message) -> tuple[int, int]:
    if isinstance(message, UserMessage):
        return _bytes(message.text), len(message.images)
    if isinstance(message, ResultsMessage):
        return sum(_bytes(r.name + r.text) for r in message.results), sum(len(r.images) for r in message.results)
    size = 0
    for part in message.parts:
        hidden = str(part.replay) if isinstance(part, Thinking) else ""  # encrypted reasoning is paid for too
        size += _bytes(f"{part.name}{part.arguments}" if isinstance(part, Call) else part.text + hidden)
    return size, 0


def _bytes(text: str) -> int:
    return _FRAME_BYTES + (len(text) if text.isascii() else len(text.encode(errors="replace")))


@dataclass(slots=True)
class Unfinished:
    """What is known of a request that the server worked on, but that gave no reply. A count of 0 is unknown."""

    usage: Usage
    cost_usd: float | None = None  # only when the provider stated it


@dataclass(slots=True)
class Conversation:
    """A conversation is a valid request for one model. Messages are only appended; other changes need a new one."""

    system: str
    tools: list[ToolSpec]
    messages: list[Message]
    thread_id: str = ""
    steps: int = 0  # the number of replies in the whole thread, including those that were summarised
    summarizing: bool = False  # True when the request asks for a compaction summary
    reply_schema: dict[str, Any] | None = None  # a JSON schema for the reply, if the server can enforce one
    added_count: int = 0  # how many of the last `tools` were loaded in mid-thread, and are sent at that place
    added_tools: list[ToolSpec] = field(default_factory=list)  # those of them that no reply has seen yet
    json_form: Conversation | None = field(default=None, compare=False, repr=False)  # as JSON mode sends it
    # A model adds to this before it fails or is cancelled, and the engine takes from it to charge the thread.
    unfinished: list[Unfinished] = field(default_factory=list, compare=False, repr=False)
    cut_at: int = field(default=0, compare=False, repr=False)  # the tokens of the last reply, if it was cut off
    _size: tuple[int, int, int] = field(default=(0, 0, 0), compare=False, repr=False)  # messages, bytes and images
    _fixed_bytes: int = field(default=0, compare=False, repr=False)
    _blocks: list[bytes] = field(default_factory=list, compare=False, repr=False)
    _encoded: int = field(default=0, compare=False, repr=False)  # how many messages the blocks hold
    _head: tuple[object, bytes] = field(default=(None, b""), compare=False, repr=False)

    def encoded(self, encode: Callable[[Message], bytes]) -> list[bytes]:
        """Return the encoded messages, separated by commas and grouped into blocks. Only new ones are encoded.

        Adding a message copies only the last block, and joining a request takes few pieces.
        """
        return self.encoded_by_index(lambda index: encode(self.messages[index]))

    def encoded_by_index(self, encode: Callable[[int], bytes]) -> list[bytes]:
        """As `encoded`, for a format in which a message's form depends on its neighbours."""
        for index in range(self._encoded, len(self.messages)):
            piece = (b"," if self._encoded else b"") + encode(index)
            if self._blocks and len(self._blocks[-1]) < _BLOCK_BYTES:
                piece = self._blocks.pop() + piece
            self._blocks.append(piece)
            self._encoded += 1
        return self._blocks

    def head(self, variant: object, make: Callable[[], bytes]) -> bytes:
        """Return the encoded request up to its first message. It is cached until `variant` changes."""
        if self._head[0] != variant:
            self._head = variant, make()
        return self._head[1]

    def with_schema(self, schema: dict[str, Any] | None) -> Conversation:
        """Return a copy with another schema for the reply. It shares none of the encoded parts."""
        return replace(self, reply_schema=schema, _blocks=[], _encoded=0, _head=(None, b""))

    def fixed_bytes(self) -> int:
        """Return the size of the system prompt and the tools."""
        if not self._fixed_bytes:
            tools = sum(_bytes(f"{tool.name}{tool.description}{tool.schema}") for tool in self.tools)
            self._fixed_bytes = _bytes(self.system) + tools
        return self._fixed_bytes

    def size(self) -> tuple[int, int]:
        """Return the bytes of text and the number of images in a request. Only new messages are measured."""
        measured, size, images = self._size
        for more_size, more_images in map(_measure, self.messages[measured:]):
            size, images = size + more_size, images + more_images
        self._size = len(self.messages), size, images
        return self.fixed_bytes() + size, images


Stop = Literal[
    "end",  # the model has finished; the engine runs any calls that it made
    "max_tokens",  # cut off by the output limit; `parts` holds no unfinished call
    "pause",  # the server wants the same conversation again, with this reply appended
    "refusal",
    "context_full",  # cut off by the context window
]
CallAsText = Literal["", "maybe", "certain"]


@dataclass(slots=True)
class Completion:
    parts: list[Part]
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None  # only when the provider states it
    stop_detail: str = ""
    call_as_text: CallAsText = ""  # the model wrote a tool call that neither the server nor we could read
    notices: list[str] = field(default_factory=list)  # for the user


Fault = Literal[
    "transient",  # worth a retry: 408, 409, 429, 5xx, a broken or silent stream
    "overflow",  # the request is too large: in tokens, or in bytes (413)
    "signature",  # replayed reasoning was refused
    "images",  # an image was refused, or the model takes none
    "history",  # some other 400 about the messages
    "account",  # key, credit or permission: the user must act, then resume
    "fatal",  # anything else, such as a retired model
]


@dataclass(eq=False)
class ModelError(Exception):
    """A request to a model failed. The message is for the user, and names the remedy if there is one."""

    fault: Fault
    message: str
    retry_after: float | None = None
    window: int | None = None  # the context size, if an overflow error states it
    message_index: int | None = None  # the place in Conversation.messages, if the error names one
    status: int | None = None  # if the server answered
    said: str = ""  # the server's own words
    unexplained: bool = False  # a refusal of the request, in words that we do not know
    adapted: bool = False  # the next request will leave out what was refused, so it may go at once

    def __str__(self) -> str:
        return self.message


OnDelta = Callable[[Literal["text", "thinking"], str], None]


class Model(Protocol):
    provider: str
    name: str

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        """Stream one reply. Raises ModelError, and leaves retries to the engine.

        `larger_output` asks for the model's largest output, after a reply was cut off.
        """
