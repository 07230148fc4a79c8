"""`export` and `replay` read a thread from the store. `fork` asks the daemon to copy one."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import counted, note, notes, one_line, out, plain, print_json, print_result
from deep_worker.cli.threads import agents_named
from deep_worker.client.routes import RemoteThread, connect
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import AgentDir, Home, private_opener
from deep_worker.config.settings import Settings, merge
from deep_worker.errors import Refused
from deep_worker.store import metadata
from deep_worker.store.log import read_settings
from deep_worker.store.reader import find_thread
from deep_worker.store.schema import reading
from deep_worker.transcripts import markdown, page, replay, wdagent
from deep_worker.transcripts.answer import final_answer
from deep_worker.transcripts.record import Record, load
from deep_worker.worktrees.record import folder_of

_KINDS = ("md", "html", "pdf", "json", "wdagent")


def export_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--as", dest="kind", type=str.lower, choices=_KINDS, required=True)
    parser.add_argument("--answer", action="store_true", help="the final answer alone, as a document")
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="a new file or folder; default: stdout, or ./ID, or ./ID.pdf"
    )
    args, agent, thread_id = _named_thread(parser, argv)
    if not (name := _destination(parser, args, thread_id)):
        content, warnings = _render(load(agent, thread_id), args.kind, args.answer)
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        notes(warnings, "Warning: ")
        return 0
    path = Path(os.path.expanduser(name)).absolute()
    left_out, warnings = [], []
    try:
        if args.kind == "wdagent":
            left_out = _write_folder(path, agent, thread_id)
        else:
            content, warnings = _render(load(agent, thread_id), args.kind, args.answer)
            _write_file(path, content)
    except FileExistsError:
        raise Refused(f"{path} exists already. Remove it, or choose another name with -o.") from None
    notes(left_out, "Left out ")
    notes(warnings, "Warning: ")
    result = {"thread_id": thread_id, "path": str(path), "left_out": left_out, "warnings": warnings}
    return print_result(args.format, result, str(path))


def _destination(parser: Parser, args: argparse.Namespace, thread_id: str) -> str | None:
    """Return the name to write to, or None for stdout."""
    if args.kind == "wdagent":
        if args.answer:
            parser.error("A WD Agent folder holds the whole thread. Use --answer with --as md, html, pdf or json")
        if args.output == "-":
            parser.error("A folder cannot go to stdout. Name it with -o PATH")
        return str(args.output or thread_id)
    if args.output not in (None, "-"):
        return str(args.output or thread_id)
    if args.kind == "pdf" and sys.stdout.isatty():
        if args.output == "-":
            parser.error("A PDF cannot be shown on a terminal. Name a file with -o PATH")
        return f"{thread_id}.pdf"
    if args.format == "json" and args.kind != "json":
        parser.error(f"--format json reports on a file, so --as {args.kind} needs -o PATH with it")
    return None


def _render(record: Record, kind: str, answer_only: bool) -> tuple[bytes, list[str]]:
    """Return the file's content, and the warnings about it."""
    answer = final_answer(record) if answer_only else None
    warnings = answer.warnings if answer else []
    if kind == "pdf":
        from deep_worker.transcripts import pdf

        made = pdf.render_answer(answer) if answer else pdf.render(record)
        return made.data, warnings + made.warnings
    if kind == "html":
        text = page.render_answer(answer) if answer else page.render(record)
    elif kind == "md":
        text = answer.text.rstrip() + "\n" if answer else markdown.render(record)
    else:
        text = (answer or record).as_json()
    return plain(text).encode(), warnings


def replay_command(parser: Parser, argv: list[str]) -> int:
    args, agent, thread_id = _named_thread(parser, argv)
    steps = replay.steps(load(agent, thread_id))
    if args.format == "json":
        return print_json({"thread_id": thread_id, "agent": agent.name, "steps": steps})
    out(f"Thread {thread_id} of {agent.name}: {counted(len(steps), 'step')} (times in UTC)")
    for step in steps:
        _show_step(step)
    return 0


def fork_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--at", type=int, metavar="STEP", help="the last step to copy; default: all")
    args, agent, thread_id = _named_thread(parser, argv)
    fork = RemoteThread(connect(), agent.name, thread_id).fork(args.at)
    print_result(args.format, fork, fork["thread_id"])
    if args.format == "text":
        how = 'run --thread {} "TASK"' if fork["status"] == "completed" else "resume {}"
        note(f"Copied {counted(fork['steps'], 'step')}. Go on with: dwcli {how.format(fork['thread_id'])}")
    return 0


def _named_thread(parser: Parser, argv: list[str]) -> tuple[argparse.Namespace, AgentDir, str]:
    parser.add_thread()
    args = parser.parse(argv)
    return args, *find_thread(agents_named(Home(), args.agent), args.id)


def _write_file(path: Path, content: bytes) -> None:
    with open(path, "xb", opener=private_opener) as file:
        try:
            file.write(content)
            file.flush()
        except BaseException:
            path.unlink()
            raise


def _write_folder(path: Path, agent: AgentDir, thread_id: str) -> list[str]:
    saved = metadata.load(agent)
    with reading(agent) as db:
        own = read_settings(db, thread_id)
    settings = Settings(merge(saved.flags if saved else {}, own.flags), {}, config_in_force(Home()))
    workspace = Path(folder_of(agent, settings, thread_id)) if settings.dir else None
    path.mkdir(mode=0o700)
    try:
        return wdagent.write(load(agent, thread_id), path, workspace, settings.workspace_per_thread)
    except BaseException:
        shutil.rmtree(path)
        raise


def _show_step(step: dict[str, Any]) -> None:
    out()
    for given in step["inputs"]:
        _field(given["source"].capitalize() + (f" ({given['by']})" if "by" in given else ""), given["text"], "")
        for name in given.get("attachments", ()):
            _field("Attached", name, "")
    out(f"Step {step['step']} · {step['timestamp'][:19].replace('T', ' ')} · {step['duration_ms']} ms")
    if step["thought"].strip():
        _field("Thought", step["thought"])
    for action in step["actions"]:
        _field("Action", f"{one_line(action['name'])} {json.dumps(action['arguments'], ensure_ascii=False)}")
        if result := action["result"]:
            _field(f"Result ({result['status']}, {result['duration_ms']} ms)", result["output"])
        else:
            _field("Result", "none recorded")
    if step["answer"] is not None:
        _field("Answer", step["answer"])


def _field(label: str, text: str, indent: str = "  ") -> None:
    # Later lines are indented further, so that no text can look like a step or a label.
    out(f"{indent}{label}: " + text.rstrip().replace("\n", "\n    "))
