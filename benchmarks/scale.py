"""The rows about what list, search, attach, diff and prune cost at ten times the usual size."""

import time
from contextlib import closing
from statistics import median

from benchmarks.bench import Row
from benchmarks.contenders import DeepWorker
from benchmarks.corpus import file_name
from benchmarks.processes import require, settled_cpu_seconds
from benchmarks.server import Script
from deep_worker.client.routes import RemoteThread
from deep_worker.client.stream import follow
from deep_worker.config.paths import new_id
from deep_worker.log.entries import Input, Reply, Result, TurnEnd
from deep_worker.log.parts import Call, Text
from deep_worker.log.state import ThreadRow
from deep_worker.search import index
from deep_worker.store import log
from deep_worker.store.schema import open_for_writing, transaction

_AGENT, _DAY = "scale", 86_400
_SHORT = 5  # steps of each of the many threads
_EDITS = 10  # commands that share the changed files
_RARE, _SHOWN = "quokka", 40  # a word of one thread; the entries that an attach shows
_FLAT, _LINEAR = 2, 12  # the most that ten times the size may cost, as a multiple


def _add_thread(bench, db, task, files, days_ago):
    """Store a turn that reads each of these files of the corpus."""
    entries = [Input(new_id(), task)]
    for step, number in enumerate(files, 1):
        name = file_name(number % bench.sizes.long)
        entries.append(Reply(step, [Call(f"call_{step}", "read_file", {"file_path": name})]))
        entries.append(Result(0, "read_file", "ok", (bench.workspace / name).read_text()))
    entries += [Reply(len(files) + 1, [Text("Done.")]), TurnEnd("completed")]
    row = ThreadRow(new_id())
    for entry in entries:
        entry.seq, entry.time = row.last_seq + 1, time.time() - days_ago * _DAY
        row.add(entry)
    log.append(db, row, entries)
    return row.id


def _fill(bench, worker, size):
    """Store `size` short threads, half of them old, and one of twice as many steps. Return the id of that one."""
    with closing(open_for_writing(worker.home.agent(_AGENT))) as db:
        with transaction(db):
            for number in range(size):
                files = range(number * _SHORT, (number + 1) * _SHORT)
                _add_thread(bench, db, f"Read part {number}.", files, 60 if number < size // 2 else 1)
            long = _add_thread(bench, db, f"Find the {_RARE}.", range(size * _SHORT, size * (_SHORT + 2)), 0)
        while index.catch_up(db, 1000):
            pass
    return long


def _edit(worker, size):
    """Have a real turn change `size` files, and return its thread."""
    (folder := worker.folder / "project").mkdir()
    for number in range(size):
        (folder / f"{number % _EDITS}-{number}.py").write_text("".join(f"x{n} = {number}\n" for n in range(40)))
    commands = [f"for name in {part}-*; do echo changed >> $name; done" for part in range(_EDITS)]
    script = Script([[("execute", {"command": command})] for command in commands])
    worker.prepare(_AGENT, script, flags=["--no-confirm-shell", "--dir", folder])
    worker.complete([(_AGENT, thread_id := worker.send(_AGENT))])
    return thread_id


def _attach(worker, thread_id):
    """Make the requests of `dwcli attach`, and return the types of the events before the stream is live."""
    caller = {"cwd": str(worker.folder), "env": worker.env, "flags": {}}
    worker.client.post(f"/internal/agents/{_AGENT}/open", caller | {"thread": thread_id})
    with closing(follow(RemoteThread(worker.client, _AGENT, thread_id), tail=_SHOWN)) as events:
        return list(iter(lambda: next(events)["type"], "live"))


def _ms(worker, name, is_right, repeats):
    settled_cpu_seconds(worker.pid())
    times = []
    for _ in range(repeats):
        started = time.monotonic()
        require(is_right(), f"{name} gave a wrong result.")
        times.append((time.monotonic() - started) * 1000)
    return median(times)


def _measure(bench, size):
    with DeepWorker(bench) as worker:
        worker.env["DEEP_WORKER_SEMANTIC_MODEL"] = "off"  # it would download a model, and embed for minutes
        long, edited = _fill(bench, worker, size), _edit(worker, size)

        def dwcli(*arguments):
            return worker.command("dwcli", *arguments)

        work = {
            "list": lambda: dwcli("list").count("\n") == size + 3,
            "rare": lambda: "Find the" in dwcli("search", _RARE),
            "common": lambda: "self" in dwcli("search", "self"),
            "attach": lambda: "turn_end" in _attach(worker, long),
            "diff": lambda: dwcli("diff", edited).count("\n+changed") == size,
        }
        found = {name: _ms(worker, name, is_right, bench.sizes.repeats) for name, is_right in work.items()}
        found["prune"] = _ms(worker, "prune", lambda: dwcli("prune", "30d"), 1)
        require(dwcli("list").count("\n") == size - size // 2 + 3, "prune did not remove just the old threads.")
    return found


def scale(bench):
    large = 2 * bench.sizes.threads
    usual, tenfold = _measure(bench, large // 10), _measure(bench, large)
    bench.figures["scale_ms"] = {"usual": usual, "tenfold": tenfold}
    for name, work, most in [
        ("list", f"`list` of {large:,} threads", _LINEAR),
        ("rare", f"`search` of {large:,} threads, by words alone, for a rare word", _FLAT),
        ("common", "The same for a word that is in most of them", _LINEAR),
        ("attach", f"Attaching to a thread of {2 * large:,} steps, without the client's start", _FLAT),
        ("diff", f"`diff` of {large:,} changed files", _LINEAR),
        ("prune", f"`prune` of half of {large:,} threads", _LINEAR),
    ]:
        ratio = tenfold[name] / usual[name]
        measured = f"**{ratio:.1f}×**: {tenfold[name]:,.0f} ms against {usual[name]:,.0f} ms"
        yield Row(work, measured, f"at most {most}× the time at a tenth of the size", ratio <= most)
