"""The values in a hook's input. `scripts/compare-hooks` checks their shape against the real Claude Code CLI."""

import json
import random

from deep_worker.engine.user_hooks.responses import structured_patch
from deep_worker.log.entries import Input, Reply
from deep_worker.store import schedules
from tests.engine.test_user_hooks import hooks_file, results, says
from tests.fakes.model_server import Say

LOG = "cat >> inputs"


def inputs(world):
    return [json.loads(line) for line in (world.workspace / "inputs").read_text().splitlines()]


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


async def test_a_hook_is_told_what_a_file_tool_found_and_did(rig, world, model):
    await rig.start(hooks=hooks_file(world, PostToolUse=LOG), snapshots=False)
    model.queue(
        call("write_file", file_path="a", content="one\n2\ttwo\n"),
        call("read_file", file_path="a"),
        call("read_file", file_path="a", limit=1),
        call("edit_file", file_path="a", old_string="two\n", new_string="too"),
        call("read_file", file_path="a", offset=2),
        call("write_file", file_path="a", content="new\n"),
    )
    await rig.turn("go")
    created, whole, head, edited, tail, replaced = (given["tool_response"] for given in inputs(world))
    assert (created["type"], created["originalFile"], created["structuredPatch"]) == ("create", None, [])
    assert (replaced["type"], replaced["originalFile"]) == ("update", "one\n2\ttoo")
    names = "content", "startLine", "numLines", "totalLines"
    reads = [[read["file"][name] for name in names] for read in (whole, head, tail)]
    assert reads == [["one\n2\ttwo\n", 1, 3, 3], ["one", 1, 1, 3], ["2\ttoo", 2, 1, 2]]
    lines = [" one", "-2\ttwo", "+2\ttoo", "\\ No newline at end of file"]
    assert edited["structuredPatch"] == [{"oldStart": 1, "oldLines": 2, "newStart": 1, "newLines": 2, "lines": lines}]


async def test_a_replaced_read_still_says_that_more_follows(rig, world, model):
    (world.workspace / "a").write_text("one\ntwo\n")
    await rig.start(hooks=hooks_file(world, PostToolUse=says(updatedToolOutput="hidden")), snapshots=False)
    model.queue(call("read_file", file_path="a", limit=1))
    assert results(rig, await rig.turn("go"))[0].text.startswith("hidden\n[More follows")


async def test_a_hook_is_told_of_the_prompt_the_model_and_other_work(rig, world, model):
    hooks = hooks_file(world, PostToolUse=LOG, Stop=LOG, SubagentStop=LOG)
    await rig.start(hooks=hooks, snapshots=False, effort="low", context_limit=150_000)
    model.queue(call("execute", command="sleep 60", server=True), call("task", description="look"), call("ls"))
    row = await rig.turn("go")
    job, listing, child_stop, task, stop = inputs(world)
    prompt = next(entry for entry in rig.entries(row.id) if isinstance(entry, Input))
    assert {given["prompt_id"] for given in inputs(world)} == {prompt.id}
    assert (stop["effort"], stop["context_window"]) == ({"level": "low"}, {"context_window_size": 150_000})
    job_id = job["tool_response"]["backgroundTaskId"]
    assert [(each["id"], each["command"]) for each in stop["background_tasks"]] == [(job_id, "sleep 60")]
    report, child = task["tool_response"], child_stop["agent_id"]
    used = [entry for entry in rig.entries(child) if isinstance(entry, Reply)][-1].usage
    assert (report["agentId"], listing["agent_id"], report["totalToolUseCount"]) == (child, child, 1)
    assert report["totalTokens"] == sum(report["usage"].values()) == used.input_tokens + used.output_tokens

    async with rig.agent.threads.open(row.id) as runner:
        once = schedules.Schedule("s1", "look", "at", "2100-01-01T00:00:00Z", "UTC", 0, 4102444800)
        past = schedules.Schedule("s2", "past", "at", "", "UTC", 0, None)
        paused = schedules.Schedule("s3", "paused", "every", "1h", "UTC", 0, 4102444800, paused=True)
        schedules.save(runner.thread.store.agent, [once, past, paused])
    model.queue(call("jobs", id=job_id, stop=True))
    await rig.turn("again", row.id)
    later = inputs(world)[-1]
    assert later["prompt_id"] != prompt.id and later["background_tasks"] == stop["session_crons"] == []
    timing = {"schedule": once.when, "recurring": False, "next_fire_at": 4102444800_000}
    assert later["session_crons"] == [{"id": "s1", "prompt": "look", **timing}]


async def test_a_summary_fires_its_hooks_at_once_and_only_once(rig, world, model):
    hooks = hooks_file(world, PreCompact=LOG, SubagentStop=f"{LOG}; exit 2", SessionStart=f"{LOG}; echo welcome")
    await rig.start(hooks=hooks)
    model.queue("ok", "the gist")
    row = await rig.turn("go")
    async with rig.agent.threads.open(row.id) as runner:
        await runner.summarize()
    _, before, summariser, start = inputs(world)
    assert (summariser["agent_type"], summariser["last_assistant_message"]) == ("", "the gist")
    assert start["source"] == "compact" and start["prompt_id"] == before["prompt_id"]
    await rig.turn("again", row.id)
    assert (len(inputs(world)), len(model.requests)) == (4, 3) and b"welcome" in model.requests[-1].raw


def test_a_structured_patch_turns_the_old_text_into_the_new():
    rng = random.Random(1)
    for _ in range(300):
        old = rng.choices(["a", "b", "", "-- c", "@@ -1 +1 @@", "d\x0ce"], k=rng.randrange(30))
        new = [rng.choice([line] * 9 + ["x"]) for line in old if rng.random() < 0.9] + ["y"] * rng.randrange(2)
        lines = list(old)
        for hunk in reversed(structured_patch(*("".join(f"{line}\n" for line in each) for each in (old, new)))):
            span = slice(hunk["oldStart"] - 1, hunk["oldStart"] - 1 + hunk["oldLines"])
            assert lines[span] == [row[1:] for row in hunk["lines"] if row[0] != "+"]
            lines[span] = [row[1:] for row in hunk["lines"] if row[0] != "-"]
        assert lines == new
