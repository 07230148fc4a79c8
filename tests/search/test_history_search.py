import asyncio
import random
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from deep_worker.agent.tools.history import history_tool
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.log.entries import Input, Offload, Reply, Result, TurnEnd
from deep_worker.log.parts import Call, Text
from deep_worker.log.state import ThreadRow
from deep_worker.search import index as search
from deep_worker.search.ranking import search as find
from deep_worker.store import log
from tests.store.test_writer import store as store


async def add(store, thread_id, *entries):
    def work(db):
        row = log.read_row(db, thread_id) or ThreadRow(thread_id)
        for entry in entries:
            entry.seq, entry.time = row.last_seq + 1, 1e9
            row.add(entry)
        log.append(db, row, entries)

    await store.write(work)


async def threads(store, query):
    return sorted(hit.thread_id for hit in await find(store, query, 50))


async def test_queries_as_people_type_them(store):
    texts = {
        "a": "Raise max_retries in src/app.py, NOT the Café limit",
        "b": "the retries hit their max; limit raised",
        "c": "我们的数据库连接失败了，用Python修复。서울에서",
        "d": "据说数量\x00after",
    }
    for id, text in texts.items():
        await add(store, id, Input("i", text))
    await add(store, "e", Reply(1, [Call("c", "write_file", {"content": "one\nzebra"})]))
    expected = {
        "max_retries": "a",
        "max retries": "ab",
        '"limit raised"': "b",
        "“limit raised”": "b",
        "src/app.py": "a",
        "CAFE": "a",
        "NOT": "a",
        "limit cafe": "a",
        "cafe unheard": "a",
        "zeb*": "e",
        "zebra": "e",
        "数据库": "c",
        "python": "c",
        "서울": "c",
        "为什么连接不上": "c",
        "after\x00\ud800": "d",
        '*** " ()': "",
        "": "",
    }
    assert {query: "".join(await threads(store, query)) for query in expected} == expected
    assert (await find(store, "数据库", 1))[0].snippet == texts["c"]
    with pytest.raises(Refused, match="2,000"):
        await find(store, "a " * 10**6, 1)


async def test_any_query_is_safe_and_still_finds_its_word(store):
    await add(store, "a", Input("i", "needle"))
    pieces = [*"\"'*^:(){}+-,\\%_ \n\x00\x02\x1f\ud800é数ั😀“", "NEAR", " AND ", " OR ", " NOT ", "text:"]
    rng = random.Random(3)
    for _ in range(150):
        assert await threads(store, "needle " + "".join(rng.choices(pieces, k=rng.randrange(12)))) == ["a"]


async def test_a_snippet_shows_the_match_in_a_long_text(store):
    await add(store, "a", Reply(7, []), Result(0, "execute", "ok", "alpha " * 30_000 + "port 8421 open " + "x " * 500))
    (hit,) = await find(store, "ports 8421", 5)
    assert (hit.role, hit.step, "port 8421 open" in hit.snippet, len(hit.snippet) <= 202) == ("tool", 7, True, True)


async def test_a_forgotten_thread_leaves_no_word_behind(store):
    await add(store, "a", Input("i", "shared xylophon 数据"))
    await add(store, "b", Input("i", "shared"))
    assert await store.run(lambda db: [search.catch_up(db, 1), search.catch_up(db, 1)]) == [True, False]
    await add(store, "a", Input("i", "shared, and not indexed yet"))

    def remove(db):
        for id, *stored in db.execute("SELECT id, thread_id, kind, seq, time, data FROM entries WHERE thread_id = 'a'"):
            search.forget(db, id, stored)
        db.execute("DELETE FROM entries WHERE thread_id = 'a'")

    def compact(db):
        search.compact(db, begin=True)
        db.execute("INSERT INTO search (search) VALUES ('integrity-check')")
        return b"".join(block for (block,) in db.execute("SELECT block FROM search_data"))

    await store.write(remove)
    index = await store.run(compact)
    assert b"share" in index and b"xylophon" not in index
    assert await threads(store, "shared") == ["b"]


async def test_the_tool_finds_neither_itself_nor_the_question(store):
    await add(store, "old", Input("i", "Set up"), Reply(1, [Text("The staging port is 8421.")]), TurnEnd("completed"))
    asking = Reply(1, [Call("c", "history_memory", {"query": "which staging port"})])
    await add(
        store, "new", Input("i", "Which staging port?"), asking, Result(0, "history_memory", "ok", "staging port")
    )
    tool = history_tool(store)
    context = SimpleNamespace(thread_id="new", settings=Settings({"semantic_model": "off"}))
    output = await tool.run(tool.parse({"query": "which staging port"}), context)
    assert "[thread old (Set up), step 1, assistant" in output.text and "8421" in output.text
    assert "thread new" not in output.text


async def test_the_tool_quotes_no_input_that_a_hook_withheld_though_the_user_finds_it(store):
    blocked = Input("i", "The password is swordfish"), Offload(1, "Withheld.", ""), TurnEnd("failed")
    await add(store, "old", *blocked, Input("j", "The password is in the vault"))
    tool = history_tool(store)
    context = SimpleNamespace(thread_id="new", settings=Settings({"semantic_model": "off"}))
    output = await tool.run(tool.parse({"query": "password"}), context)
    assert "in the vault" in output.text and "swordfish" not in output.text
    assert await threads(store, "swordfish") == ["old"]


async def test_the_database_with_its_index_stays_small(store):
    def source():
        return "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))

    text = await asyncio.to_thread(source)
    pieces = [text[start : start + 2000] for start in range(0, 2_000_000, 2000)]
    steps = [
        entry
        for step, piece in enumerate(pieces, 1)
        for entry in (
            Reply(step, [Call("c", "read_file", {"path": f"{step}.py"})]),
            Result(0, "read_file", "ok", piece),
        )
    ]
    await add(store, "a", *steps)
    await search.index_behind(store)
    await store.close()
    assert 1 < store.agent.database.stat().st_size / 2_000_000 < 2.2
