"""The most that a model call can cost, and what it probably cost when the server did not say."""

from __future__ import annotations

from dataclasses import replace

from deep_worker.config.settings import Settings
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge
from deep_worker.log.parts import Call, Usage
from deep_worker.models.prices import ModelFacts
from deep_worker.providers import tuning
from deep_worker.providers.base import BYTES_A_TOKEN, Completion, Conversation, Unfinished
from deep_worker.providers.registry import output_limit

_LONGEST_REPLY = 1_000_000  # tokens; no model writes more
_UNSEEN_REPLY = 1000  # tokens; assumed for a reply that a crash took with it
_SERVER_PROMPT = 4000  # tokens; more than any server adds to explain tool calling
_IMAGE, _DEAREST_IMAGE = 1600, 50_000  # tokens


def most_cost(settings: Settings, facts: ModelFacts, conversation: Conversation, larger_output: bool) -> float | None:
    """Return an upper bound on a call's cost, or None if the model has no price."""
    size, images = conversation.size()
    # A token is at least a byte. JSON mode states the tools twice: in the prompt, and in the reply's schema.
    prompt = size + conversation.fixed_bytes() + images * _DEAREST_IMAGE + _SERVER_PROMPT
    reply = _limit(settings, larger_output) or facts.max_output or facts.window or _LONGEST_REPLY
    return facts.most_cost(prompt, min(reply, _LONGEST_REPLY))


def _limit(settings: Settings, larger_output: bool) -> int | None:
    if settings.row.wire in ("openai-chat", "openai-responses"):
        return tuning.output_limit(settings, larger_output and settings.row.wire == "openai-chat")
    return output_limit(settings, larger_output)


def whole_cost(facts: ModelFacts, conversation: Conversation, done: Completion) -> float | None:
    if done.cost_usd is not None:
        return done.cost_usd
    if done.usage.input_tokens:
        return facts.cost(done.usage)
    said = sum(len(str(part.arguments) if isinstance(part, Call) else part.text) for part in done.parts)
    return facts.cost(Usage(_prompt_tokens(conversation), max(done.usage.output_tokens, said // BYTES_A_TOKEN)))


def unfinished_charge(
    purpose: str, thread: Thread, model: str, facts: ModelFacts, conversation: Conversation, seen: Unfinished
) -> Charge:
    """Return the charge for a request that gave no reply. Estimates fill in what its stream did not report."""
    usage = replace(seen.usage, input_tokens=seen.usage.input_tokens or _prompt_tokens(conversation))
    cost = facts.cost(usage) if seen.cost_usd is None else seen.cost_usd
    if cost is None and thread.reply and thread.reply.model == model:
        cost = thread.reply.cost_usd  # only whole replies state this model's cost, so the last one stands in
    return Charge(purpose, model, usage, cost)


def crash_charge(thread: Thread, model: str, facts: ModelFacts, conversation: Conversation) -> Charge:
    return unfinished_charge("crash", thread, model, facts, conversation, Unfinished(Usage(0, _UNSEEN_REPLY)))


def _prompt_tokens(conversation: Conversation) -> int:
    size, images = conversation.size()
    return size // BYTES_A_TOKEN + images * _IMAGE
