"""Each kind of extension takes one file, and no change to the source."""

import pytest

from deep_worker.engine import hooks
from deep_worker.tools.base import Output
from tests.embedded import inside
from tests.fakes.model_server import Say
from tests.tools.mcp.servers import plain, write_servers
from tests.world import eventually

TOOL = """
from deep_worker.safety.policy import Action
from deep_worker.tools.base import Output
from deep_worker.tools.typed import Arguments, TypedTool

class Target(Arguments):
    stage: str

async def run(given, context):
    return Output(f"Deployed to {given.stage}.")

DEPLOY = TypedTool(
    "deploy", "Deploy the project.", Target, run, lambda given, context: Action("deploy", given.stage),
    rule_kind="name", aliases=("Ship",), hint="Deploy only after the tests pass.",
)
"""
PROVIDER = """
from deep_worker.config.providers import Provider, register_provider

register_provider(Provider("acme", wire="openai-chat", base_url={url!r}, needs_key=True, default_model="fake-model"))
"""
HOOK = """
from deep_worker.engine.hooks import Hook, register

class Trace(Hook):
    async def before_call(self, call):
        print("before", call.tool.name, file=open({trace!r}, "a"), flush=True)

    async def after_call(self, call, output):
        print("after", call.tool.name, file=open({trace!r}, "a"), flush=True)

register(Trace())
"""


def daemon_with(world, source):
    """Start the real daemon, after it has run one more file."""
    (file := world.root / "extension.py").write_text(source)
    code = f"import runpy, deep_worker.daemon.__main__ as daemon; runpy.run_path({str(file)!r}); daemon.main()"
    world.patched_daemon("-c", code)
    eventually(world.client.running)


def results(world, thread_id):
    return [(m["status"], m["content"]) for m in world.history(thread_id) if m["role"] == "tool"]


def test_a_tool_in_one_file_brings_its_own_rules_and_prompt_hint(world, model):
    (file := world.root / "deploy.py").write_text(TOOL)
    model.queue(Say(calls=[("deploy", {"stage": "staging"}), ("deploy", {"stage": "production"})]), "Done.")
    done = world.cli_json("run", "--tools", f"{file}:DEPLOY", "--deny", "Ship(prod*)", "go")
    staging, production = results(world, done["thread_id"])
    assert staging == ("ok", "Deployed to staging.") and production[0] == "denied"
    assert b"Deploy only after the tests pass." in model.requests[0].raw


def test_a_provider_row_in_one_file_answers_a_turn(world, model):
    daemon_with(world, PROVIDER.format(url=f"{model.url}/v1"))
    model.queue("From Acme.")
    caller = {"cwd": str(world.workspace), "env": world.environment({"ACME_API_KEY": "made-up-acme"})}
    body = caller | {"flags": {"provider": "acme"}, "thread": "new", "text": "go"}
    thread_id = world.client.post("/internal/agents/default/send", body)["thread_id"]
    assert world.until_status(thread_id, "completed", "failed", "paused")["text"] == "From Acme."
    assert model.requests[0].headers["authorization"] == "Bearer made-up-acme"


def test_a_hook_in_one_file_runs_around_every_kind_of_call(world, model):
    daemon_with(world, HOOK.format(trace=str(trace := world.root / "trace")))
    (functions := world.root / "functions.py").write_text("def ping() -> str:\n    return 'pong'\n")
    servers = write_servers(world.root / "servers.json", kit=plain())
    world.dw("a", "-sp", "--tools", f"{functions}:ping", "--mcp-config", servers)
    world.dw("b")
    world.dw("--stop", "b")
    calls = [
        ("write_file", {"file_path": "f", "content": "x"}),
        ("read_file", {"file_path": "missing"}),
        ("execute", {"command": "true"}),
        ("ping", {}),
        ("kit__a_b", {}),
        ("send_message_to_agent", {"agent": "b", "message": "hi"}),
        ("task", {"description": "look"}),
        ("ask_user", {"question": "Which?"}),
    ]
    model.queue(Say(calls=calls), Say(calls=[("ls", {})]), "Looked.", "Done.")
    thread_id = world.detach("go", "--agent", "a")
    world.cli("answer", world.until_status(thread_id, "waiting")["approval"]["id"], "That one.")
    world.until_status(thread_id, "completed")
    expected = [f"{when} {name}" for name, _ in calls for when in ("before", "after")]
    inside_the_task = expected.index("after task")
    expected[inside_the_task:inside_the_task] = ["before ls", "after ls"]
    assert trace.read_text().splitlines() == expected


class Guard(hooks.Hook):
    async def before_call(self, call):
        return Output("Not today.", "denied") if call.tool.name == "execute" else None

    async def after_call(self, call, output):
        output.text += " (seen)"


@pytest.fixture
def guarded():
    hooks.register(guard := Guard())
    yield
    hooks.HOOKS.remove(guard)


async def test_a_hook_can_stop_a_call_and_change_an_output(guarded, rig, world, model):
    model.queue(Say(calls=[("execute", {"command": "touch made"}), ("ls", {})]), "Done.")
    said = [m["content"] for m in rig.history((await rig.turn("go")).id) if m["role"] == "tool"]
    assert said == ["Not today.", "(empty folder) (seen)"]


async def test_a_hook_covers_the_python_backend(guarded, world):
    with inside(world) as create:
        _, backend = create(project_memory_dir=world.workspace)
        assert (await backend.execute("touch made")).output == "Not today."
    assert not any(world.workspace.iterdir())
