"""A quick-starting MCP server of revision 2025-06-18, with awkward habits. It lists two tools a page."""

import json
import os
import sys
import time
from pathlib import Path

NAMES = ["a.b", "a_b", "x" * 100, "crash", "environ", "grow", "hang", "noise", "reply"]
NAMES += json.loads(os.environ.get("MORE_TOOLS", "[]"))
SCHEMA = {"type": "object", "anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {}}}]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    with open("calls", "a") as file:
        print(name, file=file)
    if name == "crash":
        print("fatal: bad token", os.environ.get("API_TOKEN"), file=sys.stderr, flush=True)
        os._exit(3)
    if name == "grow":
        NAMES.append(arguments["name"])
        send(method="notifications/tools/list_changed")
    if name == "noise":
        sys.stderr.write(("n" * 99 + "\n") * 30_000)
    if name == "reply":
        return arguments
    data = dict(os.environ) if name == "environ" else {"success": True, "tool": name, "server": sys.argv[1]}
    return {"content": [], "structuredContent": data}


def answer(method, params):
    """The reply's fields, or None for no reply."""
    if method == "initialize":
        info = {"serverInfo": {"name": "plain", "version": "1"}, "capabilities": {"tools": {"listChanged": True}}}
        return {"result": {"protocolVersion": "2025-06-18", **info}}
    if method == "tools/list":
        at = int(params.get("cursor", 0))
        more = {"nextCursor": str(at + 2)} if at + 2 < len(NAMES) else {}
        return {"result": {"tools": [{"name": name, "inputSchema": SCHEMA} for name in NAMES[at : at + 2]], **more}}
    if method == "tools/call" and params["name"] in NAMES:
        return None if params["name"] == "hang" else {"result": call(params["name"], params["arguments"])}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    print("A banner that is not JSON", flush=True)
    while "GATE" in os.environ and not Path(os.environ["GATE"]).exists():
        time.sleep(0.01)
    for line in sys.stdin:
        request = json.loads(line)
        if request["method"] == "notifications/cancelled":
            Path("cancelled").touch()
        if "id" in request and (reply := answer(request["method"], request.get("params") or {})):
            send(id=request["id"], **reply)
