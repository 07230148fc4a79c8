"""The JSON object that a hook reads. Each event gets the fields that Claude Code gives it, where they are known."""

from __future__ import annotations

import asyncio
import json
import logging
from contextlib import suppress
from typing import Any

from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import Settings
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.setup import context_window
from deep_worker.engine.thread import Thread
from deep_worker.engine.user_hooks.config import TOOL_EVENTS
from deep_worker.engine.user_hooks.transcript import update_transcript
from deep_worker.errors import DeepWorkerError
from deep_worker.execution.job_files import JobFiles
from deep_worker.log.state import child_id
from deep_worker.log.text import map_text
from deep_worker.providers.base import ModelError
from deep_worker.providers.claude_options import claude_options
from deep_worker.safety.secrets import mask
from deep_worker.store import log as sql
from deep_worker.store import schedules

Json = dict[str, Any]

_STOPS = ("Stop", "SubagentStop")

logger = logging.getLogger(__name__)


async def hook_input(thread: Thread, runtime: Runtime, event: str, fields: Json) -> bytes:
    settings, path = runtime.settings, str(await update_transcript(thread, runtime))
    given: Json = {"session_id": thread.root_id, "transcript_path": path, "cwd": str(runtime.workspace.root)}
    if fields.get("source") != "startup":
        given["prompt_id"] = await _prompt_id(thread)
    if event not in ("SessionStart", "PreCompact"):
        mode = "plan" if settings.plan else "bypassPermissions" if settings.skip_permissions else "default"
        given["permission_mode"] = mode
    if thread.row.parent_id:
        given |= {"agent_id": thread.id, "agent_type": agent_type(thread)}
    if event in (*TOOL_EVENTS, *_STOPS):
        given |= await _model_fields(thread, runtime)
    if event == "SubagentStop":
        given["agent_transcript_path"] = path
    if event in _STOPS:
        given |= await asyncio.to_thread(_work_ahead, thread.store.agent, {thread.id, thread.root_id})
    given |= {"hook_event_name": event, **fields}
    # Compact, as Claude Code writes it, since some scripts grep their input.
    text = json.dumps(map_text(given, mask), ensure_ascii=False, separators=(",", ":"))
    return f"{text}\n".encode(errors="replace")


def agent_type(thread: Thread) -> str:
    return (thread.settings.kinds[-1] if thread.settings.kinds else "") or "general-purpose"


async def _prompt_id(thread: Thread) -> str | None:
    """A sub-agent works on its root's prompt. A request for a summary between turns is a prompt of its own."""
    if thread.summary_wanted and not thread.row.unfinished:
        return child_id(thread.id, f"summary.{thread.row.messages}")
    prompt = await thread.store.run(lambda db: sql.latest_prompt(db, thread.root_id))
    return prompt.id if prompt else None


async def _model_fields(thread: Thread, runtime: Runtime) -> Json:
    fields: Json = {"model": runtime.settings.model}
    if level := _effort(runtime.settings):
        fields["effort"] = {"level": level}
    with suppress(DeepWorkerError, ModelError):  # the next request reports a model that cannot be opened
        if window := await context_window(thread, runtime):
            fields["context_window"] = {"context_window_size": window}
    return fields


def _effort(settings: Settings) -> str | None:
    """A Claude model that lacks the chosen level is sent the nearest. With no choice, only the server knows it."""
    level: str | None = claude_options(settings).fields.get("output_config", {}).get("effort", settings.effort)
    return level


def _work_ahead(agent: AgentDir, thread_ids: set[str]) -> Json:
    jobs = sorted(JobFiles(agent).unreported(), key=lambda job: job.started)
    tasks = [
        {"id": job.id, "type": "shell", "status": job.status, "description": job.command, "command": job.command}
        for job in jobs
        if job.thread_id in thread_ids and job.status == "running"
    ]
    try:
        due = [_cron(schedule, schedule.next_run) for schedule in schedules.load(agent) if schedule.next_run]
    except DeepWorkerError as error:  # an empty list would say that there are none
        logger.warning("A hook is told of no schedules: %s", error)
        return {"background_tasks": tasks}
    return {"background_tasks": tasks, "session_crons": due}


def _cron(schedule: schedules.Schedule, due: float) -> Json:
    timing = {"schedule": schedule.when, "recurring": schedule.kind != "at", "next_fire_at": round(due * 1000)}
    return {"id": schedule.id, "prompt": schedule.task, **timing}
