"""Writing planned versions into a workspace. Each file changes in one step, and a second run does what is left."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from deep_worker.config.paths import private_opener, sync_dir, sync_file
from deep_worker.snapshots.objects import Objects
from deep_worker.snapshots.versions import Change, Version


def restore(objects: Objects, root: bytes, changes: Collection[Change]) -> list[bytes]:
    """Make the changes, and return the paths that were left alone because someone has changed them meanwhile."""
    ordered, left = sorted(changes, key=lambda change: change.path), []
    for path, old, new, _ in ordered:
        if _is_folder(objects.look(root, path, save=False)) and (_is_folder(old) or _is_folder(new)):
            os.chmod(path, os.lstat(path).st_mode | stat.S_IRWXU)  # its own mode comes last
    for change in ordered:
        if objects.look(root, draft := _draft(change.path), save=False):  # a crash left it
            os.unlink(draft)
    for path, old, new, _ in reversed(ordered):
        if not old or (new and new.is_folder == old.is_folder):
            continue
        now = objects.look(root, path, save=False)
        if old.is_folder and _is_folder(now):
            with suppress(OSError):  # something has been put into it
                os.rmdir(path)
        elif now == old:
            os.unlink(path)
    for path, old, new, _ in ordered:
        now, parent = objects.look(root, path, save=False), os.path.dirname(path)
        if now == new or (_is_folder(now) and (_is_folder(new) or not new)):
            continue
        was_cleared = not now and _is_folder(old) != _is_folder(new)
        has_parent = parent == root or _is_folder(objects.look(root, parent, save=False))
        if not (new and has_parent and (now == old or was_cleared)) or _is_folder(now):
            left.append(path)
        elif new.is_folder:
            os.mkdir(path, 0o700)
        elif not _write(path, new, objects.read(new.oid), now, partial(objects.look, root, path, save=False)):
            left.append(path)
    for path, old, new, _ in reversed(ordered):
        if (final := new or old) and final.is_folder and _is_folder(objects.look(root, path, save=False)):
            os.chmod(path, stat.S_IMODE(final.mode))
    for folder in {os.path.dirname(change.path) for change in ordered}:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            sync_dir(Path(os.fsdecode(folder)))
    return left


def _is_folder(version: Version | None) -> bool:
    return bool(version and version.is_folder)


def _draft(path: bytes) -> bytes:
    """Each file has its own, since two agents may undo in one folder at once."""
    folder, name = os.path.split(path)
    return os.path.join(folder, b".deep-worker-undo_%b.tmp" % hashlib.sha256(name).hexdigest()[:16].encode())


def _write(
    path: bytes, version: Version, data: bytes, replaced: Version | None, look: Callable[[], Version | None]
) -> bool:
    """Return False if someone else's save came first."""
    draft = _draft(path)
    try:
        if version.is_link:
            os.symlink(data, draft)
        else:
            with open(draft, "xb", opener=private_opener) as file:
                file.write(data)
                file.flush()
                if replaced and not replaced.is_link:
                    _copy_ownership(path, draft)
                os.fchmod(file.fileno(), stat.S_IMODE(version.mode))
                sync_file(file.fileno())
        if look() != replaced:  # the sync is the slow part, so the last look comes after it
            return False
        os.replace(draft, path)
        return True
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _copy_ownership(source: bytes, target: bytes) -> None:
    found = os.lstat(source)
    with suppress(PermissionError):  # only root may give a file away
        os.chown(target, -1, found.st_gid)
        os.chown(target, found.st_uid, -1)
    shutil.copystat(source, target)  # on Linux, this has the extended attributes and ACLs
    os.utime(target)  # build tools must see that the file is new
