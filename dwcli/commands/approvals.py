"""`approvals` lists what waits for the user. `approve`, `deny` and `answer` settle one of them."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import Any

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, out, plain, print_json, print_listing
from deep_worker.client.routes import RemoteDaemon, VerdictBody, connect
from deep_worker.log.events import Approval
from dwcli.plain.render import describe_approval, how_to_answer


def approvals_command(parser: Parser, argv: list[str]) -> int:
    args = parser.parse(argv)
    return print_listing(args.format, RemoteDaemon(connect()).approvals(), _print, "No approval is pending.")


def _print(pending: list[Approval]) -> None:
    for approval in pending:
        out(f"{approval['id']}  agent {approval['agent']}, thread {approval['thread_id']}")
        out(describe_approval(approval))
        note(f"Answer with {how_to_answer(approval)}.\n")


def approve_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--always", action="store_true", help="and save a rule, so that this agent asks no more")
    parser.add_argument("--similar", action="store_true", help="and save a wider rule, such as execute(pytest *)")
    return _settle(
        parser, argv, "Approved", lambda args: {"approve": True, "always": args.always, "similar": args.similar}
    )


def deny_command(parser: Parser, argv: list[str]) -> int:
    return _settle(parser, argv, "Denied", lambda args: {"approve": False, "text": " ".join(args.words)}, "*")


def answer_command(parser: Parser, argv: list[str]) -> int:
    return _settle(parser, argv, "Answered", lambda args: {"answer": " ".join(args.words)}, "+")


def _settle(parser: Parser, argv: list[str], done: str, verdict: Callable[[Any], VerdictBody], words: str = "") -> int:
    parser.add_argument("id", metavar="ID", help="an approval or a question, or its thread")
    if words:
        parser.add_argument("words", nargs=words, default=[], metavar="TEXT", help="for the model")
    args = parser.parse(argv)
    answered = RemoteDaemon(connect()).answer(args.id, verdict(args))
    if args.format == "json":
        return print_json(answered)
    out(f"{done} {answered['id']}.")
    for rule in answered["saved_rules"]:
        note(
            f"Saved with agent {answered['agent']}, for this workspace: --allow {plain(shlex.quote(rule), reveal=True)}"
        )
    note(f"Follow the turn with: dwcli wait {answered['root_id']}")
    return 0
