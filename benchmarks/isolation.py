"""Namespaces for a run: a network with only loopback, and a process table with only what the run started."""

import fcntl
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.processes import require, wait_for

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_entered = False


def command():
    """The words to put before a command. Killing that command ends every process in the namespaces."""
    if not (unshare := shutil.which("unshare")):
        sys.exit("The benchmark needs Linux, and unshare from util-linux.")
    user = ["--map-root-user"] if os.geteuid() else []
    # The shell is process 1, which must collect the daemons that end.
    words = [unshare, *user, "--net", "--pid", "--kill-child", "--mount-proc", "/bin/sh", "-c", '"$@"; exit', "sh"]
    tried = subprocess.run([*words, "true"], capture_output=True, text=True)
    if tried.returncode:
        sys.exit(f"{tried.stderr.strip()}\nThe benchmark needs namespaces. Allow user namespaces, or run it as root.")
    return words


def enter():
    """Check that this process is alone in new namespaces, and bring loopback up."""
    global _entered
    if set(psutil.pids()) != {1, os.getpid()} or any(link.isup for link in psutil.net_if_stats().values()):
        sys.exit("This is not a new namespace. Run scripts/bench.")
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))
    _entered = True


def guests():
    """The processes of the contender that is running, detached ones included. Each is outside our session."""
    found = []
    for pid in psutil.pids():
        with suppress(ProcessLookupError):
            if os.getsid(pid) != os.getsid(0):
                found.append(pid)
    return found


def end_guests():
    """Kill whatever a contender has left, so that it is not counted against the next."""
    require(_entered, "Outside its namespaces, the benchmark cannot tell its own processes from others.")

    def gone():
        for pid in (left := guests()):
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
        return not left

    require(wait_for(gone, 10), "A process would not end.")


def peak_bytes():
    """The most resident memory that each guest has had, by process id."""
    peaks = {}
    for pid in guests():
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peaks[pid] = int(found[1]) * 1024
    return peaks


def guest_cpu_seconds():
    """CPU time of the guests so far. Those that ended are counted as children, of a guest, of us or of process 1."""
    total, living = 0, guests()
    for pid in (1, os.getpid(), *living):
        with suppress(psutil.NoSuchProcess):
            times = psutil.Process(pid).cpu_times()
            total += times.children_user + times.children_system + (times.user + times.system) * (pid in living)
    return total
