"""No history bricks a thread."""

import asyncio
import os
import random
import threading

import pytest

from deep_worker.engine.context import Context
from deep_worker.log.entries import Repair
from deep_worker.store.fork import fork
from tests.fakes.model_server import Fail, Say
from tests.inprocess import is_summary_request
from tests.pictures import picture_bytes

LS = ("ls", {"path": "."})
CLAUDE = {"provider": "anthropic", "model": "claude-opus-5-6"}
MODELS = [
    CLAUDE,
    {"provider": "anthropic", "model": "claude-sonnet-5-6"},
    {"provider": "deepseek", "model": "deepseek-flash"},
    {"provider": "openrouter", "model": "anthropic/claude-opus-5.5"},
    {"provider": "openai", "model": "gpt-6"},
    {"provider": "openai-compatible", "model": "local"},
]


def repairs(rig, thread):
    return [entry.drop for entry in rig.entries(thread) if isinstance(entry, Repair)]


def picture(path, size):
    path.write_bytes(picture_bytes(64, 64) + os.urandom(size))
    return Say(calls=[("read_file", {"file_path": path.name})])


@pytest.mark.parametrize("seed", range(2))
async def test_any_mix_of_events_gives_requests_that_a_strict_server_accepts(rig, world, model, seed):
    chance, replies = random.Random(seed), random.Random(-seed)
    world.write_config(apiKeys={"deepseek": "made-up", "openrouter": "made-up", "openai": "made-up"})
    (world.workspace / "f").write_text("line\n" * 500)
    picture(world.workspace / "p.png", 100)
    calls = [LS, ("read_file", {"file_path": "f"}), ("read_file", {"file_path": "p.png"}), ("a.b c", {}), ("ls", "{")]
    calls += [("execute", {"command": "sleep 0.02"})]
    stalled = threading.Event()

    def respond(request):
        if is_summary_request(request):
            return "A summary."
        if replies.random() < 0.1:
            stalled.set()
            return Say("stalls", hold=threading.Event())
        made = replies.choices(calls, k=replies.choice([0, 0, 1, 1, 3]))
        text, thinking = replies.choice(["", " \n", "text \ud83d"]), replies.choice([None, "", "thought"])
        return Say(text, made, thinking, ids=replies.choice(["unique", "same"]), chunk=999)

    model.respond = respond
    await rig.start(context_limit=14_000, **CLAUDE)
    threads = [(await rig.agent.inbox.send("new", "first"))["thread_id"]]
    for number in range(60):
        thread = chance.choice(threads[-2:])
        action = chance.choice(["send", "send", "steer", "interrupt", "crash", "switch", "prompt", "summary", "fork"])
        if action in ("crash", "switch", "prompt"):
            change = {"crash": {}, "switch": chance.choice(MODELS), "prompt": {"system_prompt": f"Rule {number}"}}
            await rig.start(**change[action], history_memory=chance.random() < 0.3)
        elif action == "fork":
            steps = max((entry.step for entry in rig.entries(thread) if entry.kind == "reply"), default=0)
            store, step = rig.agent.store, chance.randint(0, steps)
            threads.append((await store.run(lambda db, t=thread, s=step: fork(db, rig.dir, t, s))).id)
        if action in ("send", "steer", "fork", "switch", "prompt"):
            await rig.agent.inbox.send(thread := threads[-1], f"input {number}", steer=action == "steer")
        async with rig.agent.threads.open(thread) as runner:
            await runner.wake()
            for _ in range(chance.choice([0, 3, 30, 30])):
                await asyncio.sleep(0.002 * runner.busy)
            if action == "interrupt" or stalled.is_set():
                stalled.clear()
                await runner.interrupt()
            if action == "summary" and not runner.busy:
                await runner.summarize()
            if not runner.busy:
                row = runner.thread.row
                assert row.status != "failed" or row.code == "empty_reply", row.reason
                cached, rebuilt = runner.thread.conversation(), Context(rig.entries(thread)).conversation()
                assert (cached.system, cached.tools, cached.messages) == (
                    rebuilt.system,
                    rebuilt.tools,
                    rebuilt.messages,
                )
    assert len(model.requests) > 15 and not model.refused


async def test_signed_thinking_is_replayed_only_where_valid_and_repaired_for_good(rig, model):
    async def signatures_sent(**flags):
        await rig.start(**flags)
        model.queue(Say("answer", thinking="thought"))
        assert (await rig.turn("more", thread)).status == "completed"
        return model.requests[-1].raw.count(b'"signature"')

    thread = "0123456789ab"
    assert [await signatures_sent(**CLAUDE), await signatures_sent(model="claude-sonnet-5-6")] == [0, 1]
    assert await signatures_sent(**MODELS[-1]) == 0
    assert await signatures_sent(**CLAUDE) == 2
    assert [await signatures_sent(system_prompt="New."), await signatures_sent(history_memory=True)] == [0, 0]
    model.queue(Fail(400, "messages.1: Invalid `signature` in `thinking` block"))
    assert [await signatures_sent(), await signatures_sent()] == [0, 1]
    assert repairs(rig, thread) == ["thinking"]


async def test_reasoning_content_is_sent_back_after_a_restart(rig, world, model):
    world.write_config(apiKeys={"deepseek": "made-up"})
    model.queue(Say(calls=[LS], thinking="reasoned"))
    await rig.start(**MODELS[2])
    thread = (await rig.turn("go")).id
    await rig.start()
    await rig.turn("more", thread)
    assert [m["reasoning_content"] for m in model.requests[-1].body["messages"] if "tool_calls" in m] == ["reasoned"]


async def test_missing_and_repeated_call_ids_are_made_unique(rig, world, model):
    for name in "ab":
        (world.workspace / name).write_text(f"content of {name}")
    both = [("read_file", {"file_path": name}) for name in "ab"]
    quirks = [{"index": "zero"}, {"index": "none"}, {"ids": "none"}, {"ids": "same"}, {"ids": "same"}]
    model.queue(*(Say(calls=both, **quirk) for quirk in quirks))
    await rig.start(max_repeats=0)
    thread = (await rig.turn("go")).id
    await rig.start()
    await rig.turn("more", thread)
    results = [m for m in model.requests[-1].body["messages"] if m["role"] == "tool"]
    assert len({m["tool_call_id"] for m in results}) == 10
    assert [m["content"].strip()[-1] for m in results] == ["a", "b"] * 5


async def test_a_413_turns_old_images_into_references(rig, world, model):
    model.max_body = 1_500_000
    model.queue(*(picture(world.workspace / f"{number}.png", 500_000) for number in range(3)))
    await rig.start(**CLAUDE)
    assert (await rig.turn("look")).status == "completed"
    assert [request.status for request in model.requests] == [200, 200, 200, 413, 200]
    last = model.requests[-1].raw.decode()
    assert last.count('"base64"') == 1 and last.count("is not shown here") == 2


def test_a_refused_history_is_repaired_once_and_then_the_step_at_fault_is_named(world, model):
    refusal = Fail(400, "messages.3: tool_use blocks are not welcome")
    model.queue(Say("one", [LS], "hm"), Say("two", [LS]), refusal, "Repaired.", refusal, refusal)
    first = world.cli_json("run", "--model", "anthropic:claude-opus-5-6", "go")
    thread = first["thread_id"]
    assert first["text"] == "Repaired." and "I called ls" in model.requests[-1].messages[3]["text"]
    failed = world.cli("run", "--thread", thread, "more", code=1).stderr
    assert "Step 2 is at fault" in failed and f"dwcli fork {thread} --at 1" in failed


def test_a_fork_goes_on_with_its_own_files_after_its_source_is_removed(world, model):
    model.queue(Say("one", [("execute", {"command": "seq 9999"})], "hm"), Say("two", [LS]))
    thread = world.cli_json("run", "-sp", "--model", "anthropic:claude-opus-5-6", "go")["thread_id"]
    assert "from 0 to 3" in world.cli("fork", thread, "--at", 9, code=2).stderr
    forked = world.cli_json("fork", thread, "--at", 1)["thread_id"]
    world.cli("rm", thread)
    assert world.cli_json("resume", forked)["text"] == "ok"
    assert [m["role"] for m in model.requests[-1].messages] == ["user", "assistant", "tool"]
    [spilled] = (world.state / "default/spill" / forked).iterdir()
    assert str(spilled) in model.requests[-1].last_text


def test_a_thread_and_its_fork_each_keep_a_workspace_made_from_the_template(world, model):
    (template := world.root / "template").mkdir()
    (template / "seed.txt").write_text("from the template")
    model.queue(Say(calls=[LS]))
    thread = world.cli_json("run", "--workspace-per-thread", "--template", template, "go")["thread_id"]
    assert "seed.txt" in model.requests[-1].last_text
    forked = world.cli_json("fork", thread, "--at", 1)["thread_id"]
    world.cli("rm", thread)
    world.cli("resume", forked)
    for id in (thread, forked):
        assert (world.workspace / ".conversations" / id / "seed.txt").read_text() == "from the template"
