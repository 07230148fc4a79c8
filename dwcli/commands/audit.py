"""`audit` lists every call with effects: who asked, what allowed it, and what came of it."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from deep_worker.audit.reader import read_audit
from deep_worker.audit.spreadsheet import described, write_csv
from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, notes, out, plain
from deep_worker.cli.removal import parse_cutoff
from deep_worker.cli.threads import agents_named
from deep_worker.client.transport import Client, Json
from deep_worker.config.in_force import config_in_force
from deep_worker.config.options import money
from deep_worker.config.paths import Home
from deep_worker.safety.secrets import learn

_FILES, _CHARS = 8, 300  # shown for one row of text


def audit_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--since", metavar="DATE", help="from this date or time on, or an age such as 7d")
    parser.add_argument("--agent", metavar="A", help="this agent only")
    args = parser.parse(argv, "jsonl", "csv")
    if re.fullmatch(r"[\d.]+ ?m( ago)?", (args.since or "").strip().lower()):  # to `prune` it is months
        parser.error(f"{args.since!r} is ambiguous: m may be minutes or months. Write min or mo")
    since = 0.0 if args.since is None else parse_cutoff(args.since, time.time())
    home, problems = Home(), list[str]()
    learn(config_in_force(home), os.environ)
    rows = read_audit(agents_named(home, args.agent), since, Client(home).running(), problems.append)
    {"text": _print_text, "json": _print_array, "jsonl": _print_lines, "csv": _print_csv}[args.format](rows)
    sys.stdout.flush()
    notes(problems)
    return 1 if problems else 0


def _print_lines(rows: Iterable[Json]) -> None:
    for row in rows:
        print(json.dumps(row))


def _print_array(rows: Iterable[Json]) -> None:
    print("[", end="")
    for number, row in enumerate(rows):
        print("," * bool(number) + "\n" + json.dumps(row), end="")
    print("\n]")


def _print_csv(rows: Iterable[Json]) -> None:
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as file:
        write_csv(rows, file)


def _print_text(rows: Iterable[Json]) -> None:
    total, has_unpriced, is_empty = 0.0, False, True
    for (agent, id, parent), own in groupby(rows, itemgetter("agent", "thread_id", "parent_id")):
        out(f"Thread {id} of {agent}" + f", a sub-agent of {parent}" * bool(parent))
        for row in own:
            out(_text(row))
            total, has_unpriced = total + (row["cost_usd"] or 0), has_unpriced or row["cost_usd"] is None
        out()
        is_empty = False
    if is_empty:
        note("Nothing is on record for that time.")
    else:
        out(f"Total: {money(total)}" + ", and model calls with no known price" * has_unpriced)


def _text(row: Json) -> str:
    when = datetime.fromisoformat(row["time"]).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    what = " ".join(filter(None, [row["tool"] or row["kind"], row["subject"]]))
    facts = [f"asked by {row['asked_by']}"] if row["asked_by"] else []
    if row["kind"] == "call":
        verb, by = "denied" if row["outcome"] == "denied" else "allowed", [row["authority"], row["grounds"]]
        if row["authority"]:
            facts.append(f"{verb} by {' '.join(filter(None, by[row['authority'] == 'person' :])) or 'a person'}")
        elif row["outcome"] not in ("waiting", "not_run"):
            facts.append(f"what {verb} it is not on record")
    facts += [f"{name.replace('_', ' ')} {row[name]}" for name in ("job", "exit_code") if row[name]]
    facts += [money(row["cost_usd"])] if row["cost_usd"] else []
    lines = [" · ".join(facts)] if facts else []
    if files := row["files"]:
        more = row["files_changed"] - min(len(files), _FILES)
        lines.append(", ".join(map(described, files[:_FILES])) + f", and {more:,} more" * bool(more))
    return f"  {when}  {row['outcome'] or '':<11}  " + f"\n{'':36}".join(map(_one_line, [what, *lines]))


def _one_line(text: str) -> str:
    """Spell out line breaks and control characters, so that a command can neither hide nor pose as another row."""
    line = plain(text[:_CHARS], reveal=True).replace("\n", "\\n")
    return line + f"… [{len(text) - _CHARS:,} more characters]" * (len(text) > _CHARS)
