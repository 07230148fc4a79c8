"""The jobs that every contender runs. Each run gives a dictionary of raw figures, or raises Broken."""

import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from benchmarks.corpus import FILE_BYTES, file_name, mark
from benchmarks.isolation import end_guests, guest_cpu_seconds, peak_bytes
from benchmarks.peers.drivers import CONTENDERS
from benchmarks.processes import require
from benchmarks.server import Job

_LEDGER = "ledger.txt"


def _turn(bench, contender, workspace, steps):
    """Run its command once. Return the server's record, and the time at which the command was started."""
    bench.server.plan("race", Job(steps))
    with contender.launch(contender.argv(), workspace) as run:
        run.finish()
    record = bench.server.record("race")
    require(not record.fault, record.fault)
    require(len(record.arrived) == len(steps) + 1, f"{len(record.arrived)} of {len(steps) + 1} requests came.")
    return record, run.started


@contextmanager
def _entrant(bench, name):
    """A contender in a new HOME, and a new git repository of files for it.

    One unmeasured turn of a single request fills its caches.
    """
    with CONTENDERS[name](bench) as contender:
        workspace = contender.folder.with_suffix(".work")
        for number in range(bench.sizes.reads):
            (path := workspace / file_name(number)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(bench.workspace / file_name(number), path)
        git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
            subprocess.run([*git, *arguments], cwd=workspace, env=contender.env, check=True, capture_output=True)
        contender.configure(bench.server.plan("race", Job([])))
        _turn(bench, contender, workspace, [])
        contender.shutdown()
        yield contender, workspace


def _job(bench, contender, workspace, steps):
    """One turn from a cold start, with all that it costs until the contender is at rest."""
    stored, cpu = contender.stored_bytes(workspace), guest_cpu_seconds()
    record, started = _turn(bench, contender, workspace, steps)
    contender.settle()
    cpu = guest_cpu_seconds() - cpu
    readings = [*record.memory, record.memory[-1] | peak_bytes()]
    contender.shutdown()
    return {
        "overhead_ms": [round(ms, 3) for ms in record.overheads()],
        "seconds": record.arrived[-1] - started,
        "cpu_seconds": cpu,
        "memory_bytes": max(sum(reading.values()) for reading in readings),
        "disk_bytes": contender.stored_bytes(workspace) - stored,
        "first_request_bytes": record.sizes[0],
        "last_request_bytes": record.sizes[-1],
    }


def _reading(bench, name):
    count = bench.sizes.reads
    with _entrant(bench, name) as (contender, workspace):
        steps = [(*contender.read(str(workspace / file_name(n))), mark(n)) for n in range(count)]
        found = _job(bench, contender, workspace, steps)
    grown = found["last_request_bytes"] - found["first_request_bytes"]
    require(grown >= count * FILE_BYTES, "The last request is too small to hold the files.")
    return found


def _mixing(bench, name):
    """Read a file, edit its first line, and copy that line to a ledger with a command. Then check the disk."""
    with _entrant(bench, name) as (contender, workspace):
        steps, lines, expected = [], [], {}
        for n in range(bench.sizes.changed):
            path, line = workspace / file_name(n), f"# edited-{n:05}"
            # The capitals show that the output came back, since the edit's own call already holds the line.
            command = f"head -n 1 {file_name(n)} | tr a-z A-Z | tee -a {_LEDGER}"
            steps += [
                (*contender.read(str(path)), mark(n)),
                (*contender.edit(str(path), mark(n), line), line),
                (*contender.shell(command), line.upper()),
            ]
            lines.append(line)
            expected[path] = path.read_text().replace(mark(n), line)
        expected[workspace / _LEDGER] = "".join(f"{line.upper()}\n" for line in lines)
        found = _job(bench, contender, workspace, steps)
        for path, text in expected.items():
            require(path.exists() and path.read_text() == text, f"{path.name} is not as the job should leave it.")
        contender.check_changes([*lines, *map(str.upper, lines)])
    return found


def _rounds(job, names, count, measure):
    """Yield each contender's name with the figures of a run. Each round begins with the next contender."""
    failed = set()
    for number in range(count):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            if name in failed:  # one failure decides its row, and another time-out would only hold up the rest
                continue
            started = time.monotonic()
            try:
                found = measure(name)
            except Exception as error:
                failed.add(name)
                found = {"failed": str(error) or repr(error)}
                end_guests()
            said = f"failed: {found['failed']}" if name in failed else f"{time.monotonic() - started:.0f} s"
            print(f"  {job} {number + 1} of {count}, {name}: {said}", file=sys.stderr)
            yield name, found


def read(bench, names):
    return _rounds("read", names, bench.sizes.runs, lambda name: _reading(bench, name))


def mixed(bench, names):
    return _rounds("mixed", names, bench.sizes.runs, lambda name: _mixing(bench, name))


def start(bench, names):
    with ExitStack() as stack:
        entrants = {}

        def twice(name):
            if name not in entrants:
                entrants[name] = stack.enter_context(_entrant(bench, name))
            (contender, workspace), found = entrants[name], {}
            for key in ("cold_ms", "warm_ms"):
                record, started = _turn(bench, contender, workspace, [])
                found[key] = (record.arrived[0] - started) * 1000
                contender.settle()
            contender.shutdown()
            return found

        yield from _rounds("start", names, bench.sizes.repeats, twice)
