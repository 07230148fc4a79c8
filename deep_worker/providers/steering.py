"""Keeping a small model on its job in JSON mode.

Such a model follows examples better than descriptions, soon forgets the job, and copies its own earlier calls.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from deep_worker.log.parts import Call, ToolSpec
from deep_worker.providers import json_reply, wire
from deep_worker.providers.base import AssistantMessage, CallResult, Conversation, Message, ResultsMessage, UserMessage

_MAX_JOB = 600  # characters; a longer message would cost too much to repeat at every step
_WANT_A_CALL = ("unfounded_claim", "unchecked_repair", "verify_failed")  # it would meet these by answering again
_MAX_UNCOUNTED = 5
_REMARK = re.compile(r"^\[", re.MULTILINE)  # a line of ours, such as the mark of a cut, would spoil the count

# Each row has a job, the thought, the tool and its arguments.
_EXAMPLES = (
    ("Copy the logs to old.", "One shell command does this: cp.", "execute", {"command": "cp *.log old/"}),
    ("Where is the retry delay set?", "I do not know the file, so I search.", "grep", {"pattern": "retry"}),
    ("The build fails. Repair a.c.", "I must see the file before I change it.", "read_file", {"file_path": "a.c"}),
    ("Set size to 9 in a.yml.", "I must see the file before I change it.", "read_file", {"file_path": "a.yml"}),
    ("Which of the manuals names the warranty?", "I search all files.", "grep", {"pattern": "warranty"}),
    ("Put the line 'done' in a.md.", "I add to its end.", "append_file", {"file_path": "a.md", "content": "done"}),
    ("How long is a.log?", "One shell command tells me: wc.", "execute", {"command": "wc -l a.log"}),
)
_EDIT = Call("", "edit_file", {"file_path": "a.yml", "old_string": "size: 4", "new_string": "size: 9"})
_EDIT_EXAMPLE = "\n# Example of an edit\nread_file gave:\n1\tname: box\n2\tsize: 4\n"


def examples(tools: Sequence[ToolSpec]) -> str:
    names = {tool.name for tool in tools}
    shown = [
        f"\nJob: {job}\n{json_reply.render(thought, [Call('', name, dict(arguments))])}"
        for job, thought, name, arguments in _EXAMPLES
        if name in names
    ]
    if _EDIT.name in names:
        shown.append(_EDIT_EXAMPLE + json_reply.render("In line 2, 4 must become 9.", [_EDIT]))
    return f"# Examples of a first step{''.join(shown)}\n\n" if shown else ""


def _job_index(messages: Sequence[Message]) -> int:
    for index in reversed(range(len(messages))):
        if isinstance(message := messages[index], UserMessage) and not message.text.startswith("[deep-worker]"):
            return index
    return 0


def plainly(result: CallResult) -> CallResult:
    """Such a model takes a command's silence for failure, and cannot count the lines of its output."""
    if result.name != "execute" or result.is_error:
        return result
    if result.text.startswith("(no output)"):
        return replace(result, text=result.text.replace("(no output)", "The command succeeded.", 1))
    lines = result.text.count("\n") + 1
    is_countable = lines > _MAX_UNCOUNTED and not _REMARK.search(result.text)
    return replace(result, text=f"{result.text}\n[These are {lines} lines.]") if is_countable else result


def reminder(earlier: Sequence[Message]) -> str:
    """Return the words that follow a result."""
    job = earlier[_job_index(earlier)]
    repeated = f"The job: {job.text}\n" if isinstance(job, UserMessage) and len(job.text) <= _MAX_JOB else ""
    return f"\n\n{repeated}If the results show that all of the job is done, answer. If not, make the next call."


def reply_schema(conversation: Conversation) -> dict[str, Any]:
    """Leave out the replies that would get nowhere, so the model has to try another way. The prompt stays as it is."""
    stuck, last = _stuck_tools(conversation.messages), conversation.messages[-1]
    must_call = isinstance(last, UserMessage) and last.objection in _WANT_A_CALL
    return json_reply.schema([tool for tool in conversation.tools if tool.name not in stuck], may_answer=not must_call)


def _stuck_tools(messages: Sequence[Message]) -> set[str]:
    """Name the tools that have repeated a call or failed twice, since the last new call that worked."""
    seen, failed, stuck = set[tuple[str, str, str]](), set[str](), set[str]()
    turn = messages[_job_index(messages) :]
    for reply, results in pairwise(turn):
        if not (isinstance(reply, AssistantMessage) and isinstance(results, ResultsMessage)):
            continue
        calls = (part for part in reply.parts if isinstance(part, Call))
        for call, result in zip(calls, results.results, strict=False):
            is_read = call.name == "read_file" and not result.is_error  # one file has many spellings
            arguments = "" if is_read else wire.to_json(call.arguments)
            step = call.name, arguments, result.text.partition("\n[deep-worker]")[0]
            if step in seen or (result.is_error and call.name in failed):
                stuck.add(call.name)
            elif result.is_error:
                failed.add(call.name)
            else:
                failed, stuck = set(), set()
            seen.add(step)
    return stuck
