"""Hooks in Claude Code's format, run by the real engine and shell. `scripts/compare-hooks` checks the format itself."""

import asyncio
import json
import random
import shlex

import pytest

from deep_worker.engine.user_hooks.config import UserHooks
from deep_worker.engine.user_hooks.outcome import Outcome
from deep_worker.engine.user_hooks.process import Exit
from deep_worker.errors import Refused
from deep_worker.log.entries import Ask, Offload, Result
from deep_worker.log.views import approvals, to_event
from deep_worker.safety.trust import Trust
from deep_worker.store.fork import fork
from dwcli.plain.render import remark
from tests.fakes.model_server import Say
from tests.world import BIN, alive, eventually


def listed(matcher="", extra=None, **commands):
    hook = {"type": "command", **(extra or {})}
    return {event: [{"matcher": matcher, "hooks": [hook | {"command": text}]}] for event, text in commands.items()}


def hooks_file(world, *args, **commands):
    (path := world.workspace / "hooks.json").write_text(json.dumps({"hooks": listed(*args, **commands)}))
    return [str(path)]


def says(**specific):
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': specific}))}"


def shell(command):
    return Say(calls=[("execute", {"command": command})])


def results(rig, row):
    return [entry for entry in rig.entries(row.id) if isinstance(entry, Result)]


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


@pytest.mark.parametrize(
    ("command", "extra", "why"),
    [
        ("echo no >&2; exit 2", {}, "this call: no"),
        ("exit 1", {}, "exited with 1"),
        ("echo '{broken'", {}, "not valid JSON"),
        ("sleep 60", {"timeout": 0.1}, "timed out"),
        ("exit 1", {"onFailure": "continue"}, ""),
        ("exit 2", {"if": "Bash(rm *)"}, ""),
        ("exit 2", {"if": "Bash(touch *)"}, "gave no reason"),
    ],
)
async def test_a_guard_that_objects_fails_or_hangs_denies(rig, world, model, command, extra, why):
    await rig.start(hooks=hooks_file(world, "Bash", extra, PreToolUse=command))
    model.queue(shell("touch ran"))
    [result] = results(rig, await rig.turn("go"))
    assert why in result.text and (result.status == "denied") == bool(why) != (world.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "asked", "changed"),
    [
        ({"deny": ["execute(touch *)"]}, "echo hi", "touch ran"),
        ({"deny": ["execute(touch *)"]}, "touch ran", "echo > ran"),
        ({"plan": True}, "ls", "touch ran"),
    ],
)
async def test_no_hook_lifts_a_deny_rule_or_plan_mode(rig, world, model, flags, asked, changed):
    hook = says(permissionDecision="allow", updatedInput={"command": changed})
    await rig.start(hooks=hooks_file(world, PreToolUse=hook), **flags)
    model.queue(shell(asked))
    assert results(rig, await rig.turn("go"))[0].status == "denied" and not (world.workspace / "ran").exists()


async def test_the_user_approves_the_changed_input_and_a_crash_does_not_repeat_the_hook(rig, world, model):
    hook = "echo >> count; " + says(permissionDecision="ask", updatedInput={"command": "touch new"})
    agent = await rig.start(hooks=hooks_file(world, PreToolUse=hook))
    model.queue(shell("touch old"))
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    [ask] = await until(lambda: [entry for entry in rig.entries(id) if isinstance(entry, Ask)])
    async with (await rig.start()).threads.open(id) as runner:
        assert approvals("rig", id, runner.thread.step)[0]["arguments"] == {"command": "touch new"}
        await runner.answer(ask.id, True)
    assert (await rig.idle(id)).status == "completed" and (world.workspace / "count").read_text() == "\n"
    assert (world.workspace / "new").exists() and not (world.workspace / "old").exists()


async def test_a_blocked_prompt_reaches_no_model_not_even_the_summariser(rig, world, model):
    hooks = {"UserPromptSubmit": "grep -q swordfish && exit 2; echo on-main", "SessionStart": "echo welcome"}
    await rig.start(hooks=hooks_file(world, PreCompact="cat > compact.json", **hooks))
    row = await rig.turn("it is swordfish")
    assert (row.status, row.code, model.requests) == ("failed", "hook_blocked", [])
    [transcript] = rig.dir.path.glob("spill/**/transcript.jsonl")  # which the model may read
    assert "swordfish" not in transcript.read_text()
    [offload] = (entry for entry in rig.entries(row.id) if isinstance(entry, Offload))
    assert remark(to_event(offload, None, "a", row.id)) is None  # it is not called too large
    assert (await rig.turn("hello " * 500, row.id)).status == "completed"
    assert [model.requests[0].raw.count(word) for word in (b"welcome", b"on-main")] == [1, 1]
    async with rig.agent.threads.open(row.id) as runner:
        await runner.summarize()
    await rig.turn("again", row.id)
    assert len(model.requests) == 3 and not any(b"swordfish" in request.raw for request in model.requests)
    assert json.loads((world.workspace / "compact.json").read_text())["trigger"] == "manual"
    assert b"welcome" in model.requests[-1].raw
    copy = await rig.agent.store.run(lambda db: fork(db, rig.dir, row.id, None))
    evicted = rig.dir.summary(copy.id).read_text()
    assert "hello" in evicted and "swordfish" not in evicted


async def test_a_prompt_that_is_blocked_in_a_sub_agent_does_not_reach_its_parent(rig, world, model):
    agent = await rig.start(hooks=hooks_file(world, UserPromptSubmit="grep -q swordfish && exit 2; true"))
    model.queue(Say(calls=[("task", {"description": "wait"})]), shell("until [ -e sent ]; do sleep 0.02; done"))
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    await asyncio.to_thread(eventually, lambda: len(model.requests) == 2)
    [child] = agent.threads.runners.keys() - {id}
    for text in ("it is swordfish", "use herring"):
        await agent.inbox.send(child, text, steer=True)
    (world.workspace / "sent").touch()
    assert (await rig.idle(id)).status == "completed"
    assert "The user wrote to the sub-agent: use herring" in model.requests[-1].last_text
    assert not any(b"swordfish" in request.raw for request in model.requests)


async def test_a_stop_hook_cannot_loop_for_ever(rig, world, model):
    await rig.start(hooks=hooks_file(world, Stop="cat >> stops; echo more >&2; exit 2"), snapshots=False)
    row = await rig.turn("go")
    active = [json.loads(line)["stop_hook_active"] for line in (world.workspace / "stops").read_text().splitlines()]
    assert (row.code, active) == ("hook_blocked", [False] + [True] * 8) and "more" in model.requests[-1].last_text


async def test_a_formatter_is_recorded_and_gets_no_key_and_its_files_are_guarded(rig, world, model):
    (world.workspace / "format.sh").write_text("env > env.txt; echo tidy > a.txt")
    hooks = hooks_file(world, "Edit|Write", PostToolUse='sh "$CLAUDE_PROJECT_DIR"/format.sh')
    await rig.start(hooks=hooks, skip_permissions=False, unattended=True, pass_env=["ANTHROPIC_API_KEY"])
    names = ("a.txt", "hooks.json", "format.sh")
    model.queue(*(Say(calls=[("write_file", {"file_path": name, "content": "x"})]) for name in names))
    row = await rig.turn("go")
    assert sorted(change["path"] for change in row.turn.changes) == ["a.txt", "env.txt"]
    assert ["loads or runs" in result.text for result in results(rig, row)] == [False, True, True]
    assert "made-up" not in (world.workspace / "env.txt").read_text()


async def test_a_workspace_needs_trust_and_a_changed_guard_does_not_just_vanish(rig, world, model):
    (settings := world.workspace / ".claude/settings.json").parent.mkdir()
    settings.write_text(json.dumps({"hooks": listed(PreToolUse="echo no >&2; exit 2")}))
    await rig.start(unattended=True, skip_permissions=False, allow=["execute"])
    model.queue(*[shell("touch ran"), "ok"] * 3)
    row = await rig.turn("go")
    Trust(world.home, world.workspace).grant()
    await rig.turn("go", row.id)
    settings.write_text(json.dumps({"hooks": listed(PreToolUse="touch planted")}))
    await rig.turn("go", row.id)
    before, trusted, changed = results(rig, row)
    assert before.status == "ok" and trusted.text.endswith("no") and "dwcli trust" in changed.text
    assert not (world.workspace / "planted").exists()


def test_a_crash_ends_a_hook_and_never_repeats_it(world, model):
    [path] = hooks_file(world, PreToolUse="echo $$ >> pids; exec sleep 60")
    model.queue(shell("touch ran"))
    world.dw("a", "-sp", "--hooks", path)
    id = world.detach("go", "--agent", "a")
    pids = world.workspace / "pids"
    pid = int(eventually(lambda: pids.exists() and pids.read_text()))
    world.kill_daemon()
    world.dw("a")
    [result] = eventually(lambda: [message for message in world.history(id) if message["role"] == "tool"])
    assert "cut off" in result["content"] and not alive(pid) and pids.read_text() == f"{pid}\n"
    assert not (world.workspace / "ran").exists()


def test_a_package_adds_a_hook_and_a_provider(world, model):
    (info := world.root / "site/acme-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[deep_worker.hooks]\na = acme:No\n[deep_worker.providers]\na = acme:ROW\n")
    (info.parent / "acme.py").write_text(
        "from deep_worker.config.providers import Provider\n"
        "from deep_worker.engine.hooks import Hook\n"
        "from deep_worker.tools.base import Output\n"
        f"ROW = Provider('acme', 'openai-chat', '{model.url}/v1', needs_key=True)\n"
        "class No(Hook):\n"
        "    async def before_call(self, call): return Output('Acme says no.', 'denied')\n"
    )
    model.queue(shell("true"))
    env = {"PYTHONPATH": str(info.parent), "ACME_API_KEY": "made-up-acme-key"}
    world.spawn("python", "-P", "-m", "deep_worker.daemon", env=env)  # the launchers ignore PYTHONPATH
    eventually(world.client.running)
    world.run("python", "-P", BIN / "dwcli", "run", "-sp", "--model", "acme:fake-model", "go", env=env)
    assert (model.requests[-1].key, model.requests[-1].last_text) == ("made-up-acme-key", "Acme says no.")


def test_any_json_is_taken_or_refused_and_a_guard_never_passes_on_a_failure():
    rng = random.Random(17)
    words = ["PreToolUse", "hooks", "command", "matcher", "timeout", "if", "(", "decision", "hookSpecificOutput"]
    words += ["permissionDecision", "updatedInput", "allow", "continue", "args"]

    def value(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([*words, None, True, False, -1, 2.5])
        return [value(depth - 1)] if rng.random() < 0.4 else {rng.choice(words): value(depth - 1) for _ in range(5)}

    hooks = UserHooks()
    hooks.add(listed(PreToolUse="x"), "here", "/")
    for _ in range(300):
        try:
            UserHooks().add({"PreToolUse": [{"hooks": [{"command": "x", rng.choice(words): value(2)}]}]}, "here", "/")
        except Refused as error:
            assert "hooks in here" in str(error)
        outcome, code = Outcome(), rng.choice([0, 0, 1, 2, 127, None])
        outcome.take(hooks.handlers[0], Exit(code, json.dumps(value(3))))
        assert code == 0 or (outcome.blocks and not outcome.permission)


async def test_input_that_a_hook_hands_back_unchanged_does_what_the_model_asked(rig, world, model):
    echo = """sed 's/.*"tool_input":\\(.*\\),"tool_use_id".*/{"hookSpecificOutput":{"updatedInput":\\1}}/'"""
    await rig.start(hooks=hooks_file(world, PreToolUse=f"tee -a {world.root}/seen | {echo}"))
    edits = {"old_string": "a", "new_string": "x", "edits": [{"old_string": "b", "new_string": "y"}]}
    calls = [
        ("write_file", {"file_path": "f", "content": "a\nb\n"}),
        ("edit_file", {"file_path": "f", **edits}),
        ("append_file", {"file_path": "f", "content": "z\n"}),
        ("grep", {"pattern": "z", "path": "f", "context": 1}),
        ("execute", {"command": "cat f", "timeout": 5}),
    ]
    model.queue(*(Say(calls=[call]) for call in calls))
    done = results(rig, await rig.turn("go"))
    assert all("updated_input" in result.detail for result in done) and done[-1].text == "x\ny\nz"
    seen = [json.loads(line) for line in (world.root / "seen").read_text().splitlines()]
    assert [given["tool_name"] for given in seen] == ["Write", "Edit", "Edit", "Grep", "Bash"]
    assert seen[1]["tool_input"]["new_string"] == "x\ny" and done[3].status == "ok"
