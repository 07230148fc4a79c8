"""The JSON schema that an answer must fit. `jsonschema` is slow to import, so that waits until there is one."""

from __future__ import annotations

import json
import math
import re
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from deep_worker.errors import Refused
from deep_worker.execution.output import excerpt
from deep_worker.log.text import clean_text

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MAX_FAULTS, _FAULT_CHARS = 8, 300
_FENCE = re.compile(r"\A(`{3,}|~{3,})(?:[\w+-]*[ \t]*\r?\n|json)?(.*)\1\Z", re.DOTALL | re.IGNORECASE)


class Misfit(ValueError):
    """The answer is no JSON, or does not fit the schema. The message lists the faults, one a line."""


def instructions(schema: str) -> str:
    """Return the section that ends the system prompt, or nothing if there is no schema."""
    if not schema:
        return ""
    return (
        "\n\n# Your final answer\nA program reads your final answer. Use your tools as usual, then answer with one "
        f"JSON value and no other text. It must fit this JSON schema:\n{schema}"
    )


def validated(answer: str, schema: str) -> str:
    """Return the answer as one line of JSON, or raise Misfit."""
    from jsonschema.exceptions import best_match

    checker, text = validator(schema), answer.strip()
    text = fenced[2] if (fenced := _FENCE.match(text)) else text
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise Misfit(f"It is not one JSON value: {error}.") from None
    try:
        errors = [best_match([error]) for error in islice(checker.iter_errors(value), _MAX_FAULTS)]
    except (RecursionError, OverflowError):
        raise Misfit("It is nested too deeply, or holds too large a number, to be checked.") from None
    if faults := [f"{error.json_path}: {error.message}" for error in errors]:
        # A message quotes the value first and names the fault last, so both ends are kept.
        short = (fault if len(fault) <= _FAULT_CHARS else excerpt(fault, fault, "…", _FAULT_CHARS) for fault in faults)
        raise Misfit("\n".join(" ".join(fault.split()) for fault in short))
    return clean_text(json.dumps(value, ensure_ascii=False))


@lru_cache(maxsize=32)
def validator(schema: str) -> Validator:
    """Return the schema's validator, or raise Refused with what is wrong with the schema."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    data = json.loads(schema)
    dialect = str(data.get("$schema", ""))
    kind = validator_for({"$schema": dialect}, Draft202012Validator)
    registry: Registry[Any] = Registry()  # unlike the default one, it fetches nothing
    try:
        kind.check_schema(data)
        root = specification_with(dialect, DRAFT202012).create_resource(data)
        _check_references(root, registry.resolver_with_root(root))
        checker = kind(data, registry=registry)
        checker.is_valid(None)
    except SchemaError as error:
        raise _refusal(f"is not a valid JSON schema. At {error.json_path}: {error.message:.300}. Correct it") from None
    except RecursionError:
        raise _refusal("refers to itself without end. Correct its $ref") from None
    if data and not data.keys() & kind.VALIDATORS.keys():
        raise _refusal('would accept any answer. Give a JSON schema, such as {"type": "object"}, not an example')
    return checker


def _check_references(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and isinstance(target := resource.contents.get(keyword), str):
            try:
                resolver.lookup(target)
            except (Unresolvable, ValueError):
                raise _refusal(f"refers to {target}, which is not in it. Nothing is fetched: put it in $defs") from None
    for inner in resource.subresources():
        if isinstance(inner.contents, dict):
            _check_references(inner, resolver.in_subresource(inner))


def _refusal(problem: str) -> Refused:
    return Refused(f"The output schema {problem}.")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number
