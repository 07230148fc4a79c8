"""A client replaces a daemon of an older version, and the turns go on."""

import pytest

from deep_worker import __version__
from deep_worker.agent.environments import INHERITED, Environments, inherited_keys
from deep_worker.client.transport import PROTOCOL, DaemonGone
from deep_worker.client.upgrade import is_older
from deep_worker.config.file import Config
from deep_worker.config.settings import Settings
from tests.fakes.model_server import Say
from tests.world import eventually

OLD = """
import runpy
from deep_worker.daemon.routes import public
public.__version__ = "0.1.9"
runpy.run_module("deep_worker.daemon", run_name="__main__")
"""
IN_AGENT = {"DEEP_WORKER_CALL": "some/call"}  # such a command leaves the daemon as it is


def version(world):
    try:
        return world.client.health()["version"]
    except DaemonGone:
        return None


def test_the_first_command_replaces_it_and_the_turn_goes_on(world, model):
    old = world.patched_daemon("-c", OLD)
    eventually(lambda: version(world))
    model.queue(Say("never ends", pings=True), "Done.")
    thread = world.detach("go", env=IN_AGENT | {"OPENAI_COMPATIBLE_API_KEY": "made-up-key-of-old"})
    eventually(lambda: model.requests)
    world.dw("scratch", "--memory-only", env=IN_AGENT)
    assert "memory-only agents would be lost: scratch" in world.dw("--stop", "scratch").stderr
    assert version(world) == "0.1.9"

    done = world.cli("wait", thread)
    assert "Done." in done.stdout and f"version 0.1.9 with {__version__}" in done.stderr
    assert old.wait(30) == 0 and version(world) == __version__ and model.requests[-1].key == "made-up-key-of-old"


@pytest.mark.parametrize(
    ("theirs", "protocol", "older"),
    [("0.1.0", 1, True), (__version__, PROTOCOL - 1, True), (__version__, PROTOCOL, False), ("0.100.0rc1", 1, False)],
)
def test_only_an_older_daemon_is_replaced(theirs, protocol, older):
    assert is_older({"version": theirs, "protocol": protocol}, PROTOCOL) == older


@pytest.mark.parametrize(
    ("url", "flags", "stored", "key"),
    [
        ("http://a.test", {}, {}, "made-up-key-of-old"),
        ("http://b.test", {}, {}, None),
        (None, {}, {}, None),
        ("http://a.test", {"base_url": "http://b.test"}, {}, None),
        ("http://a.test", {}, {"apiKeys": {"anthropic": "own"}, "baseUrls": {"anthropic": "http://a.test"}}, "own"),
    ],
)
def test_a_key_of_the_first_release_goes_only_to_its_own_address(url, flags, stored, key):
    theirs = {"ANTHROPIC_API_KEY": "made-up-key-of-old", "ANTHROPIC_BASE_URL": "http://a.test", "OTHER": "x"}
    environments = Environments({INHERITED: inherited_keys(theirs, Config(stored))})
    env = environments.resolve({"PATH": "/bin"} | ({"ANTHROPIC_BASE_URL": url} if url else {}))
    assert Settings(flags, env, Config(stored)).api_key == key and "OTHER" not in env
