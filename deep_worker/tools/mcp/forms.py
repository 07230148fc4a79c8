"""Fill in a server's form by asking the user, one field at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date, datetime
from typing import Any

Ask = Callable[[str, list[str]], Awaitable[str | None]]  # given a question and its options; None if declined

MAX_FIELDS = 100
MAX_OPTIONS = 9  # so that one key picks one
USE_DEFAULT, LEAVE_EMPTY, FINISH, DONE = "Keep the default", "Leave it empty", "Keep all other defaults", "Done"
_MAX_TEXT = 4000
_BOOLEANS = dict.fromkeys(("yes", "y", "true"), True) | dict.fromkeys(("no", "n", "false"), False)
# The protocol's keywords. Another one, such as `$ref` or `pattern`, could make the check fetch a URL or hang.
_CHECKED = ("type", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_FORMATS: dict[str, Callable[[str], object]] = {
    "email": re.compile(r"[^@\s]+@[^@\s]+").fullmatch,
    "uri": re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+").fullmatch,
    "date": lambda text: date.fromisoformat(text).isoformat() == text,
    "date-time": lambda text: text[10:11] == "T" and datetime.fromisoformat(text).tzinfo,
}
_EXAMPLES = {"date": "date, such as 2030-01-31", "date-time": "time, such as 2030-01-31T09:00:00Z"}


class Field:
    def __init__(self, name: str, schema: dict[str, Any], required: bool) -> None:
        self.name, self.schema, self.default = name, schema, schema.get("default")
        self.is_list = schema.get("type") == "array"
        self.choices = _choices((schema.get("items") or {}) if self.is_list else schema)
        if self.default is not None and self.fault(self.default):
            self.default = None
        self.needs_answer = required and self.default is None

    def question(self) -> str:
        kind = str(self.schema.get("format") or self.schema.get("type") or "text")
        facts = [] if self.choices or kind in ("string", "boolean") else [_EXAMPLES.get(kind, kind)]
        if self.choices and not self.options():
            facts.append(f"{'any' if self.is_list else 'one'} of {', '.join(self.choices)}")
        facts += ["separated by commas"] * self.is_list
        facts += [f"default: {json.dumps(self.default, ensure_ascii=False)}"] * (self.default is not None)
        text = str(self.schema.get("title") or self.name) + (f" ({'; '.join(facts)})" if facts else "")
        return " - ".join(filter(None, [text, str(self.schema.get("description") or "")]))[:_MAX_TEXT]

    def options(self) -> list[str]:
        if self.schema.get("type") == "boolean":
            return ["Yes", "No"]
        return list(self.choices) if not self.is_list and len(self.choices) <= MAX_OPTIONS - 2 else []

    def read(self, text: str) -> Any:
        """Return the value that the text means. What cannot be read stays text, for `fault` to describe."""
        kind = self.schema.get("type")
        if self.is_list:
            return [self._chosen(part.strip()) for part in text.split(",") if part.strip()]
        if kind == "boolean":
            return _BOOLEANS.get(text.lower(), text)
        if kind in ("integer", "number") and re.fullmatch(r"[-+]?(\d{1,30}(\.\d{1,30})?|\.\d{1,30})", text):
            return float(text) if "." in text else int(text)
        return self._chosen(text)

    def _chosen(self, text: str) -> Any:
        names = {str(value): value for value in self.choices.values()} | self.choices
        return names.get(text, {name.casefold(): value for name, value in names.items()}.get(text.casefold(), text))

    def fault(self, value: Any) -> str:
        from jsonschema import Draft202012Validator

        checks = {key: self.schema[key] for key in _CHECKED if key in self.schema}
        if self.choices:
            allowed = {"enum": list(self.choices.values())}
            checks |= {"items": allowed} if self.is_list else allowed
        if error := next(Draft202012Validator(checks).iter_errors(value), None):
            return str(error.message)[:500]
        if isinstance(value, str) and (check := _FORMATS.get(kind := self.schema.get("format", ""))):
            with suppress(ValueError):
                if check(value):
                    return ""
            return f"it is not a valid {_EXAMPLES.get(kind, kind)}"
        return ""


def _choices(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the allowed values by their titles, or by themselves where titles are missing or repeated."""
    titled = [choice for choice in schema.get("oneOf") or schema.get("anyOf") or () if "const" in choice]
    values = [choice["const"] for choice in titled] or schema.get("enum") or []
    titles = [choice.get("title") or choice["const"] for choice in titled] or schema.get("enumNames") or values
    return dict(zip(map(str, titles if len(set(map(str, titles))) == len(values) else values), values, strict=True))


async def answer_request(server: str, request: dict[str, Any], ask: Ask) -> dict[str, Any]:
    """Return the result of an `elicitation/create` request."""
    heading = f"The MCP server {server} asks: {str(request.get('message', ''))[:_MAX_TEXT]}"
    if url := request.get("url"):
        question = f"{heading}\nIf you trust it, open this address yourself: {url[:_MAX_TEXT]}"
        return {"action": "accept" if await _confirmed(question, DONE, ask) else "decline"}
    schema = request.get("requestedSchema") or {}
    required = schema.get("required") or ()
    fields = [Field(name, part, name in required) for name, part in (schema.get("properties") or {}).items()]
    if len(fields) > MAX_FIELDS:
        raise ValueError(f"the form has over {MAX_FIELDS} fields")
    if not fields:
        return {"action": "accept", "content": {}} if await _confirmed(heading, "Yes", ask) else {"action": "decline"}
    content = await _fill(heading, fields, ask)
    return {"action": "decline"} if content is None else {"action": "accept", "content": content}


async def _confirmed(question: str, agreeing: str, ask: Ask) -> bool:
    meanings = _BOOLEANS | {agreeing.lower(): True, "1": True, "2": False}
    while (answer := await ask(question, [agreeing, "No"])) is not None:
        if (meant := meanings.get(answer.strip().lower())) is not None:
            return meant
    return False


async def _fill(heading: str, fields: list[Field], ask: Ask) -> dict[str, Any] | None:
    content = {field.name: field.default for field in fields if field.default is not None}
    left, fault = list(fields), ""
    while left:
        field, options = left[0], left[0].options()
        ways_out = [] if field.needs_answer else [LEAVE_EMPTY if field.default is None else USE_DEFAULT]
        ways_out += [FINISH] * (len(left) > 1 and not any(other.needs_answer for other in left))
        place = f"[{len(fields) - len(left) + 1}/{len(fields)}] " * (len(fields) > 1)
        question = "\n".join(filter(None, [heading, fault, place + field.question()]))
        # Beside a field that takes a number, "1" must not pick an option: its words are typed instead.
        if not options and field.schema.get("type") in ("integer", "number"):
            question += ' Type "skip" to leave it as it is.' * bool(ways_out)
        else:
            options += ways_out
        if (answer := await ask(question, options)) is None:
            return None
        text, fault = answer.strip(), ""
        if text not in field.choices:
            text = {str(number): option for number, option in enumerate(options, 1)}.get(text, text)
        said = "" if text in field.choices else text.capitalize()
        if said == FINISH and FINISH in ways_out:
            break
        if ways_out and (said == ways_out[0] or not text or (said == "Skip" and not options)):
            left.pop(0)
            continue
        whole = _whole_form(text, fields)
        given = {field.name: field.read(text)} if whole is None else whole
        faults = (f"{f.name}: {why}" for f in fields if f.name in given and (why := f.fault(given[f.name])))
        if fault := next(faults, ""):
            fault = f"That does not fit {fault}."
            continue
        content |= given
        left = [f for f in left if f.name not in given and (whole is None or f.needs_answer)]
    return content


def _whole_form(text: str, fields: list[Field]) -> dict[str, Any] | None:
    """A JSON object of the form's fields answers them all at once, as a program would."""
    with suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict) and given.keys() <= {field.name for field in fields}:
            return given
    return None
