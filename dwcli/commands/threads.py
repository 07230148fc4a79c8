"""`list` and `history` show stored threads."""

from __future__ import annotations

from deep_worker.cli.flags import Parser
from deep_worker.cli.threads import show_history, show_list
from deep_worker.config.paths import Home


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
