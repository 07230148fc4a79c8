"""A replay shows each step: what the model thought, what it did, what came of it and how long it took."""

from typing import Any

from deep_worker.config.paths import iso
from deep_worker.config.services import shown
from deep_worker.log.entries import Input, Result
from deep_worker.log.parts import Call
from deep_worker.transcripts.record import Record, thought


def steps(record: Record) -> list[dict[str, Any]]:
    found = []
    inputs: list[dict[str, Any]] = []
    for item in record.timeline():
        if isinstance(item, Input):
            named = {"attachments": item.attached} if item.attachments else {}
            inputs.append({"source": item.source, "text": item.text} | named | ({"by": item.by} if item.by else {}))
            continue
        found.append(
            {
                "step": item.reply.step,
                "timestamp": iso(item.reply.time),
                "duration_ms": item.reply.duration_ms,
                "inputs": inputs,
                "thought": thought(item),
                "actions": [_action(call, item.results.get(index)) for index, call in enumerate(item.calls)],
                "answer": None if item.calls else item.reply.text,
            }
        )
        inputs = []
    return found


def _action(call: Call, result: Result | None) -> dict[str, Any]:
    outcome = result and {"status": result.status, "output": result.text, "duration_ms": result.duration_ms}
    return {"name": shown(call.name), "arguments": call.malformed or call.arguments, "result": outcome}
