"""`rm` and `prune` remove stored threads."""

from __future__ import annotations

from deep_worker.cli import removal
from deep_worker.cli.flags import Parser
from deep_worker.config.paths import Home


def rm_command(parser: Parser, argv: list[str]) -> int:
    parser.add_thread()
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and change nothing")
    args = parser.parse(argv)
    return removal.remove(Home(), args.id, args.agent, args.dry_run, args.format)


def prune_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("date", metavar="DATE", help="an ISO date or timestamp, or an age: 7d, 2w, 3m, 1y")
    parser.add_argument("--force", action="store_true", help="accept a date in the future")
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and change nothing")
    args = parser.parse(argv)
    return removal.prune(Home(), args.date, args.agent, args.dry_run, args.force, args.format)
