"""A user's machine in a temporary folder: its own HOME, workspace, daemon and fake model."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

from deep_worker.client import keeper, presence
from deep_worker.client.transport import Client, at_socket
from deep_worker.config.paths import Home
from deep_worker.config.services import SERVICES
from tests import forking

BIN = Path(sys.executable).parent


def eventually(condition, seconds=30):
    """Poll until the condition is truthy, and return it."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "the condition never held"
        time.sleep(min(0.01 + waited / 4, 0.1))  # each look takes time from the work that is awaited
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class _Client(Client):
    def __init__(self, world):
        super().__init__(world.home)
        self._world = world

    def start_daemon(self, *flags):
        """Start the daemon with the world's environment, never with that of whoever runs the tests."""
        forks = self._world.forks
        run = partial(forking.run_forking_daemons, forks.address) if forks else subprocess.run
        with mock.patch.dict(os.environ, self._world.env, clear=True), mock.patch("subprocess.run", run):
            super().start_daemon(*flags)


class World:
    """Agents speak chat completions to `model` unless told `--provider anthropic`.

    Given `Forks`, `run` forks the two commands and the daemons that they start. `spawn` never forks.
    """

    def __init__(self, root, model, forks=None):
        self.root, self.model, self.forks = root, model, forks
        self.user_home, self.workspace = root / "home", root / "work"
        self.user_home.mkdir()
        self.workspace.mkdir()
        self.use_state(self.user_home / ".deep_worker")
        self.env = {
            "HOME": str(self.user_home),
            "PATH": f"{BIN}:/usr/bin:/bin",
            "LANG": forking.LANG,
            "TMPDIR": str(root),
            "DEEP_WORKER_PROVIDER": "openai-compatible",
            "DEEP_WORKER_MODEL": "fake-model",
            "DEEP_WORKER_SEMANTIC_MODEL": "off",
            "DEEP_WORKER_LOCAL_SERVERS": "none",
            "DEEP_WORKER_AUTO_RESTART": "off",  # a daemon that a test kills stays down
            "OPENAI_COMPATIBLE_BASE_URL": f"{model.url}/v1",
            "ANTHROPIC_BASE_URL": model.url,
            "OPENROUTER_BASE_URL": f"{model.url}/v1",
            "DEEPSEEK_BASE_URL": f"{model.url}/v1",
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OLLAMA_BASE_URL": f"{model.url}/v1",
            # No test may reach a real service, even by a slip.
            **{f"{service.upper()}_BASE_URL": f"{model.url}/absent" for service in SERVICES if service != "openrouter"},
            "ANTHROPIC_API_KEY": "sk-ant-made-up-key",
        }
        self._children, self._daemons = [], []

    def use_state(self, path):
        self.state = path
        self.home = Home(path)
        self.client = _Client(self)

    def environment(self, changes=None):
        """`env` with changes; None removes a variable."""
        return {name: value for name, value in (self.env | (changes or {})).items() if value is not None}

    def run(self, command, *args, code=0, env=None, cwd=None, input=""):
        """Run an installed command to its end. `code=None` accepts any exit code."""
        argv = [BIN / command, *map(str, args)]
        options = {"env": self.environment(env), "cwd": cwd or self.workspace, "input": input, "timeout": 120}
        if self.forks and command in ("deep-worker", "dwcli") and forking.can_fork(options["env"]):
            done = self.forks.run(argv, **options)
        else:
            done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def dw(self, *args, **options):
        return self.run("deep-worker", *args, **options)

    def cli(self, *args, **options):
        return self.run("dwcli", *args, **options)

    def dw_json(self, *args, **options):
        return json.loads(self.dw(*args, "--format", "json", **options).stdout)

    def cli_json(self, *args, **options):
        return json.loads(self.cli(*args, "--format", "json", **options).stdout)

    def spawn(self, command, *args, env=None):
        """Start a command and leave it running."""
        child = subprocess.Popen(
            [BIN / command, *map(str, args)],
            env=self.environment(env),
            cwd=self.workspace,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._children.append(child)
        return child

    def patched_daemon(self, *argv):
        """Start `python ARGV`, a program that changes the daemon and then runs it. Its output is dropped."""
        if not self.forks:
            return self.spawn("python", "-P", *argv)
        with open(os.devnull, "r+") as nothing:
            daemon = forking.Forked(self.forks.address, argv, self.env, self.workspace, [nothing.fileno()] * 3)
        self._daemons.append(daemon)
        return daemon

    def doomed_daemon(self, when, pattern, nth=1):
        """Start a daemon that dies before or after a commit; see crashing.py."""
        return self.patched_daemon(Path(__file__).with_name("crashing.py"), when, pattern, nth)

    def detach(self, task, *args, **options):
        """Start a turn without waiting, and return its thread's id."""
        return self.cli_json("run", "--detach", *args, task, **options)["thread_id"]

    def history(self, thread_id):
        return self.dw_json("--history", thread_id)["messages"]

    def thread(self, thread_id):
        return self.client.get(f"/v1/threads/{thread_id}")

    def until_status(self, thread_id, *statuses):
        return eventually(lambda: (thread := self.thread(thread_id))["status"] in statuses and thread)

    def http(self, method, path, body=None, headers=None):
        """A request as another program would make it: (status, parsed body)."""
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        at_socket(self.home.socket, connection.sock.connect)
        raw = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, raw, {"content-type": "application/json"} | (headers or {}))
        response = connection.getresponse()
        try:
            return response.status, json.loads(response.read())
        finally:
            connection.close()

    def write_config(self, **values):
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.home.config.write_text(json.dumps(values))

    def daemon_pid(self):
        return self.client.get("/v1/health")["pid"]

    def kill_daemon(self, number=signal.SIGKILL):
        pid = self.daemon_pid()
        os.kill(pid, number)
        eventually(lambda: not alive(pid) and not self.client.running())

    def reboot(self):
        """End the daemon and every process that holds its memory."""
        self.kill_daemon()
        keeper.dismiss(self.home)

    def close(self):
        for child in self._children:
            child.kill()
            child.communicate()
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        presence.dismiss(self.home)
        if self.client.running():
            self.client.shutdown()
        keeper.dismiss(self.home)
