"""OpenRouter: a question to another model, and the list of models."""

from __future__ import annotations

import json
from typing import Literal

from pydantic import Field

from deep_worker.config.providers import PROVIDERS
from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.models.listing import Model, parse_model
from deep_worker.models.prices import published_facts
from deep_worker.net import Answer
from deep_worker.providers.base import BYTES_A_TOKEN
from deep_worker.providers.chat import read_usage
from deep_worker.tools.base import CallContext, Tool, ToolError
from deep_worker.tools.metering import metered
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.results import clip
from deep_worker.tools.typed import Arguments

MODELS_PER_PAGE = 50
_USUAL_REPLY = 1000  # tokens; assumed for a request that was cut off
_ENDINGS = {"length": "Cut off at max_tokens.", "content_filter": "Stopped by a content filter."}


class Message(Arguments):
    role: Literal["system", "user", "assistant"]
    content: str


class Chat(Arguments):
    model: str = Field(min_length=1, description="vendor/name")
    messages: list[Message] = Field(min_length=1)
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int = Field(8192, ge=16)


class Models(Arguments):
    query: str = Field("", description="words in the id or name")
    offset: int = Field(0, ge=0)


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    address = base_url or PROVIDERS["openrouter"].base_url or ""
    api = Api("openrouter", address, key, _fault, {"authorization": f"Bearer {key}"})

    async def chat(given: Chat, context: CallContext) -> str:
        body = given.model_dump(exclude={"max_tokens"}) | {"max_completion_tokens": given.max_tokens}
        facts, size = await published_facts(PROVIDERS["openrouter"], given.model), len(json.dumps(body))
        guess = Usage(size // BYTES_A_TOKEN, min(given.max_tokens, _USUAL_REPLY))
        # The model may name a variant with fees of its own, such as `:online`, so no bound on the cost is known.
        async with metered(context, Charge("openrouter.chat", given.model, guess, facts.cost(guess))) as pay:
            data = (await api.post("/chat/completions", body, timeout=300)).data
            model = str(data.get("model") or given.model)
            usage, cost = read_usage(data.get("usage") or {})
            if cost is None:
                cost = facts.cost(usage if usage.input_tokens else guess)
            await pay(model, usage, cost)  # before the reply is read, since a failed one may be billed too
        choice = (data.get("choices") or [{}])[0] if data.get("error") else data["choices"][0]
        text = ((choice.get("message") or {}).get("content") or "").strip()
        if (error := data.get("error") or choice.get("error")) or choice.get("finish_reason") == "error":
            said = clip((error or {}).get("message"), 500) or "no reason given"
            raise ToolError(f"{model} failed while answering: {said}" + (f"\nIt had written: {text}" if text else ""))
        ending = _ENDINGS.get(choice.get("finish_reason"))
        return (f"{model} says:\n{text}" if text else f"{model} gave no text.") + (f"\n[{ending}]" if ending else "")

    async def models(given: Models, context: CallContext) -> str:
        listed, words = map(parse_model, (await api.get("/models", {})).data["data"]), given.query.lower().split()
        rows = [model for model in listed if all(word in f"{model.id} {model.name}".lower() for word in words)]
        page = rows[given.offset : given.offset + MODELS_PER_PAGE]
        if not page:
            return f"Nothing at offset {given.offset}: the list ends after {len(rows)}." if rows else "No results."
        end = given.offset + len(page)
        more = f" Call again with offset={end} for more." if end < len(rows) else ""
        head = "id | context tokens | USD per million tokens in | out"
        return "\n".join([head, *map(_line, page), f"[{given.offset + 1} to {end} of {len(rows)}.{more}]"])

    return [
        capability("openrouter.chat", "Ask another model. It costs money.", Chat, chat, read_only=False, billed=True),
        capability("openrouter.models", "List OpenRouter's models and prices.", Models, models),
    ]


def _line(model: Model) -> str:
    prices = ("varies" if price is None else f"{price:g}" for price in (model.input_price, model.output_price))
    return " | ".join([model.id, str(model.context or "unknown"), *prices])


def _fault(answer: Answer) -> Fault | None:
    match answer.data:
        case {"usage": dict()} if answer.status == 200:
            return None  # `chat` charges for it first
        case {"error": {"message": said, **rest}}:
            kinds = {"401": "key", "402": "quota"} | dict.fromkeys(("408", "429", "502", "503"), "transient")
            why = f" {rest['metadata']}" if rest.get("metadata") else ""
            return Fault(f"{said}{why}", kinds.get(str(rest.get("code")), ""))
    return None
