"""What every contender shares, and deep-worker as one. Each has a new HOME, a bare environment and a made-up key."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.isolation import end_guests, guest_cpu_seconds, guests
from benchmarks.processes import Run, require, wait_for
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home
from deep_worker.store import packer

KEY, MODEL = "sk-ant-made-up-key-0123456789", "claude-sonnet-4-6"
TASK = "Work through the files."
NO_SUMMARIES = 10_000_000  # a context limit, in tokens
_REST_SECONDS = 2


class Contender:
    """For the race, a subclass gives `argv`, and the tool and arguments for `read`, `edit` and `shell`."""

    def __init__(self, bench):
        self.bench = bench
        self.folder = Path(tempfile.mkdtemp(dir=bench.root))
        self.log = self.folder.with_suffix(".log")
        (self.folder / "tmp").mkdir()
        self.env = {
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder / "tmp"),
            "PATH": "/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": bench.nowhere,
            "DO_NOT_TRACK": "1",
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        end_guests()
        shutil.rmtree(self.folder)

    def configure(self, url):
        """Point it at the model server."""
        self.env["ANTHROPIC_BASE_URL"] = url

    def launch(self, argv, workspace):
        return Run(argv, self.env | {"PWD": str(workspace)}, workspace, self.log)

    def settle(self):
        """Let whatever still runs finish the work that it put off until after the turn."""
        deadline = time.monotonic() + _REST_SECONDS
        while guests() and time.monotonic() < deadline:
            before = guest_cpu_seconds()
            time.sleep(0.2)
            if guest_cpu_seconds() - before < 0.015:
                return

    def shutdown(self):
        """Stop its daemon, if it has one, and leave no process."""
        wait_for(lambda: not guests(), _REST_SECONDS)
        end_guests()

    def check_changes(self, texts):
        """Raise Broken unless its own record of the last job's changes holds these texts."""

    def stored_bytes(self, *others):
        """The size of every file in its HOME, its temporary folder and the other folders. It must be shut down."""
        # SQLite reuses a write-ahead log that was left behind, so its size says little. Move it into its database.
        for log in list(self.folder.rglob("*-wal")):
            with closing(sqlite3.connect(str(log).removesuffix("-wal"))) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        walks = [entry for root in (self.folder, *others) for entry in os.walk(root)]
        return sum(Path(folder, name).lstat().st_size for folder, _, names in walks for name in names)


class DeepWorker(Contender):
    """The installed commands and their daemon. Outside the race, an agent has the name of its conversation."""

    def __init__(self, bench):
        super().__init__(bench)
        self.home = Home(self.folder / ".deep_worker")
        self.client = Client(self.home)

    def argv(self):
        flags = ["--model", MODEL, "--context-limit", NO_SUMMARIES, "--max-steps", 0, "--skip-permissions"]
        return [self.bench.bin / "dwcli", "run", *flags, TASK]

    def read(self, path):
        return "read_file", {"file_path": path}

    def edit(self, path, old, new):
        return "edit_file", {"file_path": path, "old_string": old, "new_string": new}

    def shell(self, command):
        return "execute", {"command": command}

    def check_changes(self, texts):
        threads = json.loads(self.command("deep-worker", "--list", "--format", "json"))
        shown = "".join(self.command("dwcli", "diff", thread["thread_id"]) for thread in threads)
        require(all(text in shown for text in texts), "The snapshots lack a change.")

    def settle(self):
        """The log is indexed and packed after the turn. The time, memory and bytes of both must count."""
        for database in self.home.root.rglob(self.home.agent("default").database.name):
            require(wait_for(partial(_caught_up, database), 120), "Indexing or packing never caught up.")
        super().settle()

    def shutdown(self):
        if self.client.running():
            self.client.shutdown()
        super().shutdown()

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
        return self.launch(argv, self.bench.workspace)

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


def _caught_up(database):
    with closing(sqlite3.connect(database)) as db:
        unindexed = db.execute("SELECT 1 FROM entries WHERE id > (SELECT last_id FROM search_progress)").fetchone()
        return not unindexed and not packer.is_behind(db)
