"""Turning a template into a message. It may come from a repository, so it gets no more than the model would."""

from __future__ import annotations

import asyncio
import re
from copy import copy
from dataclasses import dataclass, field, replace

from deep_worker.agent.attachments import Wanted, mentioned
from deep_worker.agent.commands.arguments import Arguments
from deep_worker.agent.commands.files import Template
from deep_worker.client.mentions import mentions
from deep_worker.safety import planning
from deep_worker.safety.policy import decide
from deep_worker.safety.secret_files import holds_secrets
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.execute import EXECUTE
from deep_worker.tools.files.read import READ_FILE

MAX_INLINE = 20
_SECONDS = 20  # for each inline command
_INLINE = re.compile(r"```![ \t]*\n(.*?)\n[ \t]*```|(?<!\S)!`([^`]+)`", re.DOTALL)
_INSTEAD = {
    "allowed-tools": " To be asked less, add an --allow rule.",
    "model": " The thread's own model answers; choose another with --model or /model.",
}


@dataclass(slots=True)
class Message:
    text: str
    mentions: list[str] = field(default_factory=list)  # the files to attach
    notices: list[str] = field(default_factory=list)  # for the user
    ignored: str = ""  # a notice of the fields that have no effect, which a thread gets once


async def fill(template: Template, typed: str, context: CallContext, may_run: bool) -> Message:
    """Without `may_run`, every inline command is left to the model."""
    folder = str(template.path.parent) if template.path else ""
    variables = {"CLAUDE_SESSION_ID": context.thread_id, "CLAUDE_SKILL_DIR": folder}
    arguments = Arguments(typed, template.named, variables | {"CLAUDE_PROJECT_DIR": str(context.workspace.root)})
    # The template is cut up first, so that neither an argument nor an output can add a command or a file.
    parts = _INLINE.split(template.body)
    prose = [arguments.fill(part) for part in parts[::3]]
    commands = [arguments.fill(block or line or "") for block, line in zip(parts[1::3], parts[2::3], strict=True)]
    message = Message(f"The files of this skill are in {folder}.\n\n" * template.is_skill + prose[0])
    for number, (command, after) in enumerate(zip(commands, prose[1:], strict=True)):
        own = replace(context, key=f"{context.key}.{number}")
        message.text += await _inline(command, own, may_run and number < MAX_INLINE, message.notices) + after
    if template.unused:
        fields = ", ".join(f"`{key}`" for key in template.unused)
        remedies = "".join(_INSTEAD.get(key, "") for key in template.unused)
        message.ignored = f"Ignored in the front matter of /{template.name}: {fields}.{remedies}"
    if arguments.left_over:
        message.text += f"\n\nARGUMENTS: {typed}"
    words = [word for word in mentions("\n".join(prose)) if word not in mentions(typed)]
    for path in await asyncio.to_thread(lambda: list(mentioned(Wanted(mentions=words), context.workspace))):
        if await _may_read(path, context):
            message.mentions.append(path)
        else:
            message.notices.append(f"/{template.name} names {path}, which a command may not attach.")
    return message


async def _inline(command: str, context: CallContext, may_run: bool, notices: list[str]) -> str:
    """Run a command if it only reads and the rules allow it.

    Any other is left to the model, whose calls have approvals, hooks, snapshots and recovery from a crash.
    """
    reading_only = copy(context.settings)
    vars(reading_only).update(plan=True)  # so that it is judged for that even under -sp
    try:
        arguments = EXECUTE.parse({"command": command, "timeout": _SECONDS})
        action = await EXECUTE.action(arguments, replace(context, settings=reading_only))
        decision = await asyncio.to_thread(decide, action, context.settings)
        if decision.verdict == "deny":
            notices.append(f"The inline command `{command}` is denied, and did not run.")
            return f"[`{command}` was not run. {decision.reason}]"
        if may_run and decision.verdict == "allow" and not planning.command_refusal(action):
            return (await EXECUTE.run(arguments, context)).text
    except ToolError as error:
        return f"[`{command}` was not run. {error}]"
    return f"[The output of `{command}` belongs here. It has not run yet: run it first, with execute.]"


async def _may_read(path: str, context: CallContext) -> bool:
    try:
        action = await READ_FILE.action(READ_FILE.parse({"file_path": path}), context)
    except ToolError:
        return False
    if not action.file or not context.workspace.allows(real := action.file.real()) or holds_secrets(real, path):
        return False
    return decide(action, context.settings).verdict == "allow"
