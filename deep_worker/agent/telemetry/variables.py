"""The standard `OTEL_*` variables of an agent's or a thread's environment.

The OpenTelemetry SDK reads the process's own, so it would send the daemon's headers to another agent's collector.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from deep_worker.config.file import Env
from deep_worker.config.proxy import proxy_for
from deep_worker.errors import Refused, how_to_install

Pairs = tuple[tuple[str, str], ...]
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@dataclass(frozen=True, slots=True)
class Collector:
    """Where spans go, and which."""

    url: str = field(repr=False)
    headers: Pairs = field(repr=False)
    proxy: str | None = field(repr=False)
    resource: Pairs
    timeout: float
    gzip: bool
    certificate: str
    client_certificate: str
    client_key: str
    ratio: float  # the share of traces that are sent
    with_text: bool


def collector_for(env: Env) -> Collector | None:
    """Return None if the variables ask for no traces. Raises Refused if they do, but cannot be followed."""

    def plain(name: str) -> str:
        return env.get(f"OTEL_{name}", "").strip()

    def otlp(name: str) -> str:
        return plain(f"EXPORTER_OTLP_TRACES_{name}") or plain(f"EXPORTER_OTLP_{name}")

    exporters = plain("TRACES_EXPORTER").lower().replace(",", " ").split()
    if not ("otlp" in exporters if exporters else otlp("ENDPOINT")) or plain("SDK_DISABLED").lower() == "true":
        return None
    if not (find_spec("opentelemetry") and find_spec("opentelemetry.proto")):
        raise Refused(f"The otel extra is not installed. Run: {how_to_install('otel')}")
    if otlp("PROTOCOL").lower() == "grpc":
        raise Refused(
            "gRPC is not supported. Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, with the HTTP port (4318)."
        )
    base = plain("EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318"
    url = plain("EXPORTER_OTLP_TRACES_ENDPOINT") or f"{base.rstrip('/')}/v1/traces"
    if not _is_url(url):
        raise Refused("The OTLP endpoint is not an address such as http://localhost:4318. Correct it.")
    headers = _pairs(otlp("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")
    if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
        raise Refused("OTEL_EXPORTER_OTLP_HEADERS holds a character that no header may. Correct it.")
    resource = {"service.name": "deep-worker"} | _pairs(plain("RESOURCE_ATTRIBUTES"), "OTEL_RESOURCE_ATTRIBUTES")
    resource["service.name"] = plain("SERVICE_NAME") or resource["service.name"]
    return Collector(
        url=url,
        headers=tuple(headers.items()),
        proxy=proxy_for(url, env),
        resource=tuple(resource.items()),
        timeout=_number(otlp("TIMEOUT") or "10000", "OTEL_EXPORTER_OTLP_TIMEOUT") / 1000 or 10,
        gzip=otlp("COMPRESSION").lower() == "gzip",
        certificate=otlp("CERTIFICATE"),
        client_certificate=otlp("CLIENT_CERTIFICATE"),
        client_key=otlp("CLIENT_KEY"),
        ratio=_ratio(plain),
        with_text=env.get(_CAPTURE, "").strip().lower() in ("true", "span_only", "span_and_event"),
    )


def telemetry_warnings(env: Env) -> list[str]:
    try:
        collector_for(env)
    except Refused as error:
        return [f"No traces are sent. {error}"]
    return []


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _pairs(text: str, variable: str) -> dict[str, str]:
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(name.strip() and equals for name, equals, _ in parts):
        raise Refused(f"Write {variable} as name=value,name=value.")  # the value may be a key, so it is not quoted
    return {unquote(name).strip(): unquote(value).strip() for name, _, value in parts}


def _ratio(plain: Callable[[str], str]) -> float:
    sampler = plain("TRACES_SAMPLER").lower().removeprefix("parentbased_")
    if sampler == "traceidratio":
        return _number(plain("TRACES_SAMPLER_ARG") or "1", "OTEL_TRACES_SAMPLER_ARG")
    return float(sampler != "always_off")


def _number(text: str, variable: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise Refused(f"Set {variable} to a number that is not negative.")
