"""`ollama serve`, with a child in place of its runner. It notes its starts and requests in its HOME.

Its model is loaded while the file `loaded` exists there.
"""

import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

HOME, MODELS = Path(os.environ["HOME"]), Path(os.environ["OLLAMA_MODELS"])


def record(name, data):
    with open(HOME / name, "a") as file:
        print(json.dumps(data), file=file)


def answer(path, body):
    names = [file.stem for file in MODELS.glob("*.json")]
    if path == "/api/version":
        return 200, {"version": "0.24.0"}
    if path == "/v1/models":
        return 200, {"data": [{"id": f"{name}:latest"} for name in names] or None}
    if path == "/api/ps":
        return 200, {"models": [{"name": f"{name}:latest"} for name in ["any"] * (HOME / "loaded").exists()]}
    name = body["model"].removesuffix(":latest")
    if path == "/api/create":
        [digest] = body["files"].values()
        if not (MODELS / "blobs" / digest.replace(":", "-")).read_bytes().startswith(b"GGUF"):
            return 400, {"error": "invalid file magic"}
        (MODELS / f"{name}.json").write_text(json.dumps(body))
        return 200, {"status": "success"}
    if name not in names:
        return 404, {"error": f"model '{name}' not found"}
    if path == "/api/show":
        made = json.loads((MODELS / f"{name}.json").read_text())
        return 200, {"capabilities": ["completion"], "template": "{{ .Prompt }}"} | made
    if path == "/api/generate":  # with no prompt, this only loads the model
        return 200, {"done": True, "done_reason": "load"}
    record("requests", body)
    text = json.dumps({"thought": "Easy.", "action": {"answer": "Paris"}})
    return 200, {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, data = answer(self.path, json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}"))
        streams = "choices" in data
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {json.dumps(data)}\n\ndata: [DONE]\n\n" if streams else json.dumps(data)).encode())

    do_POST = do_GET


host, port = os.environ["OLLAMA_HOST"].split(":")
record("starts", {"pids": [os.getpid(), subprocess.Popen(["/bin/sleep", "120"]).pid], "env": dict(os.environ)})
HTTPServer((host, int(port)), Handler).serve_forever()
