"""Hugging Face on loopback: the list of a model's files, and downloads that redirect to another host."""

import hashlib
import json
from http.server import ThreadingHTTPServer

from tests.fakes.serving import QuietHandler, serve_in_background


class FakeHub:
    def __init__(self):
        self.repos = {}  # files by name, for each model
        self.downloads = []  # (name, first byte, authorization) as the host of the files sees them
        self.cuts = []  # how many bytes each of the next downloads sends before it breaks
        self.takes_ranges = True
        self.corrupts = False
        self.token = None  # if set, downloads need it
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.files_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        for server in self._servers:
            server.hub = self
            serve_in_background(server)

    def stop(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


def _listed(name, data):
    item = {"type": "file", "path": name, "size": len(data)}
    item["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    if not name.endswith(".json"):
        item |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}}
    return item


class _Handler(QuietHandler):
    def do_GET(self):
        hub, login = self.server.hub, self.headers.get("authorization")
        match self.path.split("/")[1:]:
            case ["api", "models", owner, name, "tree", "main"] if files := hub.repos.get(f"{owner}/{name}"):
                self._send(200, json.dumps([_listed(*file) for file in files.items()]).encode())
            case [owner, name, "resolve", "main", file] if not hub.token or login == f"Bearer {hub.token}":
                self._send(302, b"", location=f"{hub.files_url}/files/{owner}/{name}/{file}")
            case ["files", owner, name, file]:
                data = hub.repos[f"{owner}/{name}"][file]
                start = int(self.headers.get("range", "bytes=0-")[6:-1]) * hub.takes_ranges
                hub.downloads.append((file, start, login))
                cut = hub.cuts.pop(0) if hub.cuts else None
                self._send(206 if start else 200, (data[::-1] if hub.corrupts else data)[start:], cut)
            case _:
                self._send(401, b'{"error": "Invalid username or password."}')  # also for a model that does not exist

    def _send(self, status, body, cut=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])
