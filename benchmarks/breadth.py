"""The rows about many threads and many agents."""

import time
from itertools import accumulate
from statistics import median, quantiles

import psutil

from benchmarks.bench import Row
from benchmarks.contenders import DeepWorker
from benchmarks.processes import cpu_seconds, require, rss_mb, settled_cpu_seconds, wait_for

_AGENTS = 10  # that hold the listed threads, or that warm a daemon up
_CROWD_STEPS, _LATENCY = 20, 0.2
_TARGET_RATE, _TARGET_P99 = 500, 300  # steps a second; milliseconds
_LINGER, _WATCH = 2.5, 5  # seconds: until an agent lets go of its database; of watching an idle daemon


def _one_turn_each(worker, names):
    for at in range(0, len(names), _AGENTS):
        worker.complete([(name, worker.send(name)) for name in names[at : at + _AGENTS]])


def _start_agents(bench, worker, prefix, count, plan):
    names = [f"{prefix}{number}" for number in range(count)]
    if not worker.client.running():
        worker.prepare(names[0], plan)
    for name in names:
        worker.prepare_quickly(name, plan)
    return names


def commands(bench):
    threads = bench.sizes.threads
    timed = {"python": ["python", "-c", "pass"]}
    timed |= {flag: ["deep-worker", flag] for flag in ("--version", "--status", "--list")}
    times = bench.figures["commands_ms"] = {name: [] for name in timed}
    with DeepWorker(bench) as worker:
        _one_turn_each(worker, _start_agents(bench, worker, "list", _AGENTS, bench.plan(0)) * (threads // _AGENTS))
        time.sleep(_LINGER)
        require(worker.command(*timed["--list"]).count("\n") == threads + 1, "--list left threads out.")
        for _ in range(4 * bench.sizes.repeats):
            for name, argv in timed.items():
                started = time.monotonic()
                worker.command(*argv)
                times[name].append((time.monotonic() - started) * 1000)
    bare = median(times["python"])
    for flag in list(timed)[1:]:
        ms = median(times[flag])
        yield Row(
            f"`{flag}`, with {threads:,} threads in {_AGENTS} agents",
            f"**{ms / bare:.1f}×**: {ms:.1f} ms against {bare:.1f} ms",
            "at most 5× a bare Python start",
            ms <= 5 * bare,
        )


def _share_of_a_core(pid):
    before = settled_cpu_seconds(pid)
    time.sleep(_WATCH)
    return (cpu_seconds(pid) - before) / _WATCH


def _at_rest(pid):
    time.sleep(_LINGER)
    # The median leaves out the hourly housekeeping, whose first pass may fall into one watch.
    cpu, process = median(_share_of_a_core(pid) for _ in range(3)), psutil.Process(pid)
    return {"rss_mb": rss_mb(pid), "threads": process.num_threads(), "files": process.num_fds(), "cpu": cpu}


def idle(bench):
    count, readings = bench.sizes.idle, []
    with DeepWorker(bench) as worker:
        for prefix, agents in (("warm", _AGENTS), ("idle", count)):
            _one_turn_each(worker, _start_agents(bench, worker, prefix, agents, bench.plan(1)))
            readings.append(_at_rest(worker.pid()))
    before, after = readings
    bench.figures["idle"] = {"before": before, "after": after}
    more = {key: after[key] - before[key] for key in after}
    each = more["rss_mb"] / count
    yield Row(
        f"{count:,} idle agents, each after one turn",
        f"**{each:.3f} MB each**; in all {more['threads']:+} threads and {more['files']:+} open files; "
        f"CPU {after['cpu']:.2%} of a core, against {before['cpu']:.2%} without them",
        "at most 0.1 MB each; no thread, open file or CPU each",
        # The shared pools of threads and connections may still grow a little.
        each <= 0.1 and max(more["threads"], more["files"]) <= _AGENTS and more["cpu"] <= 0.001,
    )


def crowd(bench):
    count, server = bench.sizes.crowd, bench.server
    with DeepWorker(bench) as worker:
        plan = bench.plan(_CROWD_STEPS, latency=_LATENCY, hold=(0,))
        names = _start_agents(bench, worker, "crowd", count, plan)
        threads = [(name, worker.send(name)) for name in names]
        # No first request is answered until all are open, which any limit on calls at once would prevent.
        wait_for(lambda: all(map(server.count, names)), 60)
        together = sum(server.count(name) > 0 for name in names)
        released = time.monotonic()
        server.release(*names)
        ended = {name: worker.outcome(name, thread_id) for name, thread_id in threads}
    records = [bench.checked(name, _CROWD_STEPS) for name in names if ended[name] == "completed"]
    require(records, "Every agent failed.")
    overheads = [ms for record in records for ms in record.overheads()]
    changes = [(at, 1) for r in records for at in r.arrived[1:]] + [(at, -1) for r in records for at in r.answered[1:]]
    found = bench.figures["crowd"] = {
        "together": together,
        "most_together_later": max(accumulate(change for _, change in sorted(changes))),
        "failed": count - len(records),
        "steps_a_second": len(overheads) / (max(record.arrived[-1] for record in records) - released),
        "median_ms": median(overheads),
        "p99_ms": quantiles(overheads, n=100)[-1],
    }
    yield Row(
        f"{count} agents at once, {_CROWD_STEPS} steps each, model latency {_LATENCY * 1000:.0f} ms",
        f"**{together} in a model call together, {found['failed']} failed**",
        "all together, none failed",
        together == count and not found["failed"],
    )
    rate, p99 = found["steps_a_second"], found["p99_ms"]
    yield Row("Their steps a second", f"**{rate:,.0f}**", f"at least {_TARGET_RATE}", rate >= _TARGET_RATE)
    measured = f"**p99 {p99:,.0f} ms**, median {found['median_ms']:,.0f} ms"
    yield Row("Their overhead", measured, f"p99 under {_TARGET_P99} ms", p99 < _TARGET_P99)
