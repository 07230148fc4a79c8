"""The executor that confines commands with bubblewrap."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from deep_worker.config.paths import make_private_dir
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.base import Launch
from deep_worker.execution.plain import Plain
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.safety.paths import Linked, Workspace, inside, real_path
from deep_worker.safety.secret_files import has_secret_name
from deep_worker.safety.steering_files import what_it_steers

# Where to look for bwrap. PATH is not used, since it often includes a folder that a command can write.
SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin")
KEYS_IN_HOME = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".npmrc", ".pypirc",
    ".pgpass", ".vault-token", ".password-store", ".cargo/credentials.toml", ".terraform.d/credentials.tfrc.json",
    ".config/gh", ".config/gcloud", ".config/git/credentials", ".config/rclone", ".local/share/keyrings",
    ".cache/huggingface/token", ".mozilla", ".config/google-chrome", ".config/chromium", ".bash_history",
    ".zsh_history", ".deep_worker", ".wdagent", ".claude", ".claude.json", ".codex",
)  # fmt: skip
_KEY_VARIABLES = (
    "GNUPGHOME", "GH_CONFIG_DIR", "KUBECONFIG", "XDG_RUNTIME_DIR", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG",
)  # fmt: skip
_SYSTEM_KEYS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_GIT_RUNS = ("hooks", "config", "config.worktree", "modules", "worktrees")  # these name programs for git to run
_TMP, _RUN = Path("/tmp"), Path("/run")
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
        _bubblewrap(real_path(self._settings.workspace("thread")), env)
        for folder in self._settings.add_dir:
            _require_confinable(real_path(folder), env, "the added folder", "--add-dir")

    def launch(self, command: str, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> Launch:
        inner = super().launch(command, tag, env, workspace, temp)
        launch = Launch([_bubblewrap(workspace.root, env)], {TAG_VARIABLE: tag})
        for folder in workspace.added:
            _require_confinable(folder, env, "the added folder", "--add-dir")
        options: list[str | Path] = [*_BASE, *(["--share-net"] if self._settings.sandbox_network else [])]
        steering = _steering_files(workspace)
        options += [*_mounts(workspace, env, temp, steering, launch), "--chdir", workspace.root]
        # The environment is set only inside, so that a variable such as LD_LIBRARY_PATH cannot affect bwrap itself.
        caches = {"TMPDIR": "/tmp", "XDG_CACHE_HOME": "/tmp/.cache", "npm_config_cache": "/tmp/.cache/npm"}
        for name, value in {**inner.env, **caches}.items():
            options += ["--setenv", name, value]
        launch.fds.append(listed := os.memfd_create("options"))  # not in argv, which every user can read
        os.pwrite(listed, b"".join(os.fsencode(option) + b"\0" for option in options), 0)
        launch.argv += ["--args", str(listed), "--", *inner.argv]
        return launch


def _bubblewrap(root: Path, env: Mapping[str, str]) -> str:
    if sys.platform != "linux":
        raise CapabilityError("--sandbox needs Linux. Run deep-worker in a Linux container, or use --no-sandbox.")
    found = shutil.which("bwrap", path=os.pathsep.join(SYSTEM_FOLDERS))
    if not found:
        raise CapabilityError(
            f"--sandbox needs bubblewrap, and there is no bwrap in {', '.join(SYSTEM_FOLDERS)}. "
            "Install it, as with `apt install bubblewrap`, or use --no-sandbox."
        )
    _require_confinable(root, env, "the workspace", "--dir", found)
    _try(found)
    return found


def _require_confinable(root: Path, env: Mapping[str, str], what: str, flag: str, *programs: str) -> None:
    system = (*SYSTEM_FOLDERS, *programs, "/etc", "/usr/lib", "/run", "/tmp", "/dev", "/proc")
    if held := next((path for path in (_home(env), *map(real_path, system)) if path.is_relative_to(root)), None):
        raise CapabilityError(
            f"--sandbox cannot confine {what} {root}: commands could change {held}. "
            f"Choose a project's folder with {flag}."
        )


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
    workspace: Workspace, env: Mapping[str, str], temp: Path, steering: list[Path], launch: Launch
) -> list[str | Path]:
    """List the mounts. Later ones cover earlier ones, so a readable path inside a hidden one comes last."""
    root, roots, fds = workspace.root, _roots(workspace), launch.fds
    needed = map(real_path, ("/etc/resolv.conf", "/run/current-system"))
    readable = [path for path in (*workspace.readable, *(p for p in needed if inside(p, [_RUN]))) if path.exists()]
    if tree := workspace.worktree:
        is_covered = inside(tree.checkout.parent, [_TMP])  # by the sandbox's own /tmp, though hooks run its scripts
        readable += [*[tree.checkout] * (tree.in_setup or is_covered), tree.common, tree.top]
    opened = [*roots, *readable]
    hidden = [p for p in _hidden(workspace, env) if inside(p, opened) or not inside(p, [_TMP, _RUN])]
    if inside(root, hidden) or workspace.in_state(root):
        raise CapabilityError(f"--sandbox hides the folder that holds the workspace {root}. Choose another --dir.")
    if closed := next((path for path in roots if inside(path, hidden)), None):
        raise CapabilityError(f"--sandbox hides the added folder {closed}. Choose another --add-dir.")

    # Mount points are made in folders that no command can write, since bwrap would follow a link there.
    covers = [_RUN, *sorted({_TMP / path.parts[2] for path in opened if inside(path.parent, [_TMP])} - {*roots})]
    if tree and tree.top.parent not in (*covers, _TMP):
        covers.append(tree.top.parent)  # the other threads' worktrees
    options: list[str | Path] = ["--bind", make_private_dir(temp), _TMP]
    for cover in covers:
        if (temp / cover.name).is_symlink():
            (temp / cover.name).unlink()
        options += ["--tmpfs", cover]
    if os.path.islink("/run/current-system"):
        options += ["--symlink", real_path("/run/current-system"), "/run/current-system"]
    for path in readable:
        if not inside(path, [*roots, *hidden]):
            options += ["--ro-bind", path, path]

    # A mount point cannot be renamed, so no command can move a hidden folder out from under its cover.
    fixed = sorted({*(path for each in roots for path in _git_files(each)), *steering})
    pinned = {parent for path in (*hidden, *fixed, *roots) for parent in path.parents if inside(parent, roots)}
    for path in (*sorted({*roots, *pinned}), *fixed):
        # Mount by descriptor, since a running command could swap the path for a link before bwrap gets to it.
        fds.append(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        if os.readlink(f"/proc/self/fd/{fds[-1]}") != str(path) or os.path.islink(path):
            raise CapabilityError(f"{path} moved while the sandbox was being set up. Try again.")
        options += ["--ro-bind-fd" if path in fixed else "--bind-fd", str(fds[-1]), path]
    if tree and tree.private.is_dir():
        options += _private_git(tree)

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
    return options


def _private_git(tree: Linked) -> list[str | Path]:
    """Commits go to a git folder of the sandbox's own; see `worktrees/private.py`. No mount point can be replaced."""
    modes = {
        ".": "--bind",
        "objects": "--bind",
        "objects/info": "--ro-bind",
        "info": "--ro-bind",
        "config": "--ro-bind",
    }
    return [word for name, mode in modes.items() for word in (mode, tree.private / name, tree.admin / name)]


def _roots(workspace: Workspace) -> list[Path]:
    """List the folders that commands may write. An added one that is gone does not stop them."""
    return [workspace.root, *(folder for folder in workspace.added if folder.is_dir())]


def _git_files(root: Path) -> list[Path]:
    git = root / ".git"
    if git.is_dir() and not git.is_symlink():
        with suppress(OSError):
            (git / "hooks").mkdir()  # what is missing cannot be made read-only
    paths = [git / name for name in _GIT_RUNS] if git.is_dir() else [git]
    return [path for path in paths if path.exists() and real_path(path) == path]


def _top_level(root: Path) -> list[Path]:
    """Walking the whole workspace would slow every command, so only these entries are protected by name."""
    return [*root.iterdir(), *root.glob(".github/*")]


def _steering_files(workspace: Workspace) -> list[Path]:
    """List the real paths in the workspace of what must stay as it is."""
    roots = _roots(workspace)
    named = (path for root in roots for path in _top_level(root) if what_it_steers(f"/{path.relative_to(root)}"))
    paths = dict.fromkeys(map(real_path, [*named, *workspace.own_files]))
    return [path for path in paths if inside(path.parent, roots) and os.path.exists(path)]


def _secret_files(root: Path) -> list[Path]:
    named = (path for path in _top_level(root) if has_secret_name([f"/{path.relative_to(root)}"]))
    return [real_path(path) for path in named if os.path.isfile(path)]  # a folder named .env is a virtualenv


def _hidden(workspace: Workspace, env: Mapping[str, str]) -> list[Path]:
    """List every path that leads to the state folder, a key or a socket. None of them is inside another."""
    home = _home(env)
    named = [env[name] for name in _KEY_VARIABLES if os.path.isabs(env.get(name, ""))]
    keys = {real_path(home / name) for name in (*KEYS_IN_HOME, *named, *_SYSTEM_KEYS)} - {_TMP, _RUN, home}
    projects = _roots(workspace)
    if tree := workspace.worktree:
        projects = [] if tree.in_setup else [*projects, tree.top, tree.checkout, tree.dir]
    keys.update(path for root in {*projects} for path in _secret_files(root))
    # A read-only mount does not stop a connection to a socket on it.
    sockets = {path for path in _sockets() if not inside(path, [*workspace.roots, Path("/dev"), Path("/proc")])}
    paths = _with_aliases([path for path in {workspace.state, *keys, *sockets} if os.path.exists(path)])
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _sockets() -> set[Path]:
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    names = {os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/")}
    return {real_path(name) for name in names if not name.startswith("/run/")}


def _with_aliases(paths: list[Path]) -> set[Path]:
    """Add the other paths that lead to the same files through bind mounts."""

    def unescape(text: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), text)).rstrip("/") + "/"

    rows = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
    mounts = [(row[2], unescape(row[3]), unescape(row[4])) for row in rows]
    found = set(paths)
    for path in paths:
        given = f"{path}/"
        sources = {(dev, top + given[len(point) :]) for dev, top, point in mounts if given.startswith(point)}
        for device, source in sources:
            for dev, top, point in mounts:
                if dev == device and source.startswith(top):
                    with suppress(OSError):
                        if path.samefile(alias := Path(point + source[len(top) :])):
                            found.add(alias)
    return found


def _home(env: Mapping[str, str]) -> Path:
    return real_path(env.get("HOME") or os.path.expanduser("~"))
