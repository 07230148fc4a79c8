"""`export` and `replay` read a thread from the store. `fork` asks the daemon to copy one."""

from __future__ import annotations

import argparse
import json
import os
import shutil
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
from deep_worker.transcripts.record import Record, load
from deep_worker.worktrees.record import folder_of

_RENDERERS = {"md": markdown.render, "html": page.render, "json": Record.as_json}


def export_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--as", dest="kind", type=str.lower, choices=(*_RENDERERS, "wdagent"), required=True)
    parser.add_argument("-o", "--output", metavar="PATH", help="a new file or folder; default: stdout, or ./ID")
    args, agent, thread_id = _named_thread(parser, argv)
    left_out: list[str] = []
    if args.kind == "wdagent" and args.output == "-":
        parser.error("A folder cannot go to stdout. Name it with -o PATH")
    if args.kind != "wdagent" and args.output in (None, "-"):
        if args.format == "json" and args.kind != "json":
            parser.error(f"--format json reports on a file, so --as {args.kind} needs -o PATH with it")
        out(_RENDERERS[args.kind](load(agent, thread_id)).removesuffix("\n"))
        return 0
    path = Path(os.path.expanduser(args.output or thread_id)).absolute()
    try:
        if args.kind == "wdagent":
            left_out = _write_folder(path, agent, thread_id)
        else:
            _write_file(path, plain(_RENDERERS[args.kind](load(agent, thread_id))))
    except FileExistsError:
        raise Refused(f"{path} exists already. Remove it, or choose another name with -o.") from None
    notes(left_out, "Left out ")
    return print_result(args.format, {"thread_id": thread_id, "path": str(path), "left_out": left_out}, str(path))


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


def _write_file(path: Path, text: str) -> None:
    with open(path, "x", encoding="utf-8", opener=private_opener) as file:
        try:
            file.write(text)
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
        _field(given["source"].capitalize(), given["text"], "")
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
