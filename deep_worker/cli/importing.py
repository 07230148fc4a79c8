"""`--import-claude` and `--import-wdagent` read the whole conversation before they start or change anything."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from pathlib import Path
from tempfile import NamedTemporaryFile

from deep_worker.cli.agents import describe_running, note_start
from deep_worker.cli.flags import caller
from deep_worker.cli.output import counted, notes, print_result
from deep_worker.client.routes import RemoteAgent, connect
from deep_worker.config.paths import Home, check_agent_name
from deep_worker.config.settings import Flags
from deep_worker.errors import Refused
from deep_worker.transcripts import claude, wdagent


def start_with_import(home: Home, args: Namespace, flags: Flags, kind: str) -> int:
    name, source = check_agent_name(args.name), getattr(args, f"import_{kind}")
    if args.import_only and (args.restart or args.clean):
        raise Refused("--import-only starts nothing, so it does not go with --restart or --clean. Drop one.")
    if not source.strip():
        raise Refused(f"--import-{kind} is empty. Name the conversation to import.")
    if kind == "claude":
        transcript = claude.parse(claude.locate(source, os.environ))
    else:
        transcript = wdagent.parse(Path(os.path.expanduser(source)))
    shell = caller(flags)
    agent = RemoteAgent(connect(home), name)
    with NamedTemporaryFile("w", encoding="ascii", dir=home.run, prefix="import-") as file:
        file.writelines(json.dumps([e.kind, e.seq, e.time, e.data()]) + "\n" for e in transcript.entries)
        file.flush()
        done = agent.import_thread(
            shell, file.name, transcript.title, restart=args.restart, clean=args.clean, import_only=args.import_only
        )

    notes(f"Skipped {what}: {count}" for what, count in transcript.skipped.items())
    note_start(done)
    text = f"Imported {counted(done['messages'], 'message')} as thread {done['thread_id']}, the main thread of {name}."
    stopped = done["agent"]["state"] == "stopped"
    hint = f"Start the agent with: deep-worker {name}" if stopped else describe_running(done["agent"], "is running")
    return print_result(args.format, {**done, "skipped": transcript.skipped}, f"{text}\n{hint}")
