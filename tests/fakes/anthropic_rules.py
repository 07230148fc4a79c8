"""What the Anthropic Messages API refuses."""

import re

from tests.fakes.rules import Overflow, Refusal, check_image, check_keys, digest, need, text_of

_ALWAYS = {"adaptive"}
_OPTIONAL = {"adaptive", "disabled"}
THINKING_MODES = {
    **dict.fromkeys(["opus-5-6", "opus-5-5", "sonnet-5-6", "fable-5-2", "fable-5-1", "fable-5"], _ALWAYS),
    **dict.fromkeys(["haiku-5-5", "opus-5", "sonnet-5", "opus-4-8", "opus-4-7"], _OPTIONAL),
    **dict.fromkeys(["opus-4-6", "sonnet-4-6"], _OPTIONAL | {"enabled"}),
    **dict.fromkeys(["haiku-4-5", "haiku-4-5-20251001", "opus-4-5"], frozenset({"enabled", "disabled"})),
    "sonnet-5-5": {"adaptive", "between_tools"},
}
_OPTIONS = {
    "system", "tools", "tool_choice", "stream", "thinking", "output_config", "cache_control", "metadata",
    "stop_sequences", "temperature", "top_p", "top_k",
}  # fmt: skip
_BLOCKS = {  # type: roles, required keys, optional keys
    "text": (("user", "assistant", "result"), ("type", "text"), ("cache_control",)),
    "image": (("user", "result"), ("type", "source"), ("cache_control",)),
    "tool_use": (("assistant",), ("type", "id", "name", "input"), ("cache_control",)),
    "tool_result": (("user",), ("type", "tool_use_id"), ("content", "is_error", "cache_control")),
    "thinking": (("assistant",), ("type", "thinking", "signature"), ()),
    "redacted_thinking": (("assistant",), ("type", "data"), ()),
}
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_TAKES_SYSTEM_MESSAGES = re.compile(r"opus-(4-8|5)|fable|(sonnet|haiku)-5-[56]")
_PROPERTY = re.compile("[a-zA-Z0-9_.-]{1,64}")
_NAME = re.compile("[a-zA-Z0-9_-]{1,128}")
_ID = re.compile("[a-zA-Z0-9_-]+")
_THOUGHTS = ("thinking", "redacted_thinking")


def check(request):
    """Raise a Refusal, or return the data of the request's images."""
    body = request.body
    version = request.headers.get("anthropic-version")
    need(version in ("2026-10-21", "2023-06-01"), "anthropic-version: header is required")
    check_keys(body, "", ("model", "max_tokens", "messages"), _OPTIONS)
    for key in ("temperature", "top_p", "top_k"):
        need(key not in body or version == "2023-06-01", f"{key}: is not supported in this API version")
    older = _check_model(body)
    _check_tools([*body.get("tools", []), *_added_tools(request)])
    blocks = _check_messages(body["messages"], prefill=older or request.continues_pause)
    for i, block in enumerate(_blocks(body.get("system") or [])):
        need(block.get("type") == "text", f"system.{i}.type: Input should be 'text'")
        _check_block(block, "user", f"system.{i}", blocks)
    marked = [body, *body.get("tools", []), *(block for _, block in blocks)]
    marks = [item["cache_control"] for item in marked if "cache_control" in item]
    need(len(marks) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
    for mark in marks:
        check_keys(mark, "cache_control", ("type",), ("ttl",))
        need(mark["type"] == "ephemeral", "cache_control.type: Input should be 'ephemeral'")
    images = [(where, block["source"]) for where, block in blocks if block["type"] == "image"]
    need(len(images) <= (100 if older else 600), f"Too many images: {len(images)}")
    for where, source in images:
        check_keys(source, f"{where}.image.source", ("type", "media_type", "data"))
        check_image(where, source["media_type"], source["data"], 2000 if len(images) > 20 else 8000)
    if any(block["type"] in _THOUGHTS for _, block in blocks):
        _check_signatures(body)
    return [source["data"] for _, source in images]


def check_size(request, window):
    if request.tokens > window:
        raise Overflow(f"prompt is too long: {request.tokens} tokens > {window} maximum")


def _check_model(body):
    """Returns whether the model is from before 4.6. A name without `claude-` is a compatible server's."""
    model, thinking = body["model"], body.get("thinking")
    modes = THINKING_MODES.get(model.removeprefix("claude-"))
    need(modes or not model.startswith("claude-"), f"model: {model}", 404)
    older = "-4-5" in model
    most = 64_000 if older else 128_000
    need(1 <= body["max_tokens"] <= most, f"max_tokens: {body['max_tokens']} > {most}, the most for {model}")
    need(not older or "effort" not in body.get("output_config", {}), "This model does not support effort")
    if "effort" in body.get("output_config", {}):
        effort = body["output_config"]["effort"]
        known = effort in _EFFORTS and not (effort == "xhigh" and "-4-6" in model)
        need(known, f"output_config.effort: This model does not support effort level '{effort}'")
    if "temperature" in body:
        need(older or "-4-6" in model or not modes, "`temperature` is deprecated for this model.")
        need(0 <= body["temperature"] <= 1, "temperature: range: 0..1")
        thinks = thinking is not None and thinking["type"] != "disabled"
        need(not thinks or body["temperature"] == 1, "`temperature` may only be set to 1 when thinking is enabled")
    if thinking is not None:
        check_keys(thinking, "thinking", ("type",), ("display", "budget_tokens"))
        mode = thinking["type"]
        need(mode in (modes or ()), f'"thinking.type.{mode}" is not supported for this model')
        if mode == "enabled":
            budget = thinking.get("budget_tokens", 0)
            need(1024 <= budget < body["max_tokens"], "thinking.budget_tokens: must be 1024 to max_tokens")
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        forced = not re.search(r"(opus|sonnet)-5-[56]|fable-5-\d", model)
        need(forced, "tool_choice: forced tool use is not supported for this model")
    return older


def _added_tools(request):
    """Check the system messages, and return the tools that they define."""
    messages, tools = request.body["messages"], []
    roles = [None, *(message.get("role") for message in messages), "assistant"]
    for i, message in enumerate(messages):
        if message.get("role") != "system":
            continue
        where = f"messages.{i}"
        need(_TAKES_SYSTEM_MESSAGES.search(request.body["model"]), f"{where}: role 'system' is not supported")
        placed = (roles[i], roles[i + 2]) == ("user", "assistant")
        need(placed, f"{where}: role 'system' must follow a user message, and be last or precede an assistant message")
        betas = request.headers.get("anthropic-beta", "").split(",")
        need("inline-tools-2026-09-15" in betas, f"{where}: `tool_definition` requires the inline-tools beta")
        for block in message["content"]:
            check_keys(block, where, ("type", "tool"), ("cache_control",))
            check_keys(block["tool"], f"{where}.tool", ("type", "definition"))
            need((block["type"], block["tool"]["type"]) == ("tool_addition", "tool_definition"), f"{where}: wrong type")
            tools.append(block["tool"]["definition"])
    return tools


def _check_tools(tools):
    for i, tool in enumerate(tools):
        optional = ("description", "cache_control", "eager_input_streaming", "strict")
        check_keys(tool, f"tools.{i}", ("name", "input_schema"), optional)
        need(_NAME.fullmatch(tool["name"]), f"tools.{i}.name: String should match pattern '{_NAME.pattern}'")
        schema = tool["input_schema"]
        for key in schema.get("properties", {}):
            need(_PROPERTY.fullmatch(key), f"tools.{i}.input_schema.properties: keys should match {_PROPERTY.pattern}")
        need(schema.get("type") == "object", f"tools.{i}.input_schema.type: Input should be 'object'")
        need(
            not schema.keys() & {"oneOf", "allOf", "anyOf"},
            f"tools.{i}.input_schema: does not support oneOf, allOf, or anyOf at the top level",
        )
    need(len({tool["name"] for tool in tools}) == len(tools), "tools: Tool names must be unique.")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_block(block, role, where, seen):
    kind = block.get("type")
    if kind not in _BLOCKS or role not in _BLOCKS[kind][0]:
        raise Refusal(f"{where}: a `{kind}` block is not allowed here")
    check_keys(block, where, *_BLOCKS[kind][1:])
    seen.append((where, block))
    if kind == "text":
        need(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
    elif kind == "tool_use":
        need(_ID.fullmatch(block["id"]), f"{where}.tool_use.id: String should match pattern")
        need(_NAME.fullmatch(block["name"]), f"{where}.tool_use.name: String should match pattern")
        need(isinstance(block["input"], dict), f"{where}.tool_use.input: Input should be a valid dictionary")
    elif kind == "tool_result":
        content = block.get("content")
        need(content or not block.get("is_error"), f"{where}: content cannot be empty if `is_error` is true")
        for i, inner in enumerate(_blocks(content or [])):
            _check_block(inner, "result", f"{where}.tool_result.content.{i}", seen)


def _check_messages(messages, prefill):
    """Returns every block with its place. Neighbours of one role count as one message."""
    need(messages, "messages: at least one message is required")
    seen, ids, waiting, role, asked_at = [], set(), set(), None, 0

    def answered():
        if waiting:
            raise Refusal(
                f"messages.{asked_at}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(sorted(waiting))}"
            )

    for i, message in enumerate(messages):
        check_keys(message, f"messages.{i}", ("role", "content"))
        need(message["role"] in ("user", "assistant", "system"), f"messages.{i}.role: unexpected role")
        need(message["content"], f"messages.{i}: all messages must have non-empty content")
        if message["role"] == "system":
            answered()
            continue
        if role == "user" and message["role"] == "assistant":
            answered()
        role = message["role"]
        for j, block in enumerate(_blocks(message["content"])):
            where = f"messages.{i}.content.{j}"
            _check_block(block, role, where, seen)
            if block["type"] == "tool_use":
                need(block["id"] not in ids, f"{where}: `tool_use` ids must be unique")
                ids.add(block["id"])
                waiting.add(block["id"])
                asked_at = i
            elif block["type"] == "tool_result":
                need(block["tool_use_id"] in waiting, f"{where}: unexpected `tool_use_id` in `tool_result`")
                waiting.remove(block["tool_use_id"])
            elif role == "user":
                answered()
    answered()
    need(messages[0]["role"] == "user", 'messages.0: the first message must use the "user" role')
    need(role == "user" or prefill, "This model does not support assistant message prefill.")
    return seen


def _bare(value):
    return {key: item for key, item in value.items() if key != "cache_control"}


def _walk(body):
    """Each thinking block with the hash of what came before its message, then the hash of it all."""
    tools = sorted(map(_bare, body.get("tools", [])), key=lambda tool: tool["name"])
    prefix = digest(text_of(body.get("system")), tools)
    for i, message in enumerate(body["messages"]):
        before = prefix
        for j, block in enumerate(_blocks(message["content"])):
            if block["type"] in _THOUGHTS:
                yield f"messages.{i}.content.{j}", block, before
            else:
                prefix = digest(prefix, message["role"], _bare(block))
    yield "", None, prefix


def _signature(block):
    return block["data"] if block["type"] == "redacted_thinking" else block["signature"]


def sign(body, text):
    """The signature of a reply's thinking: its prefix, its text, and the thinking before it."""
    *earlier, (_, _, prefix) = _walk(body)
    return f"{prefix}.{digest(text)}.{digest(_signature(earlier[-1][1])) if earlier else 'first'}"


def _check_signatures(body):
    previous = None
    for where, block, prefix in list(_walk(body))[:-1]:
        invalid = f"{where}: Invalid `signature` in `thinking` block."
        parts = _signature(block).split(".")
        need(len(parts) == 3 and parts[1] == digest(block.get("thinking", "")), invalid)
        # A run of thinking may go from either end, but none from the middle, and none may come back.
        bound = parts[0] == prefix and previous in (None, parts[2])
        need(bound, f"{invalid} The block is bound to a different conversation")
        previous = digest(_signature(block))


def neutral_messages(body):
    messages = []
    for message in body["messages"]:
        blocks = _blocks(message["content"])
        if message["role"] == "assistant":
            calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
            messages.append({"role": "assistant", "text": text_of(blocks), "calls": calls})
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                messages.append({"role": "tool", "text": text_of(block.get("content"))})
            elif block["type"] == "text":
                messages.append({"role": "user", "text": block["text"]})
    return messages
