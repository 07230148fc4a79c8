"""The typed client has one method for each route, grouped by what the route is about: daemon, agent or thread."""

# The transport returns parsed JSON, and each method's signature gives it its type.
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, TypedDict
from urllib.parse import quote

from deep_worker.client.transport import Client, DaemonGone, Json
from deep_worker.config.paths import Home, check_agent_name, new_id
from deep_worker.errors import NotFound, Refused

if TYPE_CHECKING:
    from deep_worker.client import answers
    from deep_worker.log.events import Approval, Receipt, ThreadState

MAX_RESTARTS = 5  # in a row, which is more than the daemon needs to pause a thread that keeps crashing it


class CallerBody(TypedDict):
    """The daemon needs these to work as the caller's shell would."""

    cwd: str
    env: dict[str, str]
    flags: Json


class FilesBody(TypedDict):
    """What to attach. Relative names start in `folder`, or if that is empty, in the workspace."""

    paths: list[str]
    mentions: list[str]
    folder: str
    contents: NotRequired[list[tuple[str, str, str]]]  # a name, the file that it is from or "", and base64


class VerdictBody(TypedDict, total=False):
    """`approve`, with `always`, `similar` or a reason in `text`, settles an approval. `answer` settles a question."""

    approve: bool
    always: bool
    similar: bool
    text: str
    answer: str


class UndoBody(TypedDict, total=False):
    dry_run: bool
    keep: list[str]  # files and folders to leave as they are: absolute, or relative
    folder: str  # the current one. `keep` starts there if it is in the workspace, or else at the top
    unsure: str | None  # "keep" or "undo": what to do with the changes that may be someone else's


class RemoteDaemon(NamedTuple):
    client: Client

    def health(self) -> answers.Health:
        return self.client.get("/v1/health")

    def agents(self) -> list[answers.AgentStatus]:
        return self.client.get("/v1/agents")

    def approvals(self) -> list[Approval]:
        return self.client.get("/v1/approvals")

    def answer(self, id: str, verdict: VerdictBody, agent: str | None = None) -> answers.Settled:
        """Settle an approval. With `agent`, the daemon looks for it in that agent only."""
        return self.client.post(f"/v1/approvals/{_segment(id)}{_query(agent)}", dict(verdict))

    def find(self, prefix: str, agent: str | None = None) -> tuple[RemoteThread, ThreadState]:
        """Return the thread that an id or its prefix names, and its state."""
        state = self.client.get(f"/v1/threads/{_segment(prefix)}{_query(agent)}")
        return RemoteThread(self.client, state["agent"], state["thread_id"]), state

    def search(self, text: str, agent: str | None, limit: int, semantic_model: str) -> answers.SearchResults:
        body = {"text": text, "agent": agent, "limit": limit, "semantic_model": semantic_model}
        return self.client.post("/internal/search", body)

    def remove(self, thread: str, agent: str | None, dry_run: bool, drop_worktree: bool = False) -> answers.Removed:
        body = {"thread": thread, "agent": agent, "dry_run": dry_run, "drop_worktree": drop_worktree}
        return self.client.post("/internal/remove", body)

    def worktrees(self, agent: str | None) -> answers.Worktrees:
        return self.client.post("/internal/worktrees", {"agent": agent})

    def prune(self, cutoff: float, agent: str | None, dry_run: bool) -> answers.Removed:
        return self.client.post("/internal/prune", {"cutoff": cutoff, "agent": agent, "dry_run": dry_run})

    def remove_schedule(self, prefix: str) -> answers.ScheduleId:
        return self.client.post(f"/internal/schedules/{_segment(prefix)}/remove")

    def pause_schedule(self, prefix: str) -> answers.ScheduleId:
        return self.client.post(f"/internal/schedules/{_segment(prefix)}/pause")

    def resume_schedule(self, prefix: str) -> answers.ScheduleResumed:
        return self.client.post(f"/internal/schedules/{_segment(prefix)}/resume")

    def run_schedule(self, prefix: str) -> answers.ScheduleRun:
        return self.client.post(f"/internal/schedules/{_segment(prefix)}/run")

    def add_member(self, name: str, role: str, agents: list[str] | None) -> answers.MemberAdded:
        return self.client.post("/internal/members", {"name": name, "role": role, "agents": agents})

    def members(self) -> list[answers.MemberRow]:
        return self.client.get("/internal/members")

    def remove_member(self, name: str) -> answers.MemberRemoved:
        return self.client.post("/internal/members/remove", {"name": name})

    def mail(self, mail: Json) -> Receipt:
        return self.client.post("/internal/mail", mail)

    def config_changed(self) -> answers.ResumedThreads:
        return self.client.post("/internal/config-changed")

    def set_port(self, port: int | None) -> answers.OpenPort:
        return self.client.post("/internal/port", {"port": port})

    def web_link(self) -> answers.WebLink:
        return self.client.post("/internal/web-link")


class RemoteAgent(NamedTuple):
    """Where a method takes a `thread`, that is an id, its prefix, `main`, `latest` or `new`."""

    client: Client
    name: str

    def start(self, caller: CallerBody, restart: bool = False, clean: bool = False) -> answers.AgentStarted:
        return self.client.post(self._path("start"), {**caller, "restart": restart, "clean": clean})

    def stop(self) -> answers.AgentStopped:
        return self.client.post(self._path("stop"))

    def import_thread(
        self, caller: CallerBody, file: str, title: str, *, restart: bool, clean: bool, import_only: bool
    ) -> answers.Imported:
        """Store the entries in `file` as the main thread, and start the agent unless `import_only` is set."""
        how = {"restart": restart, "clean": clean, "import_only": import_only}
        return self.client.post(self._path("import"), {**caller, "file": file, "title": title, **how})

    def send(
        self,
        caller: CallerBody,
        thread: str,
        text: str,
        steer: bool = False,
        files: FilesBody | None = None,
        piped: str = "",
    ) -> Receipt:
        """Deliver a message exactly once, even if the daemon dies before it confirms it.

        `text` is what the user typed, which may name a command. `piped` follows it, and is only ever text.
        """
        message = {**caller, "thread": thread, "text": text, "steer": steer, "key": os.urandom(16).hex()}
        if piped:
            message["piped"] = piped
        if files and (files["paths"] or files["mentions"] or files.get("contents")):
            message["files"] = files
        return _post_until_answered(self.client, self._path("send"), message)

    def open(self, caller: CallerBody, thread: str) -> answers.OpenedThread:
        """Describe a thread as it would be with the caller's flags, and save nothing."""
        return self.client.post(self._path("open"), {**caller, "thread": thread})

    def configure(self, caller: CallerBody, thread: str) -> answers.OpenedThread:
        """Save the caller's flags with a thread."""
        return self.client.post(self._path("configure"), {**caller, "thread": thread})

    def make_main(self, caller: CallerBody, thread: str) -> answers.OpenedThread:
        """Save the caller's flags with a thread, and make it the one that gets mail and that `dwcli` opens."""
        return self.client.post(self._path("main"), {**caller, "thread": thread})

    def commands(self, caller: CallerBody, thread: str, start: bool = True) -> answers.Commands:
        """List what `send` expands: the user's commands, skills and MCP prompts. It may `start` a stopped agent."""
        return self.client.post(self._path("commands"), {**caller, "thread": thread, "start": start})

    def workspace(self, caller: CallerBody, thread: str) -> answers.ThreadFolder:
        return self.client.post(self._path("workspace"), {**caller, "thread": thread})

    def ran(self, caller: CallerBody, thread: str, command: str, output: str, exit_code: int | None) -> None:
        """Tell the model of a command that the user ran. It starts no turn."""
        told = {"command": command, "output": output, "exit_code": exit_code}
        self.client.post(self._path("ran"), {**caller, "thread": thread, **told})

    def resources(self, caller: CallerBody, thread: str) -> answers.ThreadResources:
        return self.client.post(self._path("resources"), {**caller, "thread": thread})

    def context(self, caller: CallerBody, thread: str) -> answers.ContextUse:
        return self.client.post(self._path("context"), {**caller, "thread": thread})

    def hooks(self, caller: CallerBody, thread: str) -> answers.HookListing:
        return self.client.post(self._path("hooks"), {**caller, "thread": thread})

    def permissions(self, caller: CallerBody, thread: str, change: str = "", rule: str = "") -> answers.Permissions:
        return self.client.post(self._path("permissions"), {**caller, "thread": thread, "change": change, "rule": rule})

    def turn_ending(self) -> answers.TurnEndingSpecs:
        return self.client.get(self._path("turn-ending"))

    def set_turn_ending(self, specs: list[str]) -> answers.TurnEndingSaved:
        return self.client.post(self._path("turn-ending"), {"specs": specs})

    def add_schedule(self, caller: CallerBody, task: str, kind: str, when: str, zone: str) -> answers.ScheduleAdded:
        schedule = {**caller, "id": new_id(), "task": task, "kind": kind, "when": when, "timezone": zone}
        return _post_until_answered(self.client, self._path("schedules"), schedule)

    def _path(self, action: str) -> str:
        return f"/internal/agents/{check_agent_name(self.name)}/{action}"


class RemoteThread(NamedTuple):
    client: Client
    agent: str
    id: str

    def state(self) -> ThreadState:
        return self.client.get(self._path("", "v1"))

    def events(self, after: int | None, tail: int, with_idle: bool) -> Iterator[Json]:
        """Yield the events of one connection. Front ends use `stream.follow`, which reconnects."""
        start = f"&tail={tail}" if after is None else f"&after={after}"
        return self.client.events(self._path("/events", "v1") + start, with_idle)

    def answer(self, approval_id: str, verdict: VerdictBody) -> answers.Settled:
        return RemoteDaemon(self.client).answer(approval_id, verdict, self.agent)

    def interrupt(self) -> answers.Interrupted:
        return self.client.post(self._path("/interrupt", "v1"))

    def resume(self, caller: CallerBody, this_shell: bool = False) -> answers.ResumedThread:
        return self.client.post(self._path("/resume"), {**caller, "this_shell": this_shell})

    def summarize(self, caller: CallerBody) -> answers.Summarized:
        return self.client.post(self._path("/summarize"), dict(caller))

    def merge(self, dry_run: bool = False) -> answers.Merged:
        return self.client.post(self._path("/merge"), {"dry_run": dry_run})

    def fork(self, step: int | None) -> answers.Forked:
        return self.client.post(self._path("/fork"), {"step": step})

    def diff(self, turn: int | None = None, step: int | None = None, with_patch: bool = True) -> answers.Diff:
        return self.client.post(self._path("/diff"), {"turn": turn, "step": step, "with_patch": with_patch})

    def undo(self, to: int | None, how: UndoBody) -> answers.Undone:
        """Take back the changes after step `to`, or else the last turn's. It happens once, even across a crash."""
        return _post_until_answered(self.client, self._path("/undo"), {**how, "to": to, "key": new_id()})

    def redo(self, how: UndoBody) -> answers.Undone:
        return _post_until_answered(self.client, self._path("/redo"), {**how, "key": new_id()})

    def rewind(self, to: int | None, how: UndoBody) -> answers.Rewound:
        """Undo the changes after step `to`, or else since the user's last message, and fork the thread there."""
        return self.client.post(self._path("/rewind"), {**how, "to": to, "key": new_id()})

    def _path(self, action: str, under: str = "internal") -> str:
        return f"/{under}/threads/{_segment(self.id)}{action}{_query(self.agent)}"


def connect(home: Home | None = None) -> Client:
    """Return a client, and start the daemon if none runs. A new daemon resumes the turns that a crash cut short."""
    client = Client(home or Home())
    client.ensure_daemon()
    return client


def restart_daemon(client: Client, failures: int, error: DaemonGone) -> None:
    """Start the daemon after it has died `failures` times in a row, or raise `error` if that is too often."""
    if failures > MAX_RESTARTS:
        raise error
    time.sleep(0.05 * failures)  # a dying daemon holds its socket for a moment
    client.ensure_daemon()


def _post_until_answered(client: Client, path: str, body: Json) -> Any:
    """The body must hold a key or an id, by which the daemon recognises a repeated request."""
    failures = 0
    while True:
        try:
            return client.post(path, body)
        except DaemonGone as error:
            failures += 1
            restart_daemon(client, failures, error)


def _segment(id: str) -> str:
    if not id.strip():
        raise Refused("The id is empty. `dwcli list` shows the threads.")
    if "/" in id:  # the daemon unquotes a path before it picks the route
        raise NotFound(f"{id!r} is not an id, since it has a slash. `dwcli list` shows the threads.")
    return quote(id.strip(), safe="", errors="replace")


def _query(agent: str | None) -> str:
    return "" if agent is None else f"?agent={check_agent_name(agent)}"
