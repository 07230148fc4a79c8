"""The floor: a bare socket, messages serialised once, and one durable commit a step. Usage: TASK MODEL"""

import json
import os
import socket
import sqlite3
import sys


def read_file(file_path):
    with open(file_path) as file:
        return file.read()


def edit_file(file_path, old_string, new_string):
    text = read_file(file_path).replace(old_string, new_string)
    with open(file_path, "w") as file:
        file.write(text)
    return "Edited."


def execute(command):
    with os.popen(command) as output:
        return output.read()


tools = {tool.__name__: tool for tool in (read_file, edit_file, execute)}
_, _, address, name = os.environ["ANTHROPIC_BASE_URL"].split("/")
host, port = address.split(":")
connection = socket.create_connection((host, int(port)))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
stream = connection.makefile("rb")
db = sqlite3.connect(os.path.expanduser("~/log.db"))
db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS log (data BLOB)")
request = {"model": sys.argv[2], "max_tokens": 32000, "stream": True}
request["tools"] = [{"name": tool, "input_schema": {"type": "object"}} for tool in tools]
request["messages"] = [{"role": "user", "content": sys.argv[1]}]
body = bytearray(json.dumps(request).encode())

while True:
    head = f"POST /{name}/v1/messages HTTP/1.1\r\nhost: {address}\r\ncontent-length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode())
    connection.sendall(body)
    words, call = [], None
    while (line := stream.readline()) not in (b"0\r\n", b""):
        if line.startswith(b"data: "):
            event = json.loads(line[6:])
            delta = event.get("delta", {})
            if "text" in delta:
                words.append(delta["text"])
                print(delta["text"], end="", flush=True)
            elif "partial_json" in delta:
                call["input"] = json.loads(delta["partial_json"])
            elif event.get("content_block", {}).get("type") == "tool_use":
                call = event["content_block"]
    if not call:
        break
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": tools[call["name"]](**call["input"])}
    reply = {"role": "assistant", "content": [{"type": "text", "text": "".join(words)}, call]}
    step = json.dumps([reply, {"role": "user", "content": [result]}])[1:-1].encode()
    with db:
        db.execute("INSERT INTO log VALUES (?)", (step,))
    body[-2:] = b"," + step + b"]}"
db.close()
