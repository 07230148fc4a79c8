"""The route that parses Markdown for the dashboard."""

from __future__ import annotations

import json

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import HEADERS, Audience, Body, Routes
from deep_worker.errors import Refused
from deep_worker.pacing import paced
from deep_worker.transcripts import prose

MAX_TEXTS = 200
MAX_CHARS = 1_000_000

routes = Routes()


class Texts(Body):
    texts: list[str] = Field(max_length=MAX_TEXTS)


@routes.post("/internal/markdown", Audience.DASHBOARD, role="viewer", changes=False)
async def parse_markdown(host: Host, request: Request, body: Texts) -> Response:
    """Answer with `trees`: one for each text, or null for a text that is past the parser's limits."""
    if sum(map(len, body.texts)) > MAX_CHARS:
        raise Refused(f"The texts have over {MAX_CHARS:,} characters in all. Send fewer at a time.")
    trees = await paced(lambda: json.dumps({"trees": [_tree(text) for text in body.texts]}), "markdown")
    return Response(trees, headers=HEADERS, media_type="application/json")


def _tree(text: str) -> list[prose.Node] | None:
    try:
        return prose.parse(text)
    except prose.TooComplex:
        return None
