"""The claude-code extra. Whatever starts its CLI is in claude_code_confined.py, and runs with loopback alone."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deep_worker.config.file import Config
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.providers.base import ModelError
from deep_worker.providers.claude_code_sdk_provider import ClaudeCodeChatModel, search_web
from deep_worker.providers.registry import check_provider, open_model


def test_the_real_cli_against_the_fake(tmp_path_factory):
    if not importlib.util.find_spec("claude_agent_sdk"):
        pytest.skip("the claude-code extra is not installed")
    confine = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    if not confine[0] or subprocess.run([*confine, "true"], capture_output=True).returncode:
        pytest.skip("bwrap cannot make a network namespace here")
    home, cases = tmp_path_factory.mktemp("cc"), Path(__file__).with_name("claude_code_confined.py")
    done = subprocess.run(
        [*confine, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={home}/t", cases],
        env={"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


async def test_a_missing_extra_gives_its_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    remedy = r"-m pip install -e '.*\[claude-code\]'"
    with pytest.raises(CapabilityError, match=remedy):
        ClaudeCodeChatModel()
    with pytest.raises(ModelError, match=remedy):
        await open_model(Settings({"provider": "claude-code"}, {"ANTHROPIC_API_KEY": "made-up"}))
    with pytest.raises(CapabilityError, match=remedy):
        check_provider(Settings({"provider": "claude-code"}))


@pytest.mark.parametrize("env", [{"CLAUDE_CODE_OAUTH_TOKEN": "made-up"}, {"ANTHROPIC_API_KEY": "two\nlines"}])
async def test_it_needs_a_usable_api_key(env, monkeypatch):
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)  # so that no slip can start the CLI out here
    with pytest.raises(ModelError, match=r"apiKeys\.anthropic") as caught:
        await search_web("cats", env, Config())
    assert caught.value.fault == "account"
