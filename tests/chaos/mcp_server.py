"""An MCP server that starts in milliseconds, and that stays when its client dies, as a careless one would."""

import fcntl
import json
import sys
import time

TOOL = {
    "name": "note",
    "description": "Write a note.",
    "inputSchema": {"type": "object", "properties": {"token": {"type": "string"}, "pause": {"type": "number"}}},
}


def append(name, line):
    with open(name, "a") as file:
        print(line, file=file)


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        return {"result": about | {"protocolVersion": params["protocolVersion"]}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        append("notes", params["arguments"]["token"])
        time.sleep(params["arguments"]["pause"])
        return {"result": {"content": [{"type": "text", "text": "Noted."}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


with open("server.lock", "w") as lock:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        append("servers", "alone")
    except BlockingIOError:
        append("servers", "second")
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            reply = {"jsonrpc": "2.0", "id": request["id"]} | answer(request["method"], request.get("params"))
            print(json.dumps(reply), flush=True)
    time.sleep(900)
