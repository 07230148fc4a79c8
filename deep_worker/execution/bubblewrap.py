"""The executor that confines commands with bubblewrap."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from deep_worker.config.paths import make_private_dir
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.base import Launch
from deep_worker.execution.guard.launching import add_guard, to_watch
from deep_worker.execution.plain import Plain
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.execution.protected import (
    CACHES,
    PRIVATE_GIT,
    RUN,
    SYSTEM_FOLDERS,
    TMP,
    fixed_paths,
    folders_in_tmp,
    hidden_paths,
    key_paths,
    pinned_folders,
    require_confinable,
    require_visible,
    writable_roots,
)
from deep_worker.execution.spellings import slips_past_a_mount, why_commands_ask
from deep_worker.safety.paths import Workspace, inside, real_path

_BASE = ("--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")


class Bubblewrap(Plain):
    confined = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        network = "" if settings.sandbox_network else ", and have no network"
        added = "".join(f", {folder}" for folder in settings.add_dir)
        self.limits = f"Commands run in a sandbox: they can write only the workspace{added} and /tmp{network}."
        self.limits += " Its .env files are hidden, and instructions and CI or editor settings are read-only."

    def check(self, env: Mapping[str, str]) -> None:
        _bubblewrap([self._settings.workspace("thread"), *self._settings.add_dir], env)

    def gap(self, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> str:
        roots = writable_roots(workspace)
        guarded = [*hidden_paths(workspace, env), *fixed_paths(workspace)]
        if tree := workspace.worktree:
            guarded += [tree.private / name for name in PRIVATE_GIT if name != "."]
        mounted = [*guarded, *(path for path in pinned_folders(roots, guarded) if inside(path.parent, roots))]
        return why_commands_ask("sandbox", [path for path in mounted if slips_past_a_mount(path)])

    def launch(self, command: str, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> Launch:
        inner = super().launch(command, tag, env, workspace, temp)
        launch = Launch([_bubblewrap(workspace.roots, env)], {TAG_VARIABLE: tag})
        options: list[str | Path] = [*_BASE, *(["--share-net"] if self._settings.sandbox_network else [])]
        mounts, watched = _mounts(workspace, env, temp, launch)
        options += [*mounts, "--chdir", workspace.root]
        # The environment is set only inside, so that a variable such as LD_LIBRARY_PATH cannot affect bwrap itself.
        for name, value in {**inner.env, **CACHES}.items():
            options += ["--setenv", name, value]
        listed = launch.pass_data(b"".join(os.fsencode(option) + b"\0" for option in options))
        launch.argv += ["--args", str(listed), "--", *inner.argv]
        return add_guard(launch, watched, command, is_bubblewrap=True)


def _bubblewrap(roots: Iterable[Path | str], env: Mapping[str, str]) -> str:
    if sys.platform != "linux":
        raise CapabilityError("--sandbox needs Linux. Use --container IMAGE instead, or --no-sandbox.")
    found = shutil.which("bwrap", path=os.pathsep.join(SYSTEM_FOLDERS))
    if not found:
        raise CapabilityError(
            f"--sandbox needs bubblewrap, and there is no bwrap in {', '.join(SYSTEM_FOLDERS)}. "
            "Install it, as with `apt install bubblewrap`, or use --no-sandbox."
        )
    require_confinable("--sandbox", roots, env, found)
    _try(found)
    return found


@cache  # a failure raises, so only a success is remembered
def _try(bwrap: str) -> None:
    folder = os.open("/etc", os.O_PATH)
    try:
        argv = [bwrap, *_BASE, "--ro-bind-fd", str(folder), "/etc", "/bin/sh", "-c", ":"]
        done = subprocess.run(argv, env={}, input=b"", capture_output=True, timeout=20, pass_fds=[folder])
        problem = done.returncode and (done.stderr.decode(errors="replace").strip() or f"exit {done.returncode}")
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    finally:
        os.close(folder)
    if problem:
        remedy = (
            "Upgrade bubblewrap to 0.10 or later"
            if "Unknown option" in problem
            else "Allow user namespaces (sysctl user.max_user_namespaces and kernel.unprivileged_userns_clone, "
            "an AppArmor profile for bwrap on Ubuntu, or the container's seccomp profile)"
        )
        raise CapabilityError(f"The sandbox cannot start here ({problem}). {remedy}, or use --no-sandbox.")


def _mounts(
    workspace: Workspace, env: Mapping[str, str], temp: Path, launch: Launch
) -> tuple[list[str | Path], dict[str, Any]]:
    """List the mounts, and what the guard must watch.

    Later mounts cover earlier ones, so a readable path inside a hidden one comes last.
    """
    roots, fds = writable_roots(workspace), launch.fds
    needed = map(real_path, ("/etc/resolv.conf", "/run/current-system"))
    readable = [path for path in (*workspace.readable, *(p for p in needed if inside(p, [RUN]))) if path.exists()]
    if tree := workspace.worktree:
        is_covered = inside(tree.checkout.parent, [TMP])  # by the sandbox's own /tmp, though hooks run its scripts
        readable += [*[tree.checkout] * (tree.in_setup or is_covered), tree.common, tree.top]
    opened = [*roots, *readable]

    def in_sight(paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if inside(path, opened) or not inside(path, [TMP, RUN])]

    hidden = in_sight(hidden_paths(workspace, env))
    require_visible("--sandbox", workspace, hidden)

    # Mount points are made in folders that no command can write, since bwrap would follow a link there.
    covers = [RUN, *sorted(folders_in_tmp(opened) - {*roots})]
    if tree and tree.top.parent not in (*covers, TMP):
        covers.append(tree.top.parent)  # the other threads' worktrees
    options: list[str | Path] = ["--bind", make_private_dir(temp), TMP]
    for cover in covers:
        if (temp / cover.name).is_symlink():
            (temp / cover.name).unlink()
        options += ["--tmpfs", cover]
    if os.path.islink("/run/current-system"):
        options += ["--symlink", real_path("/run/current-system"), "/run/current-system"]
    for path in readable:
        if not inside(path, [*roots, *hidden]):
            options += ["--ro-bind", path, path]

    fixed = fixed_paths(workspace)
    pinned = pinned_folders(roots, [*hidden, *fixed])
    missing = [path for path in in_sight(key_paths(env)) if not inside(path, [*roots, *hidden])]
    watched = to_watch(workspace, [path for path in hidden if not path.is_socket()], fixed, pinned, missing)
    for path in (*pinned, *fixed):
        # Mount by descriptor, since a running command could swap the path for a link before bwrap gets to it.
        fds.append(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        if os.readlink(f"/proc/self/fd/{fds[-1]}") != str(path) or os.path.islink(path):
            raise CapabilityError(f"{path} moved while the sandbox was being set up. Try again.")
        options += ["--ro-bind-fd" if path in fixed else "--bind-fd", str(fds[-1]), path]
    launch.false_starts.append("bwrap: Can't find source path /proc/self/fd/")  # one of those was saved meanwhile
    if tree and tree.private.is_dir():
        for name, writable in PRIVATE_GIT.items():
            options += ["--bind" if writable else "--ro-bind", tree.private / name, tree.admin / name]

    for path in hidden:
        if path.is_dir():
            options += ["--tmpfs", path]
            covers.append(path)
        else:
            options += ["--ro-bind", "/dev/null", path]
            # Any program's socket may be gone by the time that bwrap covers it.
            launch.false_starts += [f"bwrap: Can't {step} {path}: " for step in ("create file", "mkdir parents for")]
    for path in readable:
        if inside(path.parent, hidden):
            options += ["--ro-bind", path, path]
    for cover in covers:
        options += ["--remount-ro", cover]
    return options, watched
