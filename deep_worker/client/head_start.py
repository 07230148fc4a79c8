"""Starting a daemon's interpreter on another core, while the command still imports and parses.

That process changes nothing until it reads a byte from its stdin, so a command that is refused leaves no daemon.
This module runs first of all, so it imports nothing that Python has not loaded already.
"""

import os
import sys

from deep_worker.config import SOCKET, state_folder

DETACHED_DAEMON = [sys.executable, "-I", "-m", "deep_worker.daemon", "--detach"]
FLAG = "--when-told"
_waiting: dict[str, tuple[int, int, int]] = {}  # by state folder: the process, and the two ends of its pipe


def begin() -> None:
    """Start such a process, unless a daemon seems to run."""
    root = os.path.realpath(os.path.expanduser(state_folder()))
    if os.path.exists(os.path.join(root, SOCKET)):
        return
    try:
        theirs, ours = os.pipe()
        silenced = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        streams = [(os.POSIX_SPAWN_DUP2, theirs, 0), *silenced]
        env = os.environ | {"DEEP_WORKER_HOME": root}
        pid = os.posix_spawn(sys.executable, [*DETACHED_DAEMON, FLAG], env, file_actions=streams)
    except OSError:
        return  # the ordinary start reports it
    _waiting[root] = pid, theirs, ours


def finish(root: str, wanted: bool) -> int | None:
    """Let the process become the daemon, or end. Return its exit code, or None if there is none that took the word."""
    if root not in _waiting:
        return None
    pid, theirs, ours = _waiting.pop(root)
    os.write(ours, b"y" if wanted else b"n")
    os.close(ours)
    try:
        status = os.waitpid(pid, 0)[1]
    except ChildProcessError:  # the caller has SIGCHLD ignored
        status = None
    unread = os.read(theirs, 1)
    os.close(theirs)
    return None if unread or status is None else os.waitstatus_to_exitcode(status)


def wait_for_word() -> bool:
    """The daemon's side. If it is wanted, it lets go of the command's session, folder and open files."""
    if os.read(0, 1) != b"y":
        return False
    os.setsid()
    os.chdir("/")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    return True
