"""`run`, `wait`, `resume`, `interrupt` and `summarize`."""

from __future__ import annotations

import os

from deep_worker.cli.flags import Parser, add_format, add_launch_flags, add_launch_flags_if_used, caller, launch_flags
from deep_worker.cli.output import note, out, print_json
from deep_worker.client.threads import RemoteThread, connect, find, send
from deep_worker.client.transport import Json
from deep_worker.config.paths import DEFAULT_AGENT, check_agent_name
from dwcli.plain.watch import Watch
from dwcli.stdin import read_stdin


def run_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("task", nargs="+", metavar="TASK", help="what to do; - reads it from stdin")
    parser.add_argument("--agent", metavar="A", type=check_agent_name, help=f"default: {DEFAULT_AGENT}")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--thread", metavar="ID", help="add to this thread, not to a new one")
    which.add_argument("--continue", dest="latest", action="store_true", help="add to the latest thread")
    parser.add_argument("--detach", action="store_true", help="print the thread's id and return")
    add_format(parser, "jsonl")
    add_launch_flags_if_used(parser, argv)
    args = parser.parse_intermixed_args(argv)
    message = caller(launch_flags(args))
    text = read_stdin() if args.task == ["-"] else " ".join(args.task)
    if not text.strip():
        parser.error("The task is empty")

    client = connect()
    agent, target = args.agent or DEFAULT_AGENT, "latest" if args.latest else "new"
    if args.thread is not None:
        _, agent, target = find(client, args.thread, args.agent)[0]
    sent = send(client, agent, message | {"text": text, "thread": target, "steer": False})
    watch = Watch(RemoteThread(client, agent, sent["thread_id"]), args.format)
    if sent["queued"]:
        note("The thread is busy. This task starts when its turn ends.")
    if args.detach:
        return _detached(watch)
    try:
        if args.format == "jsonl":
            print_json({"type": "accepted"} | sent, indent=None)
        return watch.report(watch.until_end(sent["cursor"], sent["input_id"]))
    except KeyboardInterrupt:
        if sent["queued"] and not watch.begun:  # the turn under way is someone else's
            note(f"\nThe task is still queued. Follow it with: dwcli wait {watch.thread.id}")
        else:
            watch.report(watch.thread.interrupt())
        return 130


def wait_command(parser: Parser, argv: list[str]) -> int:
    thread, result, format = _named_thread(parser, argv, "jsonl")
    return _wait(thread, result, format)


def resume_command(parser: Parser, argv: list[str]) -> int:
    add_launch_flags(parser)
    thread, _, format = _named_thread(parser, argv, "jsonl")
    flags = launch_flags(parser.parse_args(argv))
    result = thread.client.post(thread.path("/resume", under="internal"), caller(flags))
    if format == "text" and os.isatty(0) and os.isatty(1):
        from dwcli.commands.attach import attach

        return attach(thread.client, thread.agent, thread.id, {})
    return _wait(thread, result | {"status": "running"} if result["resumed"] else result, format)


def interrupt_command(parser: Parser, argv: list[str]) -> int:
    thread, _, format = _named_thread(parser, argv)
    result = thread.interrupt()
    if format == "json":
        print_json(result)
    elif result["interrupted"]:
        out(f"Interrupted {thread.id}.")
    else:
        out(f"Thread {thread.id} has no turn under way: it is {result['status']}.")
    return 0


def summarize_command(parser: Parser, argv: list[str]) -> int:
    thread, _, format = _named_thread(parser, argv)
    done = thread.client.post(thread.path("/summarize", under="internal"), caller())
    if format == "json":
        print_json(done)
    else:
        out(f"Moved {done['messages']} messages to {done['path']}" if done["messages"] else "Nothing to summarise.")
    return 0


def _named_thread(parser: Parser, argv: list[str], *formats: str) -> tuple[RemoteThread, Json, str]:
    parser.add_argument("id", metavar="ID", help="a thread")
    parser.add_argument("--agent", metavar="A", help="look among this agent's threads only")
    add_format(parser, *formats)
    args = parser.parse_args(argv)
    return *find(connect(), args.id, args.agent), args.format


def _detached(watch: Watch) -> int:
    if watch.format == "text":
        out(watch.thread.id)
        note(f"Follow it with: dwcli wait {watch.thread.id}")
    else:
        watch.print_data(watch.thread.result())
    return 0


def _wait(thread: RemoteThread, result: Json, format: str) -> int:
    """Wait until the thread has nothing left to do, queued turns included, or needs someone."""
    watch = Watch(thread, format)
    if result["code"] == "parked":
        note(result["reason"])
    try:
        while result["status"] in ("running", "waiting") or (result["status"] == "completed" and result["queued"]):
            outcome = watch.until_end(result["cursor"])
            if outcome["status"] != "completed":
                return watch.report(outcome)
            result = thread.result()
    except KeyboardInterrupt:
        note(f"\nThe turn goes on. End it with: dwcli interrupt {thread.id}")
        return 130
    return watch.report(result)
