"""Bedrock, Vertex AI and Google's token route on loopback, in front of the fake of Anthropic's API."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote

from tests.fakes import replies
from tests.fakes.model_server import FakeModel, Request, Say
from tests.fakes.rules import Refusal, need
from tests.fakes.serving import QuietHandler, serve_in_background

KEY_ID, SECRET, SESSION = "AKIAMADEUPFORTESTS00", "made-up/aws+secret-for-tests", "made-up-session-token"
BEARER, GOOGLE_TOKEN = "made-up-bedrock-key", "ya29.made-up-for-tests"
REGION, PROJECT = "eu-west-3", "made-up-project"
_BEDROCK = re.compile(r"/model/([^/]+)/invoke-with-response-stream")
_PROFILE = re.compile(r"(?:arn:.*/)?(?:global|us|eu)\.anthropic\.(claude-.*?)(-v1(:0)?)?")
_VERTEX = re.compile(r"/v1/projects/(.+)/locations/(.+)/publishers/anthropic/models/(.+):streamRawPredict")


class FakeCloud:
    def __init__(self):
        self.model = FakeModel()  # it judges and answers each request, and has no port of its own
        self.seen = []  # the path and headers of everything that arrived
        self.damaged = False  # True spoils the checksums of Bedrock's frames
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        serve_in_background(self._server)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


def _frame(event):
    names = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in names.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(event.partition("data:")[2].strip().encode()).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


class _Handler(QuietHandler):
    def do_CONNECT(self):
        """As a proxy, it lets nothing out."""
        self.server.cloud.seen.append((self.path, self.headers))
        self._answer(403, b"")

    def do_POST(self):
        self.cloud = self.server.cloud
        self.cloud.seen.append((self.path, self.headers))
        raw, bedrock = self.rfile.read(int(self.headers["content-length"])), _BEDROCK.fullmatch(self.path)
        try:
            if bedrock:
                self._bedrock(unquote(bedrock[1]), raw)
            elif self.path == "/token":
                need(parse_qs(raw.decode())["assertion"][0].count(".") == 2, "invalid_grant")
                self._answer(200, json.dumps({"access_token": GOOGLE_TOKEN, "expires_in": 3600}).encode())
            else:
                self._vertex(raw)
        except Refusal as refusal:
            error = {"message": refusal.message}
            body = error if bedrock else [{"error": error | {"code": refusal.status}}]
            self._answer(refusal.status, json.dumps(body).encode())

    def _bedrock(self, model, raw):
        if self.headers["authorization"] != f"Bearer {BEARER}":
            self._check_signature(raw)
        body = json.loads(raw)
        need(not body.keys() & {"model", "stream", "cache_control"}, "Extra inputs are not permitted")
        need(not model.startswith("anthropic."), f"Invocation of {model} with on-demand throughput isn’t supported.")
        need(known := _PROFILE.fullmatch(model), "The provided model identifier is invalid.")
        betas = ",".join(body.pop("anthropic_beta", []))
        frames = map(_frame, self._events(body | {"stream": True}, known[1], "bedrock-2023-05-31", betas))
        stream = b"".join(frame[:-4] + bytes(4) if self.cloud.damaged else frame for frame in frames)
        self._answer(200, stream, "application/vnd.amazon.eventstream")

    def _check_signature(self, raw):
        """Signature Version 4, computed without the library that signed it."""
        pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        found = re.fullmatch(pattern, self.headers["authorization"] or "")
        need(found and found[1] == KEY_ID, "The security token included in the request is invalid.", 403)
        _, scope, names, signature = found.groups()
        need(scope.endswith(f"/{REGION}/bedrock/aws4_request"), "Credential should be scoped to a valid region.", 403)
        need(self.headers["x-amz-security-token"] in (None, SESSION), "The security token has expired.", 403)
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join(["POST", quote(self.path), "", headers, names, hashlib.sha256(raw).hexdigest()])
        digest = hashlib.sha256(canonical.encode()).hexdigest()
        key = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n{digest}"]:
            key = hmac.digest(key, part.encode(), "sha256")
        need(key.hex() == signature, "The request signature we calculated does not match.", 403)

    def _vertex(self, raw):
        need(found := _VERTEX.fullmatch(unquote(self.path)), "Not found", 404)
        need(self.headers["authorization"] == f"Bearer {GOOGLE_TOKEN}", "Invalid authentication credentials.", 401)
        need(found[1] == PROJECT, f"Permission denied on resource project {found[1]}.", 403)
        need(found[3].startswith("claude-"), f"Publisher Model `{found[3]}` was not found.", 404)
        body = json.loads(raw)
        need(not body.keys() & {"model", "cache_control"}, "Extra inputs are not permitted")
        events = self._events(body, found[3].replace("@", "-"), "vertex-2023-10-16", self.headers["anthropic-beta"])
        self._answer(200, "".join(events).encode(), "text/event-stream")

    def _events(self, body, model, older_version, betas):
        version = body.pop("anthropic_version", "")
        headers = {
            "anthropic-version": "2023-06-01" if version == older_version else version,
            "anthropic-beta": betas or "",
            "content-type": self.headers["content-type"],
            "x-api-key": "checked by the cloud",
        }
        request = Request("anthropic", headers, json.dumps(body | {"model": model}).encode(), 0)
        if not isinstance(reply := self.cloud.model.answer(request), Say):
            raise Refusal(reply.message, reply.status)
        return [event for event in replies.anthropic_events(reply, request) if isinstance(event, str)]

    def _answer(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
