"""The rows about what snapshots add to a step, beside one `git status` of the same repository."""

import sqlite3
import subprocess
import time
from contextlib import closing
from statistics import median

from benchmarks.bench import Row
from benchmarks.contenders import DeepWorker
from benchmarks.processes import require, wait_for
from benchmarks.server import Script
from deep_worker.store.room import size_of

_STEPS, _TARGET = 30, 2
_PER_FOLDER = 20
_NOISE_MS = 0.5


def _name(number):
    return f"src/{number // _PER_FOLDER // 50}/{number // _PER_FOLDER % 50}/file{number}.py"


# The call of each kind of step, by its number. No two are equal, or the guard against loops would pause the turn.
_KINDS = {
    "a command that changes nothing": lambda n: ("execute", {"command": f"true {n}"}),
    "a command that changes a file": lambda n: ("execute", {"command": f"echo '# {n}' >> {_name(n)}"}),
    "a command that creates a file": lambda n: ("execute", {"command": f"echo $$ > {_name(n)}.$$"}),
    "a read": lambda n: ("read_file", {"file_path": _name(n)}),
}


def _git(folder, env, *arguments):
    identity = "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "gc.auto=0"
    started = time.monotonic()
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=env, check=True, capture_output=True)
    return (time.monotonic() - started) * 1000


def _repository(folder, files, env):
    for number in range(files):
        (path := folder / _name(number)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{number}_{line} = {line * number}\n" for line in range(40)))
    (folder / ".gitignore").write_text("*.pyc\nbuild/\n")
    time.sleep(1)  # git reads a file anew for as long as it is as recent as the index
    _git(folder, env, "init")
    _git(folder, env, "-c", "core.bigFileThreshold=1", "add", ".")  # into one pack
    _git(folder, env, "commit", "--quiet", "-m", "Start")


def _steps(bench, worker, agent, calls):
    """Milliseconds from each request to the next."""
    bench.server.plan(agent, Script([[call] for call in calls]))
    thread = worker.send(agent)
    wait_for(lambda: bench.server.count(agent) > len(calls), 300)  # asking the daemon would slow the turn
    worker.complete([(agent, thread)])
    record = bench.server.record(agent)
    require(len(record.arrived) == len(calls) + 1 and not record.failed, "A step went wrong.")
    return [(after - before) * 1000 for before, after in zip(record.arrived, record.arrived[1:], strict=False)]


def _settled_size(store):
    with closing(sqlite3.connect(store / "changes.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return size_of(store)


def _measure(bench, worker, files):
    folder = worker.folder / "repository"
    _repository(folder, files, worker.env)
    for agent, flag in (("with", "--snapshots"), ("without", "--no-snapshots")):
        worker.prepare(agent, Script([]), flags=["--no-confirm-shell", "--dir", folder, flag])
    first = {
        agent: _steps(bench, worker, agent, [("execute", {"command": "true"})])[0] for agent in ("without", "with")
    }
    store, status, added = worker.home.agent("with").snapshots, [], {}
    saved = _settled_size(store)
    for kind, call in _KINDS.items():
        times = {"with": [], "without": []}
        for repeat in range(bench.sizes.repeats):
            status.append(_git(folder, worker.env, "status"))
            for agent in sorted(times, reverse=bool(repeat % 2)):
                worker.settle()  # or the indexing of earlier turns would slow one agent's steps, and not the other's
                times[agent] += _steps(bench, worker, agent, [call(number) for number in range(_STEPS)])
        added[kind] = median(times["with"]) - median(times["without"])
    worker.command("deep-worker", "with", "--restart")
    again = _steps(bench, worker, "with", [("execute", {"command": "true"})])[0]
    changed = 4 * _STEPS * bench.sizes.repeats  # by two kinds of step, of both agents
    return {
        "status_ms": median(status),
        "added_ms": added,
        "first_ms": first["with"] - first["without"],
        "again_ms": again - first["without"],
        "first_bytes": saved,
        "bytes_per_change": (_settled_size(store) - saved) / changed,
    }


def snapshots(bench):
    for files in bench.sizes.repositories:
        with DeepWorker(bench) as worker:
            found = bench.figures[f"snapshots_{files}"] = _measure(bench, worker, files)
        status = found["status_ms"]
        for kind, added in found["added_ms"].items():
            work, reads = f"What snapshots add to {kind}, among {files:,} files", kind == "a read"
            measured = f"**{added / status:z.2f}×** a `git status`: {added:.1f} ms against {status:.1f} ms"
            target = f"nothing, within {_NOISE_MS} ms" if reads else f"at most {_TARGET}×"
            yield Row(work, measured, target, added <= (_NOISE_MS if reads else _TARGET * status))
        measured = f"{found['first_ms']:,.0f} ms and {found['first_bytes'] / 1e6:.1f} MB"
        growth = f", then {found['bytes_per_change']:,.0f} bytes for each changed file"
        yield Row(f"The first snapshot of {files:,} files", measured + growth, "none", None)
        yield Row(f"The first after a restart, of {files:,} files", f"{found['again_ms']:,.0f} ms", "none", None)
