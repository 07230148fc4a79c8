"""`diff`, `undo` and `redo` show and take back what a thread has changed. The slash commands share their flags."""

from __future__ import annotations

import base64
import os
import sys
from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_json
from deep_worker.client.routes import RemoteDaemon, RemoteThread, UndoBody, connect
from deep_worker.client.transport import Json
from deep_worker.errors import Refused
from dwcli.plain import changes

if TYPE_CHECKING:
    from deep_worker.client.answers import Undone


def diff_command(parser: Parser, argv: list[str]) -> int:
    add_diff_flags(parser)
    thread, args = _named_thread(parser, argv)
    diff = thread.diff(args.turn, args.step, with_patch=not args.stat)
    patch = base64.b64decode(diff["patch"])
    if args.format == "json":
        return print_json({**diff, "agent": thread.agent, **_patch_fields(None if args.stat else patch)})
    if not diff["files"]:
        note("No changes.")
    elif args.stat:
        changes.print_lines(changes.stat_lines(diff), sys.stdout)
    elif sys.stdout.isatty():
        changes.print_lines(changes.patch_lines(patch), sys.stdout)
    else:
        with open(sys.stdout.fileno(), "wb", closefd=False) as raw:  # always buffered, so no write is partial
            raw.write(patch)
    changes.print_lines(changes.caveats(diff), sys.stderr)
    return 0


def undo_command(parser: Parser, argv: list[str]) -> int:
    add_undo_flags(parser, with_to=True)
    thread, args = _named_thread(parser, argv)
    return _report(thread.undo(args.to, undo_body(args)), args)


def redo_command(parser: Parser, argv: list[str]) -> int:
    add_undo_flags(parser)
    thread, args = _named_thread(parser, argv)
    return _report(thread.redo(undo_body(args)), args)


def add_diff_flags(parser: Parser) -> None:
    part = parser.add_mutually_exclusive_group()
    parser.add_argument("--turn", type=int, metavar="N", group=part, help="only this turn; the first is 1")
    parser.add_argument("--step", type=int, metavar="N", group=part, help="only this step")
    parser.add_argument("--stat", action="store_true", help="list the files, with their line counts and steps")


def add_undo_flags(parser: Parser, with_to: bool = False) -> None:
    if with_to:
        after = "undo all that came after this step; 0 is the start, and `dwcli diff ID --stat` shows the steps"
        parser.add_argument("--to", type=int, metavar="STEP", help=after)
    parser.add_argument("--dry-run", action="store_true", help="show what would happen, and change nothing")
    parser.add_argument(
        "--keep", metavar="PATH", action="append", default=[], help="leave this file or folder as it is; repeatable"
    )
    parser.add_argument(
        "--unsure", type=str.lower, choices=("keep", "undo"), help="for the changes that may be someone else's"
    )


def undo_body(args: Namespace) -> UndoBody:
    body = UndoBody(dry_run=args.dry_run, keep=list(map(os.path.expanduser, args.keep)), unsure=args.unsure)
    with suppress(FileNotFoundError):  # the agent, or an undo, may have deleted the current folder
        body["folder"] = os.getcwd()
    return body


def _named_thread(parser: Parser, argv: list[str]) -> tuple[RemoteThread, Namespace]:
    parser.add_thread()
    args = parser.parse(argv)
    return RemoteDaemon(connect()).find(args.id, args.agent)[0], args


def _patch_fields(patch: bytes | None) -> Json:
    """JSON cannot hold bytes that are not UTF-8, and a patch with replacements would spoil the files."""
    try:
        return {"patch": None if patch is None else patch.decode(), "patch_base64": None}
    except UnicodeDecodeError as error:
        return {"patch": None, "patch_base64": base64.b64encode(error.object).decode()}


def _report(report: Undone, args: Namespace) -> int:
    id, code = report["thread_id"], Refused.exit_code if report["conflicts"] else 0
    if args.format == "json":
        print_json(report)
        return code
    if code:
        verb = "redo" if report["redo"] else "undo"
        changes.print_lines(changes.conflict_lines(report, verb, f"dwcli diff {id}"), sys.stderr)
    else:
        changes.print_lines(changes.undone_lines(report, args.dry_run), sys.stdout)
    changes.print_lines(changes.warning_lines(report["warnings"]), sys.stderr)
    if not (code or report["redo"]):
        note(changes.OUTSIDE + f" To take this undo back: dwcli redo {id}" * report["applied"])
    return code
