import json
import sys
from pathlib import Path

import pytest

from deep_worker.local.cache import Cache
from tests import fakes
from tests.fakes.hub import FakeHub
from tests.world import alive


@pytest.fixture
def hub():
    fake = FakeHub()
    yield fake
    fake.stop()


class Machine:
    """A world with the fake hub, and the fake Ollama on its PATH."""

    def __init__(self, world, hub):
        self.program = world.root / "bin" / "ollama"
        self.program.parent.mkdir()
        source = Path(fakes.__path__[0], "ollama_program.py")
        self.program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{source}"\n')
        self.program.chmod(0o700)
        world.env = world.environment({"DEEP_WORKER_PROVIDER": None, "DEEP_WORKER_MODEL": None})
        world.env |= {"HF_ENDPOINT": hub.url, "DEEP_WORKER_LOCAL_SERVERS": "none"}
        world.env["PATH"] = f"{self.program.parent}:{world.env['PATH']}"
        self.cache = Cache(world.env)

    def noted(self, name):
        return [json.loads(line) for line in (self.cache.root / "home" / name).read_text().splitlines()]

    def processes(self):
        return [pid for start in self.noted("starts") for pid in start["pids"] if alive(pid)]


@pytest.fixture
def machine(world, hub):
    hub.repos["ggml-org/SmolLM3-3B-GGUF"] = {"SmolLM3-Q4_K_M.gguf": b"GGUF smollm3.block_count"}
    return Machine(world, hub)
