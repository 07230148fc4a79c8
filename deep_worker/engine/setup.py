"""The prompt, the tools and the model as log entries. They are written only when they change."""

from __future__ import annotations

import json

from deep_worker.config.settings import LOST
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Entry, ModelChange, Notice, Prompt, Toolset, ToolSpec
from deep_worker.safety.policy import denied_outright

_TOOLS_SHARE = 0.35  # of a window
_CHARS_A_TOKEN = 3.5
_LOST = (
    "The environment that this thread started with ended with a reboot or a shutdown, so its commands get only PATH, "
    "HOME and the like. To give it the variables of your shell, run: dwcli resume {} --this-shell"
)


async def record_setup(thread: Thread, runtime: Runtime) -> None:
    """Log the prompt, tools and model where they differ from the stored ones.

    Nothing else changes them, so the prompt cache stays valid."""
    changes: list[Entry] = []
    prompt, toolset, model = thread.latest(Prompt), thread.latest(Toolset), thread.latest(ModelChange)
    specs, left_out = _offered(runtime, await context_window(thread, runtime))
    retooled = not toolset or toolset.tools != specs
    if not prompt or prompt.basis != runtime.prompt_basis or retooled:
        changes.append(Prompt(runtime.write_prompt(specs), runtime.prompt_basis))
    if retooled:
        changes.append(Toolset(specs))
    if changes:
        changes += [Notice(f"Warning: {warning}") for warning in runtime.warnings]
    if retooled and left_out:
        changes.append(Notice(f"The model's window is small, so these tools are left out: {', '.join(left_out)}."))
    lost = _LOST.format(thread.root_id)
    if LOST in runtime.settings.env and not any(isinstance(e, Notice) and e.text == lost for e in thread.entries):
        changes.append(Notice(lost))
    chosen = runtime.settings.provider, runtime.settings.model or ""
    if not model or (model.provider, model.model) != chosen:
        changes.append(ModelChange(*chosen))
    await thread.commit(*changes)


async def context_window(thread: Thread, runtime: Runtime) -> int | None:
    settings, model = runtime.settings, thread.latest(ModelChange)
    stated = model.window if model and (model.provider, model.model) == (settings.provider, settings.model) else None
    return settings.context_limit or stated or (await runtime.open_model())[1].window


def _offered(runtime: Runtime, window: int | None) -> tuple[list[ToolSpec], list[str]]:
    """Return the tools to offer, and the optional ones that a small window has no room for."""
    tools = {
        name: tool.spec
        for name, tool in runtime.tools.items()
        if not denied_outright(tool.name, runtime.settings, tool.aliases)
    }
    left_out: list[str] = []
    if window and window < 32_000:
        sizes = {name: len(spec.description) + len(json.dumps(spec.schema)) for name, spec in tools.items()}
        optional = {name: tool.priority for name, tool in runtime.tools.items() if tool.priority is not None}
        for name in sorted(optional, key=optional.__getitem__):
            if name in tools and sum(map(sizes.__getitem__, tools)) > window * _TOOLS_SHARE * _CHARS_A_TOKEN:
                left_out.insert(0, tools.pop(name).name)
    return list(tools.values()), left_out
