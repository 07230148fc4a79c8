"""Getting a thread's container for one command: the one that runs if it still fits, or a new one. All of it blocks."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from deep_worker.client.transport import at_socket
from deep_worker.config.paths import Home, make_private_dir, new_id
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.container import engine, mounts
from deep_worker.execution.processes import TAG_VARIABLE, tag_argument
from deep_worker.execution.protected import SYSTEM_FOLDERS
from deep_worker.safety.paths import Workspace, inside

IDLE_MINUTES = 30
PYTHON = [os.path.realpath(sys.executable), "-I", "-S"]
HERE = Path(__file__).parent
_TRIES = 5
_locks: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()
_locks_lock = threading.Lock()


@dataclass(slots=True)
class Lease:
    """The container stays for as long as `connection`, a descriptor, is open."""

    connection: int
    name: str
    shell: str
    program: str
    env: dict[str, str]  # the engine's
    leaks: list[str]  # protected paths that a command can reach by another spelling


def take(settings: Settings, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> Lease:
    in_setup = bool(workspace.worktree and workspace.worktree.in_setup)
    # A thread's container ends with the tag of its thread or agent. That of --setup ends with the set-up.
    owner = tag if in_setup else "/".join([*tag.split("/")[:-1][:3], "container"])
    key = hashlib.sha256(os.fsencode(f"{temp} {in_setup}")).hexdigest()[:16]
    address = make_private_dir(Home(workspace.state).run / "containers") / key
    chosen = [settings.container, settings.container_engine, settings.sandbox_network, settings.cpus, settings.memory]
    basis = json.dumps([*chosen, *map(str, workspace.roots)])
    with _locks_lock:
        lock = _locks.setdefault(address, threading.Lock())
    is_untried, covers = False, dict[Path, mounts.Mount]()
    with lock:
        for tries_left in reversed(range(_TRIES + 1)):
            with suppress(FileNotFoundError):  # a file went away meanwhile
                plan = mounts.plan(workspace, env, temp)
                if lease := _join(address, basis, mounts.fingerprint(plan)):
                    # Only a running container shows which covers hold. If a new one leaks, it gets a second start.
                    if not (is_untried and (covers := mounts.spelling_covers(plan, [*map(Path, lease.leaks)]))):
                        return lease
                    os.close(lease.connection)
                address.unlink(missing_ok=True)  # its keeper removes the old container after its last job
                if tries_left:
                    _start(settings, env, workspace, plan, covers, temp, address, owner, basis)
                    is_untried, covers = not covers, {}
    raise CapabilityError("The workspace's protected files kept changing while its container started. Try again.")


@cache
def _lifeline() -> int:
    """Return the reading end of a pipe whose other end closes only when this process ends."""
    return os.pipe()[0]


def _join(address: Path, basis: str, needed: list[str]) -> Lease | None:
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError, ValueError):
        connection.settimeout(30)
        at_socket(address, connection.connect)
        socket.send_fds(connection, [b"."], [_lifeline()])
        with connection.makefile("rb") as answer:
            about = json.loads(answer.readline())
        if about["basis"] == basis and {*needed} <= {*about["mounts"]}:
            connection.settimeout(None)
            return Lease(connection.detach(), *(about[key] for key in ("name", "shell", "program", "env", "leaks")))
    return None


def _start(
    settings: Settings, env: Mapping[str, str], workspace: Workspace, plan: dict[Path, mounts.Mount],
    covers: dict[Path, mounts.Mount], temp: Path, address: Path, owner: str, basis: str,
) -> None:  # fmt: skip
    found, name = engine.find(settings, env), f"deep-worker-{temp.parent.name[:12]}-{new_id()[-8:]}"
    scratch = make_private_dir(temp.with_name(name))
    argv = [found.program, "run", f"--name={name}", f"--label=deep-worker={owner}", *found.options(settings)]
    argv += [*mounts.options(plan | covers, scratch), "--workdir=/", "--entrypoint=/bin/sh", str(settings.container)]
    argv += ["-c", (HERE / "init.sh").read_text(), "deep-worker", *_git_identity(found.env)]
    argv += map(str, (doubtful := mounts.doubtful(plan)).values())
    with ExitStack() as stack:
        # The keeper holds these open, so that no new file can get the inode of one that was replaced.
        held = {}
        for path, mount in plan.items():
            with suppress(OSError):  # a socket or an unreadable file, on macOS
                flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK
                held[path] = os.open(mount.source or path, flags)
                stack.callback(os.close, held[path])
        # The engine mounts by name, and a running command could swap a name for a link and back. That leaves a trace.
        # No command can do that in the state folder, where our own work leaves traces all the time.
        mounted = [path for path, mount in plan.items() if mount.source == path and not workspace.in_state(path)]
        exposed = [path for path in mounted if inside(path.parent, workspace.roots)]
        before = _traces(exposed)
        if any(os.path.realpath(path) != str(path) for path in exposed):
            return
        about = {"name": name, "program": found.program, "env": found.env, "basis": basis}
        request = {
            "argv": argv, "env": found.env, "about": about | {"mounts": mounts.fingerprint(plan)},
            "remove": [found.program, "rm", "--force", "--volumes", *["--time=0"] * found.is_podman, name],
            "socket": address.name, "scratch": str(scratch), "needs": [str(temp), str(workspace.root)],
            "lifeline": _lifeline(), "idle": IDLE_MINUTES * 60, "doubtful": [*map(str, doubtful)],
        }  # fmt: skip
        done = subprocess.run(
            [*PYTHON, HERE / "keeper.py", tag_argument(owner)], input=json.dumps(request).encode(),
            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=address.parent, env={TAG_VARIABLE: owner},
            pass_fds=[_lifeline(), *held.values()], start_new_session=True,
        )  # fmt: skip
    if not address.exists():
        problem = done.stdout.decode(errors="replace").strip() or "its keeper ended"
        remedy = "The image needs /bin/sh" if "/bin/sh" in problem else "Check that the engine can run this image"
        raise CapabilityError(f"A container of {settings.container} cannot start ({problem}). {remedy}.")
    if _traces(exposed) != before:
        address.unlink(missing_ok=True)


def _traces(paths: list[Path]) -> list[tuple[int, int] | None]:
    def trace(path: Path) -> tuple[int, int] | None:
        with suppress(OSError):
            return (status := path.lstat()).st_ino, status.st_ctime_ns
        return None

    return [trace(path) for path in paths]


def _git_identity(env: dict[str, str]) -> list[str]:
    """Return the user's name and address, since commits need them and the home folder is not mounted."""
    if not (git := shutil.which("git", path=os.pathsep.join(SYSTEM_FOLDERS))):
        return ["", ""]
    asks = ([git, "config", "--global", "--includes", f"user.{key}"] for key in ("name", "email"))
    return [os.fsdecode(subprocess.run(argv, env=env, cwd="/", capture_output=True).stdout).strip() for argv in asks]
