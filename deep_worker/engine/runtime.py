"""A runtime is what a thread works with: its settings, tools, prompt and model. `deep_worker.agent` builds it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from deep_worker.config.file import Env
from deep_worker.config.settings import Settings
from deep_worker.config.turn_ending import TurnEndingTool
from deep_worker.engine.thread import Thread
from deep_worker.engine.user_hooks.config import UserHooks
from deep_worker.log.parts import ToolSpec
from deep_worker.models.prices import ModelFacts
from deep_worker.providers.base import Model
from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import Tool
from deep_worker.worktrees.record import Worktree


@dataclass(slots=True)
class Runtime:
    settings: Settings
    env: Env  # for the processes that tools start: it holds no key unless --pass-env names it
    workspace: Workspace
    tools: Mapping[str, Tool]  # by the name that goes over the wire
    turn_ending: Mapping[str, TurnEndingTool]  # by the tool's own name
    open_model: Callable[[], Awaitable[tuple[Model, ModelFacts]]]
    write_prompt: Callable[[Sequence[ToolSpec]], str]  # given the tools on offer; it blocks
    prompt_basis: str
    outdated: Callable[[], bool]  # its MCP servers now offer other tools
    mcp_tools: Collection[str]  # by wire name
    warnings: list[str]  # about tools, skills and instructions that could not be loaded
    # What the user is to be told even if the prompt stays, unless the thread has said it since the time given.
    notices: dict[str, float] = field(default_factory=dict)
    is_fallback: bool = False  # its model stands in for the chosen one
    fallbacks: Sequence[str] = ()  # the models that can take over from it, in order
    worktree: Worktree | None = None  # its own, or the one that it shares with an ancestor
    # Given touched paths and paths to write, it returns their instruction files and texts, and warnings. It blocks.
    instructions_for: Callable[[Sequence[str], Sequence[str]], tuple[list[tuple[str, str]], list[str]]] | None = None
    may_have_instructions: Callable[[Sequence[str]], bool] = lambda paths: True  # a quick look, before that one
    hooks: UserHooks = field(default_factory=UserHooks)


# The loop asks for the runtime before each step, so that a new key or model reaches a running turn.
RuntimeSource = Callable[[Thread], Awaitable[Runtime]]
