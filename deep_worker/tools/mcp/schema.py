"""A server's JSON Schema, rewritten in the subset that every model API takes, and the way back for arguments.

One illegal schema fails every request. There is one form for all providers, so that a thread can change its model.
A constraint outside the subset is stated in the description, and the server still enforces it.
"""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import unquote

from deep_worker.tools.mcp.listing import safe_name

Schema = dict[str, Any]

MAX_DEPTH = 10
MAX_NODES = 2000  # inlining shared definitions can grow a schema exponentially
_MAX_NOTE = 1000
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SCALARS = [{"type": "string"}, {"type": "number"}, {"type": "boolean"}, {"type": "object"}]
_ANY = [*_SCALARS, {"type": "array", "items": {"anyOf": _SCALARS}}]  # Gemini wants a type for every value
_NULL = {"type": "null"}
_STATED = (
    "default", "format", "pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "multipleOf",
    "exclusiveMinimum", "exclusiveMaximum", "minProperties", "maxProperties", "dependentRequired", "examples",
)  # fmt: skip


def legal_schema(schema: Schema) -> Schema:
    """Return a plain object schema for a tool's arguments."""
    rewriter = _Rewriter(schema)
    node, refs = rewriter.resolved(schema, frozenset("#"))
    return _described({"properties": {}} | rewriter.object(node, refs, 0), _words(node), first=True)


def server_arguments(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Give the arguments, at every depth, the names that the server's own schema has for them."""
    return dict(_restored(arguments, [schema], schema))


def _wire_name(name: str) -> str:
    return safe_name(name, identity=name)


def _restored(value: Any, schemas: list[Any], root: Schema) -> Any:
    if not isinstance(value, dict | list) or not (parts := _parts(schemas, root)):
        return value
    if isinstance(value, list):
        items = [item for part in parts for item in _items(part)]
        return [_restored(item, items, root) for item in value]
    names = {_wire_name(name): name for part in parts for name in _properties(part)}
    restored = {}
    for key, item in value.items():
        name: str = names.get(key, str(key))
        restored[name] = _restored(item, [_properties(part).get(name) for part in parts], root)
    return restored


def _parts(schemas: list[Any], root: Schema) -> list[Schema]:
    """Return the schemas with all that they refer to or combine."""
    found: dict[int, Schema] = {}
    waiting = list(schemas)
    while waiting:
        if isinstance(node := waiting.pop(), dict) and id(node) not in found:
            found[id(node)] = node
            waiting += [_target(node.get("$ref"), root), *_listed(node, "allOf"), *_alternatives(node)]
    return list(found.values())


def _target(ref: Any, root: Schema) -> Any:
    """Follow a pointer within the schema. Return None for one that dangles or leads elsewhere."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    node: Any = root
    for step in unquote(ref).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


def _listed(node: Schema, key: str) -> list[Any]:
    return value if isinstance(value := node.get(key), list) else []


def _properties(node: Schema) -> Schema:
    return value if isinstance(value := node.get("properties"), dict) else {}


def _required(node: Schema) -> list[str]:
    return list(dict.fromkeys(name for name in _listed(node, "required") if isinstance(name, str)))


def _alternatives(node: Schema) -> list[Any]:
    return [*_listed(node, "anyOf"), *_listed(node, "oneOf")]


def _items(node: Schema) -> list[Any]:
    single = [node["items"]] if isinstance(node.get("items"), dict) else []
    return [*_listed(node, "prefixItems"), *_listed(node, "items"), *single]


def _values(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else _listed(node, "enum")


def _types(node: Schema) -> list[str]:
    """Return the types that a schema names or implies. None at all means any."""
    named = [kind for kind in _listed(node, "type") or [node.get("type")] if kind in (*_TYPES.values(), "null")]
    named = named or [_TYPES.get(type(value), "null") for value in _values(node)]
    return list(dict.fromkeys(named or ["object"] * bool(_properties(node)) or ["array"] * bool(_items(node))))


def _note(label: str, value: Any) -> str:
    return f"({label}: {json.dumps(value, ensure_ascii=False)[:_MAX_NOTE]})"


def _words(node: Schema) -> str:
    """Return the description, followed by the constraints that the subset has no keyword for."""
    notes = [_note(key, node[key]) for key in _STATED if node.get(key) is not None]
    text = node.get("description")
    return " ".join([text, *notes] if isinstance(text, str) else notes)


def _described(schema: Schema, text: str, first: bool = False) -> Schema:
    if not text:
        return schema
    if "anyOf" in schema:  # Gemini allows no keyword beside it
        return {"anyOf": [_described(schema["anyOf"][0], text, first), *schema["anyOf"][1:]]}
    before = schema.get("description", "")
    return schema | {"description": (f"{text} {before}" if first else f"{before} {text}").strip()}


def _union(schemas: list[Schema]) -> Schema:
    branches: list[Schema] = []
    for branch in (branch for schema in schemas for branch in schema.get("anyOf", [schema])):
        if branches and branch.keys() == branches[-1].keys() == {"type", "enum"}:
            branches[-1] = branch | {"enum": list(dict.fromkeys(branches[-1]["enum"] + branch["enum"]))}
        elif branch not in branches:
            branches.append(branch)
    return branches[0] if len(branches) == 1 else {"anyOf": branches or _ANY}


class _Rewriter:
    def __init__(self, root: Schema) -> None:
        self._root, self._nodes = root, 0

    def resolved(self, node: Any, refs: frozenset[str], depth: int = 0) -> tuple[Schema, frozenset[str]]:
        """Fold `$ref` and `allOf` into a schema. `refs` are those that are being inlined around it."""
        if not isinstance(node, dict):
            return {}, refs
        self._nodes += 1
        merged = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            return merged, refs
        parts = _listed(node, "allOf")
        if isinstance(target := _target(ref := node.get("$ref"), self._root), dict):
            if ref in refs:
                again = "It has the same form as the value of this kind that holds it."
                return {"type": _types(target), "description": f"{_words(node)} {again}".strip()}, refs
            parts, refs = [target, *parts], refs | {str(ref)}
        for part, more in [self.resolved(part, refs, depth + 1) for part in parts]:
            properties, refs = dict(_properties(merged)), refs | more
            for name, schema in _properties(part).items():
                properties[name] = {"allOf": [properties[name], schema]} if name in properties else schema
            merged = part | merged | {"properties": properties, "required": _required(merged) + _required(part)}
        return merged, refs

    def object(self, node: Schema, refs: frozenset[str], depth: int) -> Schema:
        """Rewrite an object. The properties of its alternatives join its own, since no API takes both."""
        branches = [self.resolved(branch, refs) for branch in _alternatives(node)]
        forms = {name: [(schema, refs)] for name, schema in _properties(node).items()}
        for branch, inner in branches:
            for part in [branch, *_parts(_alternatives(branch), self._root)]:
                for name, schema in _properties(part).items():
                    if name not in _properties(node):
                        forms.setdefault(name, []).append((schema, inner))
        sets = [_required(branch) for branch, _ in branches]
        shared = [name for name in sets[0] if all(name in other for other in sets)] if sets else []
        required = list(dict.fromkeys([*_required(node), *shared]))
        properties = {}
        for name in dict.fromkeys([*forms, *required]):
            each = forms.get(name, [({}, refs)])
            schema = _union([self.value(form, inner, depth + 1, name not in required) for form, inner in each])
            properties[_wire_name(name)] = schema if _wire_name(name) == name else _described(schema, _note("is", name))
        result: Schema = {"type": "object"}
        if properties:
            result["properties"] = properties
        if required:
            result["required"] = list(map(_wire_name, required))
        if sets and all(set(names) - set(required) for names in sets):
            result = _described(result, _note("give one of these sets", [list(map(_wire_name, s)) for s in sets]))
        if (others := node.get("additionalProperties")) and isinstance(others, dict):
            result = _described(result, _note("the value of any other key", self.resolved(others, refs)[0]))
        return result

    def value(self, node: Any, refs: frozenset[str], depth: int, optional: bool = False) -> Schema:
        node, refs = self.resolved(node, refs)
        types, words = _types(node), _words(node)
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            forms = [self._typed({}, kind, refs, depth) for kind in types]
        elif _alternatives(node) and not _properties(node):
            common = {key: node[key] for key in ("type", "items", "enum") if key in node}
            forms = [self.value({"allOf": [branch, common]}, refs, depth + 1) for branch in _alternatives(node)]
        else:
            forms = [self._typed(node, kind, refs, depth) for kind in types]
        schema = _union([*forms, _NULL] if forms and node.get("nullable") is True else forms)
        if optional and _NULL in schema.get("anyOf", ()):  # small models do far better with one plain type
            schema = _union([branch for branch in schema["anyOf"] if branch != _NULL])
            words = words if node.get("default", True) is None else f"{words} (may be null)".strip()
        return _described(schema, words, first=True)

    def _typed(self, node: Schema, kind: str, refs: frozenset[str], depth: int) -> Schema:
        if kind == "object":
            return self.object(node, refs, depth)
        schema: Schema = {"type": kind}
        if kind == "array":
            items = [self.value(item, refs, depth + 1) for item in _items(node)]
            return _described(schema | {"items": _union(items)}, _note("in order", items) if len(items) > 1 else "")
        values = [
            value for value in _values(node) if value is not None and isinstance(value, str) == (kind == "string")
        ]
        if kind == "string" and values and all(values):  # Gemini's enums hold only text, and none that is empty
            return schema | {"enum": list(dict.fromkeys(values))}
        if kind in ("integer", "number"):
            bounds = {key: node.get(key) for key in ("minimum", "maximum")}
            schema |= {key: n for key, n in bounds.items() if isinstance(n, int | float) and _is_bound(n)}
        return _described(schema, _note("one of", values)) if values and kind != "null" else schema


def _is_bound(number: float) -> bool:
    """Generators write the largest safe integer for "no limit", which only costs tokens."""
    return not isinstance(number, bool) and abs(number) < 2**31
