"""A store that cannot be written holds up its turns, and a bug fails one. The daemon and other agents go on."""

import resource
import sqlite3
import threading
from contextlib import closing

import pytest

from deep_worker.errors import DeepWorkerError
from tests.fakes.model_server import Say
from tests.world import eventually

# The real daemon with shorter waits, and with a bug in each commit of a kind that the workspace's `bug` file names.
DAEMON = """
import pathlib
from deep_worker.daemon.__main__ import main
from deep_worker.engine import runner, store_wait
from deep_worker.store import log, schema

schema.BUSY_SECONDS, runner._STORE_RETRY_SECONDS = 0.2, 0.05
store_wait.SHORTEST_WAIT = store_wait.LONGEST_WAIT = 0.05
appending, bug = log.appending, pathlib.Path("bug").absolute()

def faulty(row, entries):
    if row.title == "mine" and bug.exists() and bug.read_text() in [entry.kind for entry in entries]:
        raise KeyError("planted")
    return appending(row, entries)

log.appending = faulty
main()
"""


needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")


class Scene:
    """Agent `a` meets the faults on its main thread, and `b` stands by."""

    def __init__(self, world):
        self.world = world
        self.daemon = world.patched_daemon("-c", DAEMON)
        eventually(world.client.running)
        world.dw("a", "-sp")
        world.dw("b")

    def send(self, agent, text):
        return self.world.client.post(f"/v1/agents/{agent}/messages", {"text": text, "thread_id": "main"})["thread_id"]

    def held_turn(self, **reply):
        """A turn whose reply arrives when the returned function is called."""
        model, hold = self.world.model, threading.Event()
        before = len(model.requests)
        model.queue(Say(hold=hold, **reply))
        self.thread = self.send("a", "mine")
        eventually(lambda: len(model.requests) > before)
        return hold.set

    def limit_file_size(self, size):
        resource.prlimit(self.daemon.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def failure(self):
        return self.world.until_status(self.thread, "failed")

    def trouble(self):
        return eventually(lambda: (now := self.world.thread(self.thread))["code"] == "parked" and now["reason"])

    def works(self, agent):
        self.world.model.queue(answer := f"Answer {len(self.world.model.requests)}.")
        thread = self.send(agent, "And now?")
        eventually(lambda: (now := self.world.thread(thread))["status"] == "completed" and now["text"] == answer)
        assert self.daemon.poll() is None

    def integrity(self):
        with closing(sqlite3.connect(self.world.home.agent("a").database)) as db:
            return db.execute("PRAGMA integrity_check").fetchone()[0]


@needs_prlimit
def test_a_reply_too_large_for_the_disk_is_kept_until_there_is_room(world):
    scene = Scene(world)
    release = scene.held_turn(text="x" * 1_500_000, chunk=100_000)
    scene.limit_file_size(1_000_000)
    release()
    assert "Check that the disk has room" in scene.trouble()
    scene.works("b")
    scene.limit_file_size(resource.RLIM_INFINITY)
    assert len(world.until_status(scene.thread, "completed")["text"]) == 1_500_000
    assert scene.integrity() == "ok"


@needs_prlimit
def test_nothing_runs_or_is_acknowledged_while_the_disk_is_full(world):
    scene = Scene(world)
    release = scene.held_turn(calls=[("execute", {"command": "touch ran"})])
    scene.limit_file_size(0)
    release()
    assert "Check that the disk has room" in scene.trouble()
    with pytest.raises(DeepWorkerError, match="disk has room"):
        scene.send("a", "never acknowledged")
    assert not (world.workspace / "ran").exists()
    scene.limit_file_size(resource.RLIM_INFINITY)
    world.until_status(scene.thread, "completed")
    assert (world.workspace / "ran").exists() and scene.integrity() == "ok"
    assert "never acknowledged" not in str(world.history(scene.thread))


def test_a_locked_database_loses_no_result_and_repeats_no_command(world):
    scene = Scene(world)
    # The lock falls between a command's effect and its result.
    command = "echo once >> ran; until [ -e go ]; do sleep 0.02; done"
    scene.held_turn(calls=[("execute", {"command": command})])()
    eventually((world.workspace / "ran").exists)
    with closing(sqlite3.connect(world.home.agent("a").database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        (world.workspace / "go").touch()
        assert "locked. Close the other program" in scene.trouble()
        scene.works("b")
    world.until_status(scene.thread, "completed")
    assert "unknown" not in world.model.requests[-1].last_text
    assert (world.workspace / "ran").read_text() == "once\n"


@pytest.mark.parametrize("kind", ["reply", "turn_end"])
def test_a_bug_in_a_commit_fails_only_its_turn(world, kind):
    scene = Scene(world)
    release = scene.held_turn(text="Fine.")
    (world.workspace / "bug").write_text(kind)
    release()
    failed = scene.failure()
    assert failed["code"] == "bug" and "KeyError: 'planted'" in failed["reason"]
    scene.works("b")
    (world.workspace / "bug").unlink()
    scene.works("a")
    assert scene.integrity() == "ok"
