"""The moments and systems that a test through the daemon cannot reach."""

import errno
import fcntl
import os
import random
import re

import pytest

from deep_worker.config import paths
from deep_worker.log.entries import Reply, Result
from deep_worker.log.known_files import KnownFiles
from deep_worker.store import schema
from deep_worker.tools.base import ToolError
from deep_worker.tools.files import store
from deep_worker.tools.files.write import EDIT_FILE
from tests.tools.files.test_users_files import pdf

EDIT = {"file_path": "a", "old_string": "one", "new_string": "1"}


async def test_a_change_between_the_approval_and_the_write_is_kept(bench):
    path = bench.put("a", "one")
    bench.context.approved = (await EDIT_FILE.preview(EDIT_FILE.parse(EDIT), bench.context)).basis
    path.write_text("one more")
    with pytest.raises(ToolError, match="after the user approved"):
        await bench.run("edit_file", **EDIT)
    assert path.read_text() == "one more"


async def test_a_change_during_the_sync_is_kept(bench, monkeypatch):
    path = bench.put("a", "one")
    monkeypatch.setattr(store, "sync_file", lambda descriptor: path.write_text("mine"))
    with pytest.raises(ToolError, match="changed just now"):
        await bench.run("edit_file", **EDIT)
    assert (path.read_text(), os.listdir(bench.root)) == ("mine", ["a"])


async def test_a_miss_quotes_nothing_before_an_approval(bench):
    bench.put("a", "o n e = hunter2")
    with pytest.raises(ToolError, match="not in the file") as error:
        await EDIT_FILE.preview(EDIT_FILE.parse(EDIT), bench.context)
    assert "hunter2" not in str(error.value)


async def test_an_edit_splits_no_character_of_shift_jis(bench):
    bench.put("a", "表".encode("shift_jis"))
    bench.context.known_files = KnownFiles()
    with pytest.raises(ToolError, match="not UTF-8"):
        await bench.run("edit_file", file_path="a", old_string="\\", new_string="/")


async def test_a_write_is_allowed_just_when_every_line_was_shown(bench):
    rng = random.Random(3)
    for _ in range(15):
        bench.put("a", "".join(f"{n}\n" for n in range(8)))
        known = bench.context.known_files = KnownFiles()
        unseen = set(range(8))
        while unseen:
            with pytest.raises(ToolError, match="Nothing was written"):
                await bench.run("write_file", file_path="a", content="x")
            output = await bench.run("read_file", file_path="a", offset=rng.randint(0, 8), limit=rng.randint(1, 4))
            unseen -= set(map(int, re.findall(r"\t(\d)", output.text)))
            known.add(Result(0, "read_file", "ok", "", effects=output.effects))
            known.add(Reply(1, []))
        await bench.run("write_file", file_path="a", content="x")


async def test_following_the_notes_reads_a_whole_pdf(bench):
    bench.put("a", pdf(*(f"<{n}>" for n in range(20))))
    bench.set(max_result=200)
    text, offset = "", ["1"]
    while offset:
        text += (part := await bench.text("read_file", file_path="a", offset=int(offset[0])))
        offset = re.findall(r"offset=(\d+)", part)
    assert re.findall(r"<(\d+)>", text) == list(map(str, range(20)))


@pytest.mark.parametrize(("fault", "plain_syncs"), [(None, 0), (errno.ENOTSUP, 2)])
def test_a_stand_in_for_macos_gets_full_syncs(tmp_path, monkeypatch, fault, plain_syncs):
    full, plain = [], []

    def control(descriptor, command):
        full.append(command)
        if fault:
            raise OSError(fault, "")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plain.append)
    paths.write_private(tmp_path / "a", "x")
    assert (full, len(plain)) == ([51, 51], plain_syncs)


def test_the_database_asks_for_full_syncs(tmp_path):
    db = schema.open_for_writing(paths.AgentDir(tmp_path))
    settings = [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("fullfsync", "checkpoint_fullfsync")]
    db.close()
    assert settings == [1, 1]


async def test_a_file_whose_owner_a_container_cannot_name_is_still_edited(bench, monkeypatch):
    def chown(*arguments):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("os.chown", chown)
    file = bench.put("a", "old")
    await bench.run("edit_file", file_path="a", old_string="old", new_string="new")
    assert file.read_text() == "new"
