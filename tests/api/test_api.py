import asyncio
import json
import subprocess
import sys
import threading
from contextlib import aclosing

import pytest

from deep_worker import CapabilityError, DeepWorkerError
from tests.embedded import inside
from tests.fakes.model_server import Say
from tests.world import eventually


@pytest.fixture
def create(world):
    with inside(world) as create:
        yield create


def shell(command):
    return Say(calls=[("execute", {"command": command})])


def test_a_thread_goes_on_across_event_loops_with_no_daemon(create, world, model):
    async def add(a: int, b: int) -> int:
        return a + b

    (world.workspace / "AGENTS.md").write_text("Count in French.")
    agent, _ = create(assistant_id="sums", project_memory_dir=world.workspace, tools=[add], max_steps=5)
    model.queue(Say(calls=[("add", {"a": 2, "b": 3})]), "cinq", "oui")
    first = asyncio.run(agent.run("2 + 3?"))
    assert (first.status, first["text"], first.steps, first.agent) == ("completed", "cinq", 2, "sums")
    assert json.loads(json.dumps(first))["usage"]["output_tokens"] > 0
    assert "Count in French." in model.requests[0].system
    assert asyncio.run(agent.run("sure?", thread_id=first.thread_id[:6])).text == "oui"
    assert [m["content"] for m in world.history(first.thread_id)] == ["2 + 3?", "", "5", "cinq", "sure?", "oui"]
    assert not world.home.socket.exists()


async def test_callbacks_decide_and_only_true_approves(create, world, model):
    verdicts, seen = [True, "no", 1], []

    def approve(call):
        seen.append((call.tool, call.arguments["command"]))
        return verdicts.pop(0)

    async def ask_user(question):
        return f"{question} Blue."

    question = Say(calls=[("ask_user", {"question": "Colour?"})])
    model.queue(shell("touch a"), shell("touch b"), shell("touch c"), question, "done")
    await create(approve=approve, ask_user=ask_user)[0].run("go")
    assert seen == [("execute", f"touch {name}") for name in "abc"]
    assert model.requests[2].last_text.endswith(": no") and "Colour? Blue." in model.requests[4].last_text
    model.queue(shell("touch d"), question, "done")
    assert (await create()[0].run("go")).status == "completed"
    assert "no way to approve" in model.requests[-2].last_text and "Nobody is here" in model.requests[-1].last_text
    model.queue(shell("touch e"))
    with pytest.raises(ZeroDivisionError):
        await create(approve=lambda call: 1 / 0)[0].run("go")
    assert [path.name for path in world.workspace.iterdir()] == ["a"]


async def test_a_sub_agent_asks_the_same_callback(create, world, model):
    seen = []
    model.queue(Say(calls=[("task", {"description": "touch it"})]), shell("touch a"), "touched", "done")
    result = await create(approve=lambda call: not seen.append(call.thread_id))[0].run("go")
    assert result.text == "done" and (world.workspace / "a").exists()
    assert len(seen) == 1 and seen != [result.thread_id]


async def test_streaming_and_each_way_of_leaving_a_turn(create, model):
    agent, _ = create()
    model.queue(Say("one two three four", chunk=4))
    events = [event async for event in agent.stream("go")]
    assert "".join(e["text"] for e in events if e["type"] == "text") == events[-1]["text"] == "one two three four"
    assert [e["type"] for e in events[-2:]] == ["turn_end", "result"] and len({e["thread_id"] for e in events}) == 1

    async def stalled():
        model.queue(Say("never ends", hold=threading.Event()))
        count, task = len(model.requests), asyncio.create_task(agent.run("go"))
        await asyncio.to_thread(eventually, lambda: len(model.requests) > count)
        return task

    async with agent:
        model.queue(Say("never ends", hold=threading.Event()))
        async with aclosing(agent.stream("go")) as stream:
            async for event in stream:
                if event["type"] == "text":
                    break
        assert (await agent.resume(event["thread_id"])).text == "ok"
        cancelled = await stalled()
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert cancelled.cancelled() and await agent.unfinished() == []
        both = await asyncio.gather(*(agent.run(text, thread_id="main") for text in "ab"))
        assert [(r.text, r.steps, r.thread_id) for r in both] == [("ok", 1, both[0].thread_id)] * 2
        left = await stalled()
    assert (await left).status == "interrupted"
    assert (await agent.resume()).status == "completed"


CRASHES = """
import asyncio, os, threading
from deep_worker import create_cli_agent

hanging = threading.Event()

def hang():
    hanging.set()
    threading.Event().wait()

def pay():
    print("paid", flush=True)
    os._exit(9)

async def main():
    async for event in agent.stream("hang"):
        if event["type"] == "reply" and event["calls"][0]["name"] == "hang":
            return await asyncio.to_thread(hanging.wait)

agent, _ = create_cli_agent(tools=[hang, pay], approve=lambda call: os._exit(9))
asyncio.run(agent.__aenter__())  # and never closed
asyncio.run(main())
"""


async def test_a_script_exits_with_a_tool_hanging_and_a_crash_is_recovered(create, world, model):
    def crash():
        done = world.forks.run(["-c", CRASHES], world.env, world.workspace, input="", timeout=60)
        assert "Traceback" not in done.stderr and "RuntimeWarning" not in done.stderr
        return done.returncode, done.stdout

    def pay():
        raise AssertionError("paid twice")

    model.queue(Say(calls=[("hang", {})]))
    done = world.run("python", "-c", CRASHES)  # not forked, since the interpreter's own exit is the point
    assert not done.stdout and "RuntimeWarning" not in done.stderr
    agent, _ = create(tools=[pay], approve=lambda call: True)
    assert await agent.unfinished() == []
    model.queue(Say(calls=[("pay", {})]))
    assert crash() == (9, "paid\n")
    [crashed] = await agent.unfinished()
    assert (await agent.run("and now?", thread_id=crashed)).status == "completed"
    assert "unknown" in model.requests[-2].last_text and model.requests[-1].last_text == "and now?"
    model.queue(shell("touch a"), Say(calls=[("task", {"description": "touch it"})]), shell("touch b"))
    assert crash() == crash() == (9, "")  # each waits for an approval, the second in a sub-agent
    assert [(await agent.resume(id)).status for id in await agent.unfinished()] == ["completed"] * 2
    assert sorted(path.name for path in world.workspace.iterdir()) == ["a", "b"]


async def test_it_and_a_daemon_never_hold_one_agent_at_once(create, world):
    agent, _ = create(assistant_id="shared", skip_permissions=True)
    async with agent:
        thread_id = (await agent.run("mine")).thread_id
        assert "Another process is using agent shared" in world.dw("shared", code=2).stderr
        with pytest.raises(DeepWorkerError, match="Another process"):
            await create(assistant_id="shared")[0].__aenter__()
    assert world.cli_json("run", "--agent", "shared", "--thread", thread_id, "yours")["text"] == "ok"
    assert "skip_permissions" not in world.home.agent("shared").metadata.read_text()
    with pytest.raises(DeepWorkerError, match="deep-worker --stop shared"):
        await agent.run("go")
    world.dw("--stop", "shared")
    assert (await agent.run("again", thread_id="latest")).thread_id == thread_id


async def test_memory_only_and_the_backend(create, world, model):
    agent, backend = create(memory_only=True)
    first = await agent.run("one")
    await agent.run("two", thread_id=first.thread_id)
    assert [m["text"] for m in model.requests[-1].messages] == ["one", "ok", "two"]
    await backend.write_file("a/b.txt", "é\n")
    assert await backend.read_file(backend.root / "a/b.txt") == "é\n"
    assert await backend.execute("cat a/b.txt; exit 3") == ("é\n[exit code 3]", 3)
    for attempt in (backend.read_file("../x"), backend.write_file("../x", ""), backend.read_file("absent")):
        with pytest.raises(DeepWorkerError, match=r"outside the workspace|absent"):
            await attempt
    assert not world.home.agent("assistant").path.exists()


async def test_bad_arguments_name_the_remedy(create, model):
    for arguments, words in [
        ({"assistant_id": "a/b"}, "not a valid agent name"),
        ({"assistant_id": "default"}, "belongs to dwcli"),
        ({"project_memory_dir": "absent"}, "project_memory_dir: 'absent' is not a folder"),
        ({"max_steps": -1}, "max_steps: '-1' is not a whole number"),
        ({"max_step": 1}, "Did you mean 'max_steps'"),
        ({"tools": shell}, "takes a list"),
        ({"tools": [shell, shell]}, "Two tools are named shell"),
        ({"turn_ending_tools": ["shell"]}, "takes declarations"),
    ]:
        with pytest.raises((DeepWorkerError, TypeError), match=words):
            create(**arguments)
    agent, _ = create()
    for attempt, words in [(agent.run(" "), "empty"), (agent.resume(), "no thread"), (agent.resume("abcd"), "abcd")]:
        with pytest.raises(DeepWorkerError, match=words):
            await attempt
    assert not model.requests


def test_importing_the_package_loads_nothing_else(world):
    code = "import sys; before = set(sys.modules); import deep_worker; print(set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], env=world.env, text=True) == "{'deep_worker'}\n"


async def test_a_missing_key_raises_before_anything_is_stored(create, world):
    agent, _ = create(model="deepseek:deepseek-flash")
    with pytest.raises(CapabilityError, match=r"apiKeys\.deepseek"):
        await agent.run("hi")
    assert world.dw_json("--list") == []


async def test_the_result_follows_the_job_and_shows_the_change_to_memory(create, world, model):
    agent, _ = create(assistant_id="builder", project_memory_dir=world.workspace, approve=lambda _: True)
    remember = ("write_file", {"file_path": str(world.state / "builder/AGENTS.md"), "content": "Use tabs.\n"})
    model.queue(Say(calls=[remember, ("execute", {"command": "sleep 0.2; exit 7", "background": True})]))
    model.respond = lambda request: request.last_text
    result = await agent.run("build")
    assert "exit code 7" in result.text and "+Use tabs." in result.memory_diff


async def test_a_deny_rule_binds_the_backends_reads(create, world):
    (world.workspace / "held.txt").write_text("private")
    with pytest.raises(DeepWorkerError, match="deny rule"):
        await create(deny=["Read(./held.txt)"])[1].read_file("held.txt")
