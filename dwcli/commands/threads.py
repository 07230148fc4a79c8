"""`list`, `history`, `search`, `rm` and `prune` work on stored threads."""

from __future__ import annotations

import os

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, notes, one_line, out, print_listing
from deep_worker.cli.threads import show_history, show_list
from deep_worker.client.routes import RemoteDaemon, connect
from deep_worker.client.transport import Json
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings


def list_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--with-counts", action="store_true", help="count messages too")
    args = parser.parse(argv)
    return show_list(Home(), args.agent, args.with_counts, args.format)


def history_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("id", nargs="?", metavar="ID", help="a thread")
    parser.add_argument("--agent", metavar="A", help="this agent only")
    args = parser.parse(argv)
    return show_history(Home(), args.id, args.agent, args.format)


def rm_command(parser: Parser, argv: list[str]) -> int:
    from deep_worker.cli.removal import remove

    parser.add_thread()
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and change nothing")
    parser.add_argument("--drop-worktree", action="store_true", help="delete its worktree even if that is not merged")
    args = parser.parse(argv)
    return remove(Home(), args.id, args.agent, args.dry_run, args.format, args.drop_worktree)


def prune_command(parser: Parser, argv: list[str]) -> int:
    from deep_worker.cli.removal import prune

    parser.add_argument("date", metavar="DATE", help="an ISO date or timestamp, or an age: 7d, 2w, 3m, 1y")
    parser.add_argument("--force", action="store_true", help="accept a date in the future")
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and change nothing")
    args = parser.parse(argv)
    return prune(Home(), args.date, args.agent, args.dry_run, args.force, args.format)


def search_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("text", nargs="+", metavar="TEXT", help='words, or a "quoted phrase"')
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="at most this many hits; default: 20")
    args = parser.parse(argv)
    model = os.environ.get(Settings.semantic_model.env, "").strip()
    found = RemoteDaemon(connect()).search(" ".join(args.text), args.agent, args.limit, model)
    notes(found["notes"])
    return print_listing(args.format, found["hits"], _print_hits, "Nothing matches.", found["problems"])


def _print_hits(hits: list[Json]) -> None:
    if not hits[0]["all_words"]:
        near = ", or are near in meaning" if any(hit["by_meaning"] for hit in hits) else ""
        note(f"No message has all of the words. These have some{near}.")
    for hit in hits:
        when, title = hit["time"][:16].replace("T", " "), one_line(hit["title"], 50)
        out(f"{hit['agent']}  {hit['thread_id']}  step {hit['step']}  {hit['role']}  {when} UTC  {title}")
        out(f"    {one_line(hit['snippet'], 210)}")
