"""A round in a process of its own, and in namespaces of its own where the system grants them.

A daemon looks through every process that it can see after each crash, and the sandbox covers every socket. Here they
see only their own world's, so a round does not depend on --jobs or on what else the machine runs.
"""

import pickle
import shutil
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path

from tests.chaos.nursery import ROOT
from tests.chaos.report import Report
from tests.chaos.round import play_round

_UNSHARE = ["unshare", "--map-current-user", "--pid", "--kill-child", "--mount-proc"]
_OWN_NETWORK = ["--net", "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]
_SANDBOX = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]


def play_apart(kills, seed):
    """Returns the report, and the round's folder, which is kept only if there were problems."""
    root = Path(tempfile.mkdtemp(prefix="chaos-")).resolve()
    argv = [*_prefix(), sys.executable, "-m", "tests.chaos.apart", root, str(kills), seed]
    done = subprocess.run(argv, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    report = Report(problems=[f"a round ended with code {done.returncode}"])
    if not done.returncode:
        report = pickle.loads(done.stdout)
    if not report.problems:
        shutil.rmtree(root)
    return report, root


@cache
def _prefix():
    for prefix in ([*_UNSHARE, *_OWN_NETWORK], _UNSHARE) if shutil.which("unshare") else ():
        if not subprocess.run([*prefix, *_SANDBOX], capture_output=True).returncode:
            return prefix
    return []


def _main(root, kills, seed):
    try:
        report = play_round(Path(root), int(kills), seed)
    except KeyboardInterrupt:
        shutil.rmtree(root)
        sys.exit(130)
    except Exception:
        report = Report(problems=[f"a round could not go on: {traceback.format_exc()}"])
    pickle.dump(report, sys.stdout.buffer)


if __name__ == "__main__":
    _main(*sys.argv[1:])
