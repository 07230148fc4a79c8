"""`storage` says what takes the room in the state folder, and `backup` copies that folder."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import counted, note, notes, one_line, out, print_listing, print_table
from deep_worker.cli.threads import agents_named
from deep_worker.client.transport import Json
from deep_worker.config import retention
from deep_worker.config.file import Config
from deep_worker.config.paths import Home
from deep_worker.errors import Refused
from deep_worker.store import room
from deep_worker.store.backup import back_up

_THREADS = 10


def storage_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--agent", metavar="A", help="this agent only")
    args, home = parser.parse(argv), Home()
    report = room.report(home, agents_named(home, args.agent))
    problems = report.pop("problems")
    try:
        config = Config.load(home)
        report["limits"] = {key: retention.written(config, key) for key in retention.KEYS}
        for key in retention.KEYS:
            retention.limit(config, key)
    except Refused as error:
        report["limits"] = {}
        problems.append(str(error))
    return print_listing(args.format, report, _print_storage, "", problems)


def backup_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("path", metavar="PATH", help="a new or empty folder")
    parser.add_argument("--with-keys", action="store_true", help="also copy the API keys and the files of MCP servers")
    args = parser.parse(argv)
    if not args.path.strip():
        parser.error("Name a folder for the backup")
    target = Path(os.path.realpath(os.path.expanduser(args.path)))
    report = asdict(back_up(Home(), target, args.with_keys))
    return print_listing(args.format, report, _print_backup, "", report["problems"])


def _print_storage(report: Json) -> None:
    if report["agents"]:
        parts = (*room.PARTS, "total")
        rows = [[row["agent"], *(_size(row[part]) for part in parts)] for row in report["agents"]]
        print_table(["AGENT", *map(str.upper, parts)], rows)
        out()
    if threads := report["threads"][:_THREADS]:
        rows = [
            [row["thread_id"], row["agent"], _size(row["log"]), _size(row["files"]), one_line(row["title"], 50)]
            for row in threads
        ]
        print_table(["THREAD", "AGENT", "LOG", "FILES", "TITLE"], rows)
        out()
    out(f"Total: {_size(report['total'])}, with {_size(report['shared'])} of shared files such as the daemon's log.")
    if report["limits"]:
        out("Limits: " + ", ".join(f"{key} = {value}" for key, value in report["limits"].items()) + ".")
    if len(report["threads"]) > _THREADS:
        note(f"Those are the {_THREADS} largest of {len(report['threads'])} threads. --format json has them all.")


def _print_backup(report: Json) -> None:
    keys = "It holds your API keys" if report["with_keys"] else "It holds no API keys"
    out(f"Copied {counted(len(report['agents']), 'agent')} to {report['path']}. {keys}.")
    notes(f"{path} may hold keys and was left out. --with-keys copies it." for path in report["left_out"])


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5 or unit == "GB":
            break
        count /= 1000
    return f"{count:.{int(count < 10 and unit != 'B')}f} {unit}"
