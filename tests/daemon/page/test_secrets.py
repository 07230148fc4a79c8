"""Nothing that a browser's session can read holds a key or a `--notify-url`. No browser is needed."""

import socket

from deep_worker.daemon.http.routing import Audience
from deep_worker.daemon.routes.table import ROUTES
from tests.daemon.page.test_sign_in import call, trade
from tests.daemon.test_inbox import run_schedule, start
from tests.fakes.model_server import Fail, Say

STREAMS = ("/internal/live", "/v1/threads/{id}/events")  # they carry the log's entries, as /messages does


def test_no_route_shows_a_key_or_a_notify_url(world, model):
    with socket.socket() as refusing:  # bound, but not listening
        refusing.bind(("127.0.0.1", 0))
        at = f"127.0.0.1:{refusing.getsockname()[1]}"
        secrets = key, password, token = world.env["ANTHROPIC_API_KEY"], "made-up-password", "T0a1b2c3D4e5f6G7h8i9"
        own, everyones = f"json://me:{password}@{at}/hook", f"json://{at}/{token}"
        world.write_config(notifyUrls=[everyones])
        world.dw("shop", "-sp", "--notify-url", own)
        (world.workspace / "notes").write_text(f"walrus {key} {own} {everyones}\n")
        model.queue(Say(calls=[("execute", {"command": "tee copy < notes"})]), Fail(400, f"Bad key {key}"))
        id = start(world, "Copy the notes", "failed")
        schedule = world.cli_json("schedule", "add", "--agent", "shop", "--every", "1d", "--notify-url", own, "Look")
        run_schedule(world, schedule["id"], "completed")
        link = world.client.post("/internal/web-link")["url"]
        session = trade(link)[1]

        shown = {"search": call(link, "POST", "/internal/search", session, {"text": "walrus"})[1].decode()}
        for route in ROUTES:
            readable = route.method == "GET" and route.audience in (Audience.PROGRAMS, Audience.DASHBOARD)
            if readable and route.path not in STREAMS:
                path = route.path.format(id=id, name="shop", key="none", ask=1)
                shown[route.path] = call(link, "GET", path + "?path=copy" * path.endswith("/file"), session)[1].decode()
    for place in ("search", "/v1/threads/{id}/messages"):
        assert "walrus" in shown[place], place
    assert "may hold secrets" in shown["/internal/threads/{id}/review/file"]
    assert "Bad key" in shown["/internal/inbox"] and "Look" in shown["/internal/schedules"]
    assert not [(place, secret) for place, text in shown.items() for secret in secrets if secret in text]
