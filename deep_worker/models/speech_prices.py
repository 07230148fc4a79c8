"""What a transcription costs."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from deep_worker.config.transcription import Server
from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage

_HEARD, _WRITTEN = 10, 4  # tokens for a second of speech; assumed until the server says


def states_cost(server: Server) -> bool:
    return urlsplit(server.url).hostname == "openrouter.ai"


def charge(server: Server, seconds: float, usage: Any = None) -> Charge:
    """Price a recording by the `usage` in the server's answer, and by its length where that is silent. This blocks."""
    said = {
        name: value
        for name, value in (usage.items() if isinstance(usage, dict) else ())
        if type(value) in (int, float) and 0 <= value < 1e9
    }
    seconds, tokens = (
        said.get("seconds", seconds),
        Usage(*(int(said.get(f"{n}_tokens", 0)) for n in ("input", "output"))),
    )
    if "cost" in said:
        cost = said["cost"]
    elif server.price is not None:
        cost = server.price * seconds / 60
    else:
        assumed = Usage(round(seconds * _HEARD), round(seconds * _WRITTEN))
        cost = _published(server, seconds, tokens if tokens.input_tokens else assumed)
    return Charge("dictation", server.model, tokens, cost)


def _published(server: Server, seconds: float, tokens: Usage) -> float | None:
    """A model is priced by time or by tokens, and its price ignores the other."""
    import genai_prices

    used = genai_prices.Usage(
        audio_seconds=seconds,
        input_audio_seconds=seconds,
        input_tokens=tokens.input_tokens,
        input_audio_tokens=tokens.input_tokens,
        output_tokens=tokens.output_tokens,
    )
    with suppress(LookupError):
        return float(genai_prices.calc_price(used, server.model, provider_api_url=server.url).total_price)
    return None
