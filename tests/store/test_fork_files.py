"""A fork gets a copy of its source's spill folder, in which a sandboxed command may have left anything."""

import os
from contextlib import closing

from deep_worker.config.paths import Home
from deep_worker.log.entries import Input, TurnEnd
from deep_worker.store.fork import fork
from deep_worker.store.schema import open_for_writing
from tests.store.logs import store_thread


def test_links_are_copied_as_links_and_pipes_are_left_out(tmp_path):
    agent = Home(tmp_path / "state").agent("a", memory_only=True)
    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "key").write_text("secret")
    (temp := agent.spill("t") / "tmp").mkdir(parents=True)
    (temp / "run").write_text("kept")
    (temp / "run").chmod(0o700)
    os.utime(temp / "run", (1000, 1000))
    os.mkfifo(temp / "pipe")
    links = {"file": str(hidden / "key"), "folder": str(hidden), "dangling": "gone", "circle": "."}
    for name, target in links.items():
        (temp / name).symlink_to(target)

    with closing(open_for_writing(agent)) as db:
        store_thread(db, "t", [Input("i", "go"), TurnEnd("completed")])
        copy = agent.spill(fork(db, agent, "t", None).id) / "tmp"
    assert {path.name: os.readlink(path) for path in copy.iterdir() if path.name != "run"} == links
    assert (copy / "run").read_text() == "kept" and os.access(copy / "run", os.X_OK)
    assert (copy / "run").stat().st_mtime == 1000
