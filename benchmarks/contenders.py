"""Who is measured. Each has a new HOME, an environment built from scratch and made-up keys."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.processes import Attached, require, wait_for
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home

HERE = Path(__file__).parent
PEERS_ENV = HERE.parent / ".venv-peers"
OURS, FLOOR, PEERS = "deep-worker", "floor", ("deepagents", "pydantic-ai")
TASK = "Read the files."
NO_SUMMARIES = 100_000_000  # a context limit, in tokens
_LOOPS = {FLOOR: "floor.py", "deepagents": "with_deepagents.py", "pydantic-ai": "with_pydantic_ai.py"}
_CONFIG = {
    "apiKeys": {"anthropic": "sk-ant-made-up-key-0123456789", "openrouter": "sk-or-made-up-key-0123456789"},
    "permissions": {"deny": ["read_file(.env)", "*_file(secrets/)", "execute(git push)"]},
}


def install_peers():
    """Install the pinned peers unless they are there, and return their versions."""
    lock, installed = HERE / "peers.lock", PEERS_ENV / "peers.lock"
    if not installed.exists() or installed.read_bytes() != lock.read_bytes():
        print(f"Installing the peers into {PEERS_ENV}", file=sys.stderr)
        pip = [PEERS_ENV / "bin/python", "-Im", "pip", "install", "-q", "--no-deps", "--disable-pip-version-check"]
        for command in ([sys.executable, "-Im", "venv", "--clear", PEERS_ENV], [*pip, "-r", lock]):
            if subprocess.run(command, stdout=sys.stderr).returncode:
                sys.exit("The peers could not be installed; the reason is above. --no-peers runs without them.")
        shutil.copy(lock, installed)
    pins = dict(line.split("==") for line in lock.read_text().splitlines() if "==" in line)
    named = ("deepagents", "langchain-anthropic", "langgraph", "langgraph-checkpoint-sqlite", "pydantic-ai-slim")
    return {name: pins[name] for name in named}


class Contender:
    def __init__(self, bench):
        self.bench = bench
        self.folder = Path(tempfile.mkdtemp(dir=bench.root))
        self.env = {
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "ANTHROPIC_API_KEY": _CONFIG["apiKeys"]["anthropic"],
            "ANTHROPIC_BASE_URL": bench.nowhere,
            "OPENROUTER_BASE_URL": bench.nowhere,
            "LANGSMITH_TRACING": "false",
            "OTEL_SDK_DISABLED": "true",
            "DO_NOT_TRACK": "1",
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        shutil.rmtree(self.folder)


class Loop(Contender):
    """A peer or the floor: one process for each run."""

    def __init__(self, bench, name):
        super().__init__(bench)
        self._command = [(bench.bin if name == FLOOR else PEERS_ENV / "bin") / "python", HERE / "loops" / _LOOPS[name]]

    def prepare(self, name, plan):
        self._url = self.bench.server.plan(name, plan)

    def run(self, name):
        database = Path(tempfile.mkdtemp(dir=self.folder)) / "log.db"
        return Attached([*self._command, self._url, database], self.env, self.bench.workspace)

    def pids(self, run):
        return [run.process.pid]

    def database_bytes(self, name):
        return sum(path.stat().st_size for path in self.folder.glob("*/log.db*"))


class DeepWorker(Contender):
    """The installed commands and their daemon. An agent has the name of its conversation on the server."""

    def __init__(self, bench):
        super().__init__(bench)
        self.home = Home(self.folder / ".deep_worker")
        self.client = Client(self.home)
        self.home.root.mkdir(mode=0o700)
        self.home.config.write_text(json.dumps(_CONFIG))
        self.home.config.chmod(0o600)

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__()

    def command(self, program, *args):
        argv = [self.bench.bin / program, *map(str, args)]
        done = subprocess.run(
            argv, env=self.env, cwd=self.bench.workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        require(done.returncode == 0, f"{program} {args[0]} failed: {done.stderr[-1500:]}")
        return done.stdout

    def prepare(self, name, plan, context_limit=NO_SUMMARIES, flags=()):
        """Plan the conversation, and start its agent unless it runs."""
        url = self.bench.server.plan(name, plan)
        usual = ["--provider", "anthropic", "--base-url", url, "--max-steps", 0, "--context-limit", context_limit]
        self.command("deep-worker", name, *usual, *flags)

    def prepare_quickly(self, name, plan):
        """The same request to a running daemon, without a process for each of many agents."""
        url = self.bench.server.plan(name, plan)
        flags = {"provider": "anthropic", "base_url": url, "max_steps": 0, "context_limit": NO_SUMMARIES}
        caller = {"cwd": str(self.bench.workspace), "env": self.env, "flags": flags}
        self.client.post(f"/internal/agents/{name}/start", caller)

    def run(self, name, *flags):
        argv = [self.bench.bin / "dwcli", "run", "--agent", name, *flags, TASK]
        return Attached(argv, self.env, self.bench.workspace)

    def send(self, name, thread_id=None):
        return self.client.post(f"/v1/agents/{name}/messages", {"text": TASK, "thread_id": thread_id})["thread_id"]

    def outcome(self, name, thread_id):
        """Wait for the turn's end, and return its status."""
        path = f"/v1/threads/{thread_id}?agent={name}"
        wait_for(lambda: self.client.get(path)["status"] != "running", 300)
        return self.client.get(path)["status"]

    def complete(self, threads):
        for name, thread_id in threads:
            require((status := self.outcome(name, thread_id)) == "completed", f"A turn of {name} is {status}.")

    def pid(self):
        return self.client.get("/v1/health")["pid"]

    def pids(self, run):
        return [self.pid(), run.process.pid]

    def shutdown(self):
        if self.client.running():
            daemon = psutil.Process(self.pid())
            self.client.shutdown()
            wait_for(lambda: _ended(daemon), 10)  # its exit must not load the next measurement

    def database_bytes(self, name):
        """With the search index complete, and the daemon stopped."""
        database = self.home.agent(name).database

        def indexed():
            with closing(sqlite3.connect(database)) as db:
                return db.execute("SELECT last_id >= (SELECT max(id) FROM entries) FROM search_progress").fetchone()[0]

        require(wait_for(indexed, 120), "The search index never caught up.")
        self.shutdown()
        return sum(path.stat().st_size for path in database.parent.glob(f"{database.name}*"))


def _ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
