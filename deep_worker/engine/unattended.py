"""With `--unattended`, nothing waits for the user. A refusal tells the model what to do, and is kept for the result."""

from __future__ import annotations

import json
from collections.abc import Sequence

from deep_worker.config.services import shown
from deep_worker.config.settings import PLAN_TOOL
from deep_worker.log.effects import Effects
from deep_worker.log.events import Denial
from deep_worker.log.parts import Call
from deep_worker.safety.policy import Action, Decision
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import Output

_MAX_CHARS = 300  # the list is saved again with each step of the turn
_GO_ON = (
    "Do not repeat it, or disguise it. Use what is pre-approved if that can do the job. Otherwise do the rest, and say "
    "in your report what needs approval."
)


def instead_of_asking(thread_id: str, call: Call, action: Action, decision: Decision) -> Output:
    """Return the result of a call that the decision would have asked about."""
    if call.name == PLAN_TOOL:
        text = "Nobody is here to accept a plan. Give the whole plan as your final answer."
    else:
        text = f"Not run: it needs approval ({decision.reason}), and nobody is here to give it."
        text += f" It does not count as only reading, since {action.reading.doubt}." * bool(action.reading.doubt)
        text += f" {_GO_ON}"
    rules = decision.similar or decision.always
    return denied(text, thread_id, call, action.subject, decision.reason, rules)


def denied(text: str, thread_id: str, call: Call, subject: str, reason: str, rules: Sequence[str] = ()) -> Output:
    subject = mask(subject or json.dumps(call.arguments, ensure_ascii=False))  # a cut could leave half a key
    denial = Denial(
        thread_id=thread_id,
        tool=shown(call.name),
        subject=subject if len(subject) <= _MAX_CHARS else f"{subject[:_MAX_CHARS]}…",
        reason=reason,
        allow=list(rules) if sum(map(len, rules)) <= _MAX_CHARS else [],
    )
    return Output(text, "denied", effects=Effects(denied=[denial]))
