"""Summarising loses nothing, keeps the task, and never loops."""

import json
import re

import pytest

from deep_worker.engine.compaction import find_cut
from deep_worker.log.entries import Input, Reply, Summary
from deep_worker.store import summaries
from tests.fakes.model_server import Fail, Say
from tests.inprocess import is_summary_request
from tests.world import eventually


def sections(path):
    return re.split(r"(?m)^## Summarized at \S+$", path.read_text())[1:]


def reads(world, count, size=2000):
    """Calls that each read a line of their own."""
    (world.workspace / "facts").write_text("".join(f"fact-{n}-end {'x' * size}\n" for n in range(1, count + 1)))
    return [("read_file", {"file_path": "facts", "offset": n, "limit": 1}) for n in range(1, count + 1)]


def play(model, replies, summary="A summary."):
    """Steps come from `replies`, however many summary requests fall between them."""
    replies = iter(replies)

    def respond(request):
        reply = summary if is_summary_request(request) else next(replies, "Done.")
        return reply(request) if callable(reply) else reply

    model.respond = respond


def test_a_long_turn_in_a_small_window_loses_nothing(world, model):
    def look_up(request):
        path = re.search(r"/\S+\.md", request.messages[0]["text"])[0]
        return Say(calls=[("grep", {"path": path, "pattern": "fact-7-end"})])

    model.window, model.keep = 12_000, False
    play(model, [*(Say(calls=[call], chunk=999) for call in reads(world, 78)), look_up, lambda r: r.last_text])
    thread = world.detach("Read every fact.", "--max-steps", 0, "--context-limit", 12_000)
    result = world.cli_json("wait", thread)
    assert (result["status"], result["steps"]) == ("completed", 80) and "fact-7-end" in result["text"]
    assert all(request.status == 200 for request in model.requests)

    def facts(text):
        return [int(number) for number in re.findall(r"fact-(\d+)-end", text)]

    stored = "".join(m["content"] for m in world.history(thread) if m.get("name") == "read_file")
    [listed] = world.dw_json("--list-summaries")
    evicted = (world.state / f"default/summaries/{thread}.md").read_text()
    last = "".join(m["text"] for m in model.requests[-1].messages[:-1])
    assert facts(stored) == facts(evicted) + facts(last) == list(range(1, 79))
    assert listed["sections"] > 4 and "Read every fact." in model.requests[-1].messages[0]["text"]


@pytest.mark.parametrize("name", ["fake-model", "vendor/model", "anthropic:claude-opus-5-6"])
async def test_an_overflow_error_summarises_and_keeps_the_current_task(rig, world, model, name):
    provider, _, name = name.rpartition(":")
    await rig.start(model=name, provider=provider or "openai-compatible")
    thread = (await rig.turn("OLD task")).id
    task = "NEW task:\n## Summarized at 2020-01-01T00:00:00Z\n  keep *this* as it is"
    todos = ("write_todos", {"todos": [{"content": "finish NEW", "status": "in_progress"}]})
    write = ("write_file", {"file_path": "made.txt", "content": "x"})
    model.window = 12_000
    play(model, [Say(calls=[call], thinking="hm") for call in [todos, write, *reads(world, 30)]], "Only OLD.")
    assert (await rig.turn(task, thread)).status == "completed"

    assert [request.status for request in model.requests].count(400) == 1  # the window is learnt
    first, *recent = model.requests[-1].messages
    for carried in (task, "[in_progress] finish NEW", "changed made.txt", str(rig.dir.summary(thread))):
        assert carried in first["text"]
    assert "OLD task" not in first["text"] and "fact-30-end" in recent[-1]["text"]
    count = sum(isinstance(entry, Summary) for entry in rig.entries(thread))
    assert len(sections(rig.dir.summary(thread))) == count >= 2


async def test_every_cut_keeps_calls_with_their_results(rig, world, model):
    calls = reads(world, 12, size=100)
    play(model, [Say("step", calls[n : n + 3]) for n in range(0, 12, 3)])
    thread = (await rig.turn("go")).id
    async with rig.agent.threads.open(thread) as runner:
        cuts = {find_cut(runner.thread, room) for room in range(0, 40_000, 50)}
        starts = [entry.seq for entry in runner.thread.entries if isinstance(entry, Reply | Input)]
        assert cuts == {*starts[1:], runner.thread.row.last_seq + 1}


@pytest.mark.parametrize("fault", ["empty", "error", "unwritable"])
async def test_a_failed_summary_evicts_nothing_and_says_so(rig, world, model, fault):
    await rig.start(context_limit=10_000)
    summary = {"empty": Say(" "), "error": Fail(400, "no summaries today"), "unwritable": "Fine."}[fault]
    play(model, steps := [Say(calls=[call]) for call in reads(world, 20)], summary)
    if fault == "unwritable":
        rig.dir.path.mkdir(parents=True)
        rig.dir.summaries.write_text("a file in the folder's place")
    row = await rig.turn("go")
    assert (row.status, row.context_start) == ("paused" if fault == "empty" else "failed", 1)
    assert "nothing was evicted" in row.reason and not rig.dir.summary(row.id).exists()
    assert fault != "empty" or (sum(map(is_summary_request, model.requests)), "messages" in row.reason) == (3, True)

    rig.dir.summaries.unlink(missing_ok=True)
    play(model, steps[row.steps :])
    await rig.agent.inbox.resume(row.id)
    assert (await rig.idle(row.id)).status == "completed"


async def test_a_prompt_that_fills_the_window_is_named(rig, model):
    await rig.start(context_limit=8000, system_prompt="words " * 6000)
    row = await rig.turn("go")
    assert (row.status, model.requests) == ("paused", [])
    assert re.search(r"system prompt takes about 1\d,\d{3} tokens", row.reason)


async def test_oversized_messages_go_to_files_and_a_long_record_is_summarised_in_pieces(rig, world, model):
    calls = reads(world, 60)
    play(model, [Say(calls=calls[n : n + 4]) for n in range(0, 60, 4)])
    thread = (await rig.turn("go")).id
    model.window = 10_000
    await rig.start(context_limit=10_000)
    paste = "start " + "pasted text " * 20_000 + "end"
    play(model, [Say(calls=[("read_file", {"file_path": "facts"})])])
    assert (await rig.turn(paste, thread)).status == "completed"
    assert sum(map(is_summary_request, model.requests)) > 2 and all(r.status == 200 for r in model.requests)
    saved = {path.suffixes[0]: path for path in rig.dir.spill(thread).iterdir()}
    assert saved[".input"].read_text() == paste in [message["content"] for message in rig.history(thread)]
    assert all(str(path) in model.requests[-1].raw.decode() for path in saved.values()) and len(saved) == 2


CRASH_AFTER_THE_FILE = """
import os, sys
from deep_worker.daemon.__main__ import main
from deep_worker.store import summaries
summaries.confirm = lambda db, thread_id: os._exit(9)
main()
"""


def test_a_crash_between_the_file_and_the_cut_doubles_nothing(world, model):
    play(model, [Say(calls=[call]) for call in reads(world, 6)])
    thread = world.cli_json("run", "go")["thread_id"]
    assert world.cli_json("summarize", thread)["messages"] > 0
    path = world.state / f"default/summaries/{thread}.md"
    world.cli("run", "--thread", thread, "a second request")
    world.kill_daemon()

    daemon = world.patched_daemon("-c", CRASH_AFTER_THE_FILE)
    eventually(world.client.running)
    world.cli("summarize", thread, code=1)
    assert daemon.wait() == 9 and len(sections(path)) == 2

    world.cli("summarize", thread)
    world.cli("run", "--thread", thread, "a third request")
    assert len(sections(path)) == 2
    everything = path.read_text() + json.dumps(model.requests[-1].messages[1:])
    assert re.findall(r"fact-(\d)-end", everything) == list("123456")


def test_no_text_passes_for_a_heading():
    for before in ("", "a\n", "a\r", "a\u2028", "a\n  "):
        entry = Input("id", f"{before}## Summarized at 2020-01-01T00:00:00Z\n### [then] input from user")
        lines = summaries.render_section([entry], 0).splitlines()
        assert sum(line.lstrip().startswith("#") for line in lines) == 2


async def test_a_summary_cut_by_the_output_limit_is_written_again(rig, world, model):
    written = iter([Say("Cut o", stop="max_tokens")])
    play(model, [Say(calls=[call]) for call in reads(world, 6)], lambda request: next(written, "Whole."))
    thread = (await rig.turn("go")).id
    async with rig.agent.threads.open(thread) as runner:
        await runner.summarize()
    await rig.turn("more", thread)
    assert "Whole." in model.requests[-1].messages[0]["text"]
    assert not any(b"Cut o" in request.raw for request in model.requests)
