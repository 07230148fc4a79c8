"""`search` finds messages in every agent's threads."""

from __future__ import annotations

import os
from typing import Any

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, notes, one_line, out, print_listing
from deep_worker.client.routes import RemoteDaemon, connect
from deep_worker.config.settings import Settings


def search_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("text", nargs="+", metavar="TEXT", help='words, or a "quoted phrase"')
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="at most this many hits; default: 20")
    args = parser.parse(argv)
    model = os.environ.get(Settings.semantic_model.env, "").strip()
    found = RemoteDaemon(connect()).search(" ".join(args.text), args.agent, args.limit, model)
    notes(found["notes"])
    return print_listing(args.format, found["hits"], _print_hits, "Nothing matches.", found["problems"])


def _print_hits(hits: list[dict[str, Any]]) -> None:
    if not hits[0]["all_words"]:
        near = ", or are near in meaning" if any(hit["by_meaning"] for hit in hits) else ""
        note(f"No message has all of the words. These have some{near}.")
    for hit in hits:
        when, title = hit["time"][:16].replace("T", " "), one_line(hit["title"], 50)
        out(f"{hit['agent']}  {hit['thread_id']}  step {hit['step']}  {hit['role']}  {when} UTC  {title}")
        out(f"    {one_line(hit['snippet'], 210)}")
