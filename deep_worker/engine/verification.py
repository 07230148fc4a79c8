"""Running the user's `--verify` commands, where the thread's own commands run."""

from __future__ import annotations

import re
import time
from copy import copy
from pathlib import Path

from deep_worker.engine.approvals import place_of
from deep_worker.engine.own_commands import refuse_past_a_gap
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.snapshots import close_window, open_window
from deep_worker.engine.thread import Thread
from deep_worker.execution.output import excerpt
from deep_worker.log.entries import Checked, Checking
from deep_worker.safety.paths import Workspace, real_path
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.execute import EXECUTE

CHECK_KEY = "verify"  # in the tag of a check's processes
_MAX_EVIDENCE = 2000  # characters of each output that the turn's result keeps
_NOT_FOUND = 127  # a shell's exit code
_PROGRAM = re.compile(r"""(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*["']?([^\s;&|()<>"']+)""")


async def failed_checks(thread: Thread, runtime: Runtime) -> list[tuple[Checked, str]]:
    """Run every command, and return those that failed, each with its output for the model."""
    failed, commands = [], runtime.settings.verify
    for index, command in enumerate(commands):
        await thread.commit(Checking(index, len(commands), command, audit={"ran_in": place_of(runtime.settings)}))
        started = time.monotonic()
        output = await _run(thread, runtime, command)
        duration, text = round((time.monotonic() - started) * 1000), mask(output.text)
        evidence = text if len(text) <= _MAX_EVIDENCE else excerpt(text, text, "cut", _MAX_EVIDENCE)
        checked = Checked(command, output.detail.get("exit_code"), evidence, duration)
        checked.audit = thread.snapshots.take_touched(thread.call_tag(CHECK_KEY))
        await thread.commit(checked)
        if checked.exit_code != 0:
            failed.append((checked, text))
    return failed


def missing_program(check: Checked, workspace: Workspace) -> str | None:
    """Return a program that the command itself names, that the shell did not find, and that is not the agent's to make.

    The agent may be meant to write one in the workspace, or to install one that a script or a Makefile calls.
    """
    if check.exit_code != _NOT_FOUND or "PATH=" in check.command:
        return None
    for found in _PROGRAM.finditer(check.command):
        name = found[1]
        may_be_made = workspace.allows(real_path(Path(name))) if name.startswith("/") else "/" in name
        if not may_be_made and re.search(rf"(?m): {re.escape(name)}( ?:|$)", check.output):
            return name
    return None


async def _run(thread: Thread, runtime: Runtime, command: str) -> Output:
    """The command is the user's own, so it needs no approval, and the model's time-outs do not bind it."""
    settings = copy(runtime.settings)
    vars(settings).update(command_timeout=settings.verify_timeout, max_command_timeout=settings.verify_timeout)
    key, tag = f"{thread.row.last_seq}.{CHECK_KEY}", thread.call_tag(CHECK_KEY)
    context = CallContext(thread.id, key, tag, runtime.workspace, runtime.env, settings, thread.spill)
    await refuse_past_a_gap("--verify", context)
    try:
        await open_window(thread, context, words=command)  # a check may format or generate files
        output = await EXECUTE.run(EXECUTE.parse({"command": command}), context)
    except ToolError as error:
        return Output(str(error), "error")
    finally:
        await close_window(thread.snapshots, tag)
    output.text = output.text.replace("`timeout` can be up to", "--verify-timeout is")
    return output
