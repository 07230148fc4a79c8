"""The git folder that a sandboxed command sees in place of the worktree's own.

It borrows the repository's objects and has copies of its refs, so a command can commit with the repository read-only.
Between steps, its commits are checked and copied to the worktree's branch. No git outside the sandbox ever runs with
it as its git folder, and a command may have put links into it, so it is read and written with care. All of it blocks.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from deep_worker.config.paths import new_id, write_private
from deep_worker.worktrees.git import Git, lock_of
from deep_worker.worktrees.record import BRANCHES, Worktree

_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_BYTES = 200_000_000


@dataclass(slots=True)
class _Shared:
    """What both sides held when they last agreed."""

    head: str = ""
    lent: dict[str, str] = field(default_factory=dict)  # the repository's refs
    aside: list[str] = field(default_factory=list)  # the tips of the sandbox's other branches, and its stash


def create(tree: Worktree) -> None:
    """Make the folder unless it exists. It appears whole or not at all."""
    with lock_of(tree.common):
        if tree.private.is_dir():
            return
        draft, common = Path(f"{tree.private}.tmp"), Path(tree.common)
        shutil.rmtree(draft, ignore_errors=True)
        for name in ("objects/info", "refs", "info"):
            (draft / name).mkdir(parents=True)
        (draft / "objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
        for name in ("shallow", "info/exclude", "info/attributes"):
            with suppress(FileNotFoundError):
                shutil.copyfile(common / name, draft / name)
        with open(draft / "info/exclude", "ab") as file:  # so that `git add -A` leaves the set-up's files alone
            names = (re.sub(r"([\\*?\[ ])", r"\\\1", name) for name in tree.from_setup if "\n" not in name)
            file.write(os.fsencode("".join(f"\n/{name}" for name in names)))
        sha256 = len(tree.origin) == 64
        config = (
            f"[core]\nrepositoryformatversion = {int(sha256)}\nhooksPath = {_quoted(common / 'hooks')}\n"
            + "[extensions]\nobjectformat = sha256\n" * sha256
            + f"[include]\npath = {_quoted(common / 'config')}\n"
            "[core]\nbare = false\nlogAllRefUpdates = true\nsplitIndex = false\nfsmonitor = false\n"
            "[gc]\nauto = 0\n[maintenance]\nauto = false\n"
        )
        (draft / "config").write_bytes(os.fsencode(config))
        _shared_path(tree).unlink(missing_ok=True)
        draft.rename(tree.private)


def sync(tree: Worktree, with_refs: bool = False) -> None:
    """Carry new commits across, in whichever direction. `with_refs` also renews the copies of the user's branches."""
    with lock_of(tree.common):
        if not (tree.private.is_dir() and os.path.isdir(tree.admin)):
            return
        git, shared = Git(tree.admin, tree.top, tree.env), _load(tree)
        before = asdict(shared)
        refs, name = _refs(tree.private), _read(tree.private / "HEAD").strip().removeprefix("ref: ")
        inside, outside = name if _ID.fullmatch(name) else refs.get(name, ""), git.resolve("HEAD")
        own = {ref: id for ref, id in refs.items() if shared.lent.get(ref) != id}
        aside = {id for ref, id in own.items() if ref == "refs/stash" or ref.startswith("refs/heads/")} - {inside}
        moved_inside, moved_outside = inside not in ("", shared.head, outside), outside not in (shared.head, inside)
        if moved_inside and moved_outside:  # the user's commit wins, and the command's is kept beside it
            aside.add(inside)
            own[f"refs/heads/superseded-{inside[:12]}"] = inside
        if new := (aside - {*shared.aside}) | ({inside} if moved_inside else set()):
            _fetch(git, tree, new, outside)
        if aside != {*shared.aside}:
            orders = [f"update {tree.refs}/aside/{id} {id}\n" for id in aside]
            orders += [f"delete {tree.refs}/aside/{id}\n" for id in {*shared.aside} - aside]
            git.run("update-ref", "--stdin", input="".join(orders).encode())
        if moved_outside:
            index = Path(tree.admin, "index")
            _write(tree.private / "index", index.read_bytes(), index.stat().st_mtime_ns)
            name = name if name.startswith("refs/heads/") and name in refs else f"refs/heads/{tree.branch}"
            _lend_refs(git, tree, shared, own | {name: outside})
            _clear_loose_refs(tree.private)
            _write(tree.private / "HEAD", os.fsencode(f"ref: {name}\n"))
        else:
            if moved_inside:
                git.run("read-tree", "--reset", inside)
                git.run("update-ref", "-m", "deep-worker: from the sandbox", "HEAD", inside, outside)
                outside = inside
            if with_refs:
                _lend_refs(git, tree, shared, own | ({name: inside} if name in refs else {}))
        shared.head, shared.aside = outside, sorted(aside)
        if asdict(shared) != before:
            write_private(_shared_path(tree), json.dumps(asdict(shared)))


def paths(tree: Worktree) -> list[Path]:
    return [tree.private, Path(f"{tree.private}.tmp"), _shared_path(tree)]


def _fetch(git: Git, tree: Worktree, tips: set[str], known: str) -> None:
    """Unpacking names each object by its content and checks its form, so a forged file replaces nothing."""
    wanted = "".join(f"{id}\n" for id in (*tips, f"^{known}")).encode()
    borrowing = git.using(GIT_OBJECT_DIRECTORY=str(tree.private / "objects"))
    pack = borrowing.run("pack-objects", "-q", "--revs", "--local", "--stdout", input=wanted)
    git.run("unpack-objects", "-q", "--strict", input=pack)
    git.run("rev-list", "--quiet", "--objects", "--stdin", input=wanted)


def _lend_refs(git: Git, tree: Worktree, shared: _Shared, own: dict[str, str]) -> None:
    lines = git.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags", "refs/remotes")
    pairs = (line.split(" ") for line in lines.split("\n") if line)
    shared.lent = {ref: id for ref, id in pairs if not ref.startswith(f"refs/heads/{BRANCHES}")}
    text = "".join(f"{id} {ref}\n" for ref, id in (shared.lent | own).items())
    _write(tree.private / "packed-refs", os.fsencode(text))


def _clear_loose_refs(private: Path) -> None:
    old = private / f"refs-{new_id()}"
    with suppress(FileNotFoundError):
        os.rename(private / "refs", old)
    (private / "refs").mkdir()
    shutil.rmtree(old, ignore_errors=True)  # it follows no link


def _refs(private: Path) -> dict[str, str]:
    found = {ref: id for id, _, ref in (line.partition(" ") for line in _read(private / "packed-refs").split("\n"))}
    for folder, _, names in () if (private / "refs").is_symlink() else os.walk(private / "refs"):
        for path in (Path(folder, name) for name in names if not name.endswith(".lock")):
            found[str(path.relative_to(private))] = _read(path).strip()
    return {ref: id for ref, id in found.items() if _ID.fullmatch(id) and "\n" not in ref}


def _read(path: Path) -> str:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
            return os.fsdecode(file.read(min(found.st_size, _MAX_BYTES)))
    return ""


def _write(path: Path, data: bytes, mtime_ns: int = 0) -> None:
    with open(draft := path.with_name(f"draft-{new_id()}"), "xb") as file:
        file.write(data)
        file.flush()
        if mtime_ns:
            os.utime(file.fileno(), ns=(mtime_ns, mtime_ns))
        os.fsync(file.fileno())
    os.replace(draft, path)


def _quoted(path: Path) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", str(path)).replace("\n", "\\n") + '"'


def _shared_path(tree: Worktree) -> Path:
    return Path(f"{tree.private}.json")


def _load(tree: Worktree) -> _Shared:
    try:
        return _Shared(**json.loads(_shared_path(tree).read_bytes()))
    except FileNotFoundError:
        return _Shared()
