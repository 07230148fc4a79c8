"""Random changes by an agent and a user, undone to a random step."""

import os
import random
import shutil
from contextlib import nullcontext
from itertools import count

import pytest

from deep_worker.snapshots import watch
from tests.snapshots.desk import git, make_repository, tree

NAMES = ["a", "b.txt", "sp ace", "ünï", "new\nline", "-dash", ":colon", "q\"uo'te", "*", os.fsdecode(b"\xff\xfe")]
SLOTS = 6  # the lines of a shared file that may change. Fixed lines between them keep their edits apart


def shared_text(lines):
    return "".join(f"{line}\r\nfixed {n}\r\nfixed again {n}\r\n" for n, line in enumerate(lines))


def mutate(rng, folder, unique):
    """Make one random change below a folder."""
    paths = [folder / name for name in sorted(tree(folder))]
    folders = [folder, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    place, target = rng.choice(folders) / rng.choice(NAMES), rng.choice(paths) if paths else None
    kind = rng.choice(["create", "create", "binary", "edit", "edit", "delete", "rename", "chmod", "link", "folder"])
    if kind in ("create", "binary", "link", "folder"):
        remove(place)
        if kind == "link":
            place.symlink_to(rng.choice(["../..", "missing", "a"]))
        elif kind == "folder":
            place.mkdir(rng.choice([0o755, 0o700]))
        else:
            place.write_bytes(b"\0" + rng.randbytes(40) if kind == "binary" else f"text {next(unique)}\n".encode())
    elif kind == "edit" and files:
        with open(rng.choice(files), "ab") as file:
            file.write(f"more {next(unique)}".encode() + rng.choice([b"", b"\n", b"\r\n"]))
    elif kind == "chmod" and files:
        rng.choice(files).chmod(rng.choice([0o600, 0o644, 0o755, 0o640]))
    elif kind == "delete" and target:
        remove(target)
    elif kind == "rename" and target and not place.is_relative_to(target) and not target.is_relative_to(place):
        remove(place)
        target.rename(place)


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


@pytest.fixture(params=["told by the kernel", "looking at every file"])
def either_way(request, monkeypatch):
    if request.param == "looking at every file":
        monkeypatch.setattr(watch, "_LOCAL", set())


def start(desk, rng, unique, *folders):
    for name in folders:
        (desk.root / name).mkdir()
        for _ in range(8):
            mutate(rng, desk.root / name, unique)
    desk.write(".gitattributes", "* text=auto eol=lf\n")
    make_repository(desk.root)
    return tree(desk.root / ".git", skip=(), times=True)


@pytest.mark.parametrize("seed", range(3))
def test_work_that_does_not_collide_is_always_undone_exactly(desk, either_way, seed):
    rng, unique, root = random.Random(seed), count(), desk.root
    desk.write("shared", shared_text(lines := ["start"] * SLOTS))
    repository = start(desk, rng, unique, "agent", "user")
    history = [(tree(root / "agent"), lines[::2])]

    def work(who, first_slot):
        for _ in range(rng.randint(1, 4)):
            mutate(rng, root / who, unique)
        if rng.random() < 0.5:
            lines[rng.randrange(first_slot, SLOTS, 2)] = f"{who} {next(unique)}"
            desk.write("shared", shared_text(lines))

    for _ in range(6):
        work("user", 1)
        if rng.random() < 0.2:
            desk.restart()
        with desk.step():
            work("agent", 0)
        history.append((tree(root / "agent"), lines[::2]))
    work("user", 1)
    before, users, step = tree(root), tree(root / "user"), rng.randrange(6)
    status = git(root, "status", "--porcelain", "user")

    assert not desk.undo(step)["conflicts"]
    agents, lines[::2] = history[step]
    assert tree(root / "agent") == agents and tree(root / "user") == users
    assert (root / "shared").read_bytes().decode() == shared_text(lines)
    assert git(root, "status", "--porcelain", "user") == status
    assert not desk.redo()["conflicts"] and tree(root) == before
    assert tree(root / ".git", skip=(), times=True) == repository


@pytest.mark.parametrize("seed", range(8))
def test_work_that_collides_keeps_all_of_the_users_or_is_refused_cleanly(desk, seed):
    rng, unique, folder = random.Random(seed), count(), desk.root / "both"
    repository = start(desk, rng, unique, "both")
    states, actors = [tree(folder)], []
    for _ in range(7):
        actors.append(rng.choice(["agent", "agent", "user"]))
        with desk.step() if actors[-1] == "agent" else nullcontext():
            mutate(rng, folder, unique)
        states.append(tree(folder))
    step, status = rng.randint(0, desk.steps), git(desk.root, "status", "--porcelain")
    first = [index for index, actor in enumerate([*actors, "agent"]) if actor == "agent"][step]

    assert desk.undo(step, dry_run=True)["applied"] is False and git(desk.root, "status", "--porcelain") == status
    report, now = desk.undo(step), tree(folder)
    if report["conflicts"]:
        assert now == states[-1] and "user" in actors[first:]
        return
    for path in {path for state in states for path in state}:
        touched = [n for n in range(first, len(actors)) if states[n].get(path) != states[n + 1].get(path)]
        by_user = [n for n in touched if actors[n] == "user"]
        if any((state.get(path) or (0, ""))[1] is None for state in states):
            continue  # a folder stays for as long as it holds something
        if not by_user:
            assert now.get(path) == states[first].get(path), path
        elif by_user == touched:
            assert now.get(path) == states[-1].get(path), path
        elif (last := states[by_user[-1] + 1].get(path)) and last[1] != (states[by_user[-1]].get(path) or "  ")[1]:
            assert now[path][1].endswith(last[1][-4:]), path  # the user's latest text ends the file
    assert tree(desk.root / ".git", skip=(), times=True) == repository


@pytest.mark.parametrize("seed", range(4))
def test_git_applies_the_patch(desk, tmp_path, seed):
    rng, unique = random.Random(seed), count()
    (folder := desk.root / "agent").mkdir()
    for _ in range(12):
        mutate(rng, folder, unique)
    shutil.copytree(desk.root, copy := tmp_path / "copy", symlinks=True)
    for _ in range(8):
        with desk.step():
            mutate(rng, folder, unique)
    git(copy, "apply", "--allow-empty", "--whitespace=nowarn", input=desk.patch())

    def as_git_sees(folder):
        return {path: (mode & 0o170100, data) for path, (mode, data) in tree(folder).items() if data is not None}

    assert as_git_sees(copy) == as_git_sees(desk.root)
