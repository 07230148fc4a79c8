"""The OpenAPI description of the public routes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from deep_worker import __version__
from deep_worker.daemon.http import schemas
from deep_worker.daemon.http.routing import MAX_BODY_BYTES, MAX_STREAMS, EventStream
from deep_worker.daemon.routes.public import MAX_KEY_CHARS, Message, Verdict
from deep_worker.engine.runner import MAX_QUEUE
from deep_worker.store.reader import MIN_PREFIX

Json = dict[str, Any]

_JSON = "application/json"
_ABOUT = (
    "Give deep-worker's agents work, follow it, and settle what they ask. "
    "The API only grows: ignore fields and event types that you do not know."
)
_BEARER = "The content of `.run/token` in the state folder. Needed on the port, and not on the Unix socket."
_ERRORS = {
    400: "The body, a parameter or a header is wrong, or an id's prefix fits several.",
    401: "On the port: the token is missing or wrong.",
    403: "On the port: `Host` is not 127.0.0.1 or localhost, or `Origin` is another.",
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


_THREAD = (
    _parameter("path", "id", "A thread's id, or a unique prefix.", minLength=MIN_PREFIX),
    _parameter("query", "agent", "Look among this agent's threads only."),
)
_CURSORS = (
    _count("query", "after", "Start after the event with this `seq`. Default: from the first."),
    _count("query", "tail", "Send at most this many stored events."),
    _count("header", "Last-Event-ID", "As `after`. It overrides `after` and `tail`."),
)
_AGENT = _parameter("path", "name", "A running agent.")
_APPROVAL = _parameter("path", "id", "The approval's id, or its thread's, or a unique prefix.", minLength=MIN_PREFIX)
_KEY = _parameter(
    "header",
    "Idempotency-Key",
    "A key that this agent has accepted gets the first answer again, whatever the message, and starts nothing. "
    "It is kept for as long as its thread.",
    minLength=1,
    maxLength=MAX_KEY_CHARS,
)


class _Operation(NamedTuple):
    name: str
    summary: str
    answer: Any
    parameters: Sequence[Json] = ()
    body: Any = None
    status: int = 200


_OPERATIONS = {
    "get /v1/health": _Operation("getHealth", "The daemon's version and addresses.", schemas.Health),
    "get /v1/agents": _Operation("listAgents", "Every agent, stopped ones too.", list[schemas.Agent]),
    "post /v1/agents/{name}/messages": _Operation(
        "sendMessage", "Start a turn, or queue one in a busy thread.", schemas.Receipt, [_AGENT, _KEY], Message, 202
    ),
    "get /v1/threads/{id}": _Operation("getThread", "How the latest turn stands.", schemas.Thread, _THREAD),
    "get /v1/threads/{id}/messages": _Operation(
        "getMessages", "Every message, summarised and queued ones too.", schemas.History, _THREAD
    ),
    "get /v1/threads/{id}/events": _Operation(
        "followThread", "Server-sent events: the stored ones, then live.", schemas.Event, [*_THREAD, *_CURSORS]
    ),
    "post /v1/threads/{id}/interrupt": _Operation(
        "interruptThread", "End the turn. A queued message then gets its own.", schemas.Interrupted, _THREAD
    ),
    "get /v1/approvals": _Operation("listApprovals", "Pending approvals and questions.", list[schemas.Approval]),
    "post /v1/approvals/{id}": _Operation(
        "settleApproval", "Approve, deny or answer.", schemas.Settled, [_APPROVAL], Verdict
    ),
    "get /v1/openapi.json": _Operation("getDescription", "This description.", schemas.Object),
}


class _Untitled(GenerateJsonSchema):
    """A field's title would only repeat its name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def describe() -> Json:
    kinds = [schemas.Error, *(kind for op in _OPERATIONS.values() for kind in (op.answer, op.body) if kind)]
    found, shared = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in kinds],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Untitled,
    )
    contents = {
        kind: {"content": {EventStream.media_type if kind is schemas.Event else _JSON: {"schema": schema}}}
        for (kind, _), schema in found.items()
    }
    paths: dict[str, Json] = {}
    for request, operation in _OPERATIONS.items():
        method, path = request.split()
        paths.setdefault(path, {})[method] = _describe(method, operation, contents)
    errors = {f"Error{status}": {"description": why, **contents[schemas.Error]} for status, why in _ERRORS.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "deep-worker", "version": __version__, "description": _ABOUT},
        "security": [{"bearer": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer", "description": _BEARER}},
            "responses": errors,
            "schemas": shared["$defs"],
        },
    }


def _describe(method: str, operation: _Operation, contents: dict[Any, Any]) -> Json:
    errors = [
        *_ALWAYS,
        *((400, 404) if operation.parameters else ()),
        *(_ON_POST if method == "post" else ()),
        *((429,) if operation.answer is schemas.Event else ()),
    ]
    responses = {str(operation.status): {"description": operation.summary, **contents[operation.answer]}}
    responses |= {str(status): {"$ref": f"#/components/responses/Error{status}"} for status in sorted(errors)}
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": list(operation.parameters),
        **({"requestBody": {"required": True, **contents[operation.body]}} if operation.body else {}),
        "responses": responses,
    }
