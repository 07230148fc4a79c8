"""The HTTP server, which is uvicorn."""

from __future__ import annotations

from starlette.types import ASGIApp
from uvicorn import Config, Server

GRACE_SECONDS = 2  # for the requests under way when the daemon stops


def make_server(app: ASGIApp) -> Server:
    """Return a server to run with `startup`. Its `serve` would take the signals, and wake ten times a second."""
    config = Config(app, lifespan="off", ws="none", log_config=None, access_log=False, proxy_headers=False)
    config.timeout_graceful_shutdown = GRACE_SECONDS
    config.load()
    server = Server(config)
    server.lifespan = config.lifespan_class(config)
    return server
