"""`--host` against the real sshd. The world is the server, and the laptop has a home folder of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import termios
import threading
import urllib.request
from contextlib import suppress

import pytest

from deep_worker.cli.remote import client
from deep_worker.cli.remote.link import Kind, frame
from deep_worker.client.transport import at_socket
from dwcli.subcommands import COMMANDS, here_or_there
from tests import sshd
from tests.fakes.model_server import Say
from tests.terminal import CTRL_C, CTRL_D, Terminal
from tests.world import BIN, eventually

pytestmark = pytest.mark.skipif(not sshd.INSTALLED, reason="OpenSSH's sshd is not installed")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
ADDED_HINT = re.compile(r"(To run a command named above|The backup is on server).*\n")
CHANGING = re.compile(r"\b[0-9a-f]{12,}\b|\d+(\.\d+)?")  # ids, times and sizes


class Laptop(sshd.Sshd):
    def __init__(self, world):
        super().__init__(world)
        self.world, self.host, self._started = world, f"server:{world.workspace}", []

    def run(self, *args, program="dwcli", host=None, code=0, **options):
        """Run on the laptop. `host` is "" for no --host."""
        host = self.host if host is None else host
        env = dict.fromkeys(self.world.env) | self.env | options.pop("env", {})
        flags = ["--host", host] * bool(host)
        return self.world.run(program, *flags, *args, env=env, cwd=self.laptop, code=code, **options)

    def spawn(self, *args, stdin=subprocess.DEVNULL):
        argv = [BIN / "dwcli", "--host", self.host, *args]
        reset = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        child = subprocess.Popen(argv, env=self.env, cwd=self.laptop, stdin=stdin, preexec_fn=reset, **PIPES)
        self._started.append(child.kill)
        return child

    def terminal(self, *args, host=None):
        argv = [BIN / "dwcli", "--host", host or self.host, *args]
        terminal = Terminal(argv, self.env, self.laptop, forks=self.world.forks)
        self._started.append(terminal.close)
        return terminal

    def close(self):
        for end in self._started:
            end()
        super().close()
        for path in self.world.home.run.glob("link-*"):  # a failed test may leave a holder
            with suppress(OSError), socket.socket(socket.AF_UNIX) as holder:
                at_socket(path, holder.connect)
                holder.sendall(frame(Kind.REFUSED))


@pytest.fixture
def laptop(world):
    laptop = Laptop(world)
    yield laptop
    laptop.close()


@pytest.mark.parametrize("name", sorted({*COMMANDS} - {"web"}))
def test_every_command_is_sent_as_it_was_typed(name, monkeypatch):
    """The far end runs whatever it is sent, so the next test needs only one command of each kind."""
    sent = []
    monkeypatch.setattr(client, "run", lambda choice, module, argv, *_: sent.append((choice.host, module, argv)) or 7)
    assert here_or_there(["--host", "server", name, "two words"]) == 7
    assert sent == [("server", "dwcli", [name, "two words"])]


def test_each_kind_of_command_gives_the_same_result_as_on_the_server(world, model, laptop):
    def thread(tool, status, **arguments):
        model.queue(Say(calls=[(tool, arguments)]))
        world.until_status(id := world.detach("go"), status)
        return id

    def same(*args, code=0, exact=True):
        """A function among the arguments is called anew for each side."""
        results = []
        for run in (world.cli, laptop.run):
            done = run(*(arg() if callable(arg) else arg for arg in args), code=code)
            text = f"{done.stdout}\0{ADDED_HINT.sub('', done.stderr)}"
            results.append(text if exact else CHANGING.sub("N", text))
        assert results[1] == results[0] != "\0"

    model.respond = "Done."
    id = thread("write_file", "completed", file_path="note.txt", content="text\n")
    same("diff", id)
    same("list")
    same("completion", "bash")
    same("config", "set", "spillLimit", "2GB")
    same("backup", lambda: world.root / os.urandom(6).hex(), exact=False)
    same("attach", code=2)  # with no terminal; a later test gives it one
    same("run", "Say; $(touch x) `id` 'it' \"all\"\n* é", exact=False)
    assert model.requests[-1].last_text.endswith("Say; $(touch x) `id` 'it' \"all\"\n* é")
    laptop.run("answer", asking := thread("ask_user", "waiting", question="Which?"), "green")
    world.until_status(asking, "completed")
    assert "green" in model.requests[-1].last_text

    pdf, _ = laptop.spawn("export", id, "--as", "pdf").communicate()
    assert pdf.startswith(b"%PDF") and int(pdf.split()[-2]) == pdf.rindex(b"\nxref") + 1  # not one byte has moved

    editor = laptop.spawn("acp", stdin=subprocess.PIPE)
    editor.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}\n')
    editor.stdin.flush()
    assert json.loads(editor.stdout.readline())["result"]["protocolVersion"] == 1
    editor.communicate()
    assert editor.returncode == 0

    web = laptop.spawn("web", "--no-open")
    address, code = web.stdout.readline().decode().strip().split("/#code=")
    assert address != world.cli("web").stdout.partition("/#")[0]  # on one machine, the server's port is taken
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    headers = {"content-type": "application/json", "origin": address}
    sign_in = urllib.request.Request(f"{address}/web/sign-in", json.dumps({"code": code}).encode(), headers)
    assert json.load(browser.open(sign_in))["session"]
    assert laptop.logins == 1  # one connection has served all so far
    laptop.relay.cut()
    assert b"<html" in browser.open(address).read()
    web.send_signal(signal.SIGINT)
    assert web.wait() == 130

    assert laptop.run("--list", program="deep-worker").stdout == world.dw("--list").stdout
    assert not list(laptop.laptop.iterdir())
    eventually(lambda: not list(world.home.run.glob("link-*")))


def test_a_stream_is_whole_after_three_cuts(world, model, laptop):
    holds = [threading.Event() for _ in range(3)]
    texts = [" ".join(f"{step}.{word}" for word in range(200)) for step in range(3)]
    for step, (text, hold) in enumerate(zip(texts, holds, strict=True)):
        model.queue(Say(text, calls=[("execute", {"command": f"echo {step} >> ran"})], hold=hold))
    model.queue("Done.")
    run = laptop.spawn("run", "--allow", "execute", "--format", "jsonl", "go")
    events = []
    for step, hold in enumerate(holds):
        while f"{step}.50" not in "".join(event["text"] for event in events if event["type"] == "text"):
            events.append(json.loads(run.stdout.readline()))
        laptop.relay.cut()
        hold.set()  # the turn goes on while the link is down
    events += map(json.loads, run.stdout)
    assert run.wait() == 0 and run.stderr.read().count(b"is down") == 3
    assert "".join(event["text"] for event in events if event["type"] == "text") == "".join(texts) + "Done."
    assert (world.workspace / "ran").read_text().split() == list("012")
    assert len(world.cli_json("list")) == 1 and not list(laptop.laptop.iterdir())


def test_terminals_prompts_and_ctrl_c(world, model, laptop):
    world.client.ensure_daemon()
    model.queue(Say(calls=[("execute", {"command": "env > seen"})]), "First done.")
    screen = laptop.terminal("run", "go", host=laptop.host.replace("server", "stranger", 1))
    screen.see("continue connecting")
    screen.enter("yes")
    screen.see("Approve?")
    screen.enter("y")
    assert screen.exit_code() == 0 and "First done." in screen.text
    seen = (world.workspace / "seen").read_text()
    assert "SSH_CONNECTION" in seen and "LAPTOP_ONLY" not in seen

    model.queue(Say("Half way there and more", hold=threading.Event()))
    screen = laptop.terminal("run", "go")
    screen.see("Half")
    screen.press(CTRL_C)
    assert screen.exit_code() == 130 and "is down" not in screen.text
    assert world.cli_json("list")[0]["status"] == "interrupted"

    model.queue(Say(calls=[("execute", {"command": "touch made"})]), "Second done.")
    screen = laptop.terminal("--new")
    screen.see("ready ·")
    laptop.relay.cut()
    screen.see("is down")
    screen.resize(30, 90)
    eventually(lambda: not termios.tcgetattr(screen._child.child_fd)[3] & termios.ICANON)  # connected again
    screen.enter("hello")
    screen.see("Approve?")
    screen.enter("y")
    screen.see("Second done.")
    screen.press(CTRL_D)
    assert screen.exit_code() == 0 and (world.workspace / "made").exists()

    screen = laptop.terminal("setup")
    screen.see("Where does your model run?")
    screen.press(CTRL_C)
    assert screen.exit_code() == 130


def test_stdin_folders_hints_and_all_hosts(world, model, laptop):
    world.client.ensure_daemon()
    model.respond = "Done."
    slow = subprocess.Popen(["sh", "-c", "echo early; sleep 3; echo late"], stdout=subprocess.PIPE)
    piped, left_open = laptop.spawn("run", "piped", stdin=slow.stdout), laptop.spawn("run", "x", stdin=subprocess.PIPE)
    assert left_open.wait() == 0 and b"open but silent" in left_open.stderr.read()
    assert piped.wait() == slow.wait() == 0
    assert any("<stdin>\nearly\nlate\n</stdin>" in request.last_text for request in model.requests)

    for program, *args in (("dwcli", "run", "go"), ("deep-worker", "a"), ("dwcli", "mcp", "add", "x", "--", "x")):
        assert "HOST:DIR" in laptop.run(*args, program=program, host="server", code=2).stderr
    assert "Cannot work in absent" in laptop.run("list", host="server:absent", code=1).stderr
    (laptop.laptop / "mine").touch()
    assert "reads mine on server" in laptop.run("run", "--attach", "mine", "go", code=2).stderr
    laptop.run("a", "--dir", world.workspace, program="deep-worker", host="", env={"DEEP_WORKER_HOST": "server"})
    said = laptop.run("run", "--agent", "a", "--detach", "go", host="server").stderr
    assert "dwcli wait" in said and said.endswith("add --host server, or set DEEP_WORKER_HOST.\n")

    hosts = {"dead": json.dumps({"via": "false"}), "bare": json.dumps({"ssh": "server", "command": "/absent/dwcli"})}
    for name, host in (hosts | {"live": "server"}).items():
        laptop.run("config", "set", f"hosts.{name}", host, host="")
    here, dead, bare, live = json.loads(laptop.run("agents", "--all-hosts", "--format", "json", host="", code=1).stdout)
    assert here == {"host": None, "agents": [], "problems": []}
    assert "Cannot reach dead" in dead["problems"][0] and "not found on bare" in bare["problems"][0]
    assert [agent["name"] for agent in live["agents"]] == ["a", "default"]
