"""A workspace and the real recorder, with the test playing both the agent and the user."""

import os
import sqlite3
import stat
import subprocess
import zlib
from contextlib import closing, contextmanager
from itertools import count

from deep_worker.config.paths import AgentDir
from deep_worker.snapshots import patch, undo
from deep_worker.snapshots.recorder import Recorder
from deep_worker.snapshots.windows import Window

GIT_ENV = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}


def git(folder, *arguments, input=b""):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(argv, cwd=folder, env=GIT_ENV, input=input, check=True, stdout=subprocess.PIPE).stdout


def make_repository(folder):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "-c", "maintenance.auto=false", "commit", "-q", "--allow-empty", "-m", "Start")


def rows(store, query):
    with closing(sqlite3.connect(store / "changes.db")) as db:
        return db.execute(query).fetchall()


def contents(store):
    """Return all that a `snapshots/` folder has saved without encryption."""
    packed = git(store, "--git-dir=.", "cat-file", "--batch-all-objects", "--batch")
    return packed + b"".join(zlib.decompress(row) for (row,) in rows(store, "SELECT deflated FROM blobs"))


def tree(folder, skip=(".git",), times=False):
    """Map each path to its mode and its bytes, or a link's target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (os.path.join(parent, name) for name in folders + files if name not in skip):
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode):
                with open(path, "rb") as file:
                    data = file.read()
            else:
                data = os.readlink(path) if stat.S_ISLNK(info.st_mode) else None
            found[os.path.relpath(path, folder)] = (info.st_mode, data, *[info.st_mtime_ns] * times)
    return found


class Desk:
    def __init__(self, folder, root=None, agent="a"):
        self.root, self.home = root or folder / "work", folder / "home"
        self.root.mkdir(exist_ok=True)
        self.agent, self._state = AgentDir(folder / "state" / agent), os.fsencode(folder / "state")
        self.recorder, self.steps, self._keys = Recorder(self.agent, self._state), 0, count()

    def restart(self):
        self.recorder.close()
        self.recorder = Recorder(self.agent, self._state)

    def write(self, name, data):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())

    def read(self, name):
        return (self.root / name).read_text()

    def open(self, thread="t", file=None, words=None):
        self.steps += 1
        paths = file and dict.fromkeys([os.fsencode(self.root / file)])
        window = Window(
            f"{thread}/{self.steps}", thread, self.steps, os.fsencode(self.root), {"HOME": str(self.home)}, paths
        )
        window.words = words
        self.warning = self.recorder.open(window)
        return window.tag

    @contextmanager
    def step(self, thread="t", file=None):
        """What the block does is the agent's: as a command, or as a file tool if `file` is given."""
        tag = self.open(thread, file)
        yield
        self.recorder.finish(tag)

    def run(self, command, thread="t"):
        with self.step(thread):
            subprocess.run(command, shell=True, cwd=self.root, env=GIT_ENV, check=True)

    def undo(self, to=0, thread="t", **how):
        return undo.undo(self.recorder, undo.Request(thread, str(next(self._keys)), **how), to, [0])

    def redo(self, thread="t", **how):
        return undo.redo(self.recorder, undo.Request(thread, str(next(self._keys)), **how))

    def net(self, thread="t"):
        store = self.recorder.store
        return patch.net_changes(store.objects, [row.change for row in store.changes(thread)])

    def changed(self, thread="t"):
        return {os.path.relpath(os.fsdecode(change.path), self.root): change.status for change in self.net(thread)}

    def patch(self, thread="t"):
        return patch.patch(self.recorder.store.objects, os.fsencode(self.root), self.net(thread))
