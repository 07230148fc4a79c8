"""Serving the OpenAPI description. It is built at the first request, so that the daemon's start pays nothing."""

from __future__ import annotations

import asyncio
from typing import Any

from starlette.requests import Request

from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import route


def _build() -> Any:
    from deep_worker.daemon.http.openapi import describe

    return describe()


async def get_description(host: Host, request: Request) -> Any:
    return await asyncio.to_thread(_build)


ROUTES = [route("GET", "/v1/openapi.json", get_description)]
