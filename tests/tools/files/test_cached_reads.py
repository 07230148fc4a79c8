"""A small file in the kernel's cache is read without a thread, and with the same result."""

import pytest

from deep_worker.safety.cached import cached_start
from deep_worker.tools.files import read
from tests.fakes.model_server import Say

SMALL = {"plain": b"a\nb\n", "windows": b"\xef\xbb\xbfa\r\nb", "latin": b"caf\xe9", "empty": b"", "binary": b"a\0b"}


async def test_both_ways_of_reading_agree(rig, world, model, monkeypatch):
    for name, data in {**SMALL, "large": b"line\n" * 4000}.items():
        (world.workspace / name).write_bytes(data)
    try:
        cached_start(world.workspace / "plain", 10, world.workspace)
    except BlockingIOError:
        pytest.skip("this file system cannot say what is in the cache")
    threaded, in_thread = [], read._read
    monkeypatch.setattr(read, "_read", lambda given, *rest: threaded.append(given.file_path) or in_thread(given, *rest))
    await rig.start()

    async def results():
        model.queue(Say(calls=[("read_file", {"file_path": name}) for name in (*SMALL, "large", "missing")]), "Read.")
        await rig.turn("go")
        return [each["content"] for each in model.requests[-1].body["messages"] if each["role"] == "tool"][-7:]

    quick = await results()
    assert sorted(threaded) == ["large", "missing"] and quick[0] == "1\ta\n2\tb"
    monkeypatch.setattr(read, "_SMALL_BYTES", -1)
    assert await results() == quick and set(SMALL) <= set(threaded)
