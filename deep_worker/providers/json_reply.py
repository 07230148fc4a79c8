"""This module asks for replies in the `{thought, action}` format, and parses them whole or as they stream."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from deep_worker.log.parts import Call, ToolSpec
from deep_worker.providers import wire
from deep_worker.providers.base import OnDelta

FORMAT = """\
Reply with one JSON object and nothing else. To use a tool:
{"thought": "why, in brief", "action": {"tool": "NAME", "arguments": {...}}}
Its result comes in the next message. To end your turn and answer the user:
{"thought": "why, in brief", "action": {"answer": "your whole answer"}}"""

_OBJECT = {"type": "object"}
_ANY_VALUE = {"type": ["string", "number", "boolean", "null", "array", "object"]}
_MAX_CANDIDATES = 100  # how many opening braces of a reply are tried as the start of the object
_MAX_LEAD = 200  # how many characters may precede a string that is shown as it streams
_decode = json.JSONDecoder(strict=False).raw_decode  # small models leave line breaks unescaped


class Malformed(ValueError):
    """A reply is not in the format. The message tells the model what is wrong."""


def system_prompt(system: str, tools: Sequence[ToolSpec]) -> str:
    """The tools come first, since they are the same in every thread, and a local server then reads them only once."""
    return f"{FORMAT}\n\n# Tools\n" + "\n".join(map(_described, tools)) + f"\n\n{system}".rstrip()


def _described(tool: ToolSpec) -> str:
    """A signature takes a third of the tokens of a JSON schema. Only arguments that nest need the schema."""
    properties, required = tool.schema.get("properties") or {}, tool.schema.get("required") or []
    names = ", ".join(name if name in required else f"{name}?" for name in properties)
    notes = [f"  {name}: {note}" for name, schema in properties.items() if (note := _note(schema))]
    definitions = [f"  $defs: {wire.to_json(tool.schema['$defs'])}"] if "$defs" in tool.schema else []
    return "\n".join([f"{tool.name}({names}): {tool.description}", *notes, *definitions])


def _note(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    shape = {word: value for word, value in schema.items() if word != "description"}
    is_plain = shape.keys() <= {"type"} and shape.get("type") in ("string", "integer", "number", "boolean")
    kind = "" if shape.get("type") == "string" else f"({shape['type']})" if is_plain else ""
    return " ".join(filter(None, [schema.get("description"), kind if is_plain else wire.to_json(shape)]))


def schema(tools: Sequence[ToolSpec], may_answer: bool = True) -> dict[str, Any]:
    def exactly(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    text = {"type": "string"}
    calls = [exactly(tool=text | {"enum": [tool.name]}, arguments=_portable(tool.schema | _OBJECT)) for tool in tools]
    answers = [exactly(answer=text)] if may_answer or not calls else []
    return exactly(thought=text, action={"anyOf": calls + answers})


def _portable(schema: Any) -> dict[str, Any]:
    """Loosen a schema to the keywords that describe a value's structure, which every server can enforce.

    Ollama refuses `pattern` and crashes on length bounds, and a `$ref` would dangle inside the reply's schema.
    Each tool still checks its arguments against its full schema.
    """
    if not isinstance(schema, dict):
        return _ANY_VALUE
    kept = {word: schema[word] for word in ("type", "enum", "const") if word in schema}
    if isinstance(properties := schema.get("properties"), dict):
        kept["properties"] = {name: _portable(value) for name, value in properties.items()}
        kept["required"] = schema.get("required") or []
        kept["additionalProperties"] = bool(schema.get("additionalProperties") or "patternProperties" in schema)
    elif isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return {"anyOf": [_portable(choice) for choice in choices]}
    elif "items" in schema and "prefixItems" not in schema:
        kept["items"] = _portable(schema["items"])
    return kept or _ANY_VALUE  # llama.cpp reads an empty schema as "any object"


def render(thought: str, action: str | list[Call]) -> str:
    """Write an earlier reply as the model would have written it in this format.

    It has spaces, as most JSON that models learn from does. Without, they often begin a string with a stray character.
    """
    calls = [] if isinstance(action, str) else [{"tool": call.name, "arguments": call.arguments} for call in action]
    form = {"answer": action} if isinstance(action, str) else calls if len(calls) > 1 else calls[0]
    return json.dumps({"thought": thought, "action": form}, ensure_ascii=False)


def parse(reply: str) -> tuple[str, str | list[Call]]:
    """Return the thought and the answer or calls of the first object that has an action. Raises Malformed."""
    if reply.lstrip().startswith("<think>"):  # an object inside the reasoning is only a draft
        reply = reply.partition("</think>")[2]
    problem, end = "It holds no JSON object", 0
    for _ in range(_MAX_CANDIDATES):
        if (start := reply.find("{", end)) < 0:
            break
        try:
            found, end = _decode(reply, start)
        except json.JSONDecodeError as error:
            problem, end = f"It is not valid JSON ({error})", max(error.pos, start + 1)
            if '"action"' in reply[start:end]:  # what follows is the inside of the broken object
                break
            continue
        except (RecursionError, ValueError):
            raise Malformed("It nests too deeply, or holds too long a number") from None
        if "action" in found:
            thought = found.get("thought")
            return thought if isinstance(thought, str) else "", _action(found["action"])
        problem = 'The object has no "action"'
    raise Malformed(problem)


def _action(action: Any) -> str | list[Call]:
    if isinstance(action, dict) and "answer" in action and "tool" not in action:
        if not (isinstance(action["answer"], str) and action["answer"].strip()):
            raise Malformed('"answer" must be a string that is not blank')
        return action["answer"]
    return [_call(item) for item in (action if isinstance(action, list) and action else [action])]


def _call(action: Any) -> Call:
    if not (isinstance(action, dict) and isinstance(action.get("tool"), str)):
        raise Malformed('"action" must be an object with "tool" and "arguments", or with "answer"')
    if "arguments" not in action and len(action) > 1:
        raise Malformed('The arguments must be an object under "arguments"')
    arguments = action.get("arguments")
    raw = "" if arguments is None else arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = wire.parse_call(wire.new_call_id(), action["tool"], raw)
    if call.malformed is not None:
        raise Malformed(f'"arguments" must be a JSON object, nested at most {wire.MAX_NESTING} deep')
    return call


_LEADS: list[tuple[Literal["text", "thinking"], re.Pattern[str]]] = [
    ("thinking", re.compile(r'\s*(?:```\w*\s*)?\{\s*"thought"\s*:\s*"')),
    ("text", re.compile(r'"\s*,\s*"action"\s*:\s*\{\s*"answer"\s*:\s*"')),
]
# This matches the part of a JSON string that can be decoded, stopping before half an escape or surrogate pair.
_CERTAIN = re.compile(
    r'(?:[^"\\]+|\\["\\/bfnrt]|\\u[dD][89abAB][0-9a-fA-F]{2}(?:\\u[0-9a-fA-F]{4}|(?=[^\\]|\\[^u]))'
    r"|\\u(?![dD][89abAB])[0-9a-fA-F]{4})*+"
)


class LiveReply:
    """This filter passes on the thought and the answer as they stream, without the JSON around them."""

    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._leads = list(_LEADS)
        self._unread, self._inside = "", False
        self._shown: dict[str, list[str]] = {"thinking": [], "text": []}

    def feed(self, kind: Literal["text", "thinking"], delta: str) -> None:
        if kind == "thinking":
            self._on_delta(kind, delta)
        elif self._leads:
            self._unread += delta
            while self._leads and self._advance():
                self._leads.pop(0)
            if len(self._unread) > _MAX_LEAD:  # the reply is laid out differently, so `finish` will show it
                self._leads = []

    def _advance(self) -> bool:
        """Read on in the current string, and say whether it has ended."""
        kind, lead = self._leads[0]
        if not self._inside:
            if not (found := lead.match(self._unread)):
                return False
            self._unread = self._unread[found.end() :]
        end = certain.end() if (certain := _CERTAIN.match(self._unread)) else 0
        self._show(kind, _decode(f'"{self._unread[:end]}"')[0])
        self._unread = self._unread[end:]
        self._inside = not self._unread.startswith('"')
        return not self._inside

    def shown(self, kind: Literal["text", "thinking"]) -> str:
        return "".join(self._shown[kind])

    def finish(self, kind: Literal["text", "thinking"], whole: str) -> None:
        """Show what could not be shown while it streamed."""
        if whole.startswith(shown := self.shown(kind)):
            self._show(kind, whole[len(shown) :])

    def _show(self, kind: Literal["text", "thinking"], text: str) -> None:
        if text:
            self._shown[kind].append(text)
            self._on_delta(kind, text)
