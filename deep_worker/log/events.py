"""The events that clients get, as typed JSON objects. `type` tells them apart, so a front end is one `match`.

They are TypedDicts because one-shot commands read them, and must start fast. The OpenAPI description is made from
these classes: the text in each `Annotated` becomes that field's description.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

Json = dict[str, Any]
ResultStatus = Literal["ok", "error", "denied", "interrupted", "unknown"]
Outcome = Literal["completed", "paused", "interrupted", "failed"]
Status = Literal["running", "waiting", Outcome]
Time = Annotated[str, "ISO 8601, in UTC."]
Cost = Annotated[float | None, "Null when a price is unknown."]
By = Annotated[str, "Who did it: a member, a topic such as `ntfy#...`, `deep-worker` itself, or empty for the owner."]
Index = Annotated[int, "The call's place in the latest reply, from 0."]


class Usage(TypedDict):
    input_tokens: Annotated[int, "Cached tokens included."]
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class Intent(TypedDict):
    name: str
    arguments: Json


class Call(Intent):
    id: str


class Approval(TypedDict):
    """A call or a question that waits for the user."""

    id: str
    agent: str
    thread_id: Annotated[str, "The thread that asks, which may be a sub-agent's."]
    tool: str
    arguments: Json
    reason: str
    preview: Annotated[str, "The diff that an edit would make."]
    question: Annotated[bool, "It wants an `answer` in words."]
    always: Annotated[list[str], "The rules that approving with `always` would save."]
    similar: Annotated[list[str], "The wider rules that approving with `similar` would save; or empty."]


class Denial(TypedDict):
    """A call that was denied in an unattended turn."""

    thread_id: Annotated[str, "The thread that made it, which may be a sub-agent's."]
    tool: str
    subject: Annotated[str, "Its command, path, URL or arguments, cut to 300 characters."]
    reason: str
    allow: Annotated[list[str], "The rules that would let it run, if there are any."]


class Check(TypedDict):
    command: str
    exit_code: Annotated[int | None, "Null if it timed out or could not start."]
    output: Annotated[str, "Its start and its end, if it is long."]
    duration_ms: int


class Verification(TypedDict):
    """What the `--verify` commands showed."""

    passed: bool
    rounds: Annotated[int, "How often they were run in this turn."]
    checks: Annotated[list[Check], "Those of the latest round."]


class ChangedFile(TypedDict):
    path: Annotated[str, "From the workspace."]
    status: Annotated[str, "`added`, `modified` or `deleted`."]
    added: Annotated[int | None, "Lines; null if the file is not text, is too large, or holds secrets."]
    removed: int | None
    doubt: Annotated[str, "Why the change may be someone else's; or empty."]


class TurnResult(TypedDict):
    reason: Annotated[str, "Why it paused or ended early, or what it waits for, for people; or empty."]
    code: Annotated[str, "The reason for programs, such as `step_limit`, `no_model` or `jobs`; or empty."]
    text: Annotated[str, "The turn's latest reply: the answer, once it is completed."]
    output: Annotated[Any, "The answer, parsed, if it completed under an output schema; otherwise null."]
    tool_result: Annotated[Json | None, "The result of the turn-ending tool that ended the turn."]
    memory_diff: Annotated[str, "How the turn changed the agent's memory file, as unified diffs; or empty."]
    denied: Annotated[list[Denial], "With `--unattended`: the first 30 different calls that were denied."]
    verification: Annotated[Verification | None, "Null if no `--verify` command has run."]
    changes: Annotated[list[ChangedFile], "The first 200 files that the turn changed, as of its end."]
    files_changed: Annotated[int, "How many files it changed in all."]
    steps: int
    usage: Usage
    cost_usd: Cost


class ThreadState(TurnResult):
    """How a thread's latest turn stands."""

    thread_id: str
    agent: str
    parent_id: Annotated[str | None, "Set for a sub-agent."]
    title: str
    status: Status
    cursor: Annotated[int, "The `seq` of its last stored event."]
    queued: Annotated[int, "How many messages wait for this turn to end."]
    approval: Annotated[Approval | None, "The first of `approvals`."]
    approvals: Annotated[list[Approval], "Its own and its sub-agents'."]


class Receipt(TypedDict):
    """The message is stored."""

    agent: str
    thread_id: str
    input_id: Annotated[str, "The `id` of the `input` event with which its turn starts."]
    queued: Annotated[bool, "It waits for an earlier turn to end."]
    cursor: Annotated[int, "Follow the thread with this as `after` to miss nothing of its turn."]
    stopped: NotRequired[Annotated[bool, "For mail: it waits until its agent is started."]]


class _Stored(TypedDict):
    seq: Annotated[int, "Its place in the thread, from 1, and the event's `id`."]
    time: Time


class _MaybeStored(TypedDict, total=False):
    seq: Annotated[int, "Its place in the thread, and the event's `id`. Absent if it is not in this thread's log."]
    time: Time


class InputEvent(_Stored):
    """The thread takes a message."""

    type: Literal["input"]
    id: str
    text: str
    source: Annotated[str, "`user`, `system`, `parent` (a sub-agent's task) or `agent:NAME` (mail)."]
    starts_turn: bool
    hops: Annotated[int, "For mail: its place in the chain of messages that led to it."]
    reply_to: Annotated[str, "For mail: the thread that wrote it."]
    attachments: Annotated[list[str], "The names of the files that the user attached."]
    by: By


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
    repeatable: Annotated[bool, "It may safely run again after a crash."]


class ResultEvent(_Stored):
    """A call has ended."""

    type: Literal["result"]
    index: Index
    name: str
    status: ResultStatus
    text: str
    duration_ms: int
    images: Annotated[list[str], "Where each image came from."]
    detail: Annotated[Json, "Depends on the tool: a diff, an exit code."]
    digest: Annotated[str, "Equal for calls that were the same and came out the same."]


class AskEvent(_MaybeStored, Approval):
    """A call waits for the user. Settle it by its `id`."""

    type: Literal["ask"]
    index: Index


class AnswerEvent(_MaybeStored):
    """An `ask` is settled."""

    type: Literal["answer"]
    id: str
    approved: bool
    text: str
    by: By


class TurnEndEvent(_MaybeStored, TurnResult):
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
    window: Annotated[int | None, "In tokens, once the provider has stated it."]


class SummaryEvent(_Stored):
    """Earlier messages left the model's context for the file at `path`."""

    type: Literal["summary"]
    text: str
    messages: int
    path: str
    todos: list[dict[str, str]]


class OffloadEvent(_Stored):
    """The event whose `seq` is `target` was too large for the model, and went to the file at `path`.

    If `path` is empty, a hook has withheld that input from the model.
    """

    type: Literal["offload"]
    target: int
    path: str


class RepairEvent(_Stored):
    """The provider refused the history, which is now sent without `drop`."""

    type: Literal["repair"]
    drop: Literal["thinking", "images", "calls"]
    reason: str
    steps: Annotated[list[int] | None, "The first and last step affected, if not all."]


class ResumedEvent(_Stored):
    """The turn goes on."""

    type: Literal["resumed"]
    after_crash: bool


class ParkedEvent(_MaybeStored):
    """The turn, or one of its sub-agents, waits for a fault to pass, unless a fallback model takes over."""

    type: Literal["parked"]
    until: Annotated[float, "The next try, in seconds since 1970."]
    model: str
    reason: str
    cause: Annotated[str, "`rate_limit`, `outage`, `daily_budget` or `store`."]
    since: Annotated[float, "When the fault began, in seconds since 1970."]
    fallback: Annotated[str, "The model that takes over; or empty."]


class CheckingEvent(_Stored):
    """A `--verify` command is about to run."""

    type: Literal["checking"]
    index: Annotated[int, "Its place among the commands, from 0."]
    of: int
    command: str


class CheckedEvent(_Stored, Check):
    """A `--verify` command has ended."""

    type: Literal["checked"]


class HookEvent(_Stored):
    """The user's hooks for an event are about to run, or are done."""

    type: Literal["hook"]
    name: Annotated[str, "The event, such as PreToolUse."]
    done: bool


class NoticeEvent(_MaybeStored):
    """A word to the user, which the model never sees."""

    type: Literal["notice"]
    text: str


class LiveEvent(TypedDict):
    """All stored events are sent, and this is how the thread stands."""

    type: Literal["live"]
    status: Annotated[Status | None, "Null before the thread's first message."]
    approvals: list[Approval]


class PieceEvent(TypedDict):
    """The next piece of the reply under way. After `live` or `retry`, the pieces start again from its beginning."""

    type: Literal["text", "thinking"]
    text: str


class RetryEvent(TypedDict):
    """The model is asked again after `delay` seconds."""

    type: Literal["retry"]
    attempt: int
    of: int
    delay: float
    reason: str


class ChildEvent(TypedDict):
    """A sub-agent's progress."""

    type: Literal["child"]
    thread_id: str
    parent_id: str
    title: str
    status: Status
    steps: int
    calls: list[Intent]


class LastEvent(TypedDict):
    """The stream ends: the daemon is `closing`, or the thread is `gone`."""

    type: Literal["closing", "gone"]


Event = (
    InputEvent | ReplyEvent | StartedEvent | ResultEvent | AskEvent | AnswerEvent | TurnEndEvent | ChargeEvent
    | SetupEvent | ModelEvent | SummaryEvent | OffloadEvent | RepairEvent | ResumedEvent | ParkedEvent
    | HookEvent
    | CheckingEvent | CheckedEvent | NoticeEvent | LiveEvent | PieceEvent | RetryEvent | ChildEvent | LastEvent
)  # fmt: skip
