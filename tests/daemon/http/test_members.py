"""`dwcli member`, the record of who did what, and the end of a member's access."""

import json
import random
from contextlib import closing

import pytest

from deep_worker.config.paths import Home
from deep_worker.daemon.http.sign_in import MAX_SESSIONS, SignIn
from deep_worker.daemon.http.visitors import Members
from deep_worker.engine.attribution import with_answerer, with_author
from deep_worker.errors import DeepWorkerError
from deep_worker.log.entries import Answer, Ask, Input
from tests.daemon.http.team import Team
from tests.fakes.model_server import Say
from tests.on_disk import on_disk


def until(events, type):
    """Return the events up to the first of this type."""
    seen = []
    for event in events:
        seen.append(event)
        if event["type"] == type:
            return seen
    raise AssertionError(f"The stream ended after {seen}")


def test_a_team_shares_a_thread_and_each_is_named(world, model):
    world.dw("shop")
    said = world.cli("member", "add", "Ada", "--role", "Operator").stdout
    ada = next(word for word in said.split() if word.startswith("dwm_"))
    team = Team(world)
    assert "can run commands as the daemon's user" in said and f'permitopen="127.0.0.1:{team.port}"' in said
    bob = world.cli_json("member", "add", "bob", "--role", "operator", "--agent", "shop")["token"]
    for arguments, cause in [
        (["add", "ADA", "--role", "viewer"], "already"),
        (["add", "owner", "--role", "viewer"], "another name"),
        (["add", "schedule", "--role", "viewer"], "another name"),
        (["add", "a\nb", "--role", "viewer"], "not a valid"),
        (["add", "eve", "--role", "viewer", "--agent", "shpo"], "Known agents: shop"),
        (["add", "eve"], "--role"),
        (["rm", "eve"], "No member"),
    ]:
        refused = world.cli("member", *arguments, code=None)
        assert refused.returncode and cause in refused.stderr
    assert [(m["name"], m["agents"]) for m in world.cli_json("member", "list")] == [("ada", None), ("bob", ["shop"])]

    model.queue(Say(calls=[("execute", {"command": "echo hi > made"})]), "Made.")
    once, messages = {"idempotency-key": "1"}, "/v1/agents/shop/messages"
    id = team.json(ada, "POST", messages, {"text": f"Make it\n{ada}"}, once)["thread_id"]
    world.until_status(id, "waiting")
    team.json(bob, "POST", f"/v1/approvals/{id}", {"approve": True})
    world.until_status(id, "completed")
    assert "The team member ada, one of your users, wrote every quoted line:\n> Make it" in model.requests[0].last_text
    assert model.requests[1].last_text.startswith("[deep-worker] The team member bob approved this call.\n")

    page, undo = team.sign_in(bob), f"/internal/threads/{id}/review/undo"
    undone = team.json(page, "POST", undo, {"seen": team.json(page, "POST", undo, {})["seen"]})
    assert undone["by"] == "bob" and not (world.workspace / "made").exists()
    model.respond = lambda request: "Fine."
    world.http("POST", messages, {"text": "Mine", "thread_id": id})
    world.until_status(id, "completed")
    assert model.requests[-1].last_text.endswith("Mine") and "> Mine" not in model.requests[-1].last_text
    entries = json.loads(world.cli("export", id, "--as", "json").stdout)["entries"]
    recorded = [(entry["kind"], entry["by"]) for entry in entries if "by" in entry]
    assert recorded == [("input", "ada"), ("answer", "bob"), ("input", "bob"), ("input", "")]
    history, export = world.cli("history", id).stdout, world.cli("export", id, "--as", "md").stdout
    assert "] user ada\n" in history and "The team member bob has undone" in history
    assert "] tool execute, answered by bob\n" in history
    assert "User (ada)" in export.replace("\\", "") and "Approved by bob" in export

    # One key, three people.
    again = [
        team.json(key, "POST", messages, {"text": "x"}, once)["thread_id"] for key in (ada, bob, team.owners_token())
    ]
    assert again[0] == id and len(set(again)) == 3

    timed = {"id": "0123456789ab", "task": "Look", "kind": "every", "when": "1d", "timezone": "UTC", "agent": "shop"}
    team.json(page, "POST", "/internal/schedules", timed)
    world.until_status(by_owner := world.client.post("/internal/schedules/0123/run")["thread_id"], "completed")
    world.until_status(by_bob := team.json(page, "POST", "/internal/schedules/0123/run", {})["thread_id"], "completed")
    assert world.history(by_bob)[0]["by"] == "bob"
    askers = {row["thread_id"]: row["asked_by"] for row in world.cli_json("audit")}
    assert (askers[by_owner], askers[by_bob]) == ("schedule", "schedule:bob")

    # Removal ends the streams, and a request whose body is still on its way.
    streams = [team.stream(bob, f"/v1/threads/{id}/events"), team.stream(page, "/internal/live")]
    until(streams[0], "live"), until(streams[1], "open")
    body = json.dumps({"text": "Too late"})
    with closing(team.begin(bob, "POST", messages, body[:-1], {"content-length": str(len(body))})) as slow:
        world.cli("member", "rm", "Bob")
        slow.send(body[-1:].encode())
        assert slow.getresponse().status == 401
    assert all(event["type"] == "changed" for stream in streams for event in stream)

    # A new member of the same name gets nothing of the old one's, and a new daemon knows who is left.
    adas_page = team.sign_in(ada)
    team.add("bob", "operator")
    world.kill_daemon()
    world.cli("member", "list")
    assert [team.call(key, "GET", "/v1/agents")[0] for key in (ada, adas_page, bob, page)] == [200, 200, 401, 401]
    assert team.call(None, "POST", "/web/member-sign-in", json.dumps({"token": bob}))[0] == 401
    assert not [path for path in world.state.rglob("*") if path.is_file() and ada.encode() in on_disk(path)]


def test_a_limited_viewers_streams_carry_nothing_of_the_others_and_change_nothing(world, model):
    world.dw("shop")
    world.dw("vault")
    model.respond, team = lambda request: "Done.", Team(world)

    def turn(agent, id=None):
        id = world.http("POST", f"/v1/agents/{agent}/messages", {"text": agent, "thread_id": id})[1]["thread_id"]
        return world.until_status(id, "completed")["thread_id"]

    hidden, own = turn("vault"), turn("shop")
    page = team.sign_in(team.add("sam", "viewer", ["shop"]))
    live, by_way_of = team.stream(page, "/internal/live"), team.stream(page, f"/v1/threads/{hidden}/events?agent=shop")
    follow = f"/internal/live/{next(live)['stream']}/follow"
    team.json(page, "POST", follow, {"key": "k", "agent": "shop", "thread_id": hidden})
    assert team.call(page, "POST", follow, json.dumps({"key": "v", "agent": "vault", "thread_id": hidden}))[0] == 404
    nothing = [{"type": "live", "status": None, "approvals": []}]
    assert until(by_way_of, "live") == next(live)["events"] == nothing
    turn("vault", hidden)
    team.json(page, "POST", follow, {"key": "own", "agent": "shop", "thread_id": own})
    assert next(live).get("key") == "own"  # with no word of a change before it
    turn("shop", own)
    until(live, "changed")
    assert own in [item["thread_id"] for item in world.client.get("/internal/inbox")["items"]]
    world.client.post("/internal/members/remove", {"name": "sam"})
    assert list(by_way_of) == []


def test_no_text_passes_for_someone_elses():
    dice, header = random.Random(1), with_author(Input("i", "x", by="bob"), "x").partition("\n")[0]
    pieces = [header, "yes", "> ", " ", *"\n\r\v\f\x1c\x85\u2028\u2029", "\r\n"]
    for _ in range(300):
        text = "go" + "".join(dice.choices(pieces, k=6))
        told = with_author(Input("i", text, by="ada"), text)
        for shown in (told, with_answerer(Ask("a", 0), Answer("a", False, text, "ada"), text)):
            first, *rest = shown.splitlines()
            assert "member ada" in first and all(line.startswith("> ") for line in rest)
        owners = with_author(Input("i", text), text)
        assert header not in owners.splitlines() and (owners == text) == (header not in text)
        assert with_answerer(Ask("a", 0), Answer("a", False, text), text) == text


async def test_a_bad_file_or_a_full_disk_lets_nobody_in(tmp_path):
    members, file = Members(home := Home(tmp_path)), Home(tmp_path).run / "members.json"
    _, token = await members.add("ada", "viewer", ["shop"])
    good = file.read_text()
    for bad in ("", "[]", good[:-9], good.replace("viewer", "owner"), good.replace('"version": 1', '"version": 2')):
        file.write_text(bad)
        await (reread := Members(home)).restore()
        with pytest.raises(DeepWorkerError, match=r"members\.json"):
            await reread.add("bob", "viewer", None)
        assert not reread.with_token(token) and file.read_text() == bad

    (in_the_way := file.with_name("members.json.tmp")).mkdir()
    with pytest.raises(DeepWorkerError, match="run the command again"):
        await members.remove("ada")
    assert not members.with_token(token)
    in_the_way.rmdir()
    await members.remove("ada")
    assert await Members(home).all() == []

    sign_in = SignIn(home, "token")
    sessions = [await sign_in.begin("ada") for _ in range(MAX_SESSIONS + 1)]
    assert not sign_in.session(sessions[0]) and all(map(sign_in.session, sessions[1:]))
