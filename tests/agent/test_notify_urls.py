"""`--notify-url`: ntfy is the real server, and Apprise's other services are fakes on loopback."""

import asyncio
import email
import email.policy
import http.client
import json
import random
import re
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest

from deep_worker.agent import notify_queue, notify_text
from deep_worker.agent.notify_replies import answer_in
from deep_worker.config import notify_urls
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.settings import Settings
from deep_worker.notify.ntfy import Post
from deep_worker.store import notifications, offers, schema
from deep_worker.store.offers import Offer
from tests.fakes.model_server import Say
from tests.on_disk import on_disk
from tests.world import eventually

TOPIC = "dw-7f3a9c1e5b8d2f60a4c7e9b1d3f5a8c2"
PASSWORD = "made-up-password"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Phone:
    """It does what ntfy's app does: it reads the topic, types into it, and makes a button's request."""

    def __init__(self, port):
        self.port, self.url, self.login = port, f"ntfy://127.0.0.1:{port}/{TOPIC}", {}

    def request(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body and body.encode(), headers or {})
            response = connection.getresponse()
            assert response.status == 200
            return response.read()

    def is_up(self):
        with suppress(OSError):
            return self.request("GET", "/v1/health")

    def titled(self, title):
        lines = self.request("GET", f"/{TOPIC}/json?poll=1", headers=self.login).splitlines()
        return [message for message in map(json.loads, lines) if message.get("title") == title]

    def gets(self, title, nth=1):
        return eventually(lambda: self.titled(title)[nth - 1 :])[0]

    def type(self, text):
        self.request("POST", f"/{TOPIC}", text)

    def tap(self, message, label):
        [button] = [action for action in message["actions"] if action["label"] == label]
        assert (button["action"], button["url"]) == ("http", f"http://127.0.0.1:{self.port}/{TOPIC}")
        self.request("POST", f"/{TOPIC}", button["body"], button["headers"])


@contextmanager
def ntfy_server(root, **settings):
    if not (program := shutil.which("ntfy")):
        pytest.skip("ntfy is not installed")
    phone, config = Phone(free_port()), root / "ntfy.yml"
    base = {"listen-http": f"127.0.0.1:{phone.port}", "visitor-request-limit-exempt-hosts": "127.0.0.1"}
    base["cache-file"] = str(root / "ntfy.db")  # its cache in memory answers 500 to a read that meets a write
    config.write_text(json.dumps(base | settings))
    with subprocess.Popen([program, "serve", "-c", config], env={"HOME": str(root)}) as server:
        try:
            eventually(phone.is_up)
            yield phone
        finally:
            server.kill()


@pytest.fixture
def phone(tmp_path):
    with ntfy_server(tmp_path) as phone:
        yield phone


def run(command):
    return Say(calls=[("execute", {"command": command})])


def test_an_approval_from_the_topic_runs_its_call_once_also_across_a_crash(world, model, phone):
    ran = world.workspace / "ran"
    world.dw("a", "--notify-url", phone.url)
    model.queue(*[run("echo x >> ran")] * 3, run("echo x >> ran # " + "long " * 300), "done")
    thread = world.detach("go", "--agent", "a")
    first = phone.gets("a needs approval")
    assert "command: echo x >> ran" in first["message"]
    phone.tap(first, "Approve")
    phone.tap(first, "Approve")
    confirmed = phone.gets("a: approved")
    assert confirmed["sequence_id"] == first["sequence_id"] and "actions" not in confirmed

    second = phone.gets("a needs approval", 2)
    eventually(lambda: not stored(world.home.agent("a"), notifications.waiting))
    world.kill_daemon()
    phone.tap(second, "Approve")
    assert ran.read_text() == "x\n"
    world.client.ensure_daemon()
    third = phone.gets("a needs approval", 3)
    assert ran.read_text() == "x\nx\n"

    eventually(lambda: not stored(world.home.agent("a"), notifications.waiting))
    world.kill_daemon()  # the next daemon reads the earlier taps again
    world.client.ensure_daemon()
    id, deny = third["sequence_id"], third["actions"][1]["body"]
    phone.tap(first, "Approve")
    phone.tap(second, "Approve")
    for forged in (f"approve {'0' * 32}", f"approve {id}", deny.replace("deny", "approve"), "yes", "12345678 yes"):
        phone.type(forged)
    phone.tap(third, "Deny")  # posts are read in order, so this is heard only if none of those was
    phone.tap(third, "Approve")
    phone.gets("a: denied")

    fourth = phone.gets("a needs approval", 4)
    assert [action["label"] for action in fourth["actions"]] == ["Deny"] and "too long" in fourth["message"]
    world.cli("deny", thread, "not from here")
    assert "not from here" in phone.gets("a: denied", 2)["message"]
    assert phone.gets("a has finished")["message"].startswith("done")
    assert ran.read_text() == "x\nx\n" and len(phone.titled("a: approved")) == 2
    entries = json.loads(world.cli("export", thread, "--as", "json").stdout)["entries"]
    answerers = [entry["by"].partition("#")[0] for entry in entries if entry["kind"] == "answer"]
    assert answerers == ["ntfy", "ntfy", "ntfy", ""]
    assert not stored(world.home.agent("a"), offers.standing)
    holders = [path for path in world.state.rglob("*") if path.is_file() and TOPIC.encode() in on_disk(path)]
    assert [path.parent.name for path in holders] == [notify_urls.FOLDER]


def stored(dir, query):
    with schema.reading(dir) as db:
        return query(db)


def test_a_question_takes_a_reply_that_starts_with_its_code(world, model, phone):
    ask = Say(calls=[("ask_user", {"question": "Which colour?", "options": ["red", "blue, dark"]})])
    world.cli("config", "set", "notifyUrls", "-", input=f"\ufeff{phone.url}\r\n")
    model.queue(ask, ask, ask, "done")
    thread = world.detach("go")
    [code] = re.findall(r"(\d{8}) YOUR ANSWER", phone.gets("default has a question")["message"])
    eventually(lambda: not stored(world.home.agent("default"), notifications.waiting))
    phone.type("green")
    assert code in phone.gets("default: not taken")["message"]
    phone.type(f" {code} grün,\nplease ")
    second = phone.gets("default has a question", 2)
    phone.type(f"{code} a replay")
    phone.tap(second, "blue, dark")
    phone.tap(phone.gets("default has a question", 3), "Decline")
    phone.gets("default has finished")
    results = json.dumps(world.history(thread), ensure_ascii=False)
    assert "grün,\\nplease" in results and "declined to answer" in results and "a replay" not in results
    assert "blue, dark\n\ngo" in phone.gets("default: answered", 2)["message"].rpartition("2. blue, dark")[2]


async def test_neither_a_dropped_topic_nor_a_typed_code_approves(rig, world, model):
    async def is_taken(text):
        await agent.notifier._replies._take(offer.address, Post("id", 0, text))
        return any(entry.kind == "answer" for entry in rig.entries(offer.thread_id))

    world.write_config(notifyUrls=(urls := [f"ntfy://127.0.0.1:{free_port()}/{TOPIC}"]))
    agent = await rig.start(skip_permissions=False)
    model.queue(run("touch ran"), "done")
    await agent.inbox.send("new", "go")
    [offer] = await asyncio.to_thread(eventually, lambda: stored(rig.dir, offers.standing))
    assert not await is_taken(f"{offer.code} yes")
    world.write_config()
    assert not await is_taken(offer.button("approve"))
    world.write_config(notifyUrls=urls)
    assert await is_taken(offer.button("approve"))


def test_a_protected_topic_gets_no_login_in_its_buttons(world, model, tmp_path):
    token, hashed = "tk_" + "a1b2c3d4e5f6g7h8i9j0k1l2m3n4o", "$2a$10$" + "a" * 53
    access = {
        "auth-file": str(tmp_path / "users.db"),
        "auth-default-access": "deny-all",
        "auth-users": [f"me:{hashed}:admin"],
        "auth-tokens": [f"me:{token}"],
        "auth-access": [f"everyone:{TOPIC}:write-only"],
    }
    with ntfy_server(tmp_path, **access) as phone:
        url, phone.login = phone.url.replace("//", f"//{token}@"), {"Authorization": f"Bearer {token}"}
        # One at a time: this server can fail requests with and without a login that come from one address at once.
        cases = [(url, 0), (phone.url, 1), (url + "0", 1)]
        tried = [world.cli_json("notify", "test", address, code=code)[0] for address, code in cases]
        assert [one["ok"] for one in tried] == [True, False, False]
        assert "HTTP 403" in tried[1]["error"] and "write-only" in tried[2]["error"]
        model.queue(run("touch ran"), "done")
        world.detach("go", "--notify-url", url)
        call = phone.gets("default needs approval")
        assert token not in json.dumps(call)
        phone.tap(call, "Approve")
        phone.gets("default has finished")
        assert (world.workspace / "ran").exists()


class Hook(BaseHTTPRequestHandler):
    """A webhook. The first request to /flaky fails."""

    def do_POST(self):
        self.server.got.append((self.path, json.loads(self.rfile.read(int(self.headers["content-length"])))))
        self.send_response(503 if [path for path, _ in self.server.got].count("/flaky") == 1 else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 fake\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.got.append(email.message_from_bytes(raw, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.got, server.at = [], f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


async def test_each_address_has_its_own_tries_and_a_models_text_stays_text(rig, world, model, monkeypatch):
    monkeypatch.setattr(notify_queue, "FIRST_WAIT", 0.01)
    with serving(Hook) as hook, serving(Mail) as mail, socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [
            f"ntfy://127.0.0.1:{silent.getsockname()[1]}/{TOPIC}",
            f"json://me:{PASSWORD}@{hook.at}/flaky",
            f"mailto://{mail.at}?from=a@example.com&to=b@example.com&mode=insecure&format=html",
        ]
        world.write_config(notifyUrls=urls)
        model.queue("<!channel> @everyone <@U1> [bank](http://x) <http://x|bank> <b>bold</b>\r\nBcc: c@example.com")
        await rig.turn("hi\r\nBcc: c@example.com")
        waiting = [notify_urls.name_of(urls[0])]
        await asyncio.to_thread(
            eventually, lambda: [one.address for one in stored(rig.dir, notifications.waiting)] == waiting
        )
    (_, refused), (_, taken) = hook.got
    assert refused == taken and taken["title"] == "rig has finished"
    assert not re.search(r"<!|<@|@\w|\]\(|<http", taken["message"]) and "everyone" in taken["message"]
    [letter] = mail.got
    assert letter["subject"] == "rig has finished" and not letter["bcc"]
    assert "&lt;b&gt;bold" in letter.get_body(("html",)).get_content()
    await rig.agent.log.flush()
    assert "503" in (log := rig.dir.log.read_text()) and PASSWORD not in log


def test_a_url_is_treated_as_a_key(world, model):
    dead = f"127.0.0.1:{free_port()}"
    own, everyones = f"ntfy://me:{PASSWORD}@{dead}/{TOPIC}", f"json://{dead}/T0a1b2c3D4e5f6G7h8i9"
    shown = [world.cli("config", "set", "notifyUrls", everyones), world.cli("config", "show")]
    shown.append(world.dw("a", "-sp", "--notify-url", own, env={"MY_URL": own, "OTHER": "kept"}))
    model.queue(run(f"echo [$MY_URL] $OTHER; cat {world.home.config} {world.state}/.notify-urls/*"), "done")
    shown += [world.cli("run", "--agent", "a", "go"), world.dw("--status"), world.dw("a", "--plan", code=None)]
    shown.append(tried := world.cli("notify", "test", code=1))
    assert [line.partition(": Failed.")[0] for line in tried.stdout.splitlines()] == [
        notify_urls.name_of(url) for url in (everyones, own)
    ]
    seen = json.dumps(model.requests[-1].body)
    assert "[] kept" in seen and seen.count("[masked key]") == 2
    world.cli("backup", backup := world.root / "backup")
    files = [path for path in (*backup.rglob("*"), *world.state.rglob("*")) if path.is_file()]
    files = [path for path in files if path != world.home.config and path.parent != world.state / notify_urls.FOLDER]
    text = seen + "".join(done.stdout + done.stderr for done in shown)
    text += "".join(path.read_text(errors="replace") for path in files)
    assert not re.search(f"{PASSWORD}|{TOPIC}|T0a1b2c3", text)

    refusal = world.dw("b", "--notify-url", f"ntfy://me:{PASSWORD}@{dead}/alerts", code=2).stderr
    assert "could be guessed" in refusal and PASSWORD not in refusal
    assert notify_urls.parse(re.search(r"ntfy://\S+\w", refusal)[0])
    assert "Apprise cannot use" in world.cli("config", "set", "notifyUrls", "slak://a/b/c", code=2).stderr


@pytest.mark.parametrize(
    "url",
    [
        "ntfy://alerts",
        "NTFYS://host/my-deep-worker-notifications-2026",
        "https://ntfy.sh/MyDeepWorkerAlerts2026",
        f"ntfy://host/{'ab12' * 16}",
        f"ntfy://host/{TOPIC}/alerts",
        f"ntfy://host/{TOPIC}?to=alerts",
        f"ntfy://host:port/{TOPIC}",
        f"ntfy://host/{TOPIC} json://host",
        TOPIC,
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(ValueError) as refusal:
        notify_urls.parse(url)
    assert url not in str(refusal.value) and TOPIC not in str(refusal.value)


def test_random_topics_pass():
    chance = random.Random(18)
    for _ in range(200):
        assert notify_urls.parse(f"ntfy://host/dw-{chance.randbytes(24).hex()}")


def test_approve_is_offered_only_with_the_whole_call_and_for_that_call_alone():
    chance, offered = random.Random(18), 0
    for number in range(300):
        offer, other = Offer("t", "id", "a", f"secret {number}"), Offer("t", "id", "a", "another")
        command = "".join(chance.choices("ab 語😀\n\u202e\u200b\r", k=chance.choice([5, 60, 250, 900, 5000]))) + "END"
        approval = {"id": "id", "tool": "execute", "arguments": {"command": command}, "question": False}
        told = {"agent": "a", "title": "語" * 500, "thread_id": "t", "dir": "/" * 500}
        message = notify_text.of_event(told | {"approval": approval | {"preview": "", "reason": "r" * 500}}, offer)
        assert ("Approve" in message.buttons) == ("END" in message.body)
        assert len(message.body.encode()) < 3000 and message.body.replace("\n", "").isprintable()
        for label, text in message.buttons.items():
            assert answer_in(text, offer).approved == (label == "Approve") and not answer_in(text, other)
        offered += "Approve" in message.buttons
    assert 50 < offered < 250


def test_a_guessable_topic_in_the_file_is_not_used_and_the_rules_stay(world):
    world.write_config(notifyUrls=[f"ntfy://host/{TOPIC}"], permissions={"deny": ["execute"]})
    ConfigFile(world.home).current()
    world.write_config(notifyUrls=["ntfy://host/alerts"], permissions={"deny": ["execute"]})
    settings = Settings(config=(file := ConfigFile(world.home)).current())
    assert (settings.notify_url, settings.deny) == ([], ["execute"]) and "could be guessed" in file.warning


async def test_a_drop_shows_on_the_phone_in_the_status_and_in_the_inbox(rig, world, phone, monkeypatch):
    monkeypatch.setattr(notify_queue, "MAX_TRIES", 1)
    dead = f"ntfy://127.0.0.1:{free_port()}/{TOPIC}"

    async def turn(*urls):
        world.write_config(notifyUrls=urls)
        await rig.turn("go")
        await asyncio.to_thread(eventually, lambda: not stored(rig.dir, notifications.waiting))
        await rig.agent.release()

    def cards():
        return [item for item in world.client.get("/internal/inbox")["items"] if item["kind"] == "agent"]

    await turn(dead)
    await turn(dead)
    warning = f"2 notifications could not be sent to {notify_urls.name_of(dead)}"
    assert warning in world.dw("--status").stdout and warning in world.cli("agents").stdout
    assert TOPIC.encode() not in (rig.dir.path / "undelivered.json").read_bytes()
    await turn(phone.url)
    await turn(phone.url)
    first, second = (message["message"] for message in phone.titled("rig has finished"))
    assert f"could not be sent: 2 to {notify_urls.name_of(dead)}" in first and "could not" not in second
    assert warning not in world.dw("--status").stdout
    world.client.ensure_daemon()
    [card] = cards()
    assert warning in card["reason"]
    world.client.post("/internal/inbox/dismiss", {"agent": "rig", "key": card["key"], "until": card["time"]})
    assert not cards()
