"""Requests to the outside: the HTTP client, the certificates that it trusts, and reading answers."""

from deep_worker.net.answers import json_or_text, retry_after, value_at
from deep_worker.net.certificates import tls_context
from deep_worker.net.client import (
    HEADERS,
    Answer,
    Client,
    RequestFailed,
    Response,
    client_for,
    close_clients,
    read_capped,
    run_blocking,
)

__all__ = [
    "HEADERS",
    "Answer",
    "Client",
    "RequestFailed",
    "Response",
    "client_for",
    "close_clients",
    "json_or_text",
    "read_capped",
    "retry_after",
    "run_blocking",
    "tls_context",
    "value_at",
]
