"""The daemon's routes give these answers. The client uses the same types, so mypy checks that both agree."""

from typing import Annotated, Literal, NotRequired, TypedDict

from deep_worker.log.events import Call, ChangedFile, Json, ResultStatus, ThreadState, Time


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


class TurnState(TypedDict):
    thread_id: str
    state: Literal["running", "waiting", "parked", "cut_short", "failed"]
    reason: str


AgentState = Literal["idle", "working", "waiting", "parked", "blocked", "stopped"]


class AgentStatus(TypedDict):
    name: str
    state: AgentState
    working: Annotated[int, "How many of its threads run or are parked, less parents of a sub-agent that waits."]
    waiting: Annotated[int, "How many wait for an approval or an answer."]
    parked: Annotated[int, "How many of the `working` ones wait for a fault to pass."]
    turns: Annotated[list[TurnState], "Its unfinished turns."]
    memory_only: bool
    dir: str | None
    provider: str | None
    model: str | None
    problem: NotRequired[Annotated[str, "Why it cannot work, such as a missing key."]]
    warnings: NotRequired[Annotated[list[str], "Faults that do not stop its work, such as dropped notifications."]]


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
    by: NotRequired[Annotated[str, "The member who wrote a `user` message. Absent for the daemon's owner."]]
    queued: NotRequired[Annotated[bool, "True for a `user` message that still waits."]]
    attachments: NotRequired[Annotated[list[str], "The names of the files attached to a `user` message."]]
    tool_calls: NotRequired[Annotated[list[Call], "Of an `assistant` message."]]
    name: NotRequired[Annotated[str, "The tool of a `tool` message."]]
    status: NotRequired[Annotated[ResultStatus, "Of a `tool` message."]]
    answered_by: NotRequired[Annotated[str, "Who approved, denied or answered its call, unless that was the owner."]]


class History(TypedDict):
    thread_id: str
    agent: str
    messages: list[HistoryMessage]


# The routes under /internal/ give the answers below, which may change with the protocol version.


class MemberRow(TypedDict):
    name: str
    role: str
    agents: Annotated[list[str] | None, "Null for every agent."]
    added: Time


class MemberAdded(MemberRow):
    token: str
    port: int
    opened_port: bool


class MemberRemoved(TypedDict):
    name: str


class AgentStarted(TypedDict):
    agent: AgentStatus
    outcome: str
    dropped: Annotated[list[str], "The saved flags that this start did not keep."]
    notes: list[str]
    warnings: list[str]
    interrupted: Annotated[list[str], "The threads whose turns a restart ended."]


class Imported(AgentStarted):
    thread_id: str
    messages: int
    steps: int


class DaemonStopped(TypedDict):
    interrupted: Annotated[list[str], "The threads whose turns were ended."]


class AgentStopped(DaemonStopped):
    was_running: bool


class OpenedThread(TypedDict):
    agent: str
    thread_id: str
    title: str
    dir: str
    provider: str
    model: str | None
    problem: Annotated[str | None, "Why the model cannot be called."]
    skip_permissions: bool
    plan: bool
    sandbox: bool
    window: Annotated[int | None, "The model's context window, in tokens."]
    context_tokens: int
    cost_usd: float | None


class Permissions(TypedDict):
    modes: list[str]
    rules: Annotated[list[tuple[str, str, str]], "The verdict, the rule and where it comes from."]


class ContextUse(TypedDict):
    parts: Annotated[list[tuple[str, int]], "Each part of the request, with an estimate of its tokens."]
    files: Annotated[list[tuple[str, str, int, str]], "The path; loaded, skipped or waiting; its tokens; and why."]
    warnings: list[str]


class HookListing(TypedDict):
    hooks: Annotated[list[tuple[str, str, str, str, str]], "Each one's file, event, matcher, `if` and command."]
    warnings: list[str]


class ThreadResources(TypedDict):
    skills: list[Json]
    mcp: list[Json]
    jobs: list[Json]
    warnings: list[str]


class Command(TypedDict):
    name: str
    description: str
    hint: Annotated[str, "How its arguments are written."]
    source: str
    unused: Annotated[list[str], "The fields of its front matter that have no effect."]


class Commands(TypedDict):
    commands: list[Command]
    warnings: list[str]


class ThreadFolder(TypedDict):
    folder: str


class ResumedThread(ThreadState):
    resumed: Annotated[bool, "False if it had no turn to go on with."]


class ResumedThreads(TypedDict):
    resumed: Annotated[list[str], "The threads that had paused for lack of a key or a model."]


class Summarized(TypedDict):
    thread_id: str
    agent: str
    messages: int
    path: str | None


class Forked(TypedDict):
    thread_id: str
    agent: str
    steps: int
    status: str


class TurnEndingSpecs(TypedDict):
    specs: list[str]


class TurnEndingSaved(TurnEndingSpecs):
    notes: list[str]
    warnings: list[str]


class SearchResults(TypedDict):
    hits: list[Json]
    problems: list[str]
    notes: list[str]


class Removed(TypedDict):
    cutoff: Time | None
    dry_run: bool
    threads: list[Json]
    files: list[Json]
    totals: dict[str, int]
    problems: list[str]


class ScheduleId(TypedDict):
    id: str
    agent: str


class ScheduleResumed(ScheduleId):
    next_run: Time | None
    active: bool


class ScheduleRun(ScheduleId):
    thread_id: str


class ScheduleAdded(ScheduleId):
    task: str
    kind: Literal["every", "cron", "at"]
    when: str
    timezone: str
    flags: Json
    created: Time
    paused: bool
    next_run: Time | None
    last_run: Json | None
    skipped: int
    problem: str
    notes: list[str]


class OpenPort(TypedDict):
    port: int | None


class WebLink(TypedDict):
    url: str
    opened_port: bool


class Diff(TypedDict):
    thread_id: str
    files: list[ChangedFile]
    steps: Annotated[dict[str, list[int]], "For each path, the steps that changed it."]
    patch: Annotated[
        str, "In base64, since a patch holds the files' own bytes. Empty if only the files were asked for."
    ]
    warnings: Annotated[list[str], "What the patch lacks."]
    turns: Annotated[int, "How many turns the thread has."]


class Obstacle(TypedDict):
    path: str
    reason: str
    unsure: Annotated[bool, "It could be undone, but the change may be someone else's."]


class WorktreeRow(TypedDict):
    thread_id: str
    agent: str
    parent_id: str | None
    title: str
    status: str  # the thread's
    state: Literal["untouched", "merged", "unmerged"]
    path: str
    branch: str
    checkout: str


class Worktrees(TypedDict):
    worktrees: list[WorktreeRow]
    problems: list[str]


class Merged(TypedDict):
    thread_id: str
    checkout: str
    branch: str  # the one that got the work
    commit: str | None  # its new commit, if it has moved
    files: list[str]
    dry_run: bool
    left: str  # what the worktree still holds that no merge takes


class Undone(TypedDict):
    """What an undo or a redo did, or would do."""

    thread_id: str
    step: Annotated[int, "The changes after this step are meant."]
    redo: bool
    applied: Annotated[bool, "False for a dry run, on a conflict, and if there is nothing to undo."]
    files: Annotated[list[ChangedFile], "What happens to each file: `deleted` means that the undo deletes it."]
    conflicts: Annotated[list[Obstacle], "If there is one, no file was changed."]
    warnings: list[str]
    by: NotRequired[Annotated[str, "The member who asked for it. Absent for the daemon's owner."]]


class Rewound(TypedDict):
    undone: Undone
    fork_id: Annotated[str | None, "The thread to go on in. Null for a dry run, and on a conflict."]
    message: Annotated[str, "What the user said where the conversation was cut; or empty."]
