"""From the arguments of `create_cli_agent` to an agent, by the rules of the command line."""

from __future__ import annotations

import difflib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from deep_worker.agent import launch
from deep_worker.agent.agent import Agent
from deep_worker.agent.environments import Environments, saved_part
from deep_worker.agent.settings import Caller
from deep_worker.api.backend import Backend
from deep_worker.api.cli_agent import CliAgent
from deep_worker.api.mail import ProgramMailer
from deep_worker.api.turn import Approve, AskUser, Callbacks
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir, Home
from deep_worker.config.settings import ENVIRONMENT_ID, OPTIONS, Flags, parse_value, split_model
from deep_worker.config.turn_ending import TurnEndingTool
from deep_worker.engine.feed import Feeds
from deep_worker.errors import Refused
from deep_worker.notify.addresses import with_names
from deep_worker.providers.claude_code_sdk_provider import ClaudeCodeChatModel
from deep_worker.tools.python.functions import function_tool


def create_cli_agent(
    model: str | ClaudeCodeChatModel | None = None,
    assistant_id: str = "assistant",
    *,
    project_memory_dir: str | os.PathLike[str] | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    turn_ending_tools: Iterable[TurnEndingTool] = (),
    approve: Approve | None = None,
    ask_user: AskUser | None = None,
    **settings: Any,
) -> tuple[CliAgent, Backend]:
    """Return an agent that runs in this process, and its workspace's backend. Nothing starts before a run.

    Args:
        model: `provider:model`, or a model id. The default comes from the environment and `config.json`.
        assistant_id: The agent's name, under which its threads are stored.
        project_memory_dir: The workspace, whose `AGENTS.md` it reads. The default is the current folder.
        tools: Typed functions, sync or async.
        turn_ending_tools: The tools whose success ends the turn.
        approve: Decides a call that needs approval: True runs it, and text denies it with that reason.
            Without it, such calls are denied.
        ask_user: Answers the agent's questions.
        settings: Any launch flag of `deep-worker`, such as `max_steps=20` or `skip_permissions=True`.
    """
    home, env = Home(), dict(os.environ)
    config, stored = ConfigFile(home), home.agent(assistant_id)
    if assistant_id == DEFAULT_AGENT:
        raise Refused("The agent 'default' belongs to dwcli. Choose another assistant_id.")
    if isinstance(model, ClaudeCodeChatModel):
        model = f"{model.provider}:{model.name}"
    flags = with_names(home, _flags({"model": model, "dir": project_memory_dir} | settings))
    plan = launch.plan(stored, Caller(os.getcwd(), env, flags), None, False, config.current())
    functions, declared = [function_tool(fn) for fn in _listed("tools", tools)], _declarations(turn_ending_tools)
    scratch = _Scratch()

    def build() -> Agent:
        # The daemon's scratch folder would not do, since the daemon erases it at each start.
        dir = AgentDir(scratch.path / assistant_id, memory_only=True) if plan.memory_only else stored
        environments = Environments({plan.env[ENVIRONMENT_ID]: plan.env})
        mailer = ProgramMailer(home, environments)
        return Agent(dir, plan.flags, saved_part(plan.env), config, environments, Feeds(), mailer, functions, declared)

    unstarted = build()
    unstarted.builder.check_offline(unstarted.settings.current())
    backend = Backend(unstarted.settings.current, env, home.root, lambda: scratch.path / ".spill")
    return CliAgent(assistant_id, build, Callbacks(approve, ask_user)), backend


class _Scratch:
    """A temporary folder that lasts as long as the agent or its backend."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="deep-worker-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _flags(given: dict[str, Any]) -> Flags:
    flags = {}
    for name, value in given.items():
        if name not in OPTIONS:
            close = difflib.get_close_matches(name, OPTIONS, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "See the launch flags in: deep-worker --help"
            raise TypeError(f"create_cli_agent() has no setting {name!r}. {hint}")
        if value is None:
            continue
        if name == "output_schema" and isinstance(value, type) and issubclass(value, BaseModel):
            value = value.model_json_schema()
        value = list(value) if isinstance(value, tuple) else value
        try:
            flags[name] = parse_value(OPTIONS[name], os.fspath(value) if isinstance(value, os.PathLike) else value)
        except (ValueError, TypeError) as error:
            raise Refused(f"{'project_memory_dir' if name == 'dir' else name}: {error}.") from None
    return split_model(flags)


def _listed(argument: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{argument} takes a list, as in {argument}=[...].")
    return list(values)


def _declarations(given: Iterable[TurnEndingTool]) -> list[TurnEndingTool]:
    declared = _listed("turn_ending_tools", given)
    if not all(isinstance(tool, TurnEndingTool) and isinstance(tool.tool_name, str) for tool in declared):
        raise TypeError('turn_ending_tools takes declarations, as in [TurnEndingTool("file_report")].')
    return declared
