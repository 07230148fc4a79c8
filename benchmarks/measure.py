"""The part of a run that is inside the namespaces. It takes its orders from the file of figures, and fills that in."""

import json
import sqlite3
import sys
import time
from pathlib import Path

from benchmarks import breadth, fairness, isolation, length, race, scale, snapshots
from benchmarks.bench import QUICK, Bench, Sizes
from benchmarks.contenders import DeepWorker
from benchmarks.server import ServerProcess

JOBS = {"start": race.start, "read": race.read, "mixed": race.mixed}
# Each group of our own rows is a function that takes the Bench and yields Rows. docs/performance.md places it by name.
GROUPS = {
    "crowd": breadth.crowd,
    "idle": breadth.idle,
    "long": length.long_thread,
    "prefix": length.prefix,
    "fair": fairness.fair,
    "snapshots": snapshots.snapshots,
    "commands": breadth.commands,
    "scale": scale.scale,
}


def _versions(bench):
    with DeepWorker(bench) as worker:
        return {
            "deep-worker": worker.command("deep-worker", "--version").split()[-1],
            "Python": worker.command("python", "--version").split()[-1],
            "SQLite": sqlite3.sqlite_version,
        }


def _measure(bench, name, result):
    """Add one job or group to the result, and yield whenever there is more to save."""
    if name in JOBS:
        for contender, figures in JOBS[name](bench, result["contenders"]):
            result["race"].setdefault(name, {}).setdefault(contender, []).append(figures)
            yield
        return
    rows = result["rows"][name] = []
    try:
        for row in GROUPS[name](bench):
            print(f"  {row.work}: {row.measured.replace('**', '')}", file=sys.stderr)
            rows.append(row._asdict())
            yield
    except Exception as error:  # it is shown as failed, and the other groups still run
        result["broken"][name] = str(error) or repr(error)
        print(f"  {name} failed: {error!r}", file=sys.stderr)


def main(file, root, bin, peers):
    isolation.enter()
    result, started = json.loads(file.read_bytes()), time.monotonic()

    def save():
        result["seconds"] = round(time.monotonic() - started)
        (draft := file.with_name(f"{file.name}.part")).write_text(json.dumps(result) + "\n")
        draft.replace(file)

    with ServerProcess() as process:
        bench = Bench(root, process.Server(), bin, QUICK if result["quick"] else Sizes(), peers)
        result |= {"figures": bench.figures, "versions": _versions(bench) | result["versions"]}
        for name in result["planned"]:
            print(f"{name}…", file=sys.stderr)
            began = time.monotonic()
            for _ in _measure(bench, name, result):
                save()
            result["done"][name] = round(time.monotonic() - began)
            save()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
