"""OpenAI's `/audio/transcriptions` on loopback. Like a local server, it reads nothing but 16 kHz WAV."""

import io
import json
import wave
from array import array
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import ThreadingHTTPServer

from tests.fakes.serving import QuietHandler, serve_in_background

KEY = "sk-made-up-transcription-key"


@contextmanager
def transcription_server():
    """`heard` has the samples of each good request, and `answers` the next (status, body) pairs to send."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.heard, server.answers, server.logins = (
            f"http://127.0.0.1:{server.server_port}/v1",
            [],
            [],
            [],
        )
        serve_in_background(server)
        try:
            yield server
        finally:
            server.shutdown()


def _error(status, message):
    return status, {"error": {"message": message, "type": "invalid_request_error"}}


class _Handler(QuietHandler):
    def do_POST(self):
        status, body = self._answer(self.rfile.read(int(self.headers["content-length"])))
        raw = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(raw)))
        self.end_headers()
        self.wfile.write(raw)

    def _answer(self, raw):
        self.server.logins.append(login := self.headers["authorization"])
        if self.path != "/v1/audio/transcriptions":
            return _error(404, f"Invalid URL (POST {self.path})")
        if login != f"Bearer {KEY}":
            return _error(401, f"Incorrect API key provided: {(login or '')[7:19]}***")
        form = message_from_bytes(
            f"content-type: {self.headers['content-type']}\n\n".encode() + raw, policy=policy.HTTP
        )
        parts = {part.get_param("name", header="content-disposition"): part for part in form.iter_parts()}
        if not {"file", "model"} <= parts.keys() <= {"file", "model", "response_format", "language", "prompt"}:
            return _error(400, f"Wrong fields: {sorted(parts)}")
        if (model := parts["model"].get_content()) not in ("whisper-1", "gpt-4o-transcribe"):
            return _error(404, f"The model `{model}` does not exist.")
        with wave.open(io.BytesIO(parts["file"].get_payload(decode=True))) as sound:
            samples = array("h", sound.readframes(sound.getnframes()))
            shape = sound.getparams()[:4], parts["file"].get_filename()[-4:]
        if shape != ((1, 2, 16_000, len(samples)), ".wav"):
            return _error(400, "Invalid file format.")
        if len(samples) < 1600:
            return _error(400, "Audio file is too short. Minimum audio length is 0.1 seconds.")
        self.server.heard.append(samples)
        return self.server.answers.pop(0)
