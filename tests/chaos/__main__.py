"""The command line: share the kills out among rounds, play those in parallel, and print their sum."""

import argparse
import math
import os
import random
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.chaos.apart import play_apart
from tests.chaos.report import POINTS, Report

_MAX_SHOWN = 10  # problems of one round


def main():
    args = _arguments()
    count = min(args.kills, args.jobs * math.ceil(args.kills / args.round / args.jobs))
    sizes = [(args.kills + number) // count for number in range(count)]
    print(f"Seed {args.seed}, {args.kills:,} kills in {count} rounds, {args.jobs} at a time.", flush=True)
    total, start = Report(), time.monotonic()
    with ThreadPoolExecutor(args.jobs) as pool:
        rounds = [pool.submit(play_apart, size, f"{args.seed}/{number}") for number, size in enumerate(sizes)]
        try:
            for done in as_completed(rounds):
                report, root = done.result()
                total.add(report)
                for problem in report.problems[:_MAX_SHOWN]:
                    print(f"BROKEN: {problem}")
                if report.problems:
                    print(f"That round had {len(report.problems)} problems. Its state is kept in {root}")
                seconds = time.monotonic() - start
                print(f"{total.kills:,} kills, {len(total.problems)} problems, {seconds:.0f} s", flush=True)
        except KeyboardInterrupt:
            pool.shutdown(cancel_futures=True)
            return 130
    return _conclude(total, time.monotonic() - start)


def _arguments():
    parser = argparse.ArgumentParser("scripts/chaos", description="Kill a working daemon, then check its promises.")
    parser.add_argument("--kills", type=int, default=500, metavar="N", help="default: 500")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="rounds that run at once; default: 1")
    parser.add_argument("--round", type=int, default=250, metavar="N", help="the most kills in a round; default: 250")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    args = parser.parse_args()
    if min(args.kills, args.jobs, args.round) < 1:
        parser.error("--kills, --jobs and --round must be 1 or more")
    if sys.platform != "linux" or not all(shutil.which(name, path=os.defpath) for name in ("cc", "bwrap", "flock")):
        parser.error("it needs Linux with cc, bwrap and flock: apt install gcc libc6-dev bubblewrap util-linux")
    return args


def _conclude(total, seconds):
    for name, count in total.figures.items():
        print(f"{count:>7,}  {name}")
    print(f"{len(total.hit):>7,}  named points hit, of {len(POINTS)}")
    print(f"It took {seconds:.0f} s, and {sum(os.times()[:4]) / max(total.kills, 1):.2f} CPU-seconds a kill.")
    for name in total.gaps():
        print(f"NOT SHOWN: there were no {name}. Try more --kills.")
    if total.problems or total.gaps():
        print(f"The run failed, with {len(total.problems)} problems.")
        return 1
    print("Every promise held.")
    return 0


sys.exit(main())
