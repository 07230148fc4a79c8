"""`--model local` through the real commands and daemon."""

import json

from tests.terminal import Terminal
from tests.world import BIN, eventually


def test_one_command_sets_up_and_answers_and_no_process_outlives_the_daemon(world, machine, hub):
    refused = world.cli("run", "--model", "local", "hi", code=2).stderr
    assert "downloads about 1 MB" in refused and "Add --yes" in refused
    assert not machine.cache.root.exists() and not hub.downloads

    assert world.cli("run", "--model", "local", "--yes", "hi").stdout == "Paris\n"
    [request], start = machine.noted("requests"), machine.noted("starts")[-1]["env"]
    assert "response_format" in request and "tools" not in request
    assert start["OLLAMA_HOST"].startswith("127.0.0.1:") and start["OLLAMA_CONTEXT_LENGTH"] == "16384"
    assert "ANTHROPIC_API_KEY" not in start and len(machine.processes()) == 2
    world.kill_daemon()
    eventually(lambda: not machine.processes())

    hub.repos.clear()
    world.write_config(provider="anthropic", model="local")
    assert "with local:auto" in world.dw("a").stdout and not machine.processes()
    assert world.cli("run", "--agent", "a", "hi").stdout == "Paris\n"
    world.dw("--shutdown")
    eventually(lambda: not machine.processes())


def test_a_running_server_is_used_and_nothing_is_set_up(world, machine, model, hub):
    model.tell_window, model.models = True, ["text-embedding-nomic", "fake-model"]
    done = world.cli("run", "--model", "local", "--local-servers", f"{hub.url},{model.url}", "hi")
    assert done.stdout == "ok\n" and f"Using fake-model at {model.url}/v1" in done.stderr
    assert model.requests[0].body["model"] == "fake-model" and not machine.cache.root.exists()


def test_the_guide_offers_it_and_asks(world, machine):
    screen = Terminal([BIN / "dwcli", "setup"], world.env, world.workspace, forks=world.forks)
    try:
        screen.see("This machine")
        screen.enter("This machine")
        screen.see("Go on? [y/N]")
        screen.enter("y")
        screen.see("Adding the model to Ollama")
        assert screen.exit_code() == 0
    finally:
        screen.close()
    assert json.loads(world.home.config.read_text()) == {"provider": "local", "model": "auto"}
