"""This module classifies a server's error, and tells the user what to do about it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from deep_worker import net
from deep_worker.config.file import variable
from deep_worker.config.settings import Settings
from deep_worker.models.server import WRONG_KEY
from deep_worker.providers.base import Fault, ModelError

# An error inside a stream has no HTTP status, so its code or type decides.
_STATUSES = {
    "invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
    "not_found_error": 404, "request_too_large": 413, "rate_limit_error": 429, "rate_limit_exceeded": 429,
    "too_many_requests": 429,
}  # fmt: skip
_OVERFLOW = (
    r"(prompt|input) (is )?too long|exceed context limit|maximum (context|prompt) length|exceeds the context window"
    r"|context[_ ]length[_ ]exceeded|exceed_context_size_error|exceeds the available context"
    r"|exceeds the maximum allowed (input )?length|context length is only|input token count.{0,40}exceeds the max"
    r"|exceeded model token limit|(longer|greater) than the (model's )?context length|exceeds the context length"
    r"|reduce the length of the messages|context window exceeds limit|token count of \d+ exceeds the limit"
    r"|model_context_window_exceeded"
)
_WINDOW = (
    r'(?:tokens > |\+ \d+ > |"n_ctx": |(?:context|prompt) length (?:is only |is |of |\()|allowed (?:input )?length '
    r"(?:of |\()|tokens allowed \(?|model token limit: |for model with |\d exceeds the limit of )(\d{3,9})(?![\d,]\d)"
)
# These two may come as a rate limit, but no wait would help.
_NO_CREDIT = (
    r"(enforced|contract)_spend_limit_reached|insufficient_quota|(credit|insufficient) balance|billing_not_active"
    r"|billing_hard_limit_reached|free_tier_\w+, limit: 0\b"
)
_OVER_A_MINUTES_TOKENS = "tokens must be reduced"
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d{1,6}(?:\.\d+)? ?(?:ms|h|m|s))+)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NO_MODEL = r"model not exist|not a valid model|model_not_found|invalid model|supported api model names"
_HISTORY = r"messages|tool_use|tool_result|tool_call|reasoning_content|roles must|function.call|input\["
_NO_TOOLS = (
    r"support (tool|function.call)|tools param requires|enable-auto-tool-choice"
    r"|(tools?|tool use|(tool|function) calling)\W{1,3}(is |are )?not supported"
)
_PICK_MODEL = "Choose another with --model, or `dwcli config set model NAME`."


def address(settings: Settings) -> str:
    """Return the server's address without any password in it."""
    url = urlsplit(settings.base_url or "")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def quote(settings: Settings, text: str) -> str:
    """Turn a server's text into one short printable line, and hide the API key, which some servers echo."""
    if key := settings.api_key:
        # A short key is a local server's placeholder, and may be part of any word.
        text = re.sub(re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text)
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text[:500]).split())


def silence_error(seconds: float) -> ModelError:
    return ModelError("transient", f"The model was silent for {seconds:g} s. If it is just slow, raise --idle-timeout.")


def connection_error(settings: Settings, error: net.RequestFailed) -> ModelError:
    where, said = address(settings), quote(settings, str(error))
    if error.kind == "untrusted" or "CERTIFICATE_VERIFY_FAILED" in said:  # the cloud SDKs only say it in words
        remedy = "Add its certificate authority to the system's trusted ones."
        return ModelError("fatal", f"The certificate of {where} is not trusted ({said}). {remedy}")
    if error.kind == "malformed":
        return ModelError("fatal", f"The provider's address is not valid ({said}). Correct --base-url.")
    if error.kind == "proxy":
        return ModelError("transient", f"The proxy for {where} failed ({said}). Check HTTPS_PROXY and NO_PROXY.")
    if error.kind == "connect":
        return ModelError("transient", f"Cannot reach {where} ({said}). {settings.row.unreachable_remedy}")
    return ModelError("transient", f"The connection to {where} broke ({said}).")


def body_error(settings: Settings, status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    parsed = net.json_or_text(body)
    parsed = parsed[0] if isinstance(parsed, list) and parsed else parsed  # Gemini wraps its error in a list
    error = parsed.get("error") or parsed if isinstance(parsed, dict) else body.decode(errors="replace")
    return server_error(settings, error, status, headers)


def server_error(
    settings: Settings, error: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> ModelError:
    """Classify an error, which is either the error object of the response or its text."""
    error, headers = error if isinstance(error, dict) else {"message": error}, headers or {}
    if status == 200:
        code = str(error.get("code"))  # some gateways give the status as a string
        named = _STATUSES.get(code) or _STATUSES.get(str(error.get("type")), 500)
        status = int(code) if re.fullmatch("[45][0-9]{2}", code) else named
    said = str(error.get("message") or error.get("detail") or "no reason given")
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        said += f": {metadata['raw']}"  # OpenRouter relays the vendor's own words here
    whole = json.dumps(error).lower()
    fault, remedy = _classify(settings, status, whole)
    if headers.get("x-should-retry") == "true" and fault == "fatal":
        fault = "transient"
    elif headers.get("x-should-retry") == "false" and fault == "transient":
        fault = "fatal"
    window = re.search(_WINDOW, whole) if fault == "overflow" else None
    dotted = settings.row.wire == "anthropic-messages"  # that API writes messages.3, and the others messages[3]
    place = re.search(r"messages\.(\d{1,9})" if dotted else r"(?:messages|input)\[(\d{1,9})", whole)
    wait, quoted = net.retry_after(status, headers), quote(settings, said).rstrip(".") + "."
    return ModelError(
        fault,
        f"{settings.provider} answered {status}: {quoted} {remedy}".rstrip(),
        retry_after=_stated_wait(whole) if wait is None and status == 429 else wait,
        window=int(window[1]) if window else None,
        message_index=int(place[1]) if place else None,
        status=status,
        said=quoted,
        unexplained=status in (400, 422) and fault == "fatal" and not remedy,
    )


def _stated_wait(text: str) -> float | None:
    """Read a wait such as "try again in 1m3.5s". An error inside a stream has no headers to carry it."""
    if not (found := _WAIT.search(text)):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+) ?(ms|h|m|s)", found[1]))


def _classify(settings: Settings, status: int, text: str) -> tuple[Fault, str]:
    provider, model = settings.provider, settings.model
    if status == 401 or (status == 400 and WRONG_KEY.search(text)):
        return "account", (
            f"The API key is wrong or missing. Run `dwcli config set apiKeys.{provider} KEY`, "
            f"or set {variable(provider, 'API_KEY')}, which wins over it."
        )
    if status == 402 or re.search(_NO_CREDIT, text):
        return "account", f"Add credit or raise the spending limit at {provider}, then resume."
    if status == 403:
        return "account", f"Check that this key may use {model}, then resume."
    if status == 413 or _OVER_A_MINUTES_TOKENS in text or (status != 429 and re.search(_OVERFLOW, text)):
        return "overflow", ""
    if "image input" in text:  # a 404 from OpenRouter, a 500 from llama.cpp
        return "images", ""
    if re.search(_NO_TOOLS, text):  # a 500 from llama.cpp
        return "fatal", f"{model} cannot call tools here. Use --tool-mode json, or choose another model with --model."
    if status in (408, 409, 429) or status >= 500 or "tool_use_failed" in text:  # Groq could not parse a call
        return "transient", ""
    if "function tools with reasoning_effort" in text:
        return "fatal", f"{model} takes tools only through the Responses API. Use --provider openai."
    if status == 404 and settings.row.missing_model_remedy and re.search("model|deployment", text):
        return "fatal", settings.row.missing_model_remedy.format(model=model)
    if re.search(_NO_MODEL, text) or (status == 404 and re.search("model|endpoints", text)):
        return "fatal", f"The model {model} is retired or misspelt. {_PICK_MODEL}"
    if status < 400 or status in (404, 405):
        return "fatal", f"Check the model's name, and that {address(settings)} is the API's base (--base-url)."
    if re.search("thought.signature", text):  # it belongs to a call, so only a history without calls is free of it
        return "history", ""
    if re.search("signature|thinking.{0,60}cannot be modified|encrypted.content|of type 'reasoning'", text):
        return "signature", ""
    if "image" in text:
        return "images", ""
    return "history" if re.search(_HISTORY, text) else "fatal", ""
