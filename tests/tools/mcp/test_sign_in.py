"""Signing in to the SDK's OAuth server. `scripts/conformance` covers the variants of the protocol."""

import asyncio
import json
import subprocess

import httpx2
import pytest

from deep_worker.errors import Refused
from deep_worker.tools.base import ToolError
from deep_worker.tools.mcp.config import load_servers
from deep_worker.tools.mcp.hub import Hub
from deep_worker.tools.mcp.login import choose_client, find, log_out
from deep_worker.tools.mcp.sign_ins import SignIn
from tests.fakes.model_server import Say
from tests.on_disk import on_disk
from tests.tools.mcp.oauth_server import oauth_server
from tests.tools.mcp.servers import write_servers
from tests.world import BIN


def log_in(world):
    """As over SSH: the browser cannot reach our port, so the user pastes its last address."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [BIN / "dwcli", "mcp", "login", "notes"]
    with subprocess.Popen(command, env=world.env, cwd=world.workspace, text=True, **pipes) as login:
        link = next(line for line in login.stderr if line.startswith("http"))
        answer = httpx2.get(link.strip(), trust_env=False).headers["location"]
        out, err = login.communicate(f"what?\n {answer} \r\n", timeout=60)
    assert "Signed in to notes" in out, err


async def test_sign_in_needs_no_restart_and_agents_share_one_refresh(world, model):
    with oauth_server() as provider:
        file = write_servers(world.root / "servers.json", notes={"url": provider.url})
        started = world.dw("worker", "-sp", "--mcp-config", file)
        assert "MCP server notes: It needs sign-in (HTTP 401). Run: dwcli mcp login notes\n" in started.stderr
        model.queue("I have no notes.", Say(calls=[("notes__whoami", {})]), "Done.")
        thread = world.cli_json("run", "--agent", "worker", "one")["thread_id"]
        log_in(world)
        world.cli("run", "--agent", "worker", "--thread", thread, "two")
        assert "Your token is [masked key]" in str(model.requests[-1].body)
        world.dw("--shutdown")

        [stored] = world.home.sign_ins.iterdir()
        assert stored.stat().st_mode & 0o777 == 0o600
        world.cli("backup", world.root / "plain")
        world.cli("backup", world.root / "whole", "--with-keys")
        [token] = provider.access
        holders = [path for path in world.root.rglob("*") if path.is_file() and token.encode() in on_disk(path)]
        assert set(holders) == {stored, world.root / "whole" / stored.relative_to(world.state)}

        provider.access.clear()
        other = write_servers(world.root / "other.json", notes={"url": f"{provider.url}?another"})
        hubs = [
            Hub(load_servers([name], {}, "/"), {}, "/", "t", world.root, lambda *_, **__: 0, None, world.home.sign_ins)
            for name in (file, file, file, other)
        ]
        try:
            await asyncio.gather(*(hub.start(60) for hub in hubs))
            assert [hub.status()[0]["state"] for hub in hubs] == ["connected"] * 3 + ["failed"]
            assert provider.refreshes == 1

            assert await log_out(SignIn(world.home.sign_ins, provider.url), {}) == {
                "was_signed_in": True,
                "revoked": True,
            }
            assert not stored.exists() and not provider.refresh
            # A listing in the background may meet the sign-out first, and drop the connection under one call.
            faults = []
            for _ in range(2):
                with pytest.raises(ToolError, match=r"Run: dwcli mcp login notes|was lost during the call") as fault:
                    await hubs[0].tools[0].link.call("whoami", {}, 60)
                faults.append(str(fault.value))
            assert any("Run: dwcli mcp login notes" in fault for fault in faults)
        finally:
            await asyncio.gather(*(hub.close() for hub in hubs))


def test_a_name_must_mean_one_server_that_signs_in(tmp_path, capsys):
    file = write_servers(
        tmp_path / "servers",
        program={"command": "true"},
        keyed={"url": "https://a.invalid", "headers": {"authorization": "Bearer made-up"}},
        twice={"url": "https://a.invalid"},
    )
    other = SignIn(tmp_path, "https://b.invalid/mcp?key=hidden")
    other.file.write_text("[damaged")
    with other.editing() as record:
        record.update(name="twice", challenge={})
    assert json.loads(other.file.read_text())["url"] == other.url
    for name, fault in {"program": "local program", "keyed": "has a token", "none": "no MCP server"}.items():
        with pytest.raises(Refused, match=fault):
            find(name, tmp_path, [file], False)
    assert find("twice", tmp_path, [], False)[0].url == other.url
    first, _ = find("twice", tmp_path, [file], False)
    assert first.url == "https://a.invalid" and "Another twice, at https://b.invalid, " in capsys.readouterr().out
    with first.editing() as record:
        record["name"] = "twice"
    with pytest.raises(Refused, match=r"a\.invalid and https://b\.invalid\. Choose"):
        find("twice", tmp_path, [], False)


def test_claude_codes_oauth_entry_gives_defaults_and_a_secret_stays_with_its_client(tmp_path):
    oauth = {"clientId": "ours", "callbackPort": 8080, "scopes": "a b", "other": {}}
    file = write_servers(tmp_path / "servers", s={"url": "https://a.invalid", "oauth": oauth})
    _, entry = find("s", tmp_path, [file], True)
    expected = {"client_id": "ours", "callback_port": 8080, "scopes": ["a", "b"]}
    assert choose_client({}, entry, {"client_id": "old", "client_secret": "x"}) == expected
    assert choose_client({}, entry, {"client_id": "ours", "client_secret": "x"}) == expected | {"client_secret": "x"}
    assert choose_client({"scopes": ["c"]}, entry, {}) == expected | {"scopes": ["c"]}
