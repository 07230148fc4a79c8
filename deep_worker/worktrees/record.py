"""The record of a thread's worktree. It is written before anything is made, and removed after all else is gone."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from deep_worker.config.paths import AgentDir, write_private
from deep_worker.config.settings import Settings
from deep_worker.errors import DeepWorkerError

VERSION = 1
BRANCHES = "deep-worker/"


@dataclass(slots=True)
class Worktree:
    thread_id: str
    top: str
    dir: str  # the workspace in the user's checkout
    checkout: str  # the top of that checkout
    checkout_admin: str
    common: str
    env: dict[str, str]
    origin: str  # the user's commit that it is made and set up at
    origin_branch: str
    start: str  # its first HEAD, which is later than `origin` if it is a copy of another worktree
    base: str  # a commit of the files that it starts with; for a sub-agent, of those that it last handed over
    parent_id: str = ""  # set if it is a sub-agent's
    stage: Literal["planned", "made", "set up", "ready", "dropped"] = "planned"
    announced: bool = False
    merged: bool = False  # some of its work has been brought home
    from_setup: dict[str, list[int]] = field(default_factory=dict)  # what --setup changed, with each file's stamp
    set_up_ns: int = 0  # an ignored file that last changed no later than this is the set-up's
    files: str = ""  # until it is ready, a commit of the files that it starts with, if those are not in `base`

    @property
    def first_files(self) -> str:
        return self.files or self.base

    @property
    def workspace(self) -> str:
        return os.path.normpath(os.path.join(self.top, os.path.relpath(self.dir, self.checkout)))

    @property
    def branch(self) -> str:
        return BRANCHES + self.thread_id

    @property
    def refs(self) -> str:
        """The prefix of the refs that keep its other commits from git's garbage collection."""
        return f"refs/deep-worker/{self.thread_id}"

    @property
    def admin(self) -> str:
        return os.path.join(self.common, "worktrees", os.path.basename(self.top))

    @property
    def private(self) -> Path:
        """The git folder of its sandboxed commands."""
        return Path(f"{self.top}.git")

    def save(self, agent: AgentDir) -> None:
        write_private(path_of(agent, self.thread_id), json.dumps({"version": VERSION, **asdict(self)}))


def path_of(agent: AgentDir, thread_id: str) -> Path:
    return agent.path / "worktrees" / f"{thread_id}.json"


def thread_ids(agent: AgentDir) -> list[str]:
    return sorted(path.stem for path in (agent.path / "worktrees").glob("*.json"))


def load(agent: AgentDir, thread_id: str) -> Worktree | None:
    path = path_of(agent, thread_id)
    try:
        data = json.loads(path.read_bytes())
        if data.pop("version") != VERSION:
            raise ValueError("a newer deep-worker wrote it")
        return Worktree(**data)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise DeepWorkerError(
            f"Cannot read {path}: {error}. If it is damaged, delete it; `git worktree list` still finds the work."
        ) from None


def nearest(agent: AgentDir, lineage: Sequence[str]) -> Worktree | None:
    """Return the worktree that the last of these threads works in: its own, or else an ancestor's."""
    trees = (load(agent, id) for id in reversed(lineage))
    return next((tree for tree in trees if tree and tree.stage != "dropped"), None)


def folder_of(agent: AgentDir, settings: Settings, thread_id: str) -> str:
    """Return the folder that a top-level thread works in, with or without a worktree."""
    with suppress(DeepWorkerError):  # the notification of that very fault must still go out
        if tree := nearest(agent, [thread_id]):
            return tree.workspace
    return settings.workspace(thread_id)
