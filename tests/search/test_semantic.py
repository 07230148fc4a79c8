"""Search by meaning, with the real embedding model."""

import asyncio
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.errors import CapabilityError
from deep_worker.log.entries import Input
from deep_worker.log.state import ThreadRow
from deep_worker.providers.semantic_search import SemanticSearchIndexer, passages
from deep_worker.removal.threads import Removal, Report
from deep_worker.search import semantic, vectors
from deep_worker.store import log
from deep_worker.store.schema import reading
from deep_worker.store.writer import Store
from tests.fakes.replies import Say
from tests.inprocess import is_summary_request
from tests.world import eventually

NAME = "Xenova/all-MiniLM-L6-v2"
CAR = "My car broke down on the highway yesterday."
BREAD = "Bake the bread for forty minutes."
EXTRA = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The model, as the product downloads it. Later runs find it in the cache."""
    cache = Path(tempfile.gettempdir(), f"deep-worker-test-models-{os.getuid()}")
    if not (found := list(cache.glob("hub/*/snapshots/*/onnx/*.onnx"))):
        needed = ("HF_HUB_", "SSL_CERT_", "REQUESTS_CA_", "CURL_CA_")
        env = {name: value for name, value in os.environ.items() if name.startswith(needed)}
        env |= {"HOME": str(tmp_path_factory.mktemp("home")), "HF_HOME": str(cache)}
        code = "from deep_worker.providers.semantic_search import *; SemanticSearchIndexer()"
        subprocess.run([sys.executable, "-c", code], env=env, check=True)
        found = list(cache.glob("hub/*/snapshots/*/onnx/*.onnx"))
    return str(found[0].parents[1])


@pytest.fixture
async def store(tmp_path):
    store = Store(AgentDir(tmp_path / "ada"))
    yield store
    await store.close()


async def add(store, **texts):
    def work(db):
        for id, text in texts.items():
            row, entry = ThreadRow(id), Input("i", text)
            entry.seq, entry.time = 1, 1e9
            row.add(entry)
            row.status = "completed"
            log.append(db, row, [entry])

    await store.write(work)


async def find(store, model, text):
    search = semantic.Search(text, store)
    return [hit.thread_id for hit in await search.of(store, model, 20)], " ".join(search.notes)


async def index(store, model):
    embedder = await semantic.embedder_of(model)
    while await semantic.index_some(store, embedder):
        pass


def stored(agent):
    with reading(agent) as db:
        return db.execute("SELECT thread_id, start, length(vector) FROM vectors").fetchall()


def test_a_paraphrase_finds_a_summarised_message(world, model, folder):
    world.env |= {"DEEP_WORKER_SEMANTIC_MODEL": ""}
    world.write_config(semanticModel=folder)
    model.queue("Noted.", "Fine.", "Nothing of note.")
    thread = world.cli_json("run", "-m", CAR)["thread_id"]
    world.client.post("/v1/agents/default/messages", {"text": BREAD, "thread_id": thread})
    eventually(lambda: len(model.requests) == 2)
    world.until_status(thread, "completed")
    eventually(lambda: len(stored(world.home.agent("default"))) == 2)  # with no search yet
    model.queue("Understood.")
    world.cli("run", "--thread", thread, "Something else now.")
    world.cli("summarize", thread)
    assert is_summary_request(model.requests[-1]) and CAR in world.home.agent("default").summary(thread).read_text()

    model.queue(Say(calls=[("history_memory", {"query": "automobile trouble"})]), "Found.")
    world.cli("run", "--thread", thread, "Any automobile trouble?")
    assert CAR.encode() not in model.requests[-2].raw
    assert CAR in model.requests[-1].last_text and BREAD not in model.requests[-1].last_text
    (hit,) = world.cli_json("search", "oven", "time")
    assert (hit["snippet"], hit["by_meaning"], hit["all_words"]) == (BREAD, True, False)


async def test_ranking_removal_and_a_change_of_model(store, folder, tmp_path):
    filler = "The committee reviewed the quarterly budget and approved the minutes. " * 100
    await add(
        store,
        car=CAR,
        bread=BREAD,
        short="ok",
        exact="Unrelated note about lunch, tagged automobile and trouble.",
        code="E4021 was seen twice today.",
        twin="Error E4012: the payment gateway failed.",
        long=filler + "The physician prescribed antibiotics for her infection. " * 4 + filler[:900],
    )
    await index(store, folder)
    expected = {
        "automobile trouble": ["exact", "car"],
        "E4021": ["code"],
        "E4021 payment gateway error": ["code", "twin"],
        '"vehicle stopped"': [],
        "quantum chromodynamics": [],
        "yes": [],
        "doctor gave medicine\ud800": ["long"],
    }
    assert {text: await find(store, folder, text) for text in expected} == {k: (v, "") for k, v in expected.items()}
    assert "physician" in (await semantic.Search("doctor gave medicine", store).of(store, folder, 1, 800))[0].snippet
    assert await find(store, "OFF", "automobile trouble") == (["exact"], "")
    rows = stored(store.agent)
    assert [row[1:] for row in rows if row[0] == "long"] == [(start, 384) for start in range(0, 8001, 400)]

    await store.run(lambda db: Removal(db, store.agent, Report(False)).remove("long"))
    assert {row[0] for row in stored(store.agent)} == {"car", "bread", "exact", "code", "twin"}
    fingerprint = (await semantic.embedder_of(folder)).fingerprint
    late = [(vectors.Position(7, 0), b"of the removed thread")]
    await store.write(lambda db: vectors.save(db, fingerprint, late, vectors.Position(8, 0)))
    assert len(stored(store.agent)) == 5

    other = shutil.copytree(folder, tmp_path / "other")
    (other / "tokenizer.json").write_text((other / "tokenizer.json").read_text() + "\n")
    await store.write(lambda db: db.execute("UPDATE vectors SET vector = x'01', start = 9"))
    await index(store, str(other))
    assert await find(store, str(other), "oven time") == (["bread"], "")


async def test_a_search_does_not_wait_for_a_backlog(store, folder, monkeypatch):
    await add(store, car=CAR)
    await index(store, folder)
    monkeypatch.setattr(semantic, "_WAIT_SECONDS", 0)
    assert await find(store, folder, "automobile trouble") == (["car"], "")
    await add(store, new="More automobile trouble, with the brakes.")
    await store.close()
    found, note = await find(store, folder, "automobile trouble")
    assert found == ["new", "car"] and "catching up" in note


def test_a_stalled_download_leaves_words(world, model):
    with socket.create_server(("127.0.0.1", 0)) as hub:  # it never answers
        world.env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "DEEP_WORKER_SEMANTIC_MODEL": NAME}
        model.queue("Noted.")
        world.cli("run", CAR)
        maps = Path(f"/proc/{world.daemon_pid()}/maps")
        assert not maps.exists() or not any(package in maps.read_text() for package in EXTRA)
        done = world.cli("search", "highway")
        assert CAR in done.stdout and "still downloading" in done.stderr
        world.client.shutdown()


async def test_a_model_that_cannot_be_loaded_leaves_words(store, tmp_path):
    await add(store, car=CAR)
    found, note = await find(store, str(tmp_path), "highway")
    assert found == ["car"] and "must hold tokenizer.json" in note and "config set semanticModel" in note


async def test_without_the_extra(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CapabilityError, match=r"pip install -e .*\[semantic\]"):
        SemanticSearchIndexer()
    await add(store, car=CAR)
    found, note = await find(store, "absent/model", "highway")
    assert found == ["car"] and "pip install -e" in note and "[semantic]" in note
    assert await find(store, "absent/model", "highway") == (["car"], "")


async def test_the_base_install_imports_none_of_the_extra(world):
    code = "import deep_worker.daemon.routes.search, deep_worker.providers.semantic_search, json, sys"
    done = await asyncio.to_thread(world.run, "python", "-c", f"{code}; print(json.dumps(list(sys.modules)))")
    assert not set(EXTRA) & set(json.loads(done.stdout))


def test_the_public_indexer(folder):
    indexer = SemanticSearchIndexer(Path(folder))
    for key, text in (("a", BREAD), ("a", CAR), ("b", BREAD), ("empty", "")):
        indexer.add(key, text)
    assert [key for key, _ in indexer.search("automobile trouble")] == ["a"]
    indexer.remove("b")
    assert indexer.search("baking a loaf in the oven") == indexer.search(" ") == []


def test_every_stretch_of_a_text_is_whole_in_some_passage():
    chance = random.Random(7)
    for _ in range(300):
        size = chance.randint(12, 3000)
        start = chance.randrange(size)
        end = min(size, start + 100)
        assert any(at <= start and end <= at + len(part) for at, part in passages("x" * size))
