"""What the user types becomes what a server's form takes."""

import random

import pytest
from jsonschema import Draft202012Validator

from deep_worker.tools.mcp.forms import answer_request

FIELDS = {
    "name": {"type": "string", "minLength": 2},
    "age": {"type": "integer", "default": 30, "maximum": 150},
    "sure": {"type": "boolean", "default": True},
    "pet": {"type": "string", "oneOf": [{"const": "p1", "title": "Cat"}, {"const": "p2", "title": "Dog"}]},
    "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2},
    "day": {"type": "string", "format": "date"},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["name"]}
DEFAULTS = {"name": "Al", "age": 30, "sure": True}


async def answered(answers, request=None):
    answers = iter(answers)

    async def ask(question, options):
        return next(answers, None)

    return await answer_request("s", request or {"message": "Who?", "requestedSchema": SCHEMA}, ask)


@pytest.mark.parametrize(
    ("answers", "content"),
    [
        (["A", "Al", "1", " NO", "dog", "B, a", "soon", "2030-01-31"],
         {"name": "Al", "age": 1, "sure": False, "pet": "p2", "tags": ["b", "a"], "day": "2030-01-31"}),
        (["Al", "skip", "4"], DEFAULTS),
        (["{}", "Al"], DEFAULTS),
        (['{"name": "Al", "age": 200}', '{"name": "Al", "pet": "p1"}'], DEFAULTS | {"pet": "p1"}),
    ],
)  # fmt: skip
async def test_answers_and_defaults(answers, content):
    assert await answered(answers) == {"action": "accept", "content": content}


@pytest.mark.parametrize("request_", [{"message": "Sure?"}, {"message": "Pay", "url": "http://127.0.0.1/pay"}])
async def test_only_a_yes_confirms(request_):
    actions = [(await answered(typed, request_))["action"] for typed in (["Yes"], ["1"], ["no"], ["hm"], [])]
    assert actions == ["accept", "accept", "decline", "decline", "decline"]


async def test_whatever_is_typed_the_content_fits_the_schema():
    words = ["", "1", "2", "4", "1.5", "999", "yes", "Cat", "a,c", "skip", "{}", '{"age": "x"}', '{"pet": null}', "Al"]
    for seed in range(100):
        result = await answered([*random.Random(seed).choices(words, k=8), '{"name": "Al"}'])
        Draft202012Validator(SCHEMA).validate(result["content"])
