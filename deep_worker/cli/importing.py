"""`--import-claude` and `--import-wdagent`. The source is read in full before anything starts or changes."""

from __future__ import annotations

import json
import os
from pathlib import Path
from tempfile import NamedTemporaryFile

from deep_worker.cli.agents import model_name
from deep_worker.cli.flags import caller
from deep_worker.cli.output import counted, note, out, print_json
from deep_worker.cli.suggest import how_to_attach
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home, check_agent_name
from deep_worker.config.settings import Flags
from deep_worker.errors import Refused
from deep_worker.transcripts import claude, wdagent


def start_with_import(
    home: Home,
    name: str,
    flags: Flags,
    restart: bool,
    clean: bool,
    kind: str,
    source: str,
    import_only: bool,
    format: str,
) -> int:
    check_agent_name(name)
    if import_only and (restart or clean):
        raise Refused("--import-only starts nothing, so it does not go with --restart or --clean. Drop one.")
    if not source.strip():
        raise Refused(f"--import-{kind} is empty. Name the conversation to import.")
    if kind == "claude":
        transcript = claude.parse(claude.locate(source, os.environ))
    else:
        transcript = wdagent.parse(Path(os.path.expanduser(source)))
    body = caller(flags) | {"restart": restart, "clean": clean, "import_only": import_only, "title": transcript.title}
    client = Client(home)
    client.ensure_daemon()
    with NamedTemporaryFile("w", encoding="ascii", dir=home.run, prefix="import-") as file:
        file.writelines(json.dumps([e.kind, e.seq, e.time, e.data()]) + "\n" for e in transcript.entries)
        file.flush()
        done = client.post(f"/internal/agents/{name}/import", body | {"file": file.name})

    for what, count in transcript.skipped.items():
        note(f"Skipped {what}: {count}")
    if done["dropped"]:
        note(f"Dropped the saved settings: {', '.join(done['dropped'])}")
    for warning in done["warnings"]:
        note(f"Warning: {warning}")
    for thread_id in done["interrupted"]:
        note(f"Interrupted a turn. Go on with: dwcli resume {thread_id}")
    if format == "json":
        print_json(done | {"skipped": transcript.skipped})
        return 0
    agent = done["agent"]
    out(f"Imported {counted(done['messages'], 'message')} as thread {done['thread_id']}, the main thread of {name}.")
    if agent["state"] == "stopped":
        out(f"Start the agent with: deep-worker {name}")
    else:
        out(f"Agent {name} is running in {agent['dir']} with {model_name(agent)}.\nAttach with: {how_to_attach(name)}")
    return 0
