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
from importlib.util import find_spec
from pathlib import Path

import pytest

from deep_worker.errors import CapabilityError
from deep_worker.log.entries import Input
from deep_worker.log.state import ThreadRow
from deep_worker.providers.semantic_search import SemanticSearchIndexer, passages
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal
from deep_worker.search import semantic, vectors
from deep_worker.store import log
from deep_worker.store.schema import reading
from tests.fakes.replies import Say
from tests.inprocess import is_summary_request
from tests.store.test_writer import store as store
from tests.world import eventually

NAME = "Xenova/all-MiniLM-L6-v2"
CAR = "My car broke down on the highway yesterday."
BREAD = "Bake the bread for forty minutes."
EXTRA = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The model, as the product downloads it. Later runs find it in the cache."""
    if not find_spec("onnxruntime"):
        pytest.skip("Search by meaning is not tested: onnxruntime has no wheel for this Python.")
    cache = Path(tempfile.gettempdir(), f"deep-worker-test-models-{os.getuid()}")
    if not (found := list(cache.glob("hub/*/snapshots/*/onnx/*.onnx"))):
        needed = ("HF_HUB_", "SSL_CERT_", "REQUESTS_CA_", "CURL_CA_")
        env = {name: value for name, value in os.environ.items() if name.startswith(needed)}
        env |= {"HOME": str(tmp_path_factory.mktemp("home")), "HF_HOME": str(cache)}
        code = "from deep_worker.providers.semantic_search import *; SemanticSearchIndexer()"
        subprocess.run([sys.executable, "-c", code], env=env, check=True)
        found = list(cache.glob("hub/*/snapshots/*/onnx/*.onnx"))
    return str(found[0].parents[1])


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


@pytest.fixture
async def notes(store, folder):
    """A store with seven embedded threads, of which `long` is the last."""
    filler = "The committee reviewed the quarterly budget and approved the minutes. " * 100
    await add(
        store,
        car=CAR,
        bread=BREAD,
        short="ok",
        exact="Unrelated note about lunch, tagged automobile and trouble.",
        code="E4021 was seen twice today.",
        twin="Error E4012: the payment gateway failed.",
        long=filler[:1400] + "The physician prescribed antibiotics for her infection. " * 4 + filler[:900],
    )
    await index(store, folder)
    return store


async def test_exact_matches_rank_before_related_ones_and_unrelated_ones_are_left_out(notes, folder):
    expected = {
        "automobile trouble": ["exact", "car"],
        "E4021": ["code"],
        "E4021 payment gateway error": ["code", "twin"],
        '"vehicle stopped"': [],
        "quantum chromodynamics": [],
        "yes": [],
        "doctor gave medicine\ud800": ["long"],
    }
    assert {text: await find(notes, folder, text) for text in expected} == {k: (v, "") for k, v in expected.items()}


async def test_a_long_message_is_embedded_in_passages_and_the_snippet_shows_the_related_one(notes, folder):
    assert [row[1:] for row in stored(notes.agent) if row[0] == "long"] == [(at, 384) for at in range(0, 2401, 400)]
    assert "physician" in (await semantic.Search("doctor gave medicine", notes).of(notes, folder, 1, 800))[0].snippet


async def test_with_the_model_off_only_words_count(notes):
    assert await find(notes, "OFF", "automobile trouble") == (["exact"], "")


async def test_a_removed_thread_keeps_no_vectors_even_if_it_was_being_embedded(notes, folder):
    await notes.run(lambda db: Removal(db, notes.agent, Report(False)).remove("long"))
    fingerprint = (await semantic.embedder_of(folder)).fingerprint
    late = [(vectors.Position(7, 0), b"of the removed thread")]
    await notes.write(lambda db: vectors.save(db, fingerprint, late, vectors.Position(8, 0)))
    assert sorted(row[0] for row in stored(notes.agent)) == ["bread", "car", "code", "exact", "twin"]


async def test_a_change_of_model_replaces_every_vector(notes, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "tokenizer.json").write_text((other / "tokenizer.json").read_text() + "\n")
    await notes.write(lambda db: db.execute("UPDATE vectors SET vector = x'01', start = start + 9"))
    await index(notes, str(other))
    assert await find(notes, str(other), "oven time") == (["bread"], "")


async def test_a_search_does_not_wait_for_a_backlog(store, folder, monkeypatch):
    await add(store, car=CAR)
    await index(store, folder)
    monkeypatch.setattr(semantic, "_WAIT_SECONDS", 0)
    assert await find(store, folder, "automobile trouble") == (["car"], "")
    await add(store, new="More automobile trouble, with the brakes.")
    await store.close()
    found, note = await find(store, folder, "automobile trouble")
    assert found == ["new", "car"] and "catching up" in note


def test_words_are_still_found_while_the_models_download_stalls(world, model):
    pytest.importorskip("onnxruntime")
    with socket.create_server(("127.0.0.1", 0)) as hub:  # it never answers
        world.env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "DEEP_WORKER_SEMANTIC_MODEL": NAME}
        model.queue("Noted.")
        world.cli("run", CAR)
        maps = Path(f"/proc/{world.daemon_pid()}/maps")
        assert not maps.exists() or not any(package in maps.read_text() for package in EXTRA)
        done = world.cli("search", "highway")
        assert CAR in done.stdout and "still downloading" in done.stderr
        world.client.shutdown()


async def test_words_are_still_found_when_the_model_cannot_be_loaded(store, tmp_path):
    pytest.importorskip("onnxruntime")
    await add(store, car=CAR)
    found, note = await find(store, str(tmp_path), "highway")
    assert found == ["car"] and "must hold tokenizer.json" in note and "config set semanticModel" in note


async def test_a_missing_extra_is_mentioned_once(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CapabilityError, match=r"and onnxruntime.*pip install -e .*\[semantic\]"):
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
