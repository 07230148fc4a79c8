"""Guards for what makes deep-worker fast. They count, and never time."""

import json
import signal
import subprocess
from itertools import pairwise

import pytest

from deep_worker.daemon import preload
from deep_worker.providers import base, wire
from deep_worker.store import schema, writer
from tests.fakes.model_server import Say
from tests.world import BIN, eventually

HEAVY = {"asyncio", "httpx", "pycurl", "pydantic", "rich", "prompt_toolkit", "anthropic", "mcp", "yaml", "psutil"}
SLOW_STANDARD = {"http", "email", "ssl", "dataclasses", "inspect", "subprocess", "logging", "secrets"}
ON_DEMAND = {"anthropic", "mcp", "numpy", "onnxruntime", "claude_agent_sdk", "genai_prices", "bs4", "yaml"}
NOT_AT_FIRST = {"regex", "pathspec", "anyio._backends"}
HELD_BACK = """
import asyncio, signal, sys
from deep_worker.daemon import __main__, preload, server

async def held_back():
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, (signalled := asyncio.Event()).set)
    await signalled.wait()
    print(*sys.modules, flush=True)
    await preload.preload()
    print(*sys.modules, flush=True)

server.preload = held_back
__main__.main()
"""


def imports(world, *argv):
    done = subprocess.run(
        [BIN / "python", "-I", "-X", "importtime", *argv],
        env=world.env,
        cwd=world.workspace,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    lines = (line for line in done.stderr.splitlines() if line.startswith("import time:"))
    return [line.rpartition("|")[2].strip() for line in lines]


def test_one_shot_commands_import_only_what_they_need(world):
    world.dw("a")
    always = set(imports(world, "-c", "pass"))
    commands = [("deep_worker.cli", flag) for flag in ("--version", "--status", "--list")]
    for command in [("dwcli", "run", "--agent", "a", "go"), *commands]:
        found = set(imports(world, "-m", *command)) - always
        assert "argparse" in found and not found & (HEAVY | SLOW_STANDARD), command
        assert ("socket" in found) == (command[1] in ("run", "--status")), command

    # The daemon gets its head start before any other import, and its task before the imports for printing.
    assert set(imports(world, "-c", "import dwcli.main")) - always <= {
        *("gc", "dwcli", "dwcli.main", "deep_worker"),
        *("deep_worker.config", "deep_worker.client", "deep_worker.client.head_start"),
    }
    assert not {"dwcli.plain", "deep_worker.log"} & set(imports(world, "-c", "import dwcli.commands.turns"))


def test_a_listing_compiles_no_annotation(world):
    """Under `from __future__ import annotations`, a NamedTuple or TypedDict compiles each field's at import."""
    script = "import gc, typing, deep_worker.cli.main, deep_worker.cli.threads; "
    script += "found = [str(each) for each in gc.get_objects() if isinstance(each, typing.ForwardRef)]; print(found)"
    bare = script.replace(", deep_worker.cli.main, deep_worker.cli.threads", "")
    assert world.run("python", "-c", script).stdout == world.run("python", "-c", bare).stdout


def test_a_first_turn_needs_none_of_the_modules_that_the_daemon_loads_later(world):
    """The daemon lists its modules when it is signalled, and starts to preload only after that."""
    daemon = world.spawn("python", "-c", HELD_BACK)
    eventually(world.client.running)
    world.cli("run", "--provider", "anthropic", "--model", "claude-sonnet-4-6", "go")
    daemon.send_signal(signal.SIGUSR1)
    first, later = (set(daemon.stdout.readline().split()) for _ in range(2))
    assert "deep_worker.engine.loop" in first
    assert sorted(first & {*preload.MODULES, *ON_DEMAND, *NOT_AT_FIRST}) == []
    assert later >= set(preload.MODULES) and not later & ON_DEMAND


@pytest.mark.parametrize("provider", ["anthropic", "openai-compatible", "openai"])
async def test_a_step_costs_what_is_new(rig, world, model, monkeypatch, provider):
    counts = {"hops": 0, "statements": 0, "encoded": 0}

    def counting(name, function, size=lambda result: 1):
        def counted(*args):
            result = function(*args)
            counts[name] += size(result)
            return result

        return counted

    monkeypatch.setattr(writer._Database, "execute", counting("hops", writer._Database.execute))
    connect = schema._Writer.__init__

    def watched(db, *args, **options):
        connect(db, *args, **options)
        db.execute, db.executemany = (counting("statements", run) for run in (db.execute, db.executemany))

    monkeypatch.setattr(schema._Writer, "__init__", watched)
    monkeypatch.setattr(wire, "encode", counting("encoded", wire.encode, len))
    monkeypatch.setattr(base, "_BLOCK_BYTES", 5000)  # so that the later requests go out in several blocks
    seen = []

    def respond(request):
        seen.append(dict(counts))
        (world.workspace / f"{request.number}.txt").write_text(f"{request.number} " * 700)
        return Say(calls=[("read_file", {"file_path": f"{request.number}.txt"})], chunk=999)

    model.respond = respond
    world.write_config(apiKeys={"openai": "made-up"}, prices={"fake-model": {"input": 1, "output": 1}})
    await rig.start(provider=provider, model="fake-model", max_steps=30, context_limit=1_000_000)
    assert (await rig.turn("go")).steps == 30

    for before, after in pairwise(seen[2:]):
        assert after["statements"] - before["statements"] == after["hops"] - before["hops"] == 2  # reply, result
        assert 1400 < after["encoded"] - before["encoded"] < 3000  # one call and its result
    for before, after in pairwise(model.requests):
        assert after.raw.startswith(before.raw.removesuffix(b"]}")) and json.loads(after.raw)
