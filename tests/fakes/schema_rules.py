"""What at least one of Anthropic, OpenAI, Gemini and Ollama refuses in a tool's schema."""

import re

from tests.fakes.rules import check_keys, need

_KEYWORDS = {
    "object": ("properties", "required"),
    "array": ("items",),
    "string": ("enum",),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
    "null": (),
}


def check_tool_schema(schema):
    need(schema.get("type") == "object" and "properties" in schema, "The schema must be an object with properties")
    _check(schema, "parameters")


def _check(schema, where):
    if "anyOf" in schema:
        check_keys(schema, where, ("anyOf",))
        need(schema["anyOf"], f"{where}: anyOf is empty")
        for branch in schema["anyOf"]:
            _check(branch, where)
        return
    need(isinstance(kind := schema.get("type"), str) and kind in _KEYWORDS, f"{where}: it needs one type")
    check_keys(schema, where, ("type",), ("description", *_KEYWORDS[kind]))
    need(all(value and isinstance(value, str) for value in schema.get("enum", ())), f"{where}: enum must hold text")
    if kind == "array":
        need("items" in schema, f"{where}: array schema missing items")
        _check(schema["items"], f"{where}.items")
    properties = schema.get("properties", {})
    need(set(schema.get("required", ())) <= properties.keys(), f"{where}.required: property is not defined")
    for name, inner in properties.items():
        need(re.fullmatch("[A-Za-z_][A-Za-z0-9_-]{0,63}", name), f"{where}: the key {name!r} is not allowed")
        _check(inner, f"{where}.{name}")
