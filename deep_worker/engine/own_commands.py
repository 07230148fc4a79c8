"""The user's own commands never ask, yet run code that the model can edit. So they need confinement that holds."""

from __future__ import annotations

import asyncio

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.errors import CapabilityError, Refused
from deep_worker.execution.executors import executor_for
from deep_worker.tools.base import CallContext


async def refuse_past_a_gap(what: str, context: CallContext) -> None:
    """Raise Refused where a command of the model's would have to ask because a cover leaks."""
    settings, executor = context.settings, executor_for(context.settings)
    if not executor.confined or settings.skip_permissions or not settings.confirm_shell:
        return
    try:
        gap = await asyncio.to_thread(executor.gap, context.tag, context.env, context.workspace, context.spill / "tmp")
    except (CapabilityError, OSError) as error:
        raise Refused(f"{what} cannot run. {error}") from None
    if gap:
        raise Refused(
            f"{what} would run, without asking, code that the agent can edit, and {gap}. "
            "You can also move that file away, or accept the risk for every command with --no-confirm-shell."
        )


async def require_confinement(thread: Thread, runtime: Runtime) -> None:
    """Refuse as a turn begins, so that no work is paid for whose check or hooks cannot run."""
    has_check = runtime.settings.verify and not thread.row.parent_id
    if has_check or runtime.hooks.handlers:
        tag = thread.call_tag("gap")
        context = CallContext(thread.id, "gap", tag, runtime.workspace, runtime.env, runtime.settings, thread.spill)
        await refuse_past_a_gap("--verify" if has_check else "A hook", context)
