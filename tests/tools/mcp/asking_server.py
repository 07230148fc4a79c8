"""A server of revision 2025-06-18 that asks questions and for roots, and has prompts, resources and instructions."""

import json
import sys

FORM = {
    "type": "object",
    "properties": {"size": {"type": "integer", "minimum": 1}, "colour": {"enum": ["red", "blue"], "default": "blue"}},
    "required": ["size"],
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "serverInfo": {"name": "shop", "version": "1"},
        "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
        "instructions": "Order in even sizes.",
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("order", "roots")]},
    "prompts/list": {"prompts": [{"name": "greet", "arguments": [{"name": "who", "required": True}]}]},
    "resources/list": {"resources": [{"uri": "shop://stock", "name": "stock"}]},
    "resources/read": {"contents": [{"uri": "shop://stock", "text": "Nine hats."}]},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"type": "text", "text": value}


for line in sys.stdin:
    message = json.loads(line)
    method, id, params = message.get("method"), message.get("id"), message.get("params") or {}
    if id is None:
        continue
    if not method:  # the answer to our request, whose id holds that of the call
        send(id=json.loads(id), result={"content": [text(json.dumps(message.get("result")))]})
    elif method == "tools/call":
        with open("calls", "a") as file:
            print(params["name"], file=file)
        if params["name"] == "roots":
            send(id=json.dumps(id), method="roots/list")
        else:
            send(id=json.dumps(id), method="elicitation/create", params={"message": "Which?", "requestedSchema": FORM})
    elif method == "prompts/get" and (who := params["arguments"].get("who")):
        send(id=id, result={"messages": [{"role": "user", "content": text(f"Greet {who}.")}]})
    elif method in RESULTS:
        send(id=id, result=RESULTS[method])
    else:
        send(id=id, error={"code": -32601, "message": "Method not found"})
