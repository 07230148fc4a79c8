"""What OpenAI's Responses API refuses."""

import json
import re

from tests.fakes.rules import Overflow, Refusal, check_image, check_keys, digest, need

_OPTIONS = {
    "instructions", "tools", "tool_choice", "stream", "store", "include", "reasoning", "text", "max_output_tokens",
    "prompt_cache_key", "parallel_tool_calls", "truncation", "temperature",
}  # fmt: skip
_NAME = re.compile("[a-zA-Z0-9_-]{1,64}")


def reasons(model):
    return not model.startswith(("gpt-3", "gpt-4"))


def encrypt(item_id):
    return f"gAAAA{digest(item_id)}"


def check(request):
    """Raise a Refusal, or return the data of the request's images."""
    body = request.body
    check_keys(body, "", ("model", "input"), _OPTIONS)
    need(not body["model"].startswith("retired"), f"The model `{body['model']}` does not exist", 404)
    need(body.get("store") is False, "This fake stores nothing")
    effort = body.get("reasoning", {}).get("effort")
    levels = "Supported values are: 'none', 'low', 'medium', 'high', and 'xhigh'."
    need(effort != "max", f"Unsupported value: 'max' is not supported with this model. {levels}")
    need(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': integer below minimum value.")
    if reasons(body["model"]):
        sampled = "temperature" in body and effort != "none"
        need(not sampled, "Unsupported parameter: 'temperature' is not supported with this model.")
    else:
        need("reasoning" not in body, "Unsupported parameter: 'reasoning.effort' is not supported with this model.")
        need(not body.get("include"), "Encrypted content is not supported with this model.")
    need(len(body.get("prompt_cache_key", "")) <= 64, "Invalid 'prompt_cache_key': string too long.")
    if "text" in body:
        check_keys(body["text"]["format"], "text.format", ("type", "name", "schema"), ("strict",))
        need(body["text"]["format"]["schema"].get("type") == "object", "Invalid schema for response_format")
    for i, tool in enumerate(body.get("tools", [])):
        check_keys(tool, f"tools[{i}]", ("type", "name", "parameters", "strict"), ("description",))
        need(_NAME.fullmatch(tool["name"]), f"Invalid 'tools[{i}].name': string does not match pattern.")
        schema, invalid = tool["parameters"], f"Invalid schema for function '{tool['name']}'"
        need(schema.get("type") == "object" and "properties" in schema, f"{invalid}: object schema missing properties")
        closed = schema.get("additionalProperties") is False and {*schema.get("required", ())} == {
            *schema["properties"]
        }
        need(closed or not tool["strict"], f"{invalid}: 'required' must include every key in properties")
    return _check_input(body["input"])


def _check_input(items):
    need(items, "One of 'input' or 'previous_response_id' must be provided.")
    images, ids, waiting = [], set(), set()
    for i, item in enumerate(items):
        where, kind = f"input[{i}]", item.get("type", "message")
        if kind == "reasoning":
            _check_reasoning(item, where, items[i + 1] if i + 1 < len(items) else {})
            need(item["id"] not in ids, f"Duplicate item found with id {item['id']}.")
            ids.add(item["id"])
        elif kind == "function_call":
            check_keys(item, where, ("type", "call_id", "name", "arguments"))
            need(0 < len(item["call_id"]) <= 64 and item["call_id"] not in ids, f"Invalid '{where}.call_id'")
            need(_NAME.fullmatch(item["name"]), f"Invalid '{where}.name': string does not match pattern.")
            need(isinstance(json.loads(item["arguments"]), dict), f"Invalid '{where}.arguments'")
            ids.add(item["call_id"])
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            check_keys(item, where, ("type", "call_id", "output"))
            need(item["call_id"] in waiting, f"No tool call found for function call output {item['call_id']}.")
            waiting.remove(item["call_id"])
            images += _check_content(item["output"], where)
        else:
            spoke = item["role"] == "assistant"
            check_keys(item, where, ("role", "content"), ("type", "phase") if spoke else ("type",))
            need(kind == "message" and (spoke or item["role"] == "user"), f"Invalid '{where}.role'")
            need(item.get("phase") in (None, "commentary", "final_answer"), f"Invalid '{where}.phase'")
            need(not spoke or isinstance(item["content"], str), f"Invalid '{where}.content': expected 'output_text'")
            need(spoke or not waiting, f"No tool output found for function call {waiting}.")
            images += _check_content(item["content"], where)
    need(not waiting, f"No tool output found for function call {waiting}.")
    return images


def _check_reasoning(item, where, following):
    check_keys(item, where, ("type", "id", "summary"), ("encrypted_content",))
    name = item["id"]
    need(item.get("encrypted_content"), f"Item with id '{name}' not found. Items are not persisted.", 404)
    if item["encrypted_content"] != encrypt(name):
        raise Refusal(f"The encrypted content for item {name} could not be verified.", code="invalid_encrypted_content")
    led_on = following.get("role") == "assistant" or following.get("type") in ("function_call", "reasoning")
    need(led_on, f"Item '{name}' of type 'reasoning' was provided without its required following item.")


def _check_content(content, where):
    need(content, f"Invalid '{where}': empty content")
    images = []
    for part in [] if isinstance(content, str) else content:
        if part["type"] == "input_text":
            check_keys(part, where, ("type", "text"))
            continue
        need(part["type"] == "input_image", f"Invalid '{where}': expected 'input_text' or 'input_image'")
        check_keys(part, where, ("type", "image_url", "detail"))
        media_type, _, data = part["image_url"].removeprefix("data:").partition(";base64,")
        check_image(where, media_type, data)
        images.append(data)
    return images


def check_size(request, window):
    if request.tokens > window:
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        raise Overflow(message, code="context_length_exceeded", param="input")


def neutral_messages(body):
    messages = []
    for item in body["input"]:
        kind, content = item.get("type"), item.get("content") or item.get("output") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        if kind == "function_call_output" or item.get("role") == "user":
            messages.append({"role": item.get("role", "tool"), "text": text})
            continue
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "text": "", "calls": []})
        messages[-1]["text"] += text
        if kind == "function_call":
            messages[-1]["calls"].append((item["name"], json.loads(item["arguments"])))
    return messages
