"""What a confined command may not see or change. The sandbox and containers share it. All of it blocks."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from deep_worker.errors import CapabilityError
from deep_worker.safety.paths import Workspace, inside, real_path
from deep_worker.safety.secret_files import has_secret_name
from deep_worker.safety.steering_files import what_it_steers

# Where to look for programs. PATH is not used, since it often includes a folder that a command can write.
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
TMP, RUN = Path("/tmp"), Path("/run")
# The parts of a worktree's private git folder, and whether commands may write them; see `worktrees/private.py`.
PRIVATE_GIT = {".": True, "objects": True, "objects/info": False, "info": False, "config": False}
CACHES = {"TMPDIR": "/tmp", "XDG_CACHE_HOME": "/tmp/.cache", "npm_config_cache": "/tmp/.cache/npm"}


def require_confinable(by: str, roots: Iterable[Path | str], env: Mapping[str, str], *programs: str) -> None:
    """Refuse a folder whose files the system or the confining `programs` rely on.

    `by` is the flag that confines. `roots` are the workspace and then the added folders.
    """
    system = (*SYSTEM_FOLDERS, *programs, "/etc", "/usr/lib", "/run", "/tmp", "/dev", "/proc")
    needed = [_home(env), *map(real_path, system)]
    for number, root in enumerate(map(real_path, roots)):
        if held := next((path for path in needed if path.is_relative_to(root)), None):
            what, flag = ("the added folder", "--add-dir") if number else ("the workspace", "--dir")
            raise CapabilityError(
                f"{by} cannot confine {what} {root}: commands could change {held}. "
                f"Choose a project's folder with {flag}."
            )


def require_visible(by: str, workspace: Workspace, hidden: list[Path]) -> None:
    root = workspace.root
    if inside(root, hidden) or workspace.in_state(root):
        raise CapabilityError(f"{by} hides the folder that holds the workspace {root}. Choose another --dir.")
    if closed := next((path for path in writable_roots(workspace) if inside(path, hidden)), None):
        raise CapabilityError(f"{by} hides the added folder {closed}. Choose another --add-dir.")


def fixed_paths(workspace: Workspace) -> list[Path]:
    """List what is read-only inside the writable folders."""
    return sorted(
        {*(path for root in writable_roots(workspace) for path in _git_files(root)), *_steering_files(workspace)}
    )


def pinned_folders(roots: list[Path], guarded: list[Path]) -> list[Path]:
    """List the writable folders to mount. A mount point cannot be renamed, so nothing moves from under its cover."""
    return sorted(
        {*roots, *(parent for path in (*guarded, *roots) for parent in path.parents if inside(parent, roots))}
    )


def folders_in_tmp(paths: Iterable[Path]) -> set[Path]:
    """Return the entries of /tmp that are or hold these paths. The thread's own /tmp needs a mount point for each."""
    return {TMP / path.parts[2] for path in paths if inside(path.parent, [TMP])}


def writable_roots(workspace: Workspace) -> list[Path]:
    """List the folders that commands may write. An added one that is gone does not stop them."""
    return [workspace.root, *(folder for folder in workspace.added if folder.is_dir())]


def _git_files(root: Path) -> list[Path]:
    git = root / ".git"
    if _exists(git, [root]) and git.is_dir() and not git.is_symlink():
        with suppress(OSError):
            (git / "hooks").mkdir()  # what is missing cannot be made read-only
    paths = [git / name for name in _GIT_RUNS] if git.is_dir() else [git]
    return [path for path in paths if _exists(path, [root]) and real_path(path) == path]


def _exists(path: Path, roots: list[Path]) -> bool:
    """A command can close a folder in `roots` and open it again later, so what is in one must not pass for missing."""
    try:
        path.stat()
    except OSError as error:
        if isinstance(error, PermissionError) and inside(path, roots):
            raise _closed(path) from None
        return False
    return True


def _closed(path: Path) -> CapabilityError:
    return CapabilityError(
        f"Permission to look at {path} is denied, so it cannot be protected. "
        "The user must open it and the folders above it, as with `chmod u+rx`."
    )


def _top_level(root: Path) -> list[Path]:
    """Walking the whole workspace would slow every command, so only these entries are protected by name."""
    entries = list[Path]()
    for folder in (root, root / ".github"):
        try:
            entries += folder.iterdir()
        except PermissionError:
            raise _closed(folder) from None
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
    return entries


def _steering_files(workspace: Workspace) -> list[Path]:
    """List the real paths in the workspace of what must stay as it is."""
    roots = writable_roots(workspace)
    named = (path for root in roots for path in _top_level(root) if what_it_steers(f"/{path.relative_to(root)}"))
    paths = dict.fromkeys(map(real_path, [*named, *workspace.own_files]))
    return [path for path in paths if inside(path.parent, roots) and _exists(path, roots)]


def _secret_files(root: Path, roots: list[Path]) -> list[Path]:
    named = (path for path in _top_level(root) if has_secret_name([f"/{path.relative_to(root)}"]))
    found = (path for path in map(real_path, named) if _exists(path, roots))
    return [path for path in found if path.is_file()]  # a folder named .env is a virtualenv


def projects(workspace: Workspace) -> list[Path]:
    """List the folders at whose top secret files are hidden."""
    roots = writable_roots(workspace)
    if tree := workspace.worktree:
        return [] if tree.in_setup else sorted({*roots, tree.top, tree.checkout, tree.dir})
    return roots


def key_paths(env: Mapping[str, str]) -> set[Path]:
    """Return the places outside projects where keys are kept, whether or not they exist."""
    home = _home(env)
    named = [env[name] for name in _KEY_VARIABLES if os.path.isabs(env.get(name, ""))]
    return {real_path(home / name) for name in (*KEYS_IN_HOME, *named, *_SYSTEM_KEYS)} - {TMP, RUN, home}


def hidden_paths(workspace: Workspace, env: Mapping[str, str]) -> list[Path]:
    """List every path that leads to the state folder, a key or a socket. None of them is inside another."""
    roots = writable_roots(workspace)
    keys = key_paths(env) | {path for root in projects(workspace) for path in _secret_files(root, roots)}
    # A read-only mount does not stop a connection to a socket on it.
    is_linux = sys.platform == "linux"
    sockets = {
        path
        for path in (_sockets() if is_linux else ())
        if not inside(path, [*workspace.roots, Path("/dev"), Path("/proc")])
    }
    found = [path for path in {workspace.state, *keys, *sockets} if _exists(path, roots)]
    paths = _with_aliases(found) if is_linux else set(found)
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
