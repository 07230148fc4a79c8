"""Dictation. The daemon relays the page's audio to the transcription server, so the page never holds a key."""

from __future__ import annotations

import asyncio
import base64
import io
import wave
from urllib.parse import urlsplit

from starlette.requests import Request

from deep_worker import net
from deep_worker.config import transcription
from deep_worker.daemon.dictation_bill import DictationBill
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.errors import Conflict, DeepWorkerError, Refused
from deep_worker.log.events import Json
from deep_worker.safety import secrets

MAX_SECONDS = 300  # as the page's 16 kHz WAV, that is 9.6 MB
MAX_AUDIO_BYTES = 10_000_000
_WAIT_SECONDS = 300  # a local server with no GPU may take as long as the speech did
_MAX_ANSWER_BYTES = 1_000_000
_CHECK_ADDRESS = f"Check the server, or run: dwcli config set baseUrls.{transcription.SERVICE} URL"

routes = Routes()


class Recording(Body):
    audio: str  # a WAV file in base64
    agent: str  # whose spend it is
    thread_id: str | None = None  # if it is for a thread that exists


class NotTranscribed(DeepWorkerError):
    http_status = 502  # never the server's own status, since a 401 would sign the page out


@routes.get("/internal/transcription", Audience.DASHBOARD, role="viewer")
async def describe(host: Host, request: Request) -> Json:
    """Name the host that audio would go to, if any."""
    server = transcription.server(host.agents.config.current())
    return {"server": server and urlsplit(server.url).hostname, "max_seconds": MAX_SECONDS}


@routes.post("/internal/transcription", Audience.DASHBOARD, role="operator", changes=False)
async def transcribe(host: Host, request: Request, body: Recording) -> Json:
    config = host.agents.config.current()
    if not (server := transcription.server(config)):
        raise Conflict(f"Dictation needs a server. Name one: dwcli config set baseUrls.{transcription.SERVICE} URL")
    secrets.learn(config, {})
    audio, seconds = await asyncio.to_thread(_decoded, body.audio)
    client = net.client_for(server.url, host.agents.environments.resolve({}))
    bill = DictationBill(host.agents, body.agent, server, seconds)
    await bill.open(body.thread_id)
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            answer = await client.ask(
                "POST",
                server.url,
                _MAX_ANSWER_BYTES,
                headers={"authorization": f"Bearer {server.key}"} if server.key else {},
                form={"model": server.model, "response_format": "json", "file": ("speech.wav", audio, "audio/wav")},
            )
    except (net.RequestFailed, TimeoutError) as error:
        if isinstance(error, net.RequestFailed) and error.kind not in ("broken", "too_large"):  # it was never sent
            await bill.cancel()
        cause = secrets.mask(str(error)) or f"{_WAIT_SECONDS} s have passed"
        raise NotTranscribed(f"The transcription server gave no answer ({cause}). {_CHECK_ADDRESS}") from None
    if answer.status != 200 or not isinstance(text := net.value_at(answer.data, "text"), str):
        await bill.cancel()
        raise NotTranscribed(_refusal(answer))
    await bill.settle(net.value_at(answer.data, "usage"))
    if not text.strip():
        raise Refused("The server heard no words. Check that the browser uses the right microphone.")
    return {"text": secrets.mask_value(" ".join(text.split()))}  # some servers end a line at each pause


def _decoded(text: str) -> tuple[bytes, float]:
    """Return the audio, and its length in seconds."""
    try:
        with wave.open(io.BytesIO(audio := base64.b64decode(text, validate=True))) as sound:
            # A header may claim any number of frames.
            frames = min(sound.getnframes(), len(audio) // (sound.getnchannels() * sound.getsampwidth()))
            seconds = frames / sound.getframerate()
    except (ValueError, EOFError, RuntimeError, ZeroDivisionError, wave.Error):
        raise Refused("The audio must be a WAV file in base64.") from None
    if len(audio) > MAX_AUDIO_BYTES:
        raise Refused(f"The recording is over {MAX_AUDIO_BYTES // 10**6} MB. Dictate it in shorter parts.")
    return audio, seconds


def _refusal(answer: net.Answer) -> str:
    if answer.status in (401, 403):  # its own words may quote a part of the key, which masking would miss
        return (
            f"The transcription server does not accept the key (HTTP {answer.status}). "
            f"Set it with: dwcli config set apiKeys.{transcription.SERVICE} KEY"
        )
    said = net.value_at(answer.data, "error", "message") or net.value_at(answer.data, "error") or answer.data
    cause = " ".join(secrets.mask(str(said)).split())[:300].rstrip(".") or "no reason"
    if "model" in cause.lower():
        remedy = f"Choose a model with: dwcli config set {transcription.MODEL_KEY} MODEL"
    else:
        remedy = "Try again soon." if answer.status == 429 else _CHECK_ADDRESS
    return f"The transcription server sent no text (HTTP {answer.status}: {cause}). {remedy}"
