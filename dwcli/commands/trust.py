"""`trust` shows what a workspace would run or allow, and records the user's consent to exactly that."""

from __future__ import annotations

import json
import os
from pathlib import Path

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, notes, out, print_listing, print_result, print_table
from deep_worker.config.hosts import check_folder
from deep_worker.config.paths import Home
from deep_worker.errors import Refused
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.safety.trust import NOUNS, Item, Trust, summary, trusted_folders


def trust_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("folder", nargs="?", metavar="DIR", help="the workspace; default: this folder")
    group = parser.add_mutually_exclusive_group()
    parser.add_argument("--yes", action="store_true", help="trust what is shown without asking", group=group)
    parser.add_argument("--list", action="store_true", help="list the trusted folders", group=group)
    parser.add_argument("--revoke", action="store_true", help="take the trust back", group=group)
    args, home = parser.parse(argv), Home()
    if args.list:
        if args.folder:
            parser.error("--list takes no folder")
        return _list(home, args.format)
    if os.environ.get(TAG_VARIABLE):
        raise Refused("An agent's command cannot change what is trusted. Run `dwcli trust` in your own terminal.")
    if not args.folder:
        check_folder(os.environ, os.getcwd())
    folder = os.path.expanduser(args.folder or ".")
    if args.revoke:
        had = list(map(str, Trust(home, folder).revoke()))
        text = f"No longer trusted: {_visible(', '.join(had))}" if had else "That folder was not trusted."
        return print_result(args.format, {"revoked": had}, text)
    if not os.path.isdir(folder):
        raise Refused(f"{_visible(folder)} is not a folder. Name the workspace, or run this inside it.")
    return _review(Trust(home, folder), args.yes, args.format)


def _review(trust: Trust, yes: bool, format: str) -> int:
    notes(map(_visible, trust.problems))
    for line in _describe(trust.items):
        (note if format == "json" else out)(line)
    if not trust.items:
        text = f"{_visible(str(trust.folder))} has no hooks, allow rules or MCP servers to trust."
    elif not (pending := trust.pending()):
        text = "All of this is trusted already."
    elif yes or _confirm(f"Trust these {summary(pending)}? They act with your rights."):
        trust.grant()
        text = "Trusted. Agents load it at their next step, and not after it changes."
    else:
        note("Nothing new is trusted.")
        return 1
    files = list(dict.fromkeys(str(item.file) for item in trust.items))
    print_result(format, {"folder": str(trust.folder), "trusted": files}, text)
    return 1 if trust.problems else 0


def _describe(items: list[Item]) -> list[str]:
    """Show each item whole: whatever was left out could hide a command."""
    lines, heading = [], ""
    for item in items:
        state = "trusted" if item.trusted else "not trusted yet"
        if heading != (heading := f"{item.file}: {NOUNS[item.kind]} ({state})"):
            lines.append(heading)
        lines += (f"  {line}" for line in json.dumps(item.content, indent=2, ensure_ascii=False).split("\n"))
        lines += (f"  It also covers the file {name}" for name in item.scripts)
    return list(map(_visible, lines))


def _visible(text: str) -> str:
    """Spell out every character that does not print, so that none can hide text or pass for a new line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _confirm(question: str) -> bool:
    if not os.isatty(0):
        raise Refused("Nothing new is trusted. Run this in a terminal to be asked, or add --yes.")
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _list(home: Home, format: str) -> int:
    rows = [{"folder": name, "state": _state(home, name), "time": time} for name, time in trusted_folders(home).items()]

    def show(rows: list[dict[str, str]]) -> None:
        print_table(["STATE", "SINCE", "FOLDER"], [[row["state"], row["time"][:10], row["folder"]] for row in rows])

    return print_listing(format, rows, show, "No folder is trusted.")


def _state(home: Home, folder: str) -> str:
    if not os.path.isdir(folder):
        return "gone"
    trust = Trust(home, folder)
    return "changed" if trust.problems or any(item.folder == Path(folder) for item in trust.pending()) else "trusted"
