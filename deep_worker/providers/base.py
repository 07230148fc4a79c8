"""What the engine and a provider say to each other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from deep_worker.log.entries import Image, Part, ToolSpec, Usage

_BLOCK_BYTES = 250_000


@dataclass(slots=True)
class UserMessage:
    text: str  # never blank
    images: list[Image] = field(default_factory=list)  # only in JSON mode, where results come as the user's


@dataclass(slots=True)
class AssistantMessage:
    """Holds a call or non-blank text. Call ids are legal and unique; any Thinking is valid to replay."""

    parts: list[Part]


@dataclass(slots=True)
class CallResult:
    call_id: str
    name: str
    text: str  # never blank
    is_error: bool = False
    images: list[Image] = field(default_factory=list)


@dataclass(slots=True)
class ResultsMessage:
    """The results of all the calls in the message before, in their order."""

    results: list[CallResult]


Message = UserMessage | AssistantMessage | ResultsMessage


@dataclass(slots=True)
class Conversation:
    """A valid request for one model. It only ever grows: any other change makes a new Conversation."""

    system: str
    tools: list[ToolSpec]
    messages: list[Message]
    thread_id: str = ""
    steps: int = 0  # the replies in the whole thread so far, summarised ones too
    summarizing: bool = False  # it asks for a summary, not for a step
    reply_schema: dict[str, Any] | None = None  # for a server that can hold the reply's text to a JSON schema
    stand_in: Conversation | None = field(default=None, compare=False, repr=False)  # what JSON mode sends for it
    _blocks: list[bytes] = field(default_factory=list, compare=False, repr=False)
    _encoded: int = field(default=0, compare=False, repr=False)  # the messages in those blocks
    _head: tuple[object, bytes] = field(default=(None, b""), compare=False, repr=False)

    def encoded(self, encode: Callable[[Message], bytes]) -> list[bytes]:
        """The messages in wire form with commas between them, in blocks. Only new ones are serialised.

        Blocks go to the socket as they are, so that a long history is not copied at every step.
        """
        for message in self.messages[self._encoded :]:
            piece = (b"," if self._encoded else b"") + encode(message)
            if self._blocks and len(self._blocks[-1]) < _BLOCK_BYTES:
                piece = self._blocks.pop() + piece
            self._blocks.append(piece)
            self._encoded += 1
        return self._blocks

    def head(self, variant: object, make: Callable[[], bytes]) -> bytes:
        """What precedes the messages, with the prompt and the tools. It is made again only for another `variant`."""
        if self._head[0] != variant:
            self._head = variant, make()
        return self._head[1]

    def sent_bytes(self) -> int:
        """About how large its last request was."""
        tools = sum(len(tool.description) + len(str(tool.schema)) for tool in self.tools)
        own = len(self.system) + tools + sum(map(len, self._blocks))
        return max(own, self.stand_in.sent_bytes()) if self.stand_in else own


Stop = Literal[
    "end",  # the model has finished; the engine runs any calls that it made
    "max_tokens",  # cut off; `parts` holds no unfinished call
    "pause",  # the server wants the same conversation again, with this reply appended
    "refusal",
    "context_full",  # cut off by the context window
]


@dataclass(slots=True)
class Completion:
    parts: list[Part]
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None  # only when the provider states it
    stop_detail: str = ""


Fault = Literal[
    "transient",  # worth a retry: 408, 409, 429, 5xx, a broken or silent stream
    "overflow",  # the request is too large: in tokens, or in bytes (413)
    "signature",  # replayed reasoning was refused
    "images",  # an image was refused, or the model takes none
    "history",  # some other 400 about the messages
    "account",  # key, credit or permission: the user must act, then resume
    "fatal",  # anything else, such as a retired model
]


class ModelError(Exception):
    """A failed request. The message is for the user, and names the remedy where there is one."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        *,
        retry_after: float | None = None,
        window: int | None = None,  # the context size, if an overflow error states it
        message_index: int | None = None,  # the place in Conversation.messages, if the error names one
    ) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after
        self.window, self.message_index = window, message_index


OnDelta = Callable[[Literal["text", "thinking"], str], None]


class Model(Protocol):
    provider: str
    name: str

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        """Stream one reply, once: retries are the engine's. Raises ModelError.

        `larger_output` asks for the model's largest output, after a reply was cut off.
        """
        ...
