"""An agent, thread or schedule keeps the variables and keys of the command that started it, and gets no other's."""

import pytest

from tests.fakes.model_server import FakeModel, Say
from tests.on_disk import on_disk
from tests.world import eventually

GATEWAY_KEY, PERSONAL_KEY = "gateway-key-0123456789", "personal-key-0123456789"
KEY, URL = "OPENAI_COMPATIBLE_API_KEY", "OPENAI_COMPATIBLE_BASE_URL"
OURS = {KEY: GATEWAY_KEY, "DEPLOY_TARGET": "staging"}
SHOW_TARGET = Say(calls=[("execute", {"command": 'echo "target=$DEPLOY_TARGET"'})])


@pytest.fixture
def other():
    """A second model server, which is the address of the other shell."""
    (server := FakeModel()).start()
    yield server
    server.stop()


@pytest.fixture
def theirs(other):
    return {KEY: PERSONAL_KEY, URL: f"{other.url}/v1", "DEPLOY_TARGET": "production"}


def keys_sent(model):
    return {request.headers.get("authorization", "").removeprefix("Bearer ") for request in model.requests}


def outputs(world, thread_id):
    return [message["content"] for message in world.history(thread_id) if message["role"] == "tool"]


def files_holding(world, text):
    return [path for path in world.state.rglob("*") if path.is_file() and text.encode() in on_disk(path)]


def post(world, text="go", **body):
    return world.client.post("/v1/agents/a/messages", {"text": text, **body})["thread_id"]


def test_an_agent_has_its_own_key_and_variables_after_another_shell_revives_the_daemon(world, model, theirs):
    (world.workspace / "notes").write_text(f"the key is {GATEWAY_KEY}")
    world.dw("a", "-sp", env=OURS)
    world.kill_daemon()
    world.cli("approvals", env=theirs)
    model.queue(Say(calls=[("read_file", {"file_path": "notes"})]), "Done.")
    world.cli("run", "--agent", "a", "go", env=theirs)
    assert not files_holding(world, GATEWAY_KEY) and not files_holding(world, "staging")
    model.queue(SHOW_TARGET, "Done.")
    thread_id = world.cli_json("run", "--agent", "a", "go", env=theirs)["thread_id"]
    assert outputs(world, thread_id) == ["target=staging"] and keys_sent(model) == {GATEWAY_KEY}


def test_a_thread_of_default_has_its_own_key_and_variables_after_a_crash(world, model, theirs):
    world.cli("run", "first", env=theirs | {URL: world.env[URL], KEY: None})
    model.requests.clear()
    thread_id = world.cli_json("run", "-sp", "go", env=OURS)["thread_id"]
    world.kill_daemon()
    model.queue(SHOW_TARGET, "Done.")
    world.cli("run", "--thread", thread_id, "again", env=theirs)
    assert outputs(world, thread_id) == ["target=staging"] and keys_sent(model) == {GATEWAY_KEY}


def test_a_schedule_of_default_has_the_key_and_variables_of_the_shell_that_added_it(world, model, theirs):
    world.write_config(permissions={"allow": ["execute"]})
    world.cli("run", "first", env=theirs)
    model.queue(SHOW_TARGET, "Done.")
    world.cli("schedule", "add", "--agent", "default", "--at", "+1s", "go", env=OURS)
    run = eventually(lambda: world.client.get("/internal/schedules")["schedules"][0]["last_run"])
    world.until_status(run["thread_id"], "completed")
    assert outputs(world, run["thread_id"]) == ["target=staging"] and keys_sent(model) == {GATEWAY_KEY}


def test_a_python_tool_sees_the_environment_of_its_agent_and_not_the_daemons(world, model, theirs):
    code = """import os
def target() -> str:
    return f"{os.getenv('DEPLOY_TARGET')} {os.popen('echo $DEPLOY_TARGET').read()}"
"""
    (file := world.root / "target.py").write_text(code)
    world.dw("b", env=theirs)
    world.dw("a", "--tools", f"{file}:target", env=OURS)
    model.queue(Say(calls=[("target", {})]), "Done.")
    [said] = outputs(world, world.cli_json("run", "--agent", "a", "go")["thread_id"])
    assert said.startswith("staging") and "production" not in said


def test_after_a_reboot_an_agent_takes_no_other_key_and_its_own_brings_no_variables(world, model, theirs):
    world.write_config(apiKeys={"openai-compatible": "key-of-the-config-file"})
    world.dw("a", "-sp", env=OURS)
    world.reboot()
    paused = world.cli_json("run", "--agent", "a", "go", env=theirs, code=3)
    assert paused["code"] == "no_model" and KEY in paused["reason"] and not model.requests
    status = world.dw("--status")
    assert KEY in status.stdout + status.stderr
    model.queue(SHOW_TARGET, "Done.")
    done = world.cli("resume", paused["thread_id"], env=theirs | {KEY: GATEWAY_KEY})
    assert outputs(world, paused["thread_id"]) == ["target="] and keys_sent(model) == {GATEWAY_KEY}
    assert "--this-shell" in done.stderr


def test_after_a_reboot_the_key_of_the_config_file_goes_to_the_files_own_address(world, model):
    world.write_config(apiKeys={"openai-compatible": PERSONAL_KEY}, baseUrls={"openai-compatible": world.env[URL]})
    world.dw("a", env=OURS)
    world.reboot()
    world.cli("run", "--agent", "a", "go")
    assert keys_sent(model) == {PERSONAL_KEY}


def test_after_a_reboot_a_lost_passed_variable_pauses_the_agent(world):
    world.dw("a", "--pass-env", "DEPLOY_TOKEN", env={"DEPLOY_TOKEN": "token-0123456789"})
    world.reboot()
    assert "DEPLOY_TOKEN" in world.cli_json("run", "--agent", "a", "go", code=3)["reason"]


def test_this_shell_gives_a_thread_the_callers_key_address_and_variables(world, other, theirs):
    thread_id = world.cli_json("run", "-sp", "go", env=OURS)["thread_id"]
    world.cli("resume", thread_id, "--this-shell", env=theirs)
    other.queue(SHOW_TARGET, "Done.")
    world.cli("run", "--thread", thread_id, "again")
    assert outputs(world, thread_id) == ["target=production"] and keys_sent(other) == {PERSONAL_KEY}


@pytest.mark.parametrize("by_flag", [False, True])
def test_starting_a_stopped_agent_sends_no_key_to_a_saved_address_that_it_did_not_come_with(world, model, by_flag):
    world.dw("a", *(["--base-url", world.env[URL]] if by_flag else []), env=OURS)
    world.dw("--stop", "a")
    assert "is not used" in world.dw("a", env={KEY: PERSONAL_KEY, URL: None}).stderr
    world.cli("run", "--agent", "a", "go")
    assert keys_sent(model) == {GATEWAY_KEY}


def test_a_command_that_starts_an_agent_only_to_speak_to_it_gives_it_nothing(world, model, theirs):
    world.dw("a", "-sp", env=OURS)
    assert world.home.keeper_socket.exists()
    world.dw("--shutdown")
    assert not world.home.keeper_socket.exists()
    thread_id = world.cli_json("run", "--agent", "a", "go", env=theirs, code=3)["thread_id"]
    model.queue(SHOW_TARGET, "Done.")
    world.cli("resume", thread_id, env=theirs | {KEY: GATEWAY_KEY})
    assert outputs(world, thread_id) == ["target="] and keys_sent(model) == {GATEWAY_KEY}


def test_status_names_the_key_that_a_schedule_of_default_has_lost(world, theirs):
    world.cli("schedule", "add", "--agent", "default", "--every", "1d", "go", env=OURS)
    world.reboot()
    world.cli("approvals", env=theirs)
    assert KEY in world.dw("--status").stdout


def test_a_restart_with_the_same_key_keeps_the_saved_address(world, model):
    world.dw("a", "--base-url", world.env[URL], env=OURS | {URL: None})
    world.dw("a", "--restart", env=OURS | {URL: None})
    world.cli("run", "--agent", "a", "go")
    assert keys_sent(model) == {GATEWAY_KEY}


def test_only_a_shell_that_holds_an_agents_key_can_point_it_at_another_address(world, other):
    world.dw("a", env=OURS)
    world.cli("run", "--agent", "a", "--base-url", f"{other.url}/v1", "go", code=3)
    assert not other.requests
    world.cli("run", "--agent", "a", "--base-url", f"{other.url}/v1", "go", env=OURS)
    assert keys_sent(other) == {GATEWAY_KEY}


def test_a_key_from_the_environment_does_not_follow_a_new_address_in_the_config_file(world, model, other):
    world.write_config(baseUrls={"openai-compatible": world.env[URL]})
    world.dw("a", env=OURS | {URL: None})
    world.write_config(baseUrls={"openai-compatible": f"{other.url}/v1"})
    world.cli("run", "--agent", "a", "go")
    assert keys_sent(model) == {GATEWAY_KEY} and not other.requests


def test_a_key_is_stored_from_no_flag_message_reply_or_call(world, model):
    assert "--notify holds an API key" in world.dw("a", "--notify", f"echo {GATEWAY_KEY}", env=OURS, code=2).stderr
    assert not files_holding(world, GATEWAY_KEY)

    write = ("write_file", {"file_path": "out", "content": GATEWAY_KEY})
    model.queue(Say(f"Writing {GATEWAY_KEY}.", calls=[write]), f"It is {GATEWAY_KEY}.")
    assert "was masked" in world.cli("run", f"my key is {GATEWAY_KEY}", env=OURS).stderr
    assert GATEWAY_KEY.encode() not in model.requests[0].raw
    assert not files_holding(world, GATEWAY_KEY) and not (world.workspace / "out").exists()


def test_a_key_in_a_queued_message_is_masked(world, model):
    world.dw("a", env=OURS)
    model.queue(Say("Never ends.", hold=model.stopped))
    post(world, f"my key is {GATEWAY_KEY}", thread_id=post(world))
    assert not files_holding(world, GATEWAY_KEY)
