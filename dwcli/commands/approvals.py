"""`approvals`, `approve`, `deny` and `answer`."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import Any

from deep_worker.cli.flags import Parser, add_format
from deep_worker.cli.output import note, out, plain, print_json
from deep_worker.client.threads import answer, connect
from deep_worker.client.transport import Json
from dwcli.plain.render import describe_approval, how_to_answer


def approvals_command(parser: Parser, argv: list[str]) -> int:
    add_format(parser)
    args = parser.parse_args(argv)
    pending = connect().get("/v1/approvals")
    if args.format == "json":
        print_json(pending)
        return 0
    for approval in pending:
        out(f"{approval['id']}  agent {approval['agent']}, thread {approval['thread_id']}")
        out(describe_approval(approval))
        note(f"Answer with {how_to_answer(approval)}.\n")
    if not pending:
        note("No approval is pending.")
    return 0


def approve_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--always", action="store_true", help="and save a rule, so that this agent asks no more")
    return _settle(parser, argv, "Approved", lambda args: {"approve": True, "always": args.always})


def deny_command(parser: Parser, argv: list[str]) -> int:
    return _settle(parser, argv, "Denied", lambda args: {"approve": False, "text": " ".join(args.words)}, "*")


def answer_command(parser: Parser, argv: list[str]) -> int:
    return _settle(parser, argv, "Answered", lambda args: {"answer": " ".join(args.words)}, "+")


def _settle(parser: Parser, argv: list[str], done: str, verdict: Callable[[Any], Json], words: str = "") -> int:
    parser.add_argument("id", metavar="ID", help="an approval or a question, or its thread")
    if words:
        parser.add_argument("words", nargs=words, default=[], metavar="TEXT", help="for the model")
    add_format(parser)
    args = parser.parse_intermixed_args(argv)
    answered = answer(connect(), args.id, verdict(args))
    if args.format == "json":
        print_json(answered)
    else:
        out(f"{done} {answered['id']}.")
        for rule in answered["saved_rules"]:
            note(f"Saved with agent {answered['agent']}: --allow {plain(shlex.quote(rule), reveal=True)}")
        note(f"Follow the turn with: dwcli wait {answered['root_id']}")
    return 0
