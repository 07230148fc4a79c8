"""What chat completions servers refuse. The model's name says which server this is."""

import json
import re

from tests.fakes.rules import Overflow, check_image, check_keys, digest, need, text_of

_OPTIONS = {
    "tools", "tool_choice", "stream", "stream_options", "max_tokens", "max_completion_tokens",
    "temperature", "top_p", "stop", "reasoning_effort", "parallel_tool_calls", "response_format",
}  # fmt: skip
_OWN_OPTIONS = {
    "openrouter": {"cache_control", "session_id", "reasoning"},
    "deepseek": {"thinking"},
    "openai": {"prompt_cache_key"},
    "local": set(),
}
_REASONING = {
    "openrouter": ("reasoning", "reasoning_details"),
    "deepseek": ("reasoning_content",),
    "openai": (),
    "local": ("reasoning_content", "reasoning"),
    "gemini": (),
    "groq": ("reasoning",),
    "mistral": (),
    "xai": ("reasoning_content",),
}
_BY_PREFIX = {
    "deepseek": "deepseek", "gpt-": "openai", "gemini": "gemini", "groq-": "groq", "mistral": "mistral", "grok": "xai",
}  # fmt: skip
_EFFORTS = {
    "deepseek": ("low", "high", "max"),
    "gemini": ("none", "low", "medium", "high"),
    "groq": ("low", "medium", "high"),
    "mistral": ("none", "high"),
    "xai": ("low", "high"),
}
GROQ_CEILING = 32_768  # output tokens
_NAME = re.compile("[a-zA-Z0-9_-]{1,64}")


def vendor(model):
    if "/" in model:
        return "openrouter"
    return next((server for prefix, server in _BY_PREFIX.items() if model.startswith(prefix)), "local")


def sign(call_id):
    """Gemini's opaque data on the first call of a reply."""
    return {"google": {"thought_signature": digest(call_id)}}


def check(request):
    """Raise a Refusal, or return the data of the request's images."""
    body = request.body
    model = body.get("model", "")
    server = vendor(model)
    check_keys(body, "", ("model", "messages"), _OPTIONS | _OWN_OPTIONS.get(server, set()))
    _check_tuning(body, server)
    need(model not in ("deepseek-chat", "deepseek-reasoner"), "Model Not Exist")
    need(not model.startswith("retired"), f"The model `{model}` does not exist", 404)
    need(body.get("stream") or "stream_options" not in body, "stream_options is only allowed with stream")
    need(body.get("tools") != [], "Invalid 'tools': empty array")
    if (wanted := body.get("response_format")) and wanted != {"type": "json_object"}:
        need(server != "deepseek", "This response_format type is unavailable now")
        check_keys(wanted, "response_format", ("type", "json_schema"))
        check_keys(wanted["json_schema"], "response_format.json_schema", ("name", "schema"), ("strict",))
        if server == "local":
            _check_grammar(wanted["json_schema"]["schema"])
    if server == "openai":
        need("max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        if "tools" in body and re.match(r"gpt-(5\.6|6)", model):
            effort = body.get("reasoning_effort")
            need(effort == "none", f"Function tools with reasoning_effort are not supported for {model}")
    elif server not in ("openrouter", "groq"):
        need("max_completion_tokens" not in body, "Unsupported parameter: 'max_completion_tokens'")
    for i, tool in enumerate(body.get("tools", [])):
        check_keys(tool, f"tools[{i}]", ("type", "function"))
        check_keys(tool["function"], f"tools[{i}].function", ("name",), ("description", "parameters"))
        need(_NAME.fullmatch(tool["function"]["name"]), f"Invalid 'tools[{i}].function.name'")
    return _check_messages(body, server)


def _check_tuning(body, server):
    need(server != "mistral" or "stream_options" not in body, "stream_options: Extra inputs are not permitted", 422)
    if "reasoning_effort" in body and server in _EFFORTS:
        levels = _EFFORTS[server]
        need(body["reasoning_effort"] in levels, f"`reasoning_effort` must be one of {', '.join(levels)}")
    if server == "groq":
        fits = body.get("max_completion_tokens", 0) <= GROQ_CEILING
        need(fits, f"`max_completion_tokens` must be less than or equal to `{GROQ_CEILING}`")


def _check_grammar(schema):
    """Ollama 0.24 refuses a pattern or a dangling reference, and length bounds crash its runner."""
    need(not {"pattern", "$ref"} & schema.keys(), "invalid JSON schema in format", 500)
    bounds = {"minLength", "maxLength", "minItems", "maxItems"}
    need(not bounds & schema.keys(), "model runner has unexpectedly stopped", 500)
    nested = [schema.get("items"), schema.get("additionalProperties"), *schema.get("properties", {}).values()]
    for inner in [*nested, *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]:
        if isinstance(inner, dict):
            _check_grammar(inner)


def _check_messages(body, server):
    images, ids, waiting = [], set(), set()
    unanswered = "An assistant message with 'tool_calls' must be followed by tool messages for each id"
    need(body["messages"], "Invalid 'messages': empty array")
    for i, message in enumerate(body["messages"]):
        where, role = f"messages[{i}]", message.get("role")
        if server == "mistral" and role == "user" and i:
            need(body["messages"][i - 1]["role"] != "tool", "Unexpected role 'user' after role 'tool'")
        need(role == "tool" or not waiting, f"{where}: {unanswered}")
        if role == "tool":
            check_keys(message, where, ("role", "content", "tool_call_id"))
            need(message["tool_call_id"] in waiting, f"{where}: role 'tool' must answer 'tool_calls'")
            waiting.remove(message["tool_call_id"])
        elif role == "assistant":
            waiting = _check_assistant(message, where, body, server)
            need(not waiting & ids, f"{where}: Duplicate tool call id")
            ids |= waiting
        else:
            need(role == "user" or (role == "system" and i == 0), f"{where}.role: unexpected '{role}'")
            check_keys(message, where, ("role", "content"))
        if not message.get("tool_calls"):
            images += _check_content(message.get("content"), where, role, body["model"])
    need(not waiting, unanswered)
    need(role in ("user", "tool"), "The last of the messages must have the role 'user' or 'tool'")
    return images


def _check_assistant(message, where, body, server):
    check_keys(message, where, ("role",), ("content", "tool_calls", *_REASONING[server]))
    need(message.get("tool_calls") != [], f"Invalid '{where}.tool_calls': empty array")
    if server == "deepseek" and "tools" in body and body.get("thinking") != {"type": "disabled"}:
        need(
            isinstance(message.get("reasoning_content"), str),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
    for detail in message.get("reasoning_details", []):
        signed = detail.get("signature") == digest(detail.get("text"))
        need(signed, f"{where}: Invalid `signature` in `thinking` block")
    calls = message.get("tool_calls", [])
    if server == "gemini" and calls:
        skipped = {"google": {"thought_signature": "skip_thought_signature_validator"}}
        signed = calls[0].get("extra_content") in (sign(calls[0]["id"]), skipped)
        need(signed, "Function call is missing a thought_signature in functionCall parts.")
    for call in calls:
        check_keys(call, f"{where}.tool_calls", ("id", "type", "function"), ["extra_content"] * (server == "gemini"))
        short = re.fullmatch("[a-zA-Z0-9]{9}", call["id"])
        need(server != "mistral" or short, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with length 9.")
        check_keys(call["function"], f"{where}.tool_calls.function", ("name", "arguments"))
        need(call["id"] and (server != "openai" or len(call["id"]) <= 40), f"{where}: invalid tool call id")
        need(_NAME.fullmatch(call["function"]["name"]), f"Invalid '{where}.tool_calls.function.name'")
        need(isinstance(json.loads(call["function"]["arguments"]), dict), f"{where}: invalid arguments")
    ids = {call["id"] for call in calls}
    need(len(ids) == len(calls), f"{where}: Duplicate tool call id")
    return ids


def _check_content(content, where, role, model):
    need(content, f"{where}: content must not be empty")
    images, server = [], vendor(model)
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "thinking" and (server, role) == ("mistral", "assistant"):
            continue
        if part["type"] == "text":
            check_keys(part, where, ("type", "text"), ("cache_control",) if server == "openrouter" else ())
            need(part["text"].strip(), f"{where}: content must not be blank")
            continue
        need(model != "deepseek-v4-pro", f"{where}: unknown variant `image_url`, expected `text`")
        need(role == "user", f"{where}: Image URLs are only allowed for messages with role 'user'")
        check_keys(part, where, ("type", "image_url"))
        media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
        check_image(where, media_type, data)
        images.append(data)
    return images


def check_size(request, window):
    if request.tokens <= window:
        return
    server, tokens = vendor(request.body["model"]), request.tokens
    if server == "local":
        raise Overflow(
            f"request ({tokens} tokens) exceeds the available context size ({window} tokens)",
            type="exceed_context_size_error",
            n_ctx=window,
            n_prompt_tokens=tokens,
        )
    extra = {
        "openai": {"code": "context_length_exceeded"},
        "openrouter": {"metadata": {"error_type": "context_length_exceeded"}},
    }.get(server, {})
    raise Overflow(f"This model's maximum context length is {window} tokens. You sent {tokens}.", **extra)


def neutral_messages(body):
    messages = []
    for message in body["messages"]:
        neutral = {"role": message["role"], "text": text_of(message.get("content"))}
        if message["role"] == "assistant":
            functions = [call["function"] for call in message.get("tool_calls", [])]
            neutral["calls"] = [(f["name"], json.loads(f["arguments"])) for f in functions]
        if message["role"] != "system":
            messages.append(neutral)
    return messages
