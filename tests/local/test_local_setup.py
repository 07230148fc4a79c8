"""Choosing, downloading and installing a model, and the life of its runtime."""

import os
import random
import shutil
import signal
import threading
from contextlib import closing, nullcontext
from unittest import mock

import pytest

from deep_worker.cli.local import prepare_local
from deep_worker.config.paths import try_lock
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError, DeepWorkerError, Refused
from deep_worker.local import hub as hub_module
from deep_worker.local import runtime as runtime_module
from deep_worker.local.discovery import find_running
from deep_worker.local.hub import Hub
from deep_worker.local.runtime import Runtime
from deep_worker.local.serving import served_settings
from deep_worker.local.setup import Setup
from deep_worker.local.sources import find_source
from tests.world import eventually

WEIGHTS = {"config.json": b'{"model_type": "llama"}', "tokenizer.json": b"{}", "model.safetensors": b"x" * 100}
DATA = random.Random(1).randbytes(5000)


@pytest.fixture
def client(hub, monkeypatch):
    monkeypatch.setattr(hub_module, "_RETRY_SECONDS", 0)
    with closing(Hub({"HF_ENDPOINT": hub.url, "HF_TOKEN": "made-up"})) as client:
        yield client


def test_downloads_resume_and_are_verified(hub, client, tmp_path):
    hub.repos["a/b"], hub.token = {"m.gguf": DATA}, "made-up"
    [file] = client.files("a/b")

    def download():
        return client.download(file, tmp_path, lambda done: None)

    hub.cuts = [1000, 0, 0, 0, 0]
    with pytest.raises(DeepWorkerError, match="goes on from there"):
        download()
    assert download().read_bytes() == DATA
    assert hub.downloads[-1] == ("m.gguf", 1000, None)  # the token stays with the hub

    for seed in range(6):
        file.partial(tmp_path).unlink()
        hub.cuts, hub.takes_ranges = random.Random(seed).sample(range(1500), 3), seed % 2
        assert download().read_bytes() == DATA

    file.partial(tmp_path).unlink()
    hub.corrupts = True
    with pytest.raises(DeepWorkerError, match="checksum"):
        download()
    assert not file.partial(tmp_path).exists()
    hub.token = "another"
    with pytest.raises(DeepWorkerError, match="set HF_TOKEN"):
        download()


def test_a_ready_file_wins_over_conversion(hub, client):
    hub.repos["a/b"] = WEIGHTS
    assert find_source("a/b", client).converts
    hub.repos["a/b-GGUF"] = dict.fromkeys(["mmproj-Q4_K_M.gguf", "b-Q8_0.gguf", "b-Q4_K_M.gguf"], b"GGUF")
    for name, file in [("a/b", "b-Q4_K_M.gguf"), ("a/b-GGUF:q8_0", "b-Q8_0.gguf")]:
        assert [found.name for found in find_source(name, client).downloads] == [file]


def test_unusable_models_are_refused_before_a_large_download(hub, client, tmp_path):
    hub.repos = {"a/bert": WEIGHTS | {"config.json": b'{"model_type": "bert"}'}, "a/empty": {"README.md": b"Hello"}}
    (tmp_path / "text.gguf").write_text("Hello")
    for name, words in {
        "qwen3": "No running server",
        "a/../b": "No running server",
        "a/absent": "has no model",
        "a/bert": "type bert cannot be converted",
        "a/bert:Q9": "no single GGUF file for Q9",
        "a/empty": "no safetensors",
        f"{tmp_path}/absent.gguf": "There is no file",
        f"{tmp_path}/text.gguf": "not a GGUF",
    }.items():
        with pytest.raises(Refused, match=words):
            find_source(name, client)
    assert [name for name, *_ in hub.downloads] == ["config.json"]
    hub.stop()
    with pytest.raises(DeepWorkerError, match="Check the network"):
        find_source("a/bert", client)


def test_a_set_up_checks_the_disk_and_waits_for_another(world, machine, hub, client):
    hub.repos["a/b"] = {"m.gguf": b"GGUF <|im_start|>"}
    setup, titles = Setup("a/b", world.env, client), []
    full = shutil.disk_usage("/")._replace(free=1)
    with mock.patch("shutil.disk_usage", return_value=full), pytest.raises(DeepWorkerError, match="Make room"):
        setup.check_space()

    lock = try_lock(machine.cache.lock)
    runs = [threading.Thread(target=setup.run, args=[lambda title: nullcontext(titles.append(title))]) for _ in "ab"]
    for run in runs:
        run.start()
    eventually(lambda: titles == ["Waiting for another set-up"] * 2)
    os.close(lock)
    for run in runs:
        run.join()
    assert len(hub.downloads) == 1 and not machine.cache.downloads("a/b").exists()
    assert "<|im_start|>" in (machine.cache.models / f"{machine.cache.installed('a/b').name}.json").read_text()


def test_a_file_is_made_absolute_and_imported_again_when_it_changes(world, machine, monkeypatch):
    file, flags = world.workspace / "My Model.gguf", {"provider": "local", "model": "My Model.gguf"}
    file.write_bytes(b"GGUF one")
    monkeypatch.chdir(world.workspace)
    with mock.patch.dict(os.environ, world.env, clear=True):
        assert prepare_local(world.home, flags, yes=True)["model"] == str(file)
        prepare_local(world.home, flags, yes=False)
        file.write_bytes(b"GGUF another")
        with pytest.raises(Refused, match="--yes"):
            prepare_local(world.home, flags, yes=False)


def test_the_runtime_returns_after_a_crash_and_stops_only_when_idle(world, machine, monkeypatch):
    monkeypatch.setattr(runtime_module, "IDLE_SECONDS", 0.1)
    loaded = machine.cache.root / "home" / "loaded"
    loaded.parent.mkdir(parents=True)
    loaded.touch()
    runtime = Runtime(machine.cache, str(machine.program), world.env)
    try:
        runtime.address()
        os.kill(machine.processes()[0], signal.SIGKILL)
        eventually(lambda: not machine.processes() and runtime._process.poll() is not None)
        address = runtime.address()
        threading.Event().wait(0.2)
        (machine.cache.models / "m.json").write_text("{}")
        (machine.cache.models / "cloud.json").write_text('{"remote_host": "https://cloud.example"}')
        found = find_running(Settings({"provider": "local", "local_servers": address}))
        assert found == ("ollama", f"{address}/v1", "m:latest")
        assert not find_running(Settings({"provider": "local", "model": "cloud", "local_servers": address}))
        loaded.unlink()
        eventually(lambda: not machine.processes())
    finally:
        runtime.stop()


async def test_failures_to_serve_name_the_remedy(world, machine):
    with pytest.raises(CapabilityError, match="dwcli --model local`"):
        await served_settings(Settings({"provider": "local"}, world.env))
    with pytest.raises(CapabilityError, match=r"runtime\.log"):
        Runtime(machine.cache, "false", world.env).address()
