"""The entries of a thread's append-only log. Their field names are the stored format."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self

from deep_worker.log.audit import Audit
from deep_worker.log.effects import Effects
from deep_worker.log.events import ChangedFile
from deep_worker.log.events import Outcome as Outcome
from deep_worker.log.events import ResultStatus as ResultStatus
from deep_worker.log.parts import PART_TYPES, Attachment, Call, Image, Part, Text, Thinking, ToolSpec, Usage, as_dict

BY_RUNTIME = "deep-worker"  # the `by` of an answer that only withdraws its question


@dataclass(slots=True, kw_only=True)
class Entry:
    """Keys are masked in every field that is not named in `verbatim`, so a new entry type is safe by default."""

    kind: ClassVar[str]
    verbatim: ClassVar[tuple[str, ...]] = ()
    not_shown: ClassVar[tuple[str, ...]] = ()  # the fields that its event leaves out
    seq: int = 0  # position in the thread, from 1; set when it is committed
    time: float = 0.0

    def data(self) -> dict[str, Any]:
        """Return the stored fields, ready for JSON."""
        data = {name: getattr(self, name) for name in _FIELDS[self.kind]}
        if audit := getattr(self, "audit", None):  # most entries have none, and store no key for it
            data["audit"] = audit
        return data

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        return cls(**data)


@dataclass(slots=True)
class Input(Entry):
    """A message that the thread has taken from its queue."""

    kind = "input"
    verbatim = ("id", "source", "objection", "by")
    not_shown = ("objection",)
    id: str
    text: str
    source: str = "user"  # or "system" (the runtime's own notes), "parent" (a task), or "agent:NAME" (mail)
    starts_turn: bool = True
    # For mail: its place in the chain of messages that led to it, and the thread that wrote it.
    hops: int = 0
    reply_to: str = ""
    attachments: list[Attachment] = field(default_factory=list)
    objection: str = ""  # the code of the check that sends the answer back with this note
    by: str = ""  # the member who wrote it, or whose undo it tells of; empty for the daemon's owner
    audit: Audit = field(default_factory=Audit, kw_only=True)

    @property
    def sender(self) -> str:
        """The agent that wrote it, if it is mail."""
        return self.source.partition("agent:")[2]

    @property
    def attached(self) -> list[str]:
        return [attachment.name for attachment in self.attachments]

    def data(self) -> dict[str, Any]:
        return Entry.data(self) | {"attachments": [attachment.data() for attachment in self.attachments]}

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        data["attachments"] = [Attachment.parse(attachment) for attachment in data.get("attachments", ())]
        return cls(**data)


@dataclass(slots=True)
class Reply(Entry):
    """One whole model reply: the start of a step."""

    kind = "reply"
    verbatim = ("provider", "model", "stop")
    not_shown = ("parts",)
    step: int
    parts: list[Part]
    provider: str = ""
    model: str = ""
    stop: str = "end"
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None
    duration_ms: int = 0

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def thinking(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Thinking))

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    def data(self) -> dict[str, Any]:
        parts = [{"type": type(part).__name__.lower(), **as_dict(part)} for part in self.parts]
        return Entry.data(self) | {"parts": parts, "usage": as_dict(self.usage)}

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        data["parts"] = [PART_TYPES[part.pop("type")](**part) for part in data["parts"]]
        data["usage"] = Usage(**data["usage"])
        return cls(**data)


@dataclass(slots=True)
class Charge(Entry):
    """A model call that was paid for but is no step, such as a reply that was cut off and asked for again."""

    kind = "charge"
    verbatim = ("purpose", "model")
    purpose: str
    model: str
    usage: Usage
    cost_usd: float | None

    def data(self) -> dict[str, Any]:
        return Entry.data(self) | {"usage": as_dict(self.usage)}

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        data["usage"] = Usage(**data["usage"])
        return cls(**data)


@dataclass(slots=True)
class Started(Entry):
    """A call with side effects is about to run.

    Providers reuse call ids, so `index`, here and below, is the call's place in the latest reply.
    """

    kind = "started"
    index: int
    repeatable: bool = False  # a second run would find the first one's effect, and add none
    audit: Audit = field(default_factory=Audit, kw_only=True)


@dataclass(slots=True)
class Result(Entry):
    kind = "result"
    verbatim = ("name", "status")
    index: int
    name: str
    status: ResultStatus
    text: str
    duration_ms: int = 0
    images: list[Image] = field(default_factory=list)
    detail: dict[str, Any] = field(default_factory=dict)  # for clients to show, such as a diff or an exit code
    digest: str = ""  # of the call and what came of it, for the loop guard
    effects: Effects = field(default_factory=Effects, kw_only=True)
    audit: Audit = field(default_factory=Audit, kw_only=True)

    def data(self) -> dict[str, Any]:
        images = [as_dict(image) for image in self.images]
        return Entry.data(self) | {"images": images, "detail": self.detail | self.effects.data()}

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        data["images"] = [Image(**image) for image in data["images"]]
        return cls(**data, effects=Effects.take_from(data["detail"]))


@dataclass(slots=True)
class Ask(Entry):
    """A call waits for the user."""

    kind = "ask"
    not_shown = ("basis", "asked", "options")
    id: str
    index: int
    reason: str = ""
    preview: str = ""  # the diff that an edit would make
    question: bool = False  # it wants an answer in words, not an approval
    always: list[str] = field(default_factory=list)  # the rules that "always allow this" would save
    basis: str = ""  # a digest of the change behind the preview: the approval covers only that
    similar: list[str] = field(default_factory=list)  # wider rules that could be saved instead of `always`
    asked: str = ""  # the question, if it comes from an MCP server and not from the call's arguments
    options: list[str] = field(default_factory=list)  # the choices for `asked`
    arguments: dict[str, Any] | None = None  # those that would run, if a hook has changed the model's


@dataclass(slots=True)
class Answer(Entry):
    kind = "answer"
    verbatim = ("by",)
    id: str
    approved: bool
    text: str = ""
    by: str = ""  # a member, a topic as `ntfy#...` or `ntfys#...`, or BY_RUNTIME; empty for the daemon's owner


@dataclass(slots=True)
class Prompt(Entry):
    """The system prompt from here on."""

    kind = "prompt"
    not_shown = ("text", "basis")
    text: str
    basis: str = ""  # a digest of the settings behind it: it is written anew only when they change


@dataclass(slots=True)
class Toolset(Entry):
    """The tools on offer from here on."""

    kind = "toolset"
    verbatim = ("tools",)
    not_shown = ("tools", "small_model")
    tools: list[ToolSpec]
    small_model: bool = False  # they were chosen for a small model

    def data(self) -> dict[str, Any]:
        return Entry.data(self) | {"tools": [as_dict(tool) for tool in self.tools]}

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        data["tools"] = [ToolSpec(**tool) for tool in data["tools"]]
        return cls(**data)


@dataclass(slots=True)
class ModelChange(Entry):
    """The model that answers from here on."""

    kind = "model"
    verbatim = ("provider", "model")
    provider: str
    model: str
    window: int | None = None  # in tokens, once an overflow error has stated it


@dataclass(slots=True)
class Summary(Entry):
    """The model sees this in place of the entries before `first_kept`, which went to the file at `path`."""

    kind = "summary"
    verbatim = ("path",)
    not_shown = ("first_kept", "task", "files", "known_files", "instructions")
    text: str
    first_kept: int
    path: str
    messages: int = 0  # how many it evicted
    # Carried word for word, since a model's summary may lose them.
    task: list[tuple[int, str]] = field(default_factory=list)  # the seq and text of the current task's inputs
    todos: list[dict[str, str]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    known_files: dict[str, Any] = field(default_factory=dict)  # see `log.known_files`
    instructions: list[str] = field(default_factory=list)  # see `engine.folder_instructions`


@dataclass(slots=True)
class Offload(Entry):
    """The input or result at `target` is too large for the model, which sees `preview` in its place."""

    kind = "offload"
    verbatim = ("path",)
    not_shown = ("preview",)
    target: int
    preview: str
    path: str  # of the whole text; empty for an input that a hook has withheld


@dataclass(slots=True)
class Repair(Entry):
    """A provider refused the history, so what came before is sent without `drop`. Calls become plain text."""

    kind = "repair"
    verbatim = ("drop",)
    drop: Literal["thinking", "images", "calls"]
    reason: str
    steps: tuple[int, int] | None = None  # for images and calls: the first and last step affected, if not all


@dataclass(slots=True)
class Resumed(Entry):
    """The turn goes on: after a crash, or because the user said so."""

    kind = "resumed"
    after_crash: bool = False


@dataclass(slots=True)
class Notice(Entry):
    """For the user, never for the model."""

    kind = "notice"
    text: str
    audit: Audit = field(default_factory=Audit, kw_only=True)


@dataclass(slots=True)
class Parked(Entry):
    """The turn waits for a fault to pass, unless a fallback model takes over until then."""

    kind = "parked"
    verbatim = ("model", "cause", "fallback")
    until: float
    model: str  # another model ends the wait; empty if none does
    reason: str
    cause: str = "rate_limit"  # or "outage", or "daily_budget"
    since: float = 0.0  # when the fault began
    fallback: str = ""


@dataclass(slots=True)
class Checking(Entry):
    """A `--verify` command is about to run."""

    kind = "checking"
    index: int
    of: int
    command: str
    audit: Audit = field(default_factory=Audit, kw_only=True)


@dataclass(slots=True)
class Checked(Entry):
    kind = "checked"
    command: str
    exit_code: int | None  # None if it timed out or could not start
    output: str
    duration_ms: int
    audit: Audit = field(default_factory=Audit, kw_only=True)


@dataclass(slots=True)
class Hooked(Entry):
    """The user's hooks for an event are about to run, or are `done`. A crash in between never runs them again."""

    kind = "hook"
    verbatim = ("name", "key")
    not_shown = ("key", "outcome")
    name: str  # of the event
    key: str
    done: bool = False
    outcome: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class TurnEnd(Entry):
    kind = "turn_end"
    verbatim = ("status", "code")
    not_shown = ("totals", "unwatched")
    status: Outcome
    reason: str = ""  # for people
    code: str = ""  # for programs, such as "step_limit" or "no_model"
    totals: dict[str, Any] = field(default_factory=dict)  # the turn's steps, usage and cost
    output: str = ""  # the answer as JSON text, once it has passed the output schema
    changes: list[ChangedFile] = field(default_factory=list)
    files_changed: int = 0
    unwatched: bool = False  # no client followed the thread at that moment


# `slots=True` replaces each class, but `__subclasses__` still lists the original, so the module is searched instead.
_KINDS: dict[str, type[Entry]] = {
    cls.kind: cls
    for cls in list(globals().values())
    if isinstance(cls, type) and issubclass(cls, Entry) and cls is not Entry
}
_FIELDS = {kind: [f.name for f in fields(cls) if not f.kw_only] for kind, cls in _KINDS.items()}


def parse_entry(kind: str, seq: int, time: float, data: dict[str, Any]) -> Entry:
    entry = _KINDS[kind].parse(data)
    entry.seq, entry.time = seq, time
    return entry
