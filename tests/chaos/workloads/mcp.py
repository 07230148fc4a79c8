"""Calls of a tool on an MCP server."""

import json
from pathlib import Path

from tests.chaos.workloads.base import Workload, once

SERVER = Path(__file__).parents[1] / "mcp_server.bash"


class Mcp(Workload):
    points = (":result:notes__note",)
    tool, weight, agents = "notes__note", 4, ("ann",)
    proof = ("MCP calls answered", "MCP calls cut off")

    def flags(self):
        server = {"command": "bash", "args": [str(SERVER)]}
        (path := self.world.root / "servers.json").write_text(json.dumps({"mcpServers": {"notes": server}}))
        return {"mcp_config": [str(path)]}

    def arguments(self, token, random):
        return {"token": token, "pause": random.choice([0, 0.02, 0.1])}

    def check(self, record, figures):
        noted, servers, calls = record.ledger("notes"), record.ledger("servers"), record.calls(self.tool)
        figures["MCP servers started"] = servers.total()
        figures["MCP calls answered"] = sum("ok" in call.statuses for call in calls)
        figures["MCP calls cut off"] = sum("unknown" in call.statuses for call in calls)
        for call in calls:
            token = call.arguments["token"]
            yield from once(f"MCP call {token} arrived", noted.pop(token, 0), call.statuses)
            if "error" in call.statuses:
                yield f"MCP call {token} failed: {call.results[0].text}"
        for token in noted:
            yield f"MCP call {token} arrived, but no thread holds it"
        if servers["second"]:
            yield f"{servers['second']} MCP servers started while an earlier one still ran"
