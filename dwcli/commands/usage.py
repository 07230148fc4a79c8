"""`usage` shows the spend and the prompt cache's hit rate by agent, day and thread."""

from __future__ import annotations

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import counted, note, one_line, out, print_listing, print_table
from deep_worker.cli.threads import agents_named
from deep_worker.client.transport import Json
from deep_worker.config.options import money
from deep_worker.config.paths import Home
from deep_worker.store.usage import report

_THREADS = 10
_HEADER = ["CALLS", "TOKENS IN", "CACHED", "TOKENS OUT", "COST"]


def usage_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--agent", metavar="A", help="this agent only")
    parser.add_argument("--days", metavar="N", type=int, default=30, help="how far back; 0 is no limit (default: 30)")
    args = parser.parse(argv)
    if args.days < 0:
        parser.error("--days is 0 or more")
    usage = report(agents_named(Home(), args.agent), args.days)
    problems = usage.pop("problems")
    period = f"the last {counted(args.days, 'day')}" if args.days else "all days"
    return print_listing(args.format, usage, lambda usage: _print(usage, period), "", problems)


def _print(usage: Json, period: str) -> None:
    if not usage["agents"]:
        note("No model calls in that time.")
        return
    print_table(["AGENT", *_HEADER], [[row["agent"], *_figures(row)] for row in usage["agents"]])
    out()
    print_table(["DAY", "AGENT", *_HEADER], [[row["day"], row["agent"], *_figures(row)] for row in usage["days"]])
    out()
    print_table(
        ["THREAD", "AGENT", *_HEADER, "TITLE"],
        [
            [row["thread_id"], row["agent"], *_figures(row), one_line(row["title"] or "(removed)", 40)]
            for row in usage["threads"][:_THREADS]
        ],
    )
    if len(usage["threads"]) > _THREADS:
        note(f"Those are the {_THREADS} costliest of {len(usage['threads'])} threads. --format json has them all.")
    out(f"\nTotal over {period}: {_figures(usage['total'])[-1]}")
    if unpriced := usage["total"]["unpriced_calls"]:
        note(f"+ {counted(unpriced, 'call')} had no price. Give one with: dwcli config set prices.MODEL INPUT,OUTPUT")


def _figures(row: Json) -> list[str]:
    cost = money(row["cost_usd"]) + "+" * bool(row["unpriced_calls"])
    calls, tokens_in, tokens_out = (f"{row[name]:,}" for name in ("calls", "input_tokens", "output_tokens"))
    return [calls, tokens_in, f"{row['cache_hit_rate']:.0%}", tokens_out, cost]
