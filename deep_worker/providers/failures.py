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
from deep_worker.providers.base import Fault, ModelError

# An error inside a stream has no HTTP status, so its type decides.
_STATUSES = {
    "invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
    "not_found_error": 404, "request_too_large": 413, "rate_limit_error": 429,
}  # fmt: skip
_OVERFLOW = (
    r"prompt is too long|exceed context limit|maximum context length|exceeds the context window"
    r"|context_length_exceeded|exceed_context_size_error|exceeds the available context"
)
_WINDOW = r'(?:tokens > |\+ \d+ > |maximum context length is |"n_ctx": )(\d{1,9})'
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
    if "CERTIFICATE_VERIFY_FAILED" in said:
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
    error = parsed.get("error") or parsed if isinstance(parsed, dict) else body.decode(errors="replace")
    return server_error(settings, error, status, headers)


def server_error(
    settings: Settings, error: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> ModelError:
    """Classify an error, which is either the error object of the response or its text."""
    error, headers = error if isinstance(error, dict) else {"message": error}, headers or {}
    if status == 200:
        code = error.get("code")
        status = code if isinstance(code, int) and code >= 400 else _STATUSES.get(str(error.get("type")), 500)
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
    return ModelError(
        fault,
        f"{settings.provider} answered {status}: {quote(settings, said).rstrip('.')}. {remedy}".rstrip(),
        retry_after=net.retry_after(status, headers),
        window=int(window[1]) if window else None,
        message_index=int(place[1]) if place else None,
    )


def _classify(settings: Settings, status: int, text: str) -> tuple[Fault, str]:
    provider, model = settings.provider, settings.model
    if status == 401:
        return "account", (
            f"The API key is wrong or missing. Run `dwcli config set apiKeys.{provider} KEY`, "
            f"or set {variable(provider, 'API_KEY')}, which wins over it."
        )
    if status == 402 or re.search("enforced_spend_limit_reached|insufficient_quota|credit balance", text):
        return "account", f"Add credit or raise the spending limit at {provider}, then resume."
    if status == 403:
        return "account", f"Check that this key may use {model}, then resume."
    if status == 413 or (status != 429 and re.search(_OVERFLOW, text)):
        return "overflow", ""
    if "image input" in text:  # a 404 from OpenRouter, a 500 from llama.cpp
        return "images", ""
    if re.search(_NO_TOOLS, text):  # a 500 from llama.cpp
        return "fatal", f"{model} cannot call tools here. Use --tool-mode json, or choose another model with --model."
    if status in (408, 409, 429) or status >= 500:
        return "transient", ""
    if "function tools with reasoning_effort" in text:
        return "fatal", f"{model} takes tools only through the Responses API. Use --provider openai."
    if status == 404 and settings.row.missing_model_remedy and "model" in text:
        return "fatal", settings.row.missing_model_remedy.format(model=model)
    if re.search(_NO_MODEL, text) or (status == 404 and re.search("model|endpoints", text)):
        return "fatal", f"The model {model} is retired or misspelt. {_PICK_MODEL}"
    if status < 400 or status in (404, 405):
        return "fatal", f"Check the model's name, and that {address(settings)} is the API's base (--base-url)."
    if re.search("signature|thinking.{0,60}cannot be modified|encrypted.content|of type 'reasoning'", text):
        return "signature", ""
    if "image" in text:
        return "images", ""
    return "history" if re.search(_HISTORY, text) else "fatal", ""
