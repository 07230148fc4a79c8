"""`dwcli acp`, driven by the SDK's own client. One test runs the command; the rest run its server in this process."""

import asyncio
import base64
import json
import os
import random
import socket
import threading
from contextlib import asynccontextmanager
from unittest import mock

import acp
import pytest
from acp import RequestError, schema

from deep_worker.tools.files.text import diff
from dwcli.acp import calls, server
from tests.fakes.model_server import Fail, Say
from tests.on_disk import on_disk
from tests.pictures import picture_bytes
from tests.tools.mcp.servers import plain, until
from tests.world import BIN

TOUCH = ("execute", {"command": "touch made"})


class Editor:
    """It picks each of `choices` in turn, and after those leaves a request open."""

    def __init__(self, world):
        self.cwd, self.choices, self.updates, self.asked, self.withdrawn = str(world.workspace), [], [], [], 0

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, [option.option_id for option in options]))
        if not self.choices:
            try:
                await asyncio.Future()
            finally:
                self.withdrawn += 1
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=self.choices.pop(0)))

    async def create_elicitation(self, message, mode, **_):
        self.asked.append(message)
        return schema.AcceptElicitationResponse(content={"answer": self.choices.pop(0)})

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def start(self, servers=()):
        opened = await self.agent.new_session(cwd=self.cwd, mcp_servers=list(servers))
        self.id = opened.session_id
        return opened

    async def load(self, id):
        self.id = id
        return await self.agent.load_session(cwd=self.cwd, session_id=id, mcp_servers=[])

    async def say(self, text, *blocks):
        prompt = [schema.TextContentBlock(text=text), *blocks]
        return (await self.agent.prompt(session_id=self.id, prompt=prompt)).stop_reason


@pytest.fixture
def editor(world):
    @asynccontextmanager
    async def open_editor(forms=False, **flags):
        (reader, writer), (their_reader, their_writer) = [
            await asyncio.open_connection(sock=end, limit=2**24) for end in socket.socketpair()
        ]
        served, it = server.Server(None, flags, False, reader.at_eof), Editor(world)
        serving = asyncio.create_task(acp.run_agent(served, writer, reader))
        it.agent = acp.connect_to_agent(it, their_writer, their_reader, use_unstable_protocol=forms)
        asking = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities()) if forms else None
        await it.agent.initialize(protocol_version=1, client_capabilities=schema.ClientCapabilities(elicitation=asking))
        try:
            yield it
        finally:
            await it.agent.close()
            their_writer.close()
            await serving
            writer.close()
            for session in served.sessions.values():
                session.close()

    world.client.ensure_daemon()
    with mock.patch.dict(os.environ, world.env, clear=True), mock.patch.object(server, "connect", lambda: world.client):
        yield open_editor


async def test_the_command_speaks_only_the_protocol_and_its_turn_outlasts_the_editor(world, model):
    model.queue(Say(calls=[TOUCH]), "Made it.")
    world.client.ensure_daemon()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(BIN / "dwcli", "acp", "--model", "other", env=world.env, **pipes)

    async def exchange(id, method, params, until):
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        while until not in (message := json.loads(await process.stdout.readline())) or "id" not in message:
            assert message["jsonrpc"] == "2.0" and "error" not in message
        return message[until]

    try:
        await exchange(1, "initialize", {"protocolVersion": 1}, "result")
        id = (await exchange(2, "session/new", {"cwd": str(world.workspace), "mcpServers": []}, "result"))["sessionId"]
        await exchange(3, "session/prompt", {"sessionId": id, "prompt": [{"type": "text", "text": "go"}]}, "method")
    finally:
        process.stdin.close()
        rest, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in rest.splitlines())
    world.cli("approve", world.thread(id)["approval"]["id"])
    assert world.until_status(id, "completed")["text"] == "Made it."
    assert (world.workspace / "made").exists() and model.requests[0].body["model"] == "other"


async def test_a_turn_shows_its_thoughts_calls_diffs_and_plan_and_loads_the_same(world, model, editor):
    (world.workspace / "a.txt").write_text("one\ntwo\n")
    edit = {"file_path": "a.txt", "old_string": "two", "new_string": "2"}
    todos = {"todos": [{"content": "Edit it", "status": "in_progress"}]}
    steps = [("write_todos", todos), ("read_file", {"file_path": "a.txt"}), ("edit_file", edit), TOUCH, TOUCH]
    model.queue(Say(thinking="Let me see.", calls=steps), "Done \x1b[31mnow.")
    async with editor() as first:
        first.choices = ["always"]
        await first.start()
        assert await first.say("edit") == "end_turn"
        await until(lambda: first.of("available_commands_update"))
    assert "init" in [command.name for command in first.of("available_commands_update")[0].available_commands]
    assert (first.text(), first.text("agent_thought_chunk")) == ("Done now.", "Let me see.")
    assert not first.of("user_message_chunk")
    started = first.of("tool_call")
    assert [call.kind for call in started] == ["think", "read", "edit", "execute", "execute"]
    assert started[1].locations[0].path == str(world.workspace / "a.txt")
    ((asked, options),) = first.asked  # the second one was covered by the rule
    assert asked.tool_call_id == started[3].tool_call_id and {"once", "always", "deny"} <= set(options)
    ended = [update for update in first.of("tool_call_update") if update.status == "completed"]
    assert len(ended) == 5 and (ended[2].content[0].old_text, ended[2].content[0].new_text) == (
        "one\ntwo\n",
        "one\n2\n",
    )
    assert [(entry.content, entry.status) for entry in first.of("plan")[0].entries] == [("Edit it", "in_progress")]

    async with editor() as second:
        assert [each.session_id for each in (await second.agent.list_sessions(cwd=second.cwd)).sessions] == [first.id]
        assert not (await second.agent.list_sessions(cwd=str(world.root))).sessions
        await second.load(first.id)
    assert (second.text("user_message_chunk"), second.text(), second.asked) == ("edit", first.text(), [])
    assert (second.of("tool_call"), second.of("tool_call_update")) == (started, first.of("tool_call_update"))


async def test_approvals_are_denied_withdrawn_cancelled_and_offered_again_on_loading(world, model, editor):
    model.queue(Say(calls=[TOUCH]), Say(calls=[TOUCH]), Say(calls=[TOUCH]))
    async with editor() as it:
        it.choices = ["deny"]
        await it.start()
        turn = asyncio.create_task(it.say("go"))
        await until(lambda: len(it.asked) == 2)
        world.client.post(f"/v1/approvals/{world.thread(it.id)['approval']['id']}", {"approve": False})
        await until(lambda: it.withdrawn == 1 and len(it.asked) == 3)
        await it.agent.cancel(session_id=it.id)
        assert await turn == "cancelled"
        await until(lambda: it.withdrawn == 2)
        assert [update.status for update in it.of("tool_call_update")] == ["failed"] * 3
        assert not (world.workspace / "made").exists()

        model.queue(Say(calls=[("task", {"description": "Make it"})]), Say(calls=[TOUCH]), "Made.", "It went on.")
        id = world.detach("from a terminal")
        world.until_status(id, "waiting")
        it.choices = ["once"]
        await it.load(id)
        await until(lambda: "It went on." in it.text())
        assert (world.workspace / "made").exists()
        assert [u.status for u in it.of("tool_call_update") if u.tool_call_id.startswith("approval")] == ["completed"]
        await it.agent.close_session(session_id=id)
        with pytest.raises(RequestError, match="not open here"):
            await it.say("more")


async def test_a_crash_in_mid_reply_leaves_no_gap_and_no_repeat(world, model, editor):
    whole, hold = "The first half of it, and then the second half.", threading.Event()
    model.queue(Say(whole, hold=hold), whole)
    async with editor() as it:
        await it.start()
        turn = asyncio.create_task(it.say("go"))
        await until(it.text)
        os.kill(world.daemon_pid(), 9)
        assert await turn == "end_turn"
    hold.set()
    assert it.text() == whole and len(model.requests) == 2


async def test_modes_and_questions(world, model, editor):
    question = Say(calls=[("ask_user", {"question": "Which?", "options": ["red", "blue"]})])
    model.queue(Say(calls=[("propose_plan", {"plan": "Paint it."})]), question, "Fine.")
    async with editor(skip_permissions=True) as it:
        assert (await it.start()).modes.current_mode_id == "no-approvals"
        await it.agent.set_session_mode(session_id=it.id, mode_id="plan")
        assert (await it.load(it.id)).modes.current_mode_id == "plan"  # though it has no message yet
        it.choices = ["once"]
        assert await it.say("go") == "end_turn" and "2. blue" in it.text()
        assert [update.current_mode_id for update in it.of("current_mode_update")] == ["plan", "ask"]
        assert await it.say("2") == "end_turn" and model.requests[-1].last_text == "blue"
        await it.agent.set_session_mode(session_id=it.id, mode_id="no-approvals")
        model.queue(Say(calls=[TOUCH]), "Made.")
        await it.say("again")
        assert (world.workspace / "made").exists() and len(it.asked) == 1
    model.queue(question, "Fine.")
    async with editor(forms=True) as it:
        it.choices = ["green"]
        await it.start()
        await it.say("go")
    assert "Which?" in it.asked[0] and model.requests[-1].last_text == "green"


async def test_attachments_and_clear_errors(world, model, editor):
    (world.workspace / "on disk.txt").write_text("linked words")
    uri = world.workspace.as_uri()

    def embedded(name):
        return schema.EmbeddedResourceContentBlock(
            resource=schema.TextResourceContents(uri=f"{uri}/{name}", text="unsaved words")
        )

    async with editor(deny=["read_file(private.txt)"]) as it:
        await it.start()
        image = schema.ImageContentBlock(data=base64.b64encode(picture_bytes(8, 8)).decode(), mime_type="image/png")
        await it.say(
            "see", image, embedded("b.py#L1:2"), schema.ResourceContentBlock(name="x", uri=f"{uri}/on%20disk.txt")
        )
        sent = json.dumps(model.requests[0].body)
        assert all(part in sent for part in ("data:image/png", "1\\tunsaved words", "1\\tlinked words"))
        for block, cause in [
            (embedded("private.txt"), "deny rule"),
            (schema.ImageContentBlock(data="?", mime_type="image/png"), "not base64"),
            (schema.AudioContentBlock(data="", mime_type="audio/wav"), "Audio cannot"),
        ]:
            with pytest.raises(RequestError, match=cause):
                await it.say("see", block)
        model.queue(Fail(401, "bad key"))
        assert len(model.requests) == 1
        with pytest.raises(RequestError, match="bad key"):
            await it.say("go")
        with pytest.raises(RequestError, match="no mode 'fast'"):
            await it.agent.set_session_mode(session_id=it.id, mode_id="fast")
        with pytest.raises(RequestError, match="dwcli list"):
            await it.load("abcdef")
    async with editor(provider="openai", model="gpt-5") as it:
        with pytest.raises(RequestError, match=r"No API key for openai.*dwcli setup"):
            await it.start()


async def test_the_editors_servers_outlast_a_crash_and_their_secrets_reach_no_disk_or_command(world, model, editor):
    secret, entry = "made-up-" + "value-1234", plain()
    env = [schema.EnvVariable(name="LOGIN", value=secret)]
    script = ["-c", 'echo ${#LOGIN} >> seen; exec "$@"', "sh", entry["command"], *entry["args"]]
    model.queue(Say(calls=[("execute", {"command": "env"})]), "ok")
    async with editor(skip_permissions=True) as it:
        await it.start([schema.McpServerStdio(name="mine", command="sh", args=script, env=env)])
        await it.say("go")
    assert "PATH=" in model.requests[1].last_text and "EDITOR_SERVERS" not in model.requests[1].last_text
    world.kill_daemon()
    world.cli("run", "--thread", it.id, "again")
    assert (world.workspace / "seen").read_text().split() == [str(len(secret))] * 2
    assert all(any(name.startswith("mine__") for name in each.callable_names) for each in model.requests)
    assert not [path for path in world.root.rglob("*") if path.is_file() and secret.encode() in on_disk(path)]
    async with editor() as other:  # this one has no servers
        await other.load(it.id)
        await other.say("once more")
    assert not any(name.startswith("mine__") for name in model.requests[-1].callable_names)


def test_hunks_are_parts_of_the_file_before_and_after():
    rng = random.Random(17)
    for _ in range(200):
        lines = [rng.choice(["", "+", "-", "@@ ", "\\", " "]) + f"<{n}>" for n in range(rng.randrange(1, 30))]
        edited = [line if rng.random() < 0.9 else f"new {line}" for line in lines if rng.random() < 0.95]
        old, new = ("\n".join(each) + rng.choice(["", "\n"]) for each in (lines, edited))
        result, at = "", 0
        for hunk in calls.diffs(diff(old, new, "f", 10_000), "/f"):
            start = old.index(hunk.old_text, at)
            result, at = result + old[at:start] + hunk.new_text, start + len(hunk.old_text)
        assert result + old[at:] == new


def test_a_tools_text_cannot_close_its_fence():
    assert calls.verbatim("```\n![x](http://a)\x1b[2J").content.text == "````\n```\n![x](http://a)\n````"
