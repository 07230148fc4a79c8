"""The prompt, the tools and the model as log entries. They are written only when they change."""

from __future__ import annotations

import asyncio

from deep_worker.config.settings import LOST
from deep_worker.engine import tool_loading
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Entry, ModelChange, Notice, Prompt, Toolset

_SMALL_WINDOW = 12_000  # tokens
_LOST = (
    "The environment that this thread started with ended with a reboot or a shutdown, so its commands get only PATH, "
    "HOME and the like. To give it the variables of your shell, run: dwcli resume {} --this-shell"
)


async def record_setup(thread: Thread, runtime: Runtime) -> None:
    """Log the prompt, tools and model where they differ from the stored ones.

    Nothing else changes them, so the prompt cache stays valid."""
    changes: list[Entry] = []
    prompt, toolset, model = thread.latest(Prompt), thread.latest(Toolset), thread.latest(ModelChange)
    window, facts = await context_window(thread, runtime), (await runtime.open_model())[1]
    lean = facts.is_small or (window or _SMALL_WINDOW) < _SMALL_WINDOW
    core, loaded = tool_loading.offered(thread, runtime, lean, simple=facts.is_small)
    if not prompt or prompt.basis != runtime.prompt_basis or not toolset or toolset.tools[: len(core)] != core:
        changes.append(Prompt(await asyncio.to_thread(runtime.write_prompt, core), runtime.prompt_basis))
        changes += [Notice(f"Warning: {warning}") for warning in runtime.warnings]
    if not toolset or (toolset.tools, toolset.small_model) != (core + loaded, facts.is_small):
        changes.insert(bool(changes), Toolset(core + loaded, facts.is_small))
    lost = _LOST.format(thread.root_id)
    if LOST in runtime.settings.env and not any(isinstance(e, Notice) and e.text == lost for e in thread.entries):
        changes.append(Notice(lost))
    for text, since in runtime.notices.items():
        if not any(isinstance(e, Notice) and e.text == text and e.time >= since for e in thread.entries):
            changes.append(Notice(text))
    chosen = runtime.settings.provider, runtime.settings.model or ""
    if not model or (model.provider, model.model) != chosen:
        changes.append(ModelChange(*chosen))
    await thread.commit(*changes)


async def context_window(thread: Thread, runtime: Runtime) -> int | None:
    settings, model = runtime.settings, thread.latest(ModelChange)
    stated = model.window if model and (model.provider, model.model) == (settings.provider, settings.model) else None
    return settings.context_limit or stated or (await runtime.open_model())[1].window


def needs_more_tools(thread: Thread, runtime: Runtime) -> bool:
    """Say whether the latest step wants a tool that is not on offer yet."""
    offered = {spec.name for spec in toolset.tools} if (toolset := thread.latest(Toolset)) else set()
    return any(name not in offered and name in runtime.tools for name in tool_loading.wanted(thread))
