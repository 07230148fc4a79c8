"""The HTTP server, which is uvicorn."""

from __future__ import annotations

import sys
from importlib.util import find_spec, module_from_spec

from starlette.types import ASGIApp


def _defer_package(name: str) -> None:
    """Let a package's modules be imported, and run its `__init__` only when someone asks for a name from it."""
    if name in sys.modules or not (spec := find_spec(name)) or not (loader := spec.loader):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def load(attribute: str) -> object:
        loader.exec_module(package)
        if attribute not in vars(package):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return vars(package)[attribute]

    vars(package)["__getattr__"] = load


_defer_package("uvicorn")  # it imports its command line, with click and multiprocessing

from uvicorn.config import Config  # noqa: E402
from uvicorn.server import Server as Server  # noqa: E402

vars(sys.modules["uvicorn"]).setdefault("Config", Config)  # its own lifespan modules ask for this name


def make_server(app: ASGIApp) -> Server:
    """Return a server to run with `startup`. Its `serve` would take the signals, and wake ten times a second."""
    config = Config(app, lifespan="off", ws="none", log_config=None, access_log=False, proxy_headers=False)
    config.timeout_graceful_shutdown = 2
    config.load()
    server = Server(config)
    server.lifespan = config.lifespan_class(config)
    return server
