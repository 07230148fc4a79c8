"""The client that `@modelcontextprotocol/conformance` starts for each scenario, with the server's address.

It plays the user and the model: it calls every tool through an agent's `Hub`, and runs `dwcli mcp login` when the hub
says so. All that goes over the wire comes from the product.
"""

import asyncio
import json
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import httpx2

from deep_worker.config.paths import Home
from deep_worker.tools.base import ToolError
from deep_worker.tools.mcp.config import load_servers
from deep_worker.tools.mcp.hub import Hub

PATIENCE = 3  # how often this user signs in before giving up


class AcceptsDefaults:
    async def ask(self, question, options):
        print(question, options, file=sys.stderr)
        return ""


def login_flags(scenario, given, root):
    flags = ["--client-id", given["client_id"]] if "client_id" in given else []
    if "client_secret" in given:
        flags.append("--client-secret")
    if "private_key_pem" in given:
        (root / "key.pem").write_text(given["private_key_pem"])
        flags += ["--private-key", "key.pem"]
    if "client-credentials" in scenario:
        flags.append("--client-credentials")
    if "cimd" in scenario:
        with socket.create_server(("127.0.0.1", 0)) as free:
            flags += ["--callback-port", str(free.getsockname()[1])]
        flags += ["--client-metadata-url", "https://conformance-test.local/client-metadata.json"]  # never fetched
    return flags


async def log_in(flags, env, root):
    command = [sys.executable, "-m", "dwcli", "mcp", "login", "tested", *flags]
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stderr": asyncio.subprocess.PIPE}
    login = await asyncio.create_subprocess_exec(*command, env=env, cwd=root, **pipes)
    line = ""
    async for data in login.stderr:
        print(line := data.decode().strip(), file=sys.stderr)
        if line.startswith(("http://localhost:", "http://127.0.0.1:")):
            await asyncio.to_thread(httpx2.get, line, follow_redirects=True, trust_env=False)
    if await login.wait() and (issuer := re.search(r"add: --issuer (\S+)", line)):
        return await log_in([*flags, "--issuer", issuer[1]], env, root)
    return login.returncode == 0


async def use(hub):
    """Call every tool, and return what went wrong."""
    await hub.catch_up()
    if error := hub.status()[0]["error"]:
        return error
    for link in {tool.link for tool in hub.tools}:
        for listed in link.listed:
            properties = listed.schema.get("properties", {})
            arguments = {name: 2 for name, field in properties.items() if field.get("type") == "number"}
            try:
                print(await link.call(listed.name, arguments, 20, AcceptsDefaults()))
            except ToolError as fault:
                return str(fault)
    return ""


async def main(url, root):
    scenario, given = (
        os.environ["MCP_CONFORMANCE_SCENARIO"],
        json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")),
    )
    env = {
        "HOME": str(root),
        "PATH": os.defpath,
        "PYTHONPATH": os.environ["PYTHONPATH"],
        "MCP_CLIENT_SECRET": given.get("client_secret", ""),
    }
    (file := root / "servers.json").write_text(json.dumps({"mcpServers": {"tested": {"url": url}}}))
    servers, home = load_servers([str(file)], env, str(root)), Home(root / ".deep_worker")
    hub = Hub(servers, env, str(root), str(root), root, lambda *_, **__: None, sign_ins=home.sign_ins)
    try:
        await hub.start()
        fault = await use(hub)
        for _ in range(PATIENCE):
            if "dwcli mcp login tested" not in fault or not await log_in(login_flags(scenario, given, root), env, root):
                break
            fault = await use(hub)
        return fault or 0
    finally:
        await hub.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(sys.argv[-1], Path(folder))))
