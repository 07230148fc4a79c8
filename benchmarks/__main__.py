"""Measure deep-worker beside its peers, against a scripted server on loopback. Exits with 1 if a row misses."""

import argparse
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import breadth, chart, fairness, length, report, snapshots, speed
from benchmarks.bench import QUICK, Bench, Row, Sizes
from benchmarks.contenders import FLOOR, HERE, OURS, PEERS, install_peers
from benchmarks.processes import Broken
from benchmarks.server import ServerProcess
from deep_worker.errors import DeepWorkerError

ROWS = {
    "overhead": speed.overhead,
    "start": speed.start,
    "deltas": speed.deltas,
    "disk": length.disk,
    "commands": breadth.commands,
    "idle": breadth.idle,
    "crowd": breadth.crowd,
    "fair": fairness.fair,
    "snapshots": snapshots.snapshots,
    "open": length.opening,
    "memory": length.memory,
    "prefix": length.prefix,
}
_WITH_PEERS = {"overhead", "start", "deltas", "disk"}
_SHARED_FIGURES = ("steps", "start", "deltas")


def parse():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--only", metavar="ROW[,ROW]", default=",".join(ROWS), help=", ".join(ROWS))
    add("--quick", action="store_true", help="small sizes, to check the benchmark itself; no target is judged")
    add("--bin", metavar="DIR", type=Path, default=Path(sys.executable).parent, help="has python, deep-worker, dwcli")
    add("--json", metavar="FILE", type=Path, help="save every figure")
    add("--write", action="store_true", help="draw docs/overhead.svg")
    peers = parser.add_mutually_exclusive_group().add_argument
    peers("--no-peers", action="store_true", help="measure deep-worker and the floor alone")
    peers("--peers-from", metavar="FILE", type=Path, help="while tuning: reuse the peers' figures of a --json file")
    args = parser.parse_args()
    args.only = [name.strip() for name in args.only.lower().split(",")]
    args.sizes = QUICK if args.quick else Sizes()
    if unknown := set(args.only) - ROWS.keys():
        parser.error(f"no row is named {min(unknown)!r}. Choose from: {', '.join(ROWS)}")
    if missing := [name for name in ("python", "deep-worker", "dwcli") if not (args.bin / name).exists()]:
        parser.error(f"{args.bin} has no {missing[0]}. Give --bin the bin folder of an environment with deep-worker")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error("--json needs a file name in a folder that exists")
    if args.write and (args.quick or args.no_peers or args.peers_from or "overhead" not in args.only):
        parser.error("--write needs the overhead row at full size, with the peers measured in the same run")
    args.earlier = {}
    if args.peers_from:
        try:
            saved = json.loads(args.peers_from.read_bytes())
            if saved["sizes"] != json.loads(json.dumps(args.sizes._asdict())):
                parser.error(f"{args.peers_from} was measured at other sizes. Use --quick for both runs or neither")
            for key in saved["figures"].keys() & _SHARED_FIGURES:
                args.earlier[key] = {name: found for name, found in saved["figures"][key].items() if name in PEERS}
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"--peers-from needs a file that --json wrote: {error}")
    return args


def measure(bench, name, judged):
    print(f"{name}…", file=sys.stderr)
    try:
        rows = [row if judged else row._replace(passed=None) for row in ROWS[name](bench)]
    except (Broken, DeepWorkerError) as error:
        print(f"  {error}", file=sys.stderr)
        return [Row(name, "not measured: " + " ".join(str(error).replace("|", " ").split())[:200], "", False)]
    for row in rows:
        print(f"  {row.work}: {row.measured.replace('**', '')}", file=sys.stderr)
    return rows


def main():
    args = parse()
    with_peers = not (args.no_peers or args.peers_from) and _WITH_PEERS & set(args.only)
    hardware, versions, started = report.hardware(), install_peers() if with_peers else {}, time.monotonic()
    names = [OURS, *(PEERS if with_peers else ()), FLOOR]
    rows, notes = [], []
    if args.quick:
        notes.append("**Small sizes: no target is judged.**")
    if args.peers_from:
        notes.append(f"**The peers' figures are from another run ({args.peers_from.name}): for tuning only.**")
    result = {"hardware": hardware, "sizes": args.sizes._asdict(), "notes": notes}
    # Not in /tmp, which may be memory: commits must reach a disk.
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as root, ServerProcess() as process:
        bench = Bench(Path(root), process.Server(), args.bin.absolute(), args.sizes, names, args.earlier)
        try:
            result["versions"] = report.versions(bench) | versions
        except Broken as error:
            sys.exit(str(error))
        for name in sorted(set(args.only), key=list(ROWS).index):
            rows += measure(bench, name, not args.quick)
            result |= {"rows": [row._asdict() for row in rows], "figures": bench.figures}
            result["seconds"] = round(time.monotonic() - started)
            if args.json:  # after each row, so that a run cut short keeps what it has
                args.json.write_text(json.dumps(result) + "\n")
    print(report.markdown(result))
    if args.write and len(turns := bench.figures["steps"]) == len(names):
        svg = chart.draw({name: found["overhead_ms"] for name, found in turns.items()})
        (HERE.parent / "docs/overhead.svg").write_text(svg)
    return int(any(row.passed is False for row in rows))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the daemon is detached, and must still be stopped
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
