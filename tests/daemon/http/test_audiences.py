"""Every route with every role, against a table that states who may call it."""

import http.client
import json
import socket
from contextlib import closing
from itertools import product

from deep_worker.client.transport import PROTOCOL, PROTOCOL_HEADER, at_socket
from deep_worker.daemon.routes.table import ROUTES
from tests.daemon.http.team import Team
from tests.fakes.model_server import Say

# A member comes with a token or a session, and with every agent or limited to one: the same routes are open to both.
SOCKET = {"socket"}
OPERATORS_PAGE = SOCKET | {"owner's session", "operator's session"}
VIEWERS_PAGE = OPERATORS_PAGE | {"viewer's session"}
OPERATORS = OPERATORS_PAGE | {"owner's token", "operator's token"}
VIEWERS = OPERATORS | {"viewer's session", "viewer's token"}
ANYONE = VIEWERS | {"nobody"}

TABLE = {
    "GET /": ANYONE,
    "GET /web/{name}": ANYONE,
    "POST /web/sign-in": ANYONE,
    "POST /web/member-sign-in": ANYONE,
    "POST /web/sign-out": ANYONE,
    "GET /v1/health": VIEWERS,
    "GET /v1/openapi.json": VIEWERS,
    "GET /v1/agents": VIEWERS,
    "GET /v1/approvals": VIEWERS,
    "GET /v1/threads/{id}": VIEWERS,
    "GET /v1/threads/{id}/messages": VIEWERS,
    "GET /v1/threads/{id}/events": VIEWERS,
    "POST /v1/agents/{name}/messages": OPERATORS,
    "POST /v1/approvals/{id}": OPERATORS,
    "POST /v1/threads/{id}/interrupt": OPERATORS,
    "GET /internal/me": VIEWERS_PAGE,
    "GET /internal/threads": VIEWERS_PAGE,
    "GET /internal/usage": VIEWERS_PAGE,
    "GET /internal/inbox": VIEWERS_PAGE,
    "GET /internal/schedules": VIEWERS_PAGE,
    "GET /internal/transcription": VIEWERS_PAGE,
    "GET /internal/live": VIEWERS_PAGE,
    "GET /internal/agents/{name}/inbox/{key}": VIEWERS_PAGE,
    "GET /internal/threads/{id}/details": VIEWERS_PAGE,
    "GET /internal/threads/{id}/image": VIEWERS_PAGE,
    "GET /internal/threads/{id}/review": VIEWERS_PAGE,
    "GET /internal/threads/{id}/review/file": VIEWERS_PAGE,
    "GET /internal/threads/{id}/outcome": VIEWERS_PAGE,
    "GET /internal/threads/{id}/answers/{ask}": VIEWERS_PAGE,
    "GET /internal/threads/{id}/caps": VIEWERS_PAGE,
    "POST /internal/search": VIEWERS_PAGE,
    "POST /internal/markdown": VIEWERS_PAGE,
    "POST /internal/live/{stream}/follow": VIEWERS_PAGE,
    "POST /internal/live/{stream}/unfollow": VIEWERS_PAGE,
    "GET /internal/threads/{id}/models": OPERATORS_PAGE,
    "POST /internal/agents/{name}/messages": OPERATORS_PAGE,
    "POST /internal/agents/{name}/daily-budget": OPERATORS_PAGE,
    "POST /internal/threads/{id}/fork": OPERATORS_PAGE,
    "POST /internal/threads/{id}/withdraw": OPERATORS_PAGE,
    "POST /internal/threads/{id}/model": OPERATORS_PAGE,
    "POST /internal/threads/{id}/go-on": OPERATORS_PAGE,
    "POST /internal/threads/{id}/review/undo": OPERATORS_PAGE,
    "POST /internal/threads/{id}/review/redo": OPERATORS_PAGE,
    "POST /internal/threads/{id}/review/merge": OPERATORS_PAGE,
    "POST /internal/inbox/dismiss": OPERATORS_PAGE,
    "POST /internal/transcription": OPERATORS_PAGE,
    "POST /internal/saved-agents/{name}/start": OPERATORS_PAGE,
    "POST /internal/saved-agents/{name}/stop": OPERATORS_PAGE,
    "POST /internal/schedules": OPERATORS_PAGE,
    "POST /internal/schedules/{id}/remove": OPERATORS_PAGE,
    "POST /internal/schedules/{id}/pause": OPERATORS_PAGE,
    "POST /internal/schedules/{id}/resume": OPERATORS_PAGE,
    "POST /internal/schedules/{id}/run": OPERATORS_PAGE,
    "GET /internal/members": SOCKET,
    "GET /internal/agents/{name}/turn-ending": SOCKET,
    "POST /internal/members": SOCKET,
    "POST /internal/members/remove": SOCKET,
    "POST /internal/port": SOCKET,
    "POST /internal/web-link": SOCKET,
    "POST /internal/mail": SOCKET,
    "POST /internal/config-changed": SOCKET,
    "POST /internal/shutdown": SOCKET,
    "POST /internal/remove": SOCKET,
    "POST /internal/prune": SOCKET,
    "POST /internal/repair": SOCKET,
    "POST /internal/worktrees": SOCKET,
    "POST /internal/agents/{name}/start": SOCKET,
    "POST /internal/agents/{name}/stop": SOCKET,
    "POST /internal/agents/{name}/send": SOCKET,
    "POST /internal/agents/{name}/open": SOCKET,
    "POST /internal/agents/{name}/configure": SOCKET,
    "POST /internal/agents/{name}/main": SOCKET,
    "POST /internal/agents/{name}/resources": SOCKET,
    "POST /internal/agents/{name}/turn-ending": SOCKET,
    "POST /internal/agents/{name}/commands": SOCKET,
    "POST /internal/agents/{name}/workspace": SOCKET,
    "POST /internal/agents/{name}/ran": SOCKET,
    "POST /internal/agents/{name}/import": SOCKET,
    "POST /internal/agents/{name}/permissions": SOCKET,
    "POST /internal/agents/{name}/context": SOCKET,
    "POST /internal/agents/{name}/hooks": SOCKET,
    "POST /internal/agents/{name}/schedules": SOCKET,
    "POST /internal/threads/{id}/resume": SOCKET,
    "POST /internal/threads/{id}/summarize": SOCKET,
    "POST /internal/threads/{id}/merge": SOCKET,
    "POST /internal/threads/{id}/diff": SOCKET,
    "POST /internal/threads/{id}/undo": SOCKET,
    "POST /internal/threads/{id}/redo": SOCKET,
    "POST /internal/threads/{id}/rewind": SOCKET,
}
# This would end the walk, and the end of every test calls it.
NOT_AT_THE_SOCKET = {"POST /internal/shutdown"}

# Valid bodies, so that a request aimed at another agent gets as far as looking for it.
BODIES = {
    "POST /v1/agents/{name}/messages": {"text": "go"},
    "POST /v1/approvals/{id}": {"approve": True},
    "POST /internal/agents/{name}/messages": {"text": "go", "thread_id": "new", "key": "k"},
    "POST /internal/agents/{name}/daily-budget": {"usd": 5.0},
    "POST /internal/threads/{id}/withdraw": {"input_id": "x"},
    "POST /internal/threads/{id}/model": {"model": "other"},
    "POST /internal/search": {"text": "walrus", "agent": "{name}"},
    "POST /internal/inbox/dismiss": {"until": 1e12, "finished": True, "agent": "{name}"},
    "POST /internal/schedules": {
        "id": "0123456789ab", "task": "go", "kind": "every", "when": "1d", "timezone": "UTC", "agent": "{name}",
    },
    "POST /internal/live/{stream}/follow": {"key": "k", "agent": "{name}", "thread_id": "{id}"},
    "POST /internal/live/{stream}/unfollow": {"key": "k"},
    "POST /internal/markdown": {"texts": ["a"]},
}  # fmt: skip


def test_every_route_has_a_stated_audience():
    assert {f"{route.method} {route.path}" for route in ROUTES} == TABLE.keys()


def at_the_socket(world, method, path, body):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    at_socket(world.home.socket, connection.sock.connect)
    with closing(connection):
        connection.request(method, path, body, {PROTOCOL_HEADER: str(PROTOCOL)})
        response = connection.getresponse()
        return response.status, "" if "event-stream" in response.headers["content-type"] else response.read().decode()


def test_every_route_with_every_role(world, model):
    """`vault` has a finished thread, a waiting one and a schedule, and nothing of them may reach the limited."""
    world.dw("shop")
    world.dw("vault")
    model.respond = lambda request: (
        Say(calls=[("execute", {"command": "touch x"})]) if "ask" in request.last_text else "walrus"
    )
    done, waiting = (
        world.http("POST", "/v1/agents/vault/messages", {"text": f"walrus {t}"})[1]["thread_id"] for t in ("", "ask")
    )
    world.until_status(done, "completed")
    approval = world.until_status(waiting, "waiting")["approval"]["id"]
    schedule = world.cli_json("schedule", "add", "--agent", "vault", "--every", "1d", "walrus")["id"]
    team = Team(world)
    callers = [("nobody", None), ("nobody", "a wrong token"), ("owner's token", team.owners_token())]
    callers.append(("owner's session", team.owners_session()))
    limited = []
    for role in ("viewer", "operator"):
        for agents, group in ((None, callers), (["shop"], limited)):
            token = team.add(f"{role}-{len(agents or ())}", role, agents)
            group += [(f"{role}'s token", token), (f"{role}'s session", team.sign_in(token))]

    # Who gets past the door. Nothing is named that exists, and no body is valid, so nothing is done.
    def is_let_in(route, key):
        method, path = route.split()
        path = path.format(name="logo.svg" if "/web/" in path else "no.such", id="ffff", key="k", ask="a", stream="s")
        body = "[]" if method == "POST" else None
        status, text = at_the_socket(world, method, path, body) if key is SOCKET else team.call(key, method, path, body)
        assert status < 500, (route, text)
        return status not in (401, 403) and f"There is no {method} " not in text

    for route, audience in TABLE.items():
        for who, key in [*callers, *limited, *[("socket", SOCKET)] * (route not in NOT_AT_THE_SOCKET)]:
            assert is_let_in(route, key) == (who in audience), (route, who)

    # What the limited get. Aimed at `vault`, each route answers as it does for an agent that was never there.
    def aimed(route, key, name, id, query):
        method, path = route.split()
        body = json.dumps(BODIES.get(route, {})).replace("{name}", name).replace("{id}", id.ljust(12, "0"))
        path = path.format(name=name, id=id, key="k", ask="a", stream="s") + query.format(name=name)
        status, text = team.call(key, method, path, body if method == "POST" else None)
        return status, text.replace(f"'{name}'", "NAME")

    def everything():
        lists = ("/v1/agents", "/v1/approvals", "/internal/threads", "/internal/schedules", "/internal/inbox")
        return [world.client.get(path) for path in lists]

    before = everything()
    for route in (route for route, audience in TABLE.items() if audience not in (ANYONE, SOCKET)):
        ids = [schedule] if "schedules" in route else [approval] if "approvals" in route else [waiting]
        if "{id}" in route + str(BODIES.get(route)):
            ids.append(ids[0][:4])
        for who, key in limited:
            for id, query in product(ids, ("", "?agent={name}")) if who in TABLE[route] else ():
                status, text = aimed(route, key, "vault", id, query)
                absent = aimed(route, key, "ghost", "f" * len(id), query)
                assert (status, text.replace(id, "f" * len(id))) == absent, (route, who)
                assert not any(word in text for word in ("vault", "walrus", done)), (route, who, text)
                assert status == 404 or not any(f"{{{part}}}" in route for part in ("id", "name")), (route, who, text)
    operator = limited[-1][1]
    assert team.json(operator, "POST", "/internal/inbox/dismiss", {"until": 1e12, "finished": True}) == {"dismissed": 0}
    assert everything() == before

    # The same lists do show `vault` to a member who has every agent.
    viewer = dict(callers)["viewer's session"]
    for path in (
        "/v1/agents",
        "/v1/approvals",
        *(f"/internal/{x}" for x in ("threads", "usage", "inbox", "schedules")),
    ):
        assert "vault" in team.call(viewer, "GET", path)[1], path
    assert team.json(viewer, "POST", "/internal/search", {"text": "walrus"})["hits"]
    assert not team.json(operator, "POST", "/internal/search", {"text": "walrus"})["hits"]
