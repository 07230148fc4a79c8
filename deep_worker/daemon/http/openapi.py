"""The OpenAPI description of the public routes."""

from __future__ import annotations

import re
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from deep_worker import __version__
from deep_worker.client.answers import Error
from deep_worker.daemon.http.routing import (
    MAX_BODY_BYTES,
    MAX_KEY_CHARS,
    MAX_STREAMS,
    Endpoint,
    EventStream,
    Routes,
    types_of,
)
from deep_worker.engine.runner import MAX_QUEUE
from deep_worker.log.events import Event, Json
from deep_worker.store.reader import MIN_PREFIX

_SIMPLE = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_JSON = "application/json"
_ABOUT = (
    "Give deep-worker's agents work, follow it, and settle what they ask. "
    "The API only grows: ignore fields and event types that you do not know."
)
_BEARER = "The content of `.run/token` in the state folder, or a member's token. Only the port needs it."
_IDEMPOTENCY = (
    "A key that this agent has accepted from the same person gets the first answer again, whatever the message, "
    "and starts nothing. It is kept for as long as its thread."
)
_ERRORS = {
    400: "The body, a parameter or a header is wrong, or an id's prefix fits several.",
    401: "On the port: the token is missing or wrong.",
    403: "On the port: `Host` is not 127.0.0.1 or localhost, `Origin` is another, or a viewer asks for a change.",
    404: "There is no such agent, thread or pending approval.",
    409: f"The agent is stopped or in another process's use, or {MAX_QUEUE} messages wait in the thread already.",
    413: f"The body is over {MAX_BODY_BYTES // 10**6} MB.",
    415: "On the port: `Content-Type` is not `application/json`. A POST needs it even with no body.",
    429: f"{MAX_STREAMS:,} streams are open.",
    500: "The daemon failed, as on a full disk or a damaged database.",
}
_ALWAYS = (401, 403, 500)
_ON_POST = (409, 413, 415)


def _parameter(place: str, name: str, description: str, **schema: Any) -> Json:
    schema = {"type": "string"} | schema
    return {"in": place, "name": name, "required": place == "path", "description": description, "schema": schema}


def _count(place: str, name: str, description: str) -> Json:
    return _parameter(place, name, description, type="integer", minimum=0, maximum=10**15 - 1)


_PARAMETERS = {
    parameter["name"]: parameter
    for parameter in (
        _parameter("path", "name", "A running agent."),
        _parameter(
            "path", "id", "An id or its unique prefix. A thread's id also names its one approval.", minLength=MIN_PREFIX
        ),
        _parameter("query", "agent", "Look among this agent's threads only."),
        _count("query", "after", "Start after the event with this `seq`. Default: from the first."),
        _count("query", "tail", "Send at most this many stored events."),
        _count("header", "Last-Event-ID", "As `after`. It overrides `after` and `tail`."),
        _parameter("header", "Idempotency-Key", _IDEMPOTENCY, minLength=1, maxLength=MAX_KEY_CHARS),
    )
}


def describe(routes: Routes) -> Json:
    schemas: Json = {}
    by_type = {name: _schema(kind, schemas) for kind in get_args(Event) for name in get_args(types_of(kind)["type"])}
    schemas["Event"] = {
        "description": "The JSON on a `data:` line. Ignore types that you do not know.",
        "oneOf": [_schema(kind, schemas) for kind in get_args(Event)],
        "discriminator": {"propertyName": "type", "mapping": {name: ref["$ref"] for name, ref in by_type.items()}},
    }
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    error = {_JSON: {"schema": _schema(Error, schemas)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "deep-worker", "version": __version__, "description": _ABOUT},
        "security": [{"bearer": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer", "description": _BEARER}},
            "responses": {f"Error{status}": {"description": why, "content": error} for status, why in _ERRORS.items()},
            "schemas": schemas,
        },
    }


def _operation(route: Endpoint, schemas: Json) -> Json:
    types, summary = types_of(route.handler), route.handler.__doc__
    parameters = [_PARAMETERS[name] for name in (*re.findall(r"{(\w+)}", route.path), *route.reads)]
    errors = [*_ALWAYS, *((400, 404) if parameters else ()), *(_ON_POST if route.method == "POST" else ())]
    if types["return"] is EventStream:
        errors, content = [*errors, 429], {EventStream.media_type: {"schema": _reference("Event")}}
    else:
        content = {_JSON: {"schema": _schema(types["return"], schemas)}}
    operation: Json = {
        "operationId": re.sub("_(.)", lambda match: match[1].upper(), route.handler.__name__),
        "summary": summary,
        "parameters": parameters,
        "responses": {str(route.status): {"description": summary, "content": content}}
        | {str(status): {"$ref": f"#/components/responses/Error{status}"} for status in sorted(errors)},
    }
    if body := types.get("body"):
        schemas[body.__name__] = body.model_json_schema()
        operation["requestBody"] = {"required": True, "content": {_JSON: {"schema": _reference(body.__name__)}}}
    return operation


def _schema(kind: Any, schemas: Json) -> Json:
    """Return the JSON schema of a type. On Python 3.11, pydantic refuses the standard library's TypedDict."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if is_typeddict(kind):
        fields = get_type_hints(kind, include_extras=True)
        schemas[kind.__name__] = {
            "type": "object",
            "description": kind.__doc__ or "",
            "properties": {name: _schema(field, schemas) for name, field in fields.items()},
            "required": [name for name in fields if name in kind.__required_keys__],
        }
        return _reference(kind.__name__)
    if origin is Annotated:
        return _schema(arguments[0], schemas) | {"description": arguments[1]}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(choice, schemas) for choice in arguments]}
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin in (list, dict):
        return {"type": "array", "items": _schema(arguments[0], schemas)} if origin is list else {"type": "object"}
    return _schema(arguments[0], schemas) if arguments else {"type": _SIMPLE[kind]}  # NotRequired has arguments


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}
