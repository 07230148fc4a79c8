"""Every Python process of the throwaway installation runs this first. The product knows nothing of it."""

import mmap
import sys
import time
from pathlib import Path

with open(Path(sys.prefix, "offset"), "rb") as file:
    _offset = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
_time = time.time

time.time = lambda: _time() + _offset[0]

if "deep_worker.daemon" in sys.orig_argv:
    from deep_worker import clock
    from deep_worker.daemon import log_file
    from deep_worker.snapshots import service
    from deep_worker.store import agent_log

    clock.LONGEST_NAP = 0.05
    service.LINGER_SECONDS = 1  # it goes by real time, so an idle agent would never seem to let go of its snapshots
    agent_log.MAX_BYTES = log_file.MAX_BYTES = int(Path(sys.prefix, "log-bytes").read_text())
