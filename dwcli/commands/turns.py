"""`run`, `wait`, `resume`, `interrupt` and `summarize` each start, follow or change a thread's turn."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from deep_worker.cli.flags import Parser, add_launch_flags, caller, launch_flags
from deep_worker.cli.local import add_yes, prepare_local
from deep_worker.cli.output import counted, note, out, print_json, print_result
from deep_worker.client.mentions import mentions
from deep_worker.client.routes import FilesBody, RemoteAgent, RemoteDaemon, RemoteThread, connect
from deep_worker.config.paths import DEFAULT_AGENT, Home, check_agent_name
from dwcli.stdin import PipedInput, read_stdin

if TYPE_CHECKING:
    from deep_worker.log.events import ThreadState


def run_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("task", nargs="+", metavar="TASK", help="what to do; piped input is added, and - is that alone")
    parser.add_argument("--agent", metavar="A", type=check_agent_name, help=f"default: {DEFAULT_AGENT}")
    which = parser.add_mutually_exclusive_group()
    parser.add_argument("--thread", metavar="ID", group=which, help="add to this thread, not to a new one")
    parser.add_argument("--continue", dest="latest", action="store_true", group=which, help="add to the latest thread")
    parser.add_argument(
        "--attach",
        metavar="FILE",
        action="append",
        default=[],
        help="attach text, an image or a PDF, as @FILE in the task does; repeatable",
    )
    parser.add_argument("--detach", action="store_true", help="print the thread's id and return")
    add_yes(parser)
    add_launch_flags(parser)
    args = parser.parse(argv, "jsonl")
    parser.refuse_spill(argv, args.task)
    shell = caller(launch_flags(args))
    text = read_stdin() if args.task == ["-"] else " ".join(args.task)
    if not text.strip():
        parser.error("The task is empty")
    # Only what the user typed may attach a file or name a command, so piped input is kept apart.
    files = FilesBody(paths=args.attach, mentions=mentions(" ".join(args.task)), folder=shell["cwd"])
    piped, rest = PipedInput(), ""
    if args.task == ["-"]:
        text, rest = "", text
    elif (given := piped.read()).strip():
        rest = f"\n\n<stdin>\n{given}\n</stdin>"

    if "model" in shell["flags"] or not (args.thread or args.latest):  # an old thread may have its own model
        shell["flags"] = prepare_local(Home(), shell["flags"], args.yes, args.agent)
    client = connect()
    agent, target = args.agent or DEFAULT_AGENT, "latest" if args.latest else "new"
    if args.thread is not None:
        _, agent, target = RemoteDaemon(client).find(args.thread, args.agent)[0]
    sent = RemoteAgent(client, agent).send(shell, target, text, files=files, piped=rest)
    from dwcli.plain.watch import Watch  # only now, while the daemon works

    watch = Watch(
        RemoteThread(client, agent, sent["thread_id"]), args.format, streams=not shell["flags"].get("output_schema")
    )
    if sent["queued"]:
        note("The thread is busy. This task starts when its turn ends.")
    if args.detach:
        if args.format == "text":
            out(watch.thread.id)
            note(f"Follow it with: dwcli wait {watch.thread.id}")
            if shell["flags"].get("worktree"):
                note("It works in a worktree, without your uncommitted changes. See where with: dwcli worktrees")
        else:
            watch.print_data(watch.thread.state())
        piped.check_nothing_came_late()
        return 0
    try:
        if args.format == "jsonl":
            print_json({"type": "accepted", **sent}, indent=None)
        code = watch.report(watch.until_end(sent["cursor"], sent["input_id"]))
        piped.check_nothing_came_late()
        return code
    except KeyboardInterrupt:
        if sent["queued"] and not watch.begun:  # the turn under way is someone else's
            note(f"\nThe task is still queued. Follow it with: dwcli wait {watch.thread.id}")
        else:
            watch.report(watch.thread.interrupt())
        return 130


def wait_command(parser: Parser, argv: list[str]) -> int:
    return _wait(*_named_thread(parser, argv, "jsonl"))


def resume_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--this-shell", action="store_true", help="give the thread this shell's keys and variables")
    add_launch_flags(parser)
    thread, _, args = _named_thread(parser, argv, "jsonl")
    state = thread.resume(caller(launch_flags(args)), args.this_shell)
    if args.format == "text" and os.isatty(0) and os.isatty(1):
        from dwcli.commands.attach import attach

        return attach(thread.client, thread.agent, thread.id, {})
    return _wait(thread, state, args)


def interrupt_command(parser: Parser, argv: list[str]) -> int:
    thread, _, args = _named_thread(parser, argv)
    state = thread.interrupt()
    idle = f"Thread {thread.id} has no turn under way: it is {state['status']}."
    return print_result(args.format, state, f"Interrupted {thread.id}." if state["interrupted"] else idle)


def summarize_command(parser: Parser, argv: list[str]) -> int:
    thread, _, args = _named_thread(parser, argv)
    done = thread.summarize(caller())
    moved = counted(done["messages"], "message")
    text = f"Moved {moved} to {done['path']}" if done["messages"] else "Nothing to summarise."
    return print_result(args.format, done, text)


def _named_thread(parser: Parser, argv: list[str], *formats: str) -> tuple[RemoteThread, ThreadState, Namespace]:
    parser.add_thread()
    args = parser.parse(argv, *formats)
    return *RemoteDaemon(connect()).find(args.id, args.agent), args


def _wait(thread: RemoteThread, state: ThreadState, args: Namespace) -> int:
    """Wait until the thread has nothing left to do, queued turns included, or needs someone."""
    from dwcli.plain.watch import Watch

    watch = Watch(thread, args.format)
    if state["code"] in ("parked", "jobs"):
        note(state["reason"])
    try:
        while state["status"] in ("running", "waiting") or (state["status"] == "completed" and state["queued"]):
            outcome = watch.until_end(state["cursor"])
            if outcome["status"] != "completed":
                return watch.report(outcome)
            state = thread.state()
    except KeyboardInterrupt:
        note(f"\nThe turn goes on. End it with: dwcli interrupt {thread.id}")
        return 130
    return watch.report(state)
