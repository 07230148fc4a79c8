"""What the daemon takes up, and whether that stays flat."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import mean

import psutil

from tests.soak.machine import LOG_BYTES


@dataclass
class Sample:
    day: int
    pid: int
    memory_kb: int
    descriptors: int
    threads: int
    children: int
    logs_kb: int
    state_kb: int


# How far the later half of the samples may lie above the earlier half, on average.
_SLACK = {"memory_kb": 1500, "descriptors": 2, "threads": 3, "children": 0}


def measure(day, pid, home):
    """Wait until the idle agents have closed their databases. One that stays open is counted."""
    daemon, deadline = psutil.Process(pid), time.monotonic() + 10
    while time.monotonic() < deadline and any(".db" in file.path for file in daemon.open_files()):
        time.sleep(0.1)
    files = _sizes(home)
    logs = sum(size for path, size in files.items() if ".log" in path.name)
    used = daemon.memory_info().rss // 1000, daemon.num_fds(), daemon.num_threads(), len(daemon.children(True))
    return Sample(day, pid, *used, logs // 1000, sum(files.values()) // 1000)


def growth(samples):
    """Name what has grown during one daemon's life."""
    if len({sample.pid for sample in samples}) > 1:
        yield "the daemon was replaced while it was measured, which would hide a leak"
    half = len(samples) // 2
    for name, slack in _SLACK.items() if half else ():
        values = [getattr(sample, name) for sample in samples]
        if mean(values[-half:]) - mean(values[:half]) > slack:
            yield f"{name} grew: {values}"


def oversized_logs(home):
    """A log may pass its limit by one batch of lines, and has one older file beside it."""
    for path, size in _sizes(home).items():
        if ".log" in path.name and (size > 2 * LOG_BYTES or path.suffix not in (".log", ".1")):
            yield f"{path.relative_to(home.root)} was not rotated away: it has {size:,} bytes"


def _sizes(home):
    """The daemon may be pruning meanwhile, so a file or a folder can vanish."""
    sizes = {}
    for folder, _, names in os.walk(home.root):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
    return sizes


def table(samples):
    names = [field.name for field in fields(Sample) if field.name != "pid"]
    rows = [names, *([f"{getattr(sample, name):,}" for name in names] for sample in samples)]
    return "\n".join("".join(f"{cell:>13}" for cell in row) for row in rows)
