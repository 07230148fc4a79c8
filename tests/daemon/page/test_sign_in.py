"""`dwcli web`, its link, and what a session reaches. No browser is needed."""

import asyncio
import http.client
import json
import signal
from pathlib import Path
from urllib.parse import urlsplit

from deep_worker.client.transport import PROTOCOL, PROTOCOL_HEADER
from deep_worker.config.paths import Home
from deep_worker.daemon.http.sign_in import CODE_SECONDS, SESSION_SECONDS, SignIn
from deep_worker.daemon.routes import dashboard
from deep_worker.store.sessions import digest
from tests.world import eventually


def call(link, method, path, session=None, body=None, **headers):
    """The status, body and headers of the answer."""
    headers |= {"content-type": "application/json", PROTOCOL_HEADER: str(PROTOCOL)}
    headers |= {"authorization": f"Bearer {session}"} if session else {}
    connection = http.client.HTTPConnection(urlsplit(link).netloc, timeout=30)
    try:
        connection.request(method, path, json.dumps(body or {}) if method == "POST" else None, headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def trade(link, **headers):
    status, body, _ = call(link, "POST", "/web/sign-in", body={"code": link.partition("#code=")[2]}, **headers)
    return status, json.loads(body).get("session")


def test_codes_and_sessions_expire_and_end_for_good(tmp_path):
    now, home = [1000], Home(tmp_path)
    file = home.run / "sessions.json"

    def restarted(token="token"):
        return SignIn(home, token, lambda: now[0])

    async def check():
        sign_in = restarted()
        prompt, late, theirs = sign_in.new_code(), sign_in.new_code(), sign_in.new_code("ada")
        now[0] += CODE_SECONDS - 1
        session, adas = await sign_in.trade(prompt), await sign_in.trade(theirs)
        assert sign_in.session(session) and not await sign_in.trade(prompt)
        now[0] += 1
        assert not any([await sign_in.trade(code) for code in (late, session, "", "\ud800")])
        for wrong in [session[:-1], digest(session), late, "token", "", "é"]:
            assert not sign_in.session(wrong), wrong
        assert session not in file.read_text() and file.stat().st_mode & 0o777 == 0o600
        assert not restarted("another token").session(session)

        sign_in = restarted()
        ended = sign_in.session(adas).ended
        await sign_in.end(lambda one: one.owner == "ada")
        assert ended.is_set() and not sign_in.session(adas) and not restarted().session(adas)
        now[0] += SESSION_SECONDS - 2
        assert restarted().session(session)
        now[0] += 1
        assert not sign_in.session(session)

        session = await sign_in.trade(sign_in.new_code())
        file.with_suffix(".json.tmp").mkdir()  # so that nothing can be saved
        await sign_in.end(lambda one: True)
        assert not restarted().session(session)
        for damaged in ("", "[]", json.dumps({"token": digest("token"), "sessions": {digest(session): 1}})):
            file.write_text(damaged)
            assert not restarted().session(session)

    asyncio.run(check())


def test_a_link_signs_in_once_and_its_session_reaches_only_the_dashboard(world):
    opened, opener = world.root / "opened", world.root / "opener"
    opener.write_text(f'#!/bin/sh\necho "$1" >> {opened}\n')
    opener.chmod(0o700)
    first = world.cli("web", "--no-open", env={"BROWSER": str(opener)})
    assert "--no-port" in first.stderr
    second = world.cli("web", env={"BROWSER": str(opener)})
    assert "--no-port" not in second.stderr
    assert eventually(lambda: opened.exists() and opened.read_text()) == second.stdout != first.stdout
    link = world.cli_json("web")["url"]
    assert link.startswith(f"http://127.0.0.1:{world.client.get('/v1/health')['port']}/#code=")

    assert trade(link, origin="https://other.example") == trade(link, host="other.example") == (403, None)
    status, session = trade(link)
    assert status == 200 and trade(link) == (401, None)

    token = (world.home.run / "token").read_text()
    assert token not in session
    for path in ["/internal/threads", "/internal/usage", "/internal/schedules"]:
        assert [call(link, "GET", path, who)[0] for who in (session, token, None)] == [200, 404, 401], path
    for path in [
        "web-link", "shutdown", "port", "mail", "config-changed", "agents/a/start", "agents/a/stop", "agents/a/send",
        "agents/a/schedules", "agents/a/turn-ending", "threads/abcd/resume",
    ]:  # fmt: skip
        status, body, _ = call(link, "POST", f"/internal/{path}", session)
        assert (status, json.loads(body)["error"]) == (404, f"There is no POST /internal/{path}.")

    for file in (Path(dashboard.__file__).parents[1] / "page").iterdir():
        status, body, headers = call(link, "GET", "/" if file.name == "index.html" else f"/web/{file.name}")
        assert (status, body) == (200, file.read_bytes())
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for path in ["/web/../dashboard.py", "/web/..%2Fdashboard.py", "/web/../v1/agents", "/web/%00"]:
        assert call(link, "GET", path)[0] == 404, path

    world.kill_daemon(signal.SIGTERM)
    world.cli("web")
    assert call(link, "GET", "/v1/agents", session)[0] == 200
    world.client.post("/internal/port", {"port": None})
    (world.home.run / "token").unlink()
    assert call(world.client.post("/internal/web-link")["url"], "GET", "/v1/agents", session)[0] == 401
