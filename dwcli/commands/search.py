"""`search`."""

from __future__ import annotations

import os
from typing import Any

from deep_worker.cli.flags import Parser, add_format
from deep_worker.cli.output import note, one_line, out, print_json
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings


def search_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("text", nargs="+", metavar="TEXT", help='words, or a "quoted phrase"')
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="at most this many hits; default: 20")
    add_format(parser)
    args = parser.parse_intermixed_args(argv)
    client = Client(Home())
    client.ensure_daemon()
    model = os.environ.get(Settings.semantic_model.env, "").strip()
    body = {"text": " ".join(args.text), "agent": args.agent, "limit": args.limit, "semantic_model": model}
    found = client.post("/internal/search", body)
    for text in (*found["problems"], *found["notes"]):
        note(text)
    hits = found["hits"]
    if args.format == "json":
        print_json(hits)
    else:
        _print_hits(hits)
    return 1 if found["problems"] else 0


def _print_hits(hits: list[dict[str, Any]]) -> None:
    if not hits:
        note("Nothing matches.")
    elif not hits[0]["all_words"]:
        near = ", or are near in meaning" if any(hit["by_meaning"] for hit in hits) else ""
        note(f"No message has all of the words. These have some{near}.")
    for hit in hits:
        when, title = hit["time"][:16].replace("T", " "), one_line(hit["title"], 50)
        out(f"{hit['agent']}  {hit['thread_id']}  step {hit['step']}  {hit['role']}  {when} UTC  {title}")
        out(f"    {one_line(hit['snippet'], 210)}")
