"""The row about one agent's heavy work beside another agent's turns."""

import time
from statistics import median

from benchmarks.bench import Row
from benchmarks.contenders import DeepWorker
from benchmarks.corpus import file_name
from benchmarks.processes import require, settled_cpu_seconds, wait_for
from benchmarks.server import Script

_SUB_AGENTS = _CALLS = 8
_LINES, _PAGES, _PAGE_LINES = 2_000_000, 200, 50
_ROUNDS = 40  # of calls by each sub-agent, which is more than it gets through
_TARGET = 5
# An ordinary turn: look around, search a part of the tree, and read three files.
_TURN = [
    [("ls", {"path": "src"})],
    [("grep", {"pattern": "import", "path": "src/000"})],
    *([("read_file", {"file_path": file_name(number)})] for number in range(3)),
]
# The call of each load, by its number. No two are equal, or the guard against loops would pause the sub-agent.
_LOADS = {
    "greps": lambda n: ("grep", {"pattern": f"lambda|word{n}"}),
    "globs": lambda n: ("glob", {"pattern": f"**/*{n:03}.py"}),
    "reads deep in a large file": lambda n: ("read_file", {"file_path": "large.log", "offset": _LINES - n}),
    "reads deep in a PDF": lambda n: ("read_file", {"file_path": "long.pdf", "offset": _PAGES * _PAGE_LINES - n}),
    "commands that must be killed": lambda n: ("execute", {"command": f"trap '' TERM; sleep {9 + n}", "timeout": 0.1}),
}


def _pdf():
    text = b"BT /F1 9 Tf 12 TL 50 750 Td " + b"(One line of a long report.) Tj T* " * _PAGE_LINES + b"ET"
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Resources<</Font<</F1 3 0 R>>>>>>"
    kids = b" ".join(b"%d 0 R" % (5 + number) for number in range(_PAGES))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%b]>>" % (_PAGES, kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        b"<</Length %d>>\nstream\n%b\nendstream" % (len(text), text),
        *[page] * _PAGES,
    ]
    data, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    return data + table + b"trailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(data))


def _turns(bench, worker, seconds):
    """Milliseconds from each message to its turn's last request, for one turn after another."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end or not times:
        bench.server.plan("light", Script(_TURN))
        sent = time.monotonic()
        thread = worker.send("light")
        wait_for(lambda: bench.server.count("light") > len(_TURN), 120)  # asking the daemon would slow the turn
        worker.complete([("light", thread)])
        record = bench.server.record("light")
        require(len(record.arrived) == len(_TURN) + 1 and not record.failed, "The light turn went wrong.")
        times.append((record.arrived[-1] - sent) * 1000)
    return times


def _beside(bench, worker, call):
    """Time turns from the moment that the heavy message is sent, so that its first burst counts."""
    bench.server.plan("heavy", Script([[call(0)]], sub_agents=1))
    worker.complete([("heavy", worker.send("heavy"))])
    record = bench.server.record("heavy")
    tool = call(0)[0]
    require(len(record.arrived) == 4 and record.failed == (tool == "execute"), f"A single {tool} went wrong.")

    replies = [[call(step * _CALLS + number) for number in range(_CALLS)] for step in range(_ROUNDS)]
    bench.server.plan("heavy", Script(replies, _SUB_AGENTS))
    thread = worker.send("heavy")
    times = _turns(bench, worker, bench.sizes.loaded)
    require(bench.server.count("heavy") > _SUB_AGENTS, "The sub-agents did not start.")
    stopped = worker.client.post(f"/v1/threads/{thread}/interrupt?agent=heavy", {})
    require(stopped["interrupted"], "The heavy turn ended too early.")
    settled_cpu_seconds(worker.pid())
    return times


def fair(bench):
    files = {bench.workspace / "large.log": b"A line of a log.\n" * _LINES, bench.workspace / "long.pdf": _pdf()}
    beside = {}
    with DeepWorker(bench) as worker:
        for name in ("light", "heavy"):
            worker.prepare(name, Script(_TURN), flags=["--no-confirm-shell"])
        _turns(bench, worker, 0)  # the first turn pays for imports
        alone = _turns(bench, worker, bench.sizes.loaded / 2)
        for name, call in _LOADS.items():
            if call(0)[0] == "read_file":  # only now, or the greps would search them
                for path, data in files.items():
                    path.write_bytes(data)
            beside[name] = _beside(bench, worker, call)
        alone += _turns(bench, worker, bench.sizes.loaded / 2)
    bench.figures["fair_ms"] = {"alone": alone, **beside}
    usual = median(alone)
    for name, times in beside.items():
        yield Row(
            f"Another agent's turn beside {_SUB_AGENTS} sub-agents of {_CALLS} {name} each",
            f"**{max(times) / usual:.1f}×** at worst, {median(times) / usual:.1f}× as a rule: "
            f"the slowest of {len(times)} took {max(times):.0f} ms, against {usual:.0f} ms alone",
            f"under {_TARGET}× at worst",
            max(times) < _TARGET * usual,
        )
