"""These slash commands show and take back changes to files: `/diff`, `/undo`, `/redo` and `/rewind`."""

from __future__ import annotations

import base64
from argparse import Namespace
from itertools import islice
from typing import NoReturn

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import counted
from deep_worker.client.answers import Undone
from deep_worker.errors import Refused
from dwcli.commands.changes import add_diff_flags, add_undo_flags, undo_body
from dwcli.interactive.slash.base import BadArguments, SlashContext, agent_of, in_folder, require_messages, words
from dwcli.plain import changes

_MOST_LINES = 2000  # more would push the conversation out of the scrollback


class _Flags(Parser):
    def error(self, message: str) -> NoReturn:
        raise BadArguments

    def print_help(self, file: object = None) -> NoReturn:
        raise BadArguments


def diff(chat: SlashContext, text: str) -> None:
    add_diff_flags(parser := _Flags("/diff"))
    args = parser.read(words(text))
    require_messages(chat)
    found = chat.thread.diff(args.turn, args.step, with_patch=not args.stat)
    if found["files"]:
        lines = iter(changes.stat_lines(found)) if args.stat else changes.patch_lines(base64.b64decode(found["patch"]))
        chat.print(islice(lines, _MOST_LINES))
        if more := sum(1 for _ in lines):
            chat.say(f"… {counted(more, 'more line')}. For all: dwcli diff {chat.thread.id} {text}".rstrip(), "dim")
    else:
        chat.say("No changes.")
    chat.print(changes.caveats(found))


def undo(chat: SlashContext, text: str) -> None:
    args = _read(chat, text, with_step=True)
    report = chat.thread.undo(args.to, undo_body(args))
    if _show(chat, report, "undo", args.dry_run):
        chat.say(changes.OUTSIDE + " /redo takes this undo back." * report["applied"], "dim")


def redo(chat: SlashContext, text: str) -> None:
    args = _read(chat, text, with_step=False)
    _show(chat, chat.thread.redo(undo_body(args)), "redo", args.dry_run)


def rewind(chat: SlashContext, text: str) -> None:
    args, old = _read(chat, text, with_step=True), chat.thread
    done = old.rewind(args.to, undo_body(args))
    report = done["undone"]
    where = f"to step {report['step']}" if report["step"] else "to its start"
    if not (fork_id := done["fork_id"]):
        if _show(chat, report, "rewind", args.dry_run):
            chat.say(f"The conversation would go back {where}.", "dim")
        return
    agent, caller = agent_of(chat), in_folder(chat)
    was_main = agent.open(caller, "main")["thread_id"] == old.id
    chat.switch(agent.make_main(caller, fork_id) if was_main else agent.open(caller, fork_id))
    chat.wait_for_history()
    chat.say(f"\nRewound {where}, in a new thread.", "bold")
    _show(chat, report, "rewind", dry_run=False)
    chat.say(f"{changes.OUTSIDE}\nBack to the old thread: /resume {old.id}" + ", then /redo" * report["applied"], "dim")
    chat.offer(done["message"])


def _read(chat: SlashContext, text: str, with_step: bool) -> Namespace:
    add_undo_flags(parser := _Flags(""), with_step)
    if with_step:
        parser.add_argument("step", nargs="?", type=int)
    args = parser.read(words(text))
    if with_step and args.step is not None:
        if args.to is not None:
            raise BadArguments
        args.to = args.step
    if chat.busy:
        raise Refused("A turn is under way. Let it finish, or press Esc to interrupt it.")
    require_messages(chat)
    return args


def _show(chat: SlashContext, report: Undone, verb: str, dry_run: bool) -> bool:
    """Return False if there was a conflict."""
    if report["conflicts"]:
        chat.print(changes.conflict_lines(report, verb, "/diff"))
    elif verb == "rewind" and not report["files"]:
        chat.say("No file would change." if dry_run else "No file was changed.")
    else:
        chat.print(changes.undone_lines(report, dry_run))
    chat.print(changes.warning_lines(report["warnings"]))
    return not report["conflicts"]
