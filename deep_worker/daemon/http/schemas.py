"""What the public routes answer, for the OpenAPI description alone. Tests hold real answers to it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, RootModel

from deep_worker.log.entries import Outcome, ResultStatus

Object = dict[str, Any]
Status = Literal["running", "waiting", Outcome]
Cost = Annotated[float | None, Field(description="Null when a price is unknown.")]
Code = Annotated[str, Field(description="The reason for programs, such as `step_limit` or `no_model`; or empty.")]
Source = Annotated[str, Field(description="`user`, `system`, `parent` (a sub-agent's task) or `agent:NAME` (mail).")]
Index = Annotated[int, Field(description="The call's place in the latest reply, from 0.")]
ToolResult = Annotated[Object | None, Field(description="The result of the turn-ending tool that ended the turn.")]


def optional(description: str) -> Any:
    """A field that may be absent, and has no default to show."""
    return Field(default_factory=lambda: None, description=description)


class Error(BaseModel):
    error: str = Field(description="The cause and the remedy, for people.")


class Health(BaseModel):
    status: Literal["ok"]
    pid: int
    version: str
    protocol: int = Field(description="Of the private routes that deep-worker's own clients use.")
    socket: str
    port: int | None
    port_problem: str | None = Field(description="Why the saved port is not open.")


class Agent(BaseModel):
    name: str
    state: Literal["idle", "working", "waiting", "stopped"]
    working: int = Field(description="How many of its threads run, less parents whose sub-agents all wait.")
    waiting: int = Field(description="How many wait for an approval or an answer.")
    memory_only: bool
    dir: str | None
    provider: str | None
    model: str | None
    problem: str = optional("Why its settings cannot be read.")


class Receipt(BaseModel):
    """The message is stored."""

    agent: str
    thread_id: str
    input_id: str = Field(description="The `id` of the `input` event with which its turn starts.")
    queued: bool = Field(description="It waits for an earlier turn to end.")
    cursor: int = Field(description="Follow the thread with this as `after` to miss nothing of its turn.")


class Usage(BaseModel):
    input_tokens: int = Field(description="Cached tokens included.")
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class _Called(BaseModel):
    tool: str
    arguments: Object
    thread_id: str = Field(description="The thread that asks, which may be a sub-agent's.")
    reason: str
    preview: str = Field(description="The diff that an edit would make.")
    question: bool = Field(description="It wants an `answer` in words.")
    always: list[str] = Field(description="The rules that approving with `always` would save.")


class Approval(_Called):
    """A call or a question that waits for the user."""

    id: str
    agent: str


class Settled(BaseModel):
    id: str
    agent: str
    thread_id: str
    root_id: str = Field(description="The thread that the user started: `thread_id`, unless a sub-agent asked.")
    approved: bool
    saved_rules: list[str]


class _Turn(BaseModel):
    reason: str = Field(description="Why it paused or ended early, for people; or empty.")
    code: Code
    text: str = Field(description="The turn's latest reply: the answer, once it is completed.")
    tool_result: ToolResult
    steps: int
    usage: Usage
    cost_usd: Cost


class Thread(_Turn):
    """How a thread's latest turn stands."""

    thread_id: str
    agent: str
    parent_id: str | None = Field(description="Set for a sub-agent.")
    title: str
    status: Status
    cursor: int = Field(description="The `seq` of its last stored event.")
    queued: int = Field(description="How many messages wait for this turn to end.")
    approval: Approval | None = Field(description="The first of `approvals`.")
    approvals: list[Approval] = Field(description="Its own and its sub-agents'.")


class Interrupted(Thread):
    interrupted: bool = Field(description="False if no turn was under way.")


class Intent(BaseModel):
    name: str
    arguments: Object


class Call(Intent):
    id: str


class HistoryMessage(BaseModel):
    role: Literal["user", "assistant", "tool"]
    content: str
    timestamp: datetime
    source: str = optional("Of a `user` message that no user wrote: `system`, `parent` or `agent:NAME`.")
    queued: bool = optional("True for a `user` message that still waits.")
    tool_calls: list[Call] = optional("Of an `assistant` message.")
    name: str = optional("The tool of a `tool` message.")
    status: ResultStatus = optional("Of a `tool` message.")


class History(BaseModel):
    thread_id: str
    agent: str
    messages: list[HistoryMessage]


class _Stored(BaseModel):
    seq: int = Field(description="Its place in the thread, from 1, and the event's `id`.")
    time: datetime


class _MaybeStored(BaseModel):
    seq: int = optional("Its place in the thread, and the event's `id`. Absent if it is not in this thread's log.")
    time: datetime = optional("Absent if it is in no log.")


class InputEvent(_Stored):
    """The thread takes a message."""

    type: Literal["input"]
    id: str
    text: str
    source: Source
    starts_turn: bool
    hops: int = Field(description="For mail: its place in the chain of messages that led to it.")
    reply_to: str = Field(description="For mail: the thread that wrote it.")


class ReplyEvent(_Stored):
    """A whole reply of the model. It replaces the `text` and `thinking` pieces before it."""

    type: Literal["reply"]
    step: int
    text: str
    thinking: str
    calls: list[Call]
    provider: str
    model: str
    stop: str
    usage: Usage
    cost_usd: Cost
    duration_ms: int


class StartedEvent(_Stored):
    """A call with side effects is about to run."""

    type: Literal["started"]
    index: Index
    repeatable: bool = Field(description="It may safely run again after a crash.")


class ResultEvent(_Stored):
    """A call has ended."""

    type: Literal["result"]
    index: Index
    name: str
    status: ResultStatus
    text: str
    duration_ms: int
    images: list[str] = Field(description="Where each image came from.")
    detail: Object = Field(description="Depends on the tool: a diff, an exit code.")
    digest: str = Field(description="Equal for calls that were the same and came out the same.")


class AskEvent(_MaybeStored, _Called):
    """A call waits for the user. Settle it by its `id`."""

    type: Literal["ask"]
    id: str
    index: Index


class AnswerEvent(_MaybeStored):
    """An `ask` is settled."""

    type: Literal["answer"]
    id: str
    approved: bool
    text: str


class TurnEndEvent(_MaybeStored, _Turn):
    """The turn has ended. The stream stays open."""

    type: Literal["turn_end"]
    status: Outcome


class ChargeEvent(_Stored):
    """A model call that was paid for but is no step."""

    type: Literal["charge"]
    purpose: str
    model: str
    usage: Usage
    cost_usd: Cost


class SetupEvent(_Stored):
    """The system prompt, or the tools on offer, were set."""

    type: Literal["prompt", "toolset"]


class ModelEvent(_Stored):
    """The model that answers from here on."""

    type: Literal["model"]
    provider: str
    model: str
    window: int | None = Field(description="In tokens, once the provider has stated it.")


class SummaryEvent(_Stored):
    """Earlier messages left the model's context for the file at `path`."""

    type: Literal["summary"]
    text: str
    messages: int
    path: str
    todos: list[dict[str, str]]


class OffloadEvent(_Stored):
    """The event whose `seq` is `target` was too large for the model, and went to the file at `path`."""

    type: Literal["offload"]
    target: int
    path: str


class RepairEvent(_Stored):
    """The provider refused the history, which is now sent without `drop`."""

    type: Literal["repair"]
    drop: Literal["thinking", "images", "calls"]
    reason: str
    steps: tuple[int, int] | None = Field(description="The first and last step affected, if not all.")


class ResumedEvent(_Stored):
    """The turn goes on."""

    type: Literal["resumed"]
    after_crash: bool


class ParkedEvent(_Stored):
    """The turn waits for a rate limit to reset."""

    type: Literal["parked"]
    until: float = Field(description="In seconds since 1970.")
    model: str
    reason: str


class NoticeEvent(_MaybeStored):
    """A word to the user, which the model never sees."""

    type: Literal["notice"]
    text: str


class LiveEvent(BaseModel):
    """All stored events are sent, and this is how the thread stands."""

    type: Literal["live"]
    status: Status | None = Field(description="Null before the thread's first message.")
    approvals: list[Approval]


class PieceEvent(BaseModel):
    """The next piece of the reply under way. After `live` or `retry`, the pieces start again from its beginning."""

    type: Literal["text", "thinking"]
    text: str


class RetryEvent(BaseModel):
    """The model is asked again after `delay` seconds."""

    type: Literal["retry"]
    attempt: int
    of: int
    delay: float
    reason: str


class ChildEvent(BaseModel):
    """A sub-agent's progress."""

    type: Literal["child"]
    thread_id: str
    parent_id: str
    title: str
    status: Status
    steps: int
    calls: list[Intent]


class LastEvent(BaseModel):
    """The stream ends: the daemon is `closing`, or the thread is `gone`."""

    type: Literal["closing", "gone"]


class Event(RootModel[Any]):
    """The JSON on a `data:` line. Ignore types that you do not know."""

    root: Annotated[
        InputEvent | ReplyEvent | StartedEvent | ResultEvent | AskEvent | AnswerEvent | TurnEndEvent | ChargeEvent
        | SetupEvent | ModelEvent | SummaryEvent | OffloadEvent | RepairEvent | ResumedEvent | ParkedEvent
        | NoticeEvent | LiveEvent | PieceEvent | RetryEvent | ChildEvent | LastEvent,
        Field(discriminator="type"),
    ]  # fmt: skip
