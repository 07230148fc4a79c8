"""The OpenAPI description is held to the routes, and to what they really answer."""

import json
import re
import threading
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator, ValidationError
from openapi_spec_validator import OpenAPIV31SpecValidator

from deep_worker.daemon.http import openapi
from deep_worker.daemon.http.routing import Audience
from deep_worker.daemon.routes import public
from deep_worker.daemon.routes.table import ROUTES
from deep_worker.log import entries, parts
from deep_worker.log.state import Turn
from deep_worker.log.views import to_event
from tests.daemon.http.test_port import request, signed
from tests.fakes.model_server import Fail, Say
from tests.world import eventually

DESCRIPTION = openapi.describe(public.routes)
OPERATIONS = {(method.upper(), path) for path, methods in DESCRIPTION["paths"].items() for method in methods}
EVENT = {"$ref": "#/components/schemas/Event"}
EVENT_TYPES = set(DESCRIPTION["components"]["schemas"]["Event"]["discriminator"]["mapping"])


def conform(value, schema):
    """Stricter than the description, which leaves room for new fields."""
    shapes = DESCRIPTION["components"]["schemas"]
    closed = {
        name: shape | {"additionalProperties": False} if "properties" in shape else shape
        for name, shape in shapes.items()
    }
    Draft202012Validator(schema | {"components": {"schemas": closed}}).validate(value)


class Api:
    """Requests on the port, each held to the description."""

    def __init__(self, world):
        self.port, self.headers = world.client.get("/v1/health")["port"], signed(world)
        self.succeeded, self.event_types = set(), set()

    def __call__(self, method, url, body=None, status=200, headers=None):
        response, schema = self._open(method, url, body, status, headers)
        with response:
            conform(answer := json.load(response), schema)
        return answer

    def follow(self, url, headers=None):
        response, schema = self._open("GET", url, None, 200, headers)
        with response:
            id = None
            for line in response:
                if line.startswith(b"id: "):
                    id = int(line[4:])
                elif line.strip():
                    conform(event := json.loads(line.removeprefix(b"data: ")), schema)
                    assert id == event.get("seq")
                    self.event_types.add(event["type"])
                    id = None
                    yield event

    def _open(self, method, url, body, status, headers):
        response = request(self.port, method, url, self.headers | (headers or {}), body and json.dumps(body))
        assert response.status == status, response.read()
        asked = url.partition("?")[0]
        [path] = [p for m, p in OPERATIONS if m == method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", p), asked)]
        operation = DESCRIPTION["paths"][path][method.lower()]
        described = operation["responses"][str(status)]
        if status >= 400:
            described = DESCRIPTION["components"]["responses"][described["$ref"].rpartition("/")[2]]
        else:
            self.succeeded.add((method, path))
            used = {*re.findall(r"[?&](\w+)=", url), *(headers or ())}
            assert used <= {parameter["name"] for parameter in operation["parameters"]}
            if body:
                conform(body, operation["requestBody"]["content"]["application/json"]["schema"])
        return response, described["content"][response.headers.get_content_type()]["schema"]


def until(events, kind):
    return next(event for event in events if event["type"] == kind)


def test_the_description_is_valid_and_has_exactly_the_public_routes():
    OpenAPIV31SpecValidator(DESCRIPTION).validate()
    for_programs = {(route.method, route.path) for route in ROUTES if route.audience == Audience.PROGRAMS}
    assert for_programs == {(route.method, route.path) for route in ROUTES if "/v1/" in route.path} == OPERATIONS


def test_real_answers_fit_the_description(world, model):
    daemon = world.spawn(
        "python",
        "-c",
        "import sys; from deep_worker.daemon import __main__, server\n"
        "assert 'deep_worker.daemon.http.openapi' not in sys.modules, 'the start pays for the description'\n"
        "__main__.main()",
    )
    eventually(lambda: daemon.poll() is not None or world.client.running())
    assert daemon.poll() is None, daemon.stderr.read()
    world.dw("a", "--port", 0)
    api, hold = Api(world), threading.Event()
    assert api("GET", "/v1/openapi.json") == DESCRIPTION
    assert api("GET", "/v1/health")["pid"] == daemon.pid

    model.queue(
        Say("Let me see.", thinking="Hm.", calls=[("task", {"description": "look"})], hold=hold),
        Say(calls=[("execute", {"command": "touch made"})]),
        "Looked.",
        Fail(503, "busy", headers={"retry-after": "0"}),
        Say(calls=[("ask_user", {"question": "Which?"})]),
        "Done.",
        Say("Never ends.", hold=model.stopped),
    )
    send = "/v1/agents/a/messages"
    id = api("POST", send, {"text": "go"}, 202, {"Idempotency-Key": "k"})["thread_id"]
    thread = f"/v1/threads/{id}"
    events = api.follow(f"{thread}/events?agent=a")
    until(events, "text")
    assert api("POST", send, {"text": "more", "thread_id": id[:6]}, 202)["queued"]
    hold.set()

    ask = until(events, "ask")
    assert api("GET", "/v1/approvals") == api("GET", thread)["approvals"] != []
    child = f"/v1/threads/{ask['thread_id']}"
    assert api("GET", child)["parent_id"] == id
    assert [agent["state"] for agent in api("GET", "/v1/agents")] == ["waiting"]
    assert api("GET", f"{thread}/messages")["messages"][-1]["queued"]
    with closing(api.follow(f"{thread}/events?tail=0")) as late:
        assert next(late)["approvals"][0]["id"] == ask["id"]
    api("POST", f"/v1/approvals/{ask['id']}", {"answer": "it is no question"}, 400)
    assert api("POST", f"/v1/approvals/{ask['id']}", {"approve": True, "always": True})["saved_rules"]
    assert until(events, "ask")["question"]
    api("POST", f"/v1/approvals/{id}", {"answer": "That one."})
    end = until(events, "turn_end")
    assert end["text"] == "Done."
    until(events, "text")
    assert api("POST", f"{thread}/interrupt")["interrupted"]
    assert {m["role"] for m in api("GET", f"{child}/messages")["messages"]} == {"user", "assistant", "tool"}
    for query, headers in [(f"after={end['seq']}", None), ("after=0&tail=0", {"Last-Event-ID": str(end["seq"])})]:
        with closing(api.follow(f"{thread}/events?{query}", headers)) as resumed:
            assert next(resumed)["seq"] == end["seq"] + 1

    for method, path in OPERATIONS:
        url = path.format(id=id, name="a")
        api(method, url, None, 401, {"authorization": None})
        api(method, url, None, 403, {"origin": "null"})
        if method == "POST":
            api(method, url, None, 415, {"content-type": "text/plain"})
            api(method, url, None, 413, {"content-length": str(10**10)})
        if "{" in path:
            api(method, path.format(id="nothing", name="nobody"), {"text": "x"}, 404)
            api(method, path.format(id="x", name="a"), {"text": " "}, 400)
    world.client.post("/internal/remove", {"thread": id})
    assert list(events)[-1] == {"type": "gone"}
    world.client.post("/internal/agents/a/stop")
    api("POST", send, {"text": "go"}, 409)
    world.home.config.write_text("{")
    assert api("GET", "/v1/agents")[0]["problem"]

    assert api.succeeded == OPERATIONS
    unstored = EVENT_TYPES - set(entries._KINDS)
    assert unstored - api.event_types == {"closing"}  # which has the shape of `gone`


def test_every_kind_of_entry_is_described():
    """Also those that only a long thread or a provider's trouble brings about."""
    usage, reply = parts.Usage(), entries.Reply(1, [parts.Call("c", "ls", {})])
    samples = [
        reply,
        entries.Input("i", "text", "agent:b"),
        entries.Charge("summary", "m", usage, None),
        entries.Started(0),
        entries.Result(0, "ls", "unknown", "", images=[parts.Image("image/png", "", "a.png")]),
        entries.Ask("a", 0),
        entries.Answer("a", False),
        entries.Prompt("p"),
        entries.Toolset([]),
        entries.ModelChange("p", "m", 1000),
        entries.Summary("s", 2, "/s.md", todos=[{"content": "x", "status": "pending"}]),
        entries.Offload(1, "p", "/o"),
        entries.Repair("calls", "r", (1, 2)),
        entries.Resumed(),
        entries.Notice("n"),
        entries.Parked(1.5, "m", "r"),
        entries.Hooked("Stop", "3"),
        entries.Checking(0, 1, "make"),
        entries.Checked("make", None, "", 1),
        entries.TurnEnd("paused", totals=Turn(tool_result={"filed": True}).totals()),
    ]
    assert {entry.kind for entry in samples} == set(entries._KINDS)
    for entry in samples:
        event = json.loads(json.dumps(to_event(entry, reply, "a", "t")))
        conform(event, EVENT)
    with pytest.raises(ValidationError):
        conform(event | {"undocumented": 1}, EVENT)
