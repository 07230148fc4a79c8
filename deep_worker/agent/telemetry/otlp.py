"""Send spans as OTLP over HTTP. All of the work is done in a thread that nothing has to wait for."""

from __future__ import annotations

import gzip
import ssl
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from deep_worker import __version__, net
from deep_worker.agent.telemetry.spans import Span
from deep_worker.agent.telemetry.variables import Collector
from deep_worker.log.text import clean_text
from deep_worker.safety.secrets import mask

if TYPE_CHECKING:
    import httpx

MAX_WAITING = 2048  # spans; beyond that the oldest are dropped
_BATCH = 64
_GATHER_SECONDS = 0.5
_RETRY_SECONDS = (1, 4)
_PASSING = (429, 502, 503, 504)


class Sender:
    """Sends spans to one collector. It calls `report`, in its own thread, at the first failure after each success."""

    def __init__(self, collector: Collector, report: Callable[[str], None]) -> None:
        self._collector, self._report = collector, report
        self._waiting: deque[Span] = deque(maxlen=MAX_WAITING)
        self._lock, self._hurry = threading.Lock(), threading.Event()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._failing = False

    def add(self, span: Span, hurry: bool) -> None:
        with self._lock:
            self._waiting.append(span)
            if hurry:
                self._hurry.set()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="otlp", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """Send what waits at once, with no retry."""
        self._closing.set()
        self._hurry.set()

    @property
    def worth_waiting_for(self) -> bool:
        return self._thread is not None and not self._failing

    def _run(self) -> None:
        try:
            with _client(self._collector) as client:
                while batch := self._take():
                    self._send(client, _encode(batch, self._collector))
        except Exception as error:  # such as a missing certificate
            self._failed(f"{type(error).__name__}: {error}")
            with self._lock:
                self._waiting.clear()
                self._thread = None

    def _take(self) -> list[Span]:
        if 0 < len(self._waiting) < _BATCH and not self._closing.is_set():
            self._hurry.wait(_GATHER_SECONDS)
        with self._lock:
            self._hurry.clear()
            if not self._waiting:
                self._thread = None
            return [self._waiting.popleft() for _ in range(min(_BATCH, len(self._waiting)))]

    def _send(self, client: httpx.Client, body: bytes) -> None:
        import httpx

        for pause in (*_RETRY_SECONDS, None):
            try:
                with client.stream("POST", self._collector.url, content=body) as response:
                    status = response.status_code
            except httpx.TransportError as error:
                self._failed(f"it cannot be reached ({type(error).__name__})")
            else:
                if status < 300:
                    self._failing = False
                    return
                self._failed(f"it answers HTTP {status}")
                if status not in _PASSING:
                    return
            if pause is None or self._closing.wait(pause):
                return

    def _failed(self, reason: str) -> None:
        if not self._failing:
            self._failing = True
            self._report(f"Traces do not reach the collector: {reason}. Check it, and the OTEL_* variables.")


def _client(collector: Collector) -> httpx.Client:
    import httpx

    tls: ssl.SSLContext
    if collector.url.lower().startswith("https") or collector.proxy:
        tls = net.tls_context()
        if collector.certificate:
            tls.load_verify_locations(collector.certificate)
        if collector.client_certificate:
            tls.load_cert_chain(collector.client_certificate, collector.client_key or None, password="")
    else:  # loading the root certificates is slow, and this context trusts no server
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    headers = httpx.Headers(collector.headers)
    headers.update(
        {"content-type": "application/x-protobuf"} | ({"content-encoding": "gzip"} if collector.gzip else {})
    )
    return httpx.Client(headers=headers, verify=tls, proxy=collector.proxy, timeout=collector.timeout, trust_env=False)


def _encode(spans: list[Span], collector: Collector) -> bytes:
    from opentelemetry.proto.trace.v1 import trace_pb2 as proto

    data = proto.TracesData()  # on the wire it equals an export request, whose module needs more imports
    group = data.resource_spans.add()
    _set(group.resource.attributes, {"service.version": __version__, **dict(collector.resource)})
    scope = group.scope_spans.add()
    scope.scope.name, scope.scope.version = "deep-worker", __version__
    for span in spans:
        added = scope.spans.add(
            trace_id=span.trace_id,
            span_id=span.id,
            parent_span_id=span.parent_id,
            name=mask(span.name),
            kind=proto.Span.SPAN_KIND_CLIENT if span.is_client else proto.Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=int(span.start * 1e9),
            end_time_unix_nano=int(span.end * 1e9),
        )
        _set(added.attributes, span.attributes)
        if span.attributes.get("error.type"):
            added.status.code = proto.Status.STATUS_CODE_ERROR
    body: bytes = data.SerializeToString()
    return gzip.compress(body) if collector.gzip else body


def _set(target: Any, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        if value is not None:
            _fill(target.add(key=clean_text(key)).value, value)


def _fill(target: Any, value: Any) -> None:
    match value:
        case int():
            target.int_value = value
        case float():
            target.double_value = value
        case list():
            for item in value:
                _fill(target.array_value.values.add(), item)
        case _:
            target.string_value = mask(clean_text(value))
