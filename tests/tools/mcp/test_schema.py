"""A server's schema becomes one that every API takes, and the arguments go back under the server's names."""

import json
import random
from types import SimpleNamespace

import jsonschema
import pytest

from deep_worker.tools.mcp.listing import Listed
from deep_worker.tools.mcp.schema import legal_schema, server_arguments
from deep_worker.tools.mcp.tool import McpTool
from tests.fakes.schema_rules import check_tool_schema

TEXT = {"type": "string"}
NAMES = ["a", "b", "DateCreated<", "DateCreated>", "$filter", "x[]", "名前", "1st", "", "type", "$ref", "long" * 20]


def arguments(**properties):
    return {"type": "object", "properties": properties}


def rewritten(schema, **rest):
    check_tool_schema(legal := legal_schema(arguments(x=schema) | rest))
    return legal["properties"]["x"]


def test_an_array_without_items_takes_any_values():
    jsonschema.validate(["bug", 1, True, {"a": 1}, [2]], rewritten({"type": "array"}))


def test_an_illegal_name_is_replaced_and_restored():
    link = SimpleNamespace(server=SimpleNamespace(name="s"))
    tool = McpTool(link, Listed("list", "", arguments(**{"DateCreated<": TEXT})))
    [(name, schema)] = tool.spec.schema["properties"].items()
    assert "DateCreated<" in schema["description"]
    assert tool.parse({name: "2026"}) == {"DateCreated<": "2026"}


@pytest.mark.parametrize(
    ("given", "legal"),
    [
        ({"const": "a"}, TEXT | {"enum": ["a"]}),
        ({"enum": [1, 2]}, {"type": "integer", "description": "(one of: [1, 2])"}),
        ({"type": ["string", "null"]}, TEXT | {"description": "(may be null)"}),
        ({"anyOf": [TEXT, {"type": "null"}], "default": None, "title": "X"}, TEXT),
        (TEXT | {"pattern": "^a", "description": "A."}, TEXT | {"description": 'A. (pattern: "^a")'}),
        ({"type": "integer", "minimum": 1, "maximum": 2**53 - 1}, {"type": "integer", "minimum": 1}),
        ({"$ref": "#/$defs/a~1b", "description": "Mine."}, TEXT | {"description": "Mine."}),
        ({"$ref": "#/$defs/missing", "type": "string"}, TEXT),
    ],
)
def test_a_keyword_keeps_its_meaning(given, legal):
    assert rewritten(given, **{"$defs": {"a/b": TEXT}}) == legal


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_top_level_alternatives_become_one_object(keyword):
    forms = [arguments(kind={"const": name}, **{name: TEXT}) | {"required": ["kind", name]} for name in "ab"]
    legal = legal_schema({keyword: [forms[0], {"$ref": "#/$defs/b"}], "$defs": {"b": forms[1]}})
    assert legal["properties"] == {"kind": TEXT | {"enum": ["a", "b"]}, "a": TEXT, "b": TEXT}
    assert legal["required"] == ["kind"] and '[["kind", "a"], ["kind", "b"]]' in legal["description"]


def test_top_level_all_of_requires_what_each_part_does():
    legal = legal_schema({"allOf": [arguments(**{name: TEXT}) | {"required": [name]} for name in "ab"]})
    assert legal == arguments(a=TEXT, b=TEXT) | {"required": ["a", "b"]}


def test_names_are_restored_below_the_place_where_recursion_is_cut():
    schema = arguments(**{"$not": {"$ref": "#"}})
    check_tool_schema(legal := legal_schema(schema))
    [name] = legal["properties"]
    assert server_arguments({name: {name: {name: {}}}}, schema) == {"$not": {"$not": {"$not": {}}}}


def test_shared_definitions_cannot_blow_a_schema_up():
    levels = {str(n): arguments(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"}) for n in range(30)}
    assert len(json.dumps(rewritten({"$ref": "#/$defs/0"}, **{"$defs": levels}))) < 300_000


def any_schema(chance, depth=0):
    """Keywords in any mix, with values that are often wrong."""
    if depth > 3 or chance.random() < 0.1:
        return chance.choice([True, False, None, {}, TEXT, 3, "string", []])

    def inner():
        return any_schema(chance, depth + 1)

    makers = {
        "type": lambda: chance.choice(["object", "array", "string", "int", ["number", "null"], "null", [], {}]),
        "properties": lambda: {name: inner() for name in chance.sample(NAMES, 2)},
        "required": lambda: chance.choice([chance.sample(NAMES, 2), True, [{}]]),
        "$ref": lambda: chance.choice(["#", "#/properties/a", "#/anyOf/0", "#/none", "other.json", 1]),
        "enum": lambda: chance.sample(["", "a", 1, 1.5, None, True, [], {}], chance.randrange(3)),
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner(), inner()]),
        **dict.fromkeys(["items", "not", "additionalProperties", "const", "minimum", "description", "default"], inner),
    }
    return {key: makers[key]() for key in chance.sample(list(makers), chance.randrange(1, 5))}


def test_any_schema_becomes_legal():
    for seed in range(400):
        if isinstance(schema := any_schema(random.Random(seed)), dict):
            check_tool_schema(legal_schema(schema))


def sound_schema(chance, definitions, depth=0):
    """Return a valid schema in which every property is required."""
    kind = chance.choice(["object", "array", "ref", "allOf", "oneOf", "leaf"]) if depth else "object"
    if kind == "leaf" or depth > 3:
        return chance.choice([TEXT, {"const": "c"}, {"type": ["integer", "null"]}])
    if kind == "object":
        properties = {name: sound_schema(chance, definitions, depth + 1) for name in chance.sample(NAMES, 3)}
        return arguments(**properties) | {"required": list(properties), "additionalProperties": False}
    inner = sound_schema(chance, definitions, depth + 1)
    definitions[name := str(len(definitions))] = inner
    forms = {"array": {"type": "array", "items": inner}, "ref": {"$ref": f"#/$defs/{name}"}}
    return forms.get(kind, {kind: [inner]})


def example(schema, chance):
    schema = chance.choice(schema.get("anyOf", [schema]))
    if schema["type"] == "object":
        return {name: example(inner, chance) for name, inner in schema["properties"].items()}
    if schema["type"] == "array":
        return [example(schema["items"], chance)]
    return {"string": schema.get("enum", ["text"])[0], "integer": 1, "null": None}[schema["type"]]


def test_arguments_that_fit_the_legal_schema_fit_the_servers():
    for seed in range(100):
        chance, definitions = random.Random(seed), {}
        schema = sound_schema(chance, definitions) | {"$defs": definitions}
        sent = server_arguments(example(legal_schema(schema), chance), schema)
        jsonschema.Draft202012Validator(schema).validate(sent)
