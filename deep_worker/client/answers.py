"""What the daemon's routes answer. The routes and the client both use these types, so mypy holds them together."""

from typing import Annotated, Literal, NotRequired, TypedDict

from deep_worker.log.events import Call, ResultStatus, ThreadState, Time


class Error(TypedDict):
    error: Annotated[str, "The cause and the remedy, for people."]


class Health(TypedDict):
    status: Literal["ok"]
    pid: int
    version: str
    protocol: Annotated[int, "Of the private routes that deep-worker's own clients use."]
    socket: str
    port: int | None
    port_problem: Annotated[str | None, "Why the saved port is not open."]


class AgentStatus(TypedDict):
    name: str
    state: Literal["idle", "working", "waiting", "stopped"]
    working: Annotated[int, "How many of its threads run, less parents whose sub-agents all wait."]
    waiting: Annotated[int, "How many wait for an approval or an answer."]
    memory_only: bool
    dir: str | None
    provider: str | None
    model: str | None
    problem: NotRequired[Annotated[str, "Why its settings cannot be read."]]


class Settled(TypedDict):
    id: str
    agent: str
    thread_id: str
    root_id: Annotated[str, "The thread that the user started: `thread_id`, unless a sub-agent asked."]
    approved: bool
    saved_rules: list[str]


class Interrupted(ThreadState):
    interrupted: Annotated[bool, "False if no turn was under way."]


class HistoryMessage(TypedDict):
    role: Literal["user", "assistant", "tool"]
    content: str
    timestamp: Time
    source: NotRequired[Annotated[str, "Of a `user` message that no user wrote: `system`, `parent` or `agent:NAME`."]]
    queued: NotRequired[Annotated[bool, "True for a `user` message that still waits."]]
    tool_calls: NotRequired[Annotated[list[Call], "Of an `assistant` message."]]
    name: NotRequired[Annotated[str, "The tool of a `tool` message."]]
    status: NotRequired[Annotated[ResultStatus, "Of a `tool` message."]]


class History(TypedDict):
    thread_id: str
    agent: str
    messages: list[HistoryMessage]
