"""The command line and the report."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.soak import gauges, machine
from tests.soak.run import Run

_MAX_SHOWN = 20


def main():
    parser = argparse.ArgumentParser("scripts/soak", description="Play many days of unattended work, with faults.")
    parser.add_argument("--days", type=int, default=30, metavar="N", help="default: 30; under 10, a fixed short plan")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.days < 3:
        parser.error("--days must be 3 or more")
    if not args.in_namespace:
        if not machine.can_mount():
            parser.error("the full disk is a tmpfs, so this needs Linux, `unshare` and unprivileged user namespaces")
        machine.enter_namespace([*sys.argv[1:], "--in-namespace"])
    print(f"Seed {args.seed}, {args.days} days.", flush=True)
    root, start = Path(tempfile.mkdtemp(prefix="soak-")).resolve(), time.monotonic()
    run = Run(root, args.days, args.seed)
    try:
        run.play(lambda day: print(f"Day {day}, after {time.monotonic() - start:.0f} s", file=sys.stderr))
    finally:
        run.close()
    for name, count in run.figures.items():
        print(f"{count:>7,g}  {name}")
    if run.returns:
        print(f"{max(run.returns):>7.1f}  seconds at most from a kill until the daemon answered again")
    if run.samples:
        print(gauges.table(run.samples))
    for problem in run.problems[:_MAX_SHOWN]:
        print(f"BROKEN: {problem}")
    if run.problems:
        print(f"{len(run.problems)} problems. The state is kept in {root}")
        return 1
    shutil.rmtree(root)
    print(f"Every promise held ({time.monotonic() - start:.0f} s).")
    return 0


sys.exit(main())
