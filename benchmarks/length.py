"""The rows about long threads: disk, opening, memory and the prefix."""

import json
import time
from statistics import median

from benchmarks.bench import Row
from benchmarks.contenders import DeepWorker
from benchmarks.corpus import FILE_BYTES
from benchmarks.processes import require, rss_mb, settled_cpu_seconds, wait_for


def _grow(bench, worker, name, steps):
    """Give a new agent one thread of so many steps. Return its id, and the daemon's memory by step."""
    worker.prepare(name, bench.plan(steps), bench.sizes.window)
    pid, samples = worker.pid(), []
    with worker.run(name) as run:
        while run.running():
            samples.append((bench.server.count(name), round(rss_mb(pid), 2)))
            time.sleep(steps / 100_000)
        run.finish()
    bench.checked(name, steps)
    listed = json.loads(worker.command("deep-worker", "--list", "--agent", name, "--format", "json"))
    return listed[0]["thread_id"], samples


def _open(bench, worker, name, thread_id):
    """Milliseconds from a message to its request, and that request's size."""
    worker.prepare(name, bench.plan(0), bench.sizes.window)
    # A new thread goes first: what the daemon loads on first use would otherwise hide any difference.
    worker.complete([(name, worker.send(name))])
    settled_cpu_seconds(worker.pid())
    sent = time.monotonic()
    worker.send(name, thread_id)
    require(wait_for(lambda: bench.server.count(name) == 2, 60), "The thread made no request.")
    worker.complete([(name, thread_id)])
    record = bench.server.record(name)
    return (record.arrived[1] - sent) * 1000, record.sizes[1]


def long_thread(bench):
    sizes, threads = bench.sizes, {}
    with DeepWorker(bench) as worker:
        threads["long"], samples = _grow(bench, worker, "long", sizes.long)
        require(bench.server.record("long").summaries, "The long thread was never summarised.")
        worker.settle()
        worker.shutdown()
        stored, database = worker.stored_bytes(), worker.home.agent("long").database.stat().st_size
        threads["short"], _ = _grow(bench, worker, "short", sizes.short)
        opened, sent = {name: [] for name in threads}, {}
        for repeat in range(sizes.repeats):
            worker.shutdown()
            for name in sorted(threads, reverse=repeat % 2 == 1):
                ms, sent[name] = _open(bench, worker, name, threads[name])
                opened[name].append(ms)
    bench.figures["long"] = {"bytes": stored, "database_bytes": database, "open_ms": opened, "rss_mb_by_step": samples}

    content = sizes.long * FILE_BYTES
    yield Row(
        f"Disk ÷ content after {sizes.long:,} steps, summarising",
        f"**{stored / content:.2f}×**, of which the database is {database / content:.2f}×",
        "under 1×",
        stored < content,
    )
    early, late = (median(mb for step, mb in samples if at <= step / sizes.long < at + 0.2) for at in (0.2, 0.8))
    yield Row(
        "The daemon's memory over those steps",
        f"**{late / early - 1:+.1%}**: {early:.1f} MB in the second fifth, {late:.1f} MB in the last",
        "at most +5%",
        late <= early * 1.05,
    )
    long, short = median(opened["long"]), median(opened["short"])
    yield Row(
        "Opening that thread after a restart",
        f"**{long / short:.2f}×**: {long:.1f} ms against {short:.1f} ms, "
        f"for requests of {sent['long'] / 1000:.0f} and {sent['short'] / 1000:.0f} kB",
        f"at most 2× a thread of {sizes.short} steps",
        long <= 2 * short,
    )


def prefix(bench):
    turns, thread_id = 10, None
    with DeepWorker(bench) as worker:
        worker.prepare("prefix", bench.plan(bench.sizes.short, compare=True), bench.sizes.window)
        for turn in range(turns):
            if turn == turns // 2:
                worker.shutdown()
                worker.command("deep-worker", "prefix")
            thread_id = worker.send("prefix", thread_id)
            worker.complete([("prefix", thread_id)])
    record = bench.server.record("prefix")
    kept, compared = sum(record.extends), len(record.extends)
    require(compared and record.summaries, "The thread was never summarised, or at every step.")
    bench.figures["prefix"] = {"kept": kept, "compared": compared, "summaries": record.summaries}
    yield Row(
        "Requests whose prefix is the previous request, between summaries",
        f"**{kept / compared:.1%}**: {kept:,} of {compared:,}, over {turns} turns and a restart",
        "100%",
        kept == compared,
    )
