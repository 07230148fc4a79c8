import threading
import time

from deep_worker.config.paths import write_private
from tests.fakes.model_server import Say
from tests.removal.test_removal import add_thread, section
from tests.world import eventually


def test_with_no_daemon(world):
    assert "Nothing to remove" in world.dw("--remove-before", "7d").stdout and not world.state.exists()
    a, b, damaged = map(world.home.agent, ("a", "b", "damaged"))
    add_thread(a, "aaaa00000001", 10)
    add_thread(a, "aaaa00000002", time.time())
    add_thread(b, "bbbb00000001", 10)
    summary = a.summary("aaaa00000002")
    write_private(summary, section(10) + section(time.time()))
    assert world.dw_json("--list-summaries") == [
        {"agent": "a", "thread_id": summary.stem, "path": str(summary), "sections": 2, "bytes": summary.stat().st_size}
    ]
    assert "--force" in world.cli("prune", "2999-01-01", code=2).stderr
    assert "several" in world.dw("-rm", "aaaa", code=2).stderr
    assert "does not go with -rm" in world.dw("-rm", "aaaa", "--force", code=2).stderr
    foretold = world.dw("--remove-before", "7D", "--agent", "a", "--dry-run").stdout.splitlines()
    done = world.cli("prune", "7d", "--agent", "a").stdout.splitlines()
    assert done[1:] == foretold[1:-1] and done[-1].startswith("Total: 1 thread, 1 section, ")
    assert world.history("aaaa00000002")[0]["content"] == "hello"

    write_private(damaged.database, "no database " * 100)
    write_private(damaged.summary("t"), section(10))
    done = world.dw("--remove-before", "2999-01-01", "--force", code=1)
    assert str(damaged.database) in done.stderr and "Total: 2 threads" in done.stdout
    assert damaged.database.read_text() == "no database " * 100 and damaged.summary("t").exists()
    assert not world.client.running()


def test_through_the_daemon(world, model):
    world.dw("a")
    caller = {"cwd": str(world.workspace), "env": world.env, "flags": {}}

    def send(text):
        return world.client.post("/internal/agents/a/send", caller | {"thread": "main", "text": text})["thread_id"]

    hold = threading.Event()
    model.respond = lambda request: Say("an answer", hold=hold)
    main = send("first words")
    assert "it is running" in world.cli("rm", main, code=2).stderr
    assert [t["fate"] for t in world.cli_json("prune", "0d")["threads"]] == ["kept"]
    hold.set()
    world.until_status(main, "completed")
    assert world.dw_json("-rm", main[:6].upper(), "--dry-run")["totals"]["threads"] == 1
    events = world.client.events(f"/v1/threads/{main}/events")
    next(events)
    assert world.dw_json("-rm", main)["totals"]["threads"] == 1
    assert any(event["type"] == "gone" for event in events)

    fresh = send("second words")
    world.until_status(fresh, "completed")
    assert fresh != main and b"first words" not in model.requests[-1].raw
    world.dw("--stop", "a")
    assert world.cli_json("prune", "0d")["totals"]["threads"] == 1 and world.dw_json("--list") == []


def test_pruning_while_a_thread_is_summarised(world, model):
    world.dw("a", "--context-limit", "12000")
    caller = {"cwd": str(world.workspace), "env": world.env, "flags": {}}
    body = caller | {"thread": "main"}
    id = world.client.post("/internal/agents/a/open", body)["thread_id"]
    summary = world.home.agent("a").summary(id)
    write_private(summary, section(10, "ancient"))
    cutoff, fates, done = time.time() - 1, [], threading.Event()

    def keep_pruning():
        while not done.is_set():
            fates.extend(file["fate"] for file in world.client.post("/internal/prune", {"cutoff": cutoff})["files"])

    pruner = threading.Thread(target=keep_pruning)
    try:
        for number in range(16):
            world.client.post("/internal/agents/a/send", body | {"text": f"<fact {number}> " + "word " * 1500})
            eventually(lambda: (thread := world.thread(id))["status"] == "completed" and not thread["queued"])
            if not pruner.is_alive() and summary.read_text().count("\n## Summarized at "):
                pruner.start()
    finally:
        done.set()
    assert pruner.ident, "the thread was never summarised"
    pruner.join()
    text = summary.read_text()
    assert fates.count("rewritten") == 1 and "ancient" not in text and text.count("## Summarized at ") > 1
    for number in range(16):
        assert text.count(f"<fact {number}>") == 1 or f"<fact {number}>".encode() in model.requests[-1].raw
