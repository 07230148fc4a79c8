"""The background indexer on a real store, with a stand-in for the embedding model."""

import asyncio
from types import SimpleNamespace

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.errors import CapabilityError
from deep_worker.log.entries import Input
from deep_worker.log.state import ThreadRow
from deep_worker.search import indexer, semantic
from deep_worker.store import log
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.schema import reading
from deep_worker.store.writer import Store


class Scene:
    def __init__(self, agent):
        self.store, self.log = Store(agent), AgentLog(agent.log)
        self.idle, self.idle_checks, self.loads, self.entries = True, 0, [], 0
        self.indexer = indexer.Indexer(self.store, self.log, self._is_idle)

    def _is_idle(self):
        self.idle_checks += 1
        return self.idle

    async def embedder_of(self, model):
        self.loads.append(model)
        if model == "absent":
            raise CapabilityError("There is no such model.")
        return SimpleNamespace(fingerprint=model, embed=lambda text: b"\x01")

    async def commit(self, model=None):
        self.entries += 1
        row, entry = ThreadRow(f"t{self.entries}"), Input("i", "My car broke down on the highway yesterday.")
        entry.seq, entry.time = 1, 1e9
        row.add(entry)
        await self.store.write(lambda db: log.append(db, row, [entry]))
        self.indexer.touched(model)

    def count(self, table):
        with reading(self.store.agent) as db:
            return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
async def scene(tmp_path, monkeypatch):
    scene = Scene(AgentDir(tmp_path / "ada"))
    monkeypatch.setattr(indexer, "_IDLE_SECONDS", 0.001)
    monkeypatch.setattr(indexer, "_EMBED_SECONDS", 0.001)
    monkeypatch.setattr(semantic, "embedder_of", scene.embedder_of)
    yield scene
    await scene.indexer.close()
    await scene.log.flush()
    await scene.store.close()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


def no_tasks():
    return not {task.get_name() for task in asyncio.all_tasks()} & {"word index", "embedding"}


async def test_words_are_indexed_only_once_the_agent_is_idle(scene):
    scene.idle = False
    await scene.commit()
    await until(lambda: scene.idle_checks >= 3)
    assert scene.count("search_docsize") == 0
    scene.idle = True
    await until(lambda: scene.count("search_docsize") == 1)


async def test_entries_are_embedded_while_the_agent_works(scene):
    scene.idle = False
    await scene.commit("some/model")
    await until(lambda: scene.count("vectors") == 1)


async def test_it_ends_its_tasks_when_it_has_indexed_every_entry(scene):
    for number in range(30):
        await scene.commit("some/model")
        await asyncio.sleep(0.0005 * (number % 5))
    await until(no_tasks)
    assert scene.count("search_docsize") == scene.count("vectors") == 30


@pytest.mark.parametrize("model", [None, "off"])
async def test_no_model_is_loaded_unless_one_is_named(scene, model):
    await scene.commit(model)
    await until(no_tasks)
    assert not scene.loads


async def test_a_model_that_cannot_be_loaded_leaves_the_word_index_working(scene):
    await scene.commit("absent")
    await until(no_tasks)
    assert (scene.loads, scene.count("search_docsize")) == (["absent"], 1)


async def test_a_damaged_database_is_logged_once(scene):
    scene.store.agent.path.mkdir()
    scene.store.agent.database.write_text("not a database" * 100)
    scene.indexer.touched(None)
    await until(no_tasks)
    await scene.log.flush()
    assert scene.store.agent.log.read_text().count("index_failed") == 1


async def test_close_ends_the_tasks_and_a_later_entry_starts_them_again(scene):
    await scene.commit("some/model")
    await scene.indexer.close()
    assert no_tasks() and scene.count("search_docsize") == 0
    await scene.commit("some/model")
    await until(lambda: scene.count("search_docsize") == scene.count("vectors") == 2)
