"""A provider is one row, and only that row knows its name."""

import ast
import re
import subprocess
from pathlib import Path

import pytest

import deep_worker
from deep_worker.agent.environments import saved_part
from deep_worker.config.providers import PROVIDERS, Provider, register_provider
from deep_worker.config.settings import OPTIONS, Settings, parse_value, split_model
from tests.providers.talk import KEY, MODELS
from tests.world import BIN

ROOT = Path(deep_worker.__file__).parent.parent
WIRE_FORMATS = ("anthropic", "chat", "responses", "scripted", "claude_code_process", "claude_code_sdk_provider")


@pytest.fixture
def acme(model):
    register_provider(Provider("acme", "openai-chat", f"{model.url}/v1", needs_key=True, key_header="x-api-key"))
    yield
    del PROVIDERS["acme"]


def test_flags_accept_a_registered_provider(acme):
    assert parse_value(OPTIONS["provider"], "Acme") == "acme"
    assert split_model({"model": "acme:big"}) == {"provider": "acme", "model": "big"}


def test_a_registered_providers_variables_are_known(acme):
    assert "ACME_API_KEY" in Settings({"provider": "acme"}).model_problem()
    assert saved_part({"ACME_BASE_URL": "http://a", "ACME_API_KEY": "k"}) == {"ACME_BASE_URL": "http://a"}


async def test_a_turn_runs_on_a_registered_provider(acme, rig, world, model):
    world.write_config(apiKeys={"acme": KEY})
    await rig.start(provider="acme", model="big")
    assert (await rig.turn("go")).status == "completed"
    assert model.requests[0].headers["x-api-key"] == KEY


@pytest.mark.parametrize("name", ["anthropic", "Two Words", "a:b"])
def test_a_taken_or_invalid_name_is_refused(name):
    with pytest.raises(ValueError, match=name):
        register_provider(Provider(name, "openai-chat"))


def names_tested(source):
    """Yield the line of each comparison, `case` or lookup table that uses a provider's name."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare() | ast.MatchValue() | ast.Tuple() | ast.Set():
                operands = list(ast.iter_child_nodes(node))
            case ast.Dict(keys=operands) | ast.List(elts=operands):
                pass
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith"), args=operands):
                pass
            case _:
                continue
        if any(isinstance(item, ast.Constant) and item.value in PROVIDERS for item in operands):
            yield node.lineno


@pytest.mark.parametrize("source", ['p == "ollama"', 'p in ("a", "openai")', '{"deepseek": 1}[p]'])
def test_the_check_sees_a_branch(source):
    assert list(names_tested(source))


def test_nothing_else_branches_on_a_providers_name():
    exempt = {*ROOT.glob("deep_worker/config/*.py"), *(ROOT / f"deep_worker/providers/{n}.py" for n in WIRE_FORMATS)}
    exempt.add(ROOT / "dwcli/commands/mcp.py")  # its "local" is a scope of MCP servers
    paths = {*ROOT.glob("deep_worker/**/*.py"), *ROOT.glob("dwcli/**/*.py")} - exempt
    quoted = re.compile(f"[\"']({'|'.join(map(re.escape, PROVIDERS))})[\"']")  # parsing every file takes seconds
    sources = {path: text for path in sorted(paths) if quoted.search(text := path.read_text())}
    assert [f"{path}:{line}" for path, text in sources.items() for line in names_tested(text)] == []


STEP = """
import os, sys
from deep_worker import net
from deep_worker.config.settings import Settings
from deep_worker.providers.base import Conversation, UserMessage
from deep_worker.providers.registry import open_model

async def step():
    flags = {"provider": "anthropic", "model": sys.argv[1], "base_url": sys.argv[2]}
    model = await open_model(Settings(flags, os.environ))
    return await model.complete(Conversation("", [], [UserMessage("Hi")]), lambda *delta: None)

print(net.run_blocking(step()).parts[0].text, "anthropic" in sys.modules)
"""


def test_a_streaming_step_does_not_import_the_anthropic_sdk(world, model):
    command = [BIN / "python", "-c", STEP, MODELS["anthropic"], model.url]
    done = subprocess.run(command, env=world.env | {"ANTHROPIC_API_KEY": KEY}, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok False\n", "")
