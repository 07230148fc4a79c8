"""The writing connection: one thread, whole transactions, and the agent's lock."""

import asyncio
import threading

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.errors import Conflict
from deep_worker.store import log, writer
from deep_worker.store.writer import Store


@pytest.fixture
async def store(tmp_path):
    store = Store(AgentDir(tmp_path / "ada"))
    yield store
    await store.close()


async def test_work_runs_on_a_thread_that_cannot_keep_a_program_from_exiting(store):
    thread = await store.run(lambda db: threading.current_thread())
    assert thread is not threading.current_thread() and thread.daemon


async def test_work_that_raises_is_rolled_back(store):
    def work(db):
        log.set_main(db, "", "thread")
        raise KeyError

    with pytest.raises(KeyError):
        await store.write(work)
    assert await store.run(lambda db: log.find_main(db, "")) is None


async def test_a_second_writer_is_refused_until_the_first_closes(store):
    other = Store(store.agent)
    await store.write(lambda db: log.set_main(db, "", "thread"))
    with pytest.raises(Conflict):
        await other.run(lambda db: None)
    await store.close()
    assert await other.run(lambda db: log.find_main(db, "")) == "thread"
    await other.close()


async def test_a_call_that_is_cancelled_while_the_file_opens_does_not_keep_the_lock(store, monkeypatch):
    opening, cancelled, real_open = threading.Event(), threading.Event(), writer.open_for_writing

    def slow_open(agent):
        opening.set()
        cancelled.wait()
        return real_open(agent)

    monkeypatch.setattr(writer, "open_for_writing", slow_open)
    call = asyncio.create_task(store.run(lambda db: None))
    await asyncio.to_thread(opening.wait)
    call.cancel()
    await asyncio.wait([call])
    cancelled.set()
    await store.close()
    real_open(store.agent).close()
