"""Race deep-worker against its peers on a scripted model, and measure it alone. Exits with 1 on a miss or a failure."""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import isolation, report
from benchmarks.bench import QUICK, Sizes
from benchmarks.measure import GROUPS, JOBS
from benchmarks.peers import install
from benchmarks.peers.drivers import CONTENDERS, PRODUCTS

_ROOT = Path(__file__).parents[1]
_KEPT = _ROOT / "build/bench"
_ROWS = [*JOBS, *GROUPS]


def _some_of(known):
    """A parser for a list of these names. Case does not matter, and a hyphen may stand for a space."""
    spelled = {name.lower().replace(" ", "-"): name for name in known}

    def parse(text):
        given = {word.strip().lower().replace(" ", "-") for word in text.split(",")}
        if unknown := given - spelled.keys():
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is unknown. Choose from: {', '.join(spelled)}")
        return [name for word, name in spelled.items() if word in given]

    return {"type": parse, "default": list(known), "metavar": "NAME,...", "help": f"of: {', '.join(spelled)}"}


def _parse():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--only", **_some_of(_ROWS))
    add("--contenders", **_some_of(CONTENDERS))
    add("--quick", action="store_true", help="small sizes, to check the benchmark itself; no target is judged")
    add("--bin", metavar="DIR", type=Path, default=Path(sys.executable).parent, help="has python, deep-worker, dwcli")
    add(
        "--peers",
        metavar="DIR",
        type=Path,
        default=_KEPT / "peers",
        help="install them here; default: build/bench/peers",
    )
    add("--json", metavar="FILE", type=Path, help="save the raw figures here; default: a new file in build/bench")
    add("--from", metavar="FILE", type=Path, dest="saved", help="measure nothing, and use these saved figures")
    add("--write", action="store_true", help="put the figures of a full run into the README and docs/performance.md")
    args = parser.parse_args()
    if missing := [name for name in ("python", "deep-worker", "dwcli") if not (args.bin / name).exists()]:
        parser.error(f"{args.bin} has no {missing[0]}. Give --bin the bin folder of an environment with deep-worker")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error("--json needs a file name in a folder that exists")
    if args.write and not _is_full(args.quick, args.only, args.contenders):
        parser.error("--write needs a full run. Leave out --quick, --only and --contenders")
    return args


def _is_full(quick, rows, contenders):
    return not quick and set(rows) >= set(_ROWS) and set(contenders) >= set(CONTENDERS)


def _hardware():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": named[1] if named else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "load": round(os.getloadavg()[0], 2),
    }


def _run(args):
    """Install the peers, measure inside the namespaces, and return the file of figures."""
    isolated, hardware, peers = isolation.command(), _hardware(), args.peers.absolute()
    racing = set(args.contenders) if JOBS.keys() & args.only else set()
    if racing & PRODUCTS.keys():
        install.products(peers)
        racing.add("Node.js")
    if "deepagents" in racing:
        install.deepagents(peers)
    result = {"quick": args.quick, "sizes": (QUICK if args.quick else Sizes())._asdict(), "hardware": hardware}
    result["versions"] = {name: version for name, version in install.versions().items() if name in racing}
    result |= {"contenders": args.contenders, "planned": args.only, "seconds": 0}
    result |= {"done": {}, "race": {}, "rows": {}, "broken": {}}
    file = (args.json or _KEPT / time.strftime("%Y-%m-%d-%H%M%S.json")).absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(result))
    print(f"The raw figures go to {file}", file=sys.stderr)
    # Not in /tmp, which may be memory: commits must reach a disk.
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp", ignore_cleanup_errors=True) as root:
        env = {"HOME": root, "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "PYTHONPATH": str(_ROOT)}
        measure = [sys.executable, "-P", "-m", "benchmarks.measure", file, root, args.bin.absolute(), peers]
        if subprocess.run([*isolated, *measure], env=env, stdin=subprocess.DEVNULL).returncode:
            sys.exit("The run broke off; the reason is above. --from shows what it had measured.")
    return file


def main():
    args = _parse()
    file = args.saved or _run(args)
    try:
        result = json.loads(file.read_bytes())
        print(report.text(result))
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"{file} does not hold the figures of a run: {error}")
    if args.write:
        if not _is_full(result["quick"], result["done"], result["contenders"]):
            sys.exit(f"--write needs a full run, and {file} holds a quick or partial one.")
        try:
            report.write(result, _ROOT)
        except (OSError, ValueError, LookupError) as error:
            sys.exit(f"The docs were not written: {error}. Mend that, then run: scripts/bench --from {file} --write")
    return int(not report.went_well(result))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the namespaces and the temporary folder must still go
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"scripts/bench: {error}")
