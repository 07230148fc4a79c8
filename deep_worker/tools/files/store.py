"""Replacing a user's file in one step, unless someone else has changed it first."""

from __future__ import annotations

import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

from deep_worker.config.paths import make_private_dir, sync_dir, sync_file
from deep_worker.tools.base import ToolError
from deep_worker.tools.files.opening import open_regular, read_up_to
from deep_worker.tools.files.text import MAX_FILE_BYTES


def load(path: Path, shown: str) -> bytes:
    with open_regular(path, shown) as file:
        data = read_up_to(file, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"The file tools change files of up to {MAX_FILE_BYTES:,} bytes. Use execute.")
    return data


def store(path: Path, shown: str, old: bytes | None, new: bytes, private: bool) -> None:
    """A reader, or a crash, finds either the old bytes or the new. `old` is None for a file that must not exist."""
    if private:
        make_private_dir(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o600 if old is not None or private else 0o666
    temporary = path.with_name(f"{_draft_prefix(path)}{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(new)
            file.flush()
            if old is not None:
                _copy_attributes(path, temporary)
            sync_file(file.fileno())
        # The sync is the slow part, so the last look comes after it.
        if (load(path, shown) if os.path.lexists(path) else None) != old:
            raise ToolError(f"Nothing was written: {shown} changed just now. Read it again, and repeat the call.")
        os.replace(temporary, path)
        sync_dir(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_drafts(path: Path) -> None:
    """Remove what a crash in `store` has left beside a file."""
    with suppress(OSError):
        for draft in path.parent.glob(f"{_draft_prefix(path)}*.tmp"):
            draft.unlink()


def _draft_prefix(path: Path) -> str:
    return f".deep-worker-{zlib.crc32(os.fsencode(path.name)):08x}_"


def _copy_attributes(source: Path, target: Path) -> None:
    before = source.stat()
    with suppress(OSError):  # only root may give a file away, and in a container not to every owner
        os.chown(target, -1, before.st_gid)
        os.chown(target, before.st_uid, -1)
    shutil.copystat(source, target)  # the mode and, on Linux, extended attributes and ACLs
    os.utime(target)  # build tools must see that the file is new
