"""Choosing the ignored files that a snapshot saves all the same. These are called private.

People ignore what can be made again, but also what must not be shared, such as `.env`. That is often the only copy.
"""

from __future__ import annotations

import os
import re
import sqlite3
import stat
from collections.abc import Sequence, Set
from functools import cached_property

from deep_worker.pacing import give_way
from deep_worker.safety.secret_files import has_secret_name
from deep_worker.snapshots import products, versions
from deep_worker.snapshots.ignore import Ignore

MAX_BYTES = 1_000_000
MAX_SETTINGS, MAX_OTHERS = 1000, 200  # in a workspace. Each turn encrypts them all anew
_SETTINGS = re.compile(
    rb"(^|[._-])(local|(app)?settings|config|conf|secrets?|credentials?|override|private|tfvars|pem)([._-]|\Z)",
    re.IGNORECASE,
)
_PRODUCT = re.compile(
    rb"(^|[._-])(logs?|reports?|coverage|lcov|generated|gen|min|pb2?|timestamp)[._-]|(cache|~)\Z|^(\.#|#)"
    rb"|\.(out|err|pid|te?mp|sw[a-p]|kate-swp|bak|orig|rej|status|map|d|d\.[cm]?ts|h|cmake|aux|toc|lo[ft]|bbl|blg|fls)\Z"
    rb"|\.(fdb_latexmk|prof|gcov)\Z|^(CMakeCache\.txt|Makefile(\.in)?|compile_commands\.json|tags|_version\.py)\Z",
    re.IGNORECASE,
)
_COMPILED = re.compile(rb"\.([cm]?js|css|html|c|cpp)\Z")  # if they are ignored, then most likely as a compiler's output
# These have the names of secrets, but programs keep them. An undo cannot take back what Terraform's state describes.
_STATE = re.compile(rb"\.(tfstate(\.backup)?|sw[a-p]|kate-swp)\Z")
_ANY_NAME = b"/deep-worker-any-name"


def may_be(path: bytes, found: os.stat_result) -> bool:
    """Judge an ignored entry without reading it."""
    if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
        return False
    if _is_users_secret(path):
        return True
    name = os.path.basename(path)
    is_compiled = _COMPILED.search(name) and not _SETTINGS.search(name)
    return not (is_compiled or _PRODUCT.search(name) or products.has_machine_name(path))


def is_settings(path: bytes) -> bool:
    return _is_users_secret(path) or bool(_SETTINGS.search(os.path.basename(path)) and not _STATE.search(path))


def _is_users_secret(path: bytes) -> bool:
    return has_secret_name([os.fsdecode(path)]) and not _STATE.search(path)


class Chooser:
    """It serves one scan. If a call was running, what has changed since the last one is taken for its work."""

    def __init__(self, db: sqlite3.Connection, workspace: int, root: bytes, is_after_call: bool) -> None:
        self._db, self._workspace, self._root, self._is_after_call = db, workspace, root, is_after_call
        self._chosen = 0

    def among(self, files: Sequence[tuple[bytes, os.stat_result]], ignore: Ignore, saved: Set[bytes]) -> set[bytes]:
        """Return the private ones among ignored files that `may_be` has passed.

        What a call writes is its product, unless it takes over from a saved file, as in a folder that is renamed.
        `saved` has the names of those that this scan has found gone or newly ignored.
        """
        chosen, others = set(), []
        for path, found in files:
            give_way()
            name = os.path.basename(path)
            if _is_users_secret(path):
                chosen.update([path] if self._take(MAX_SETTINGS) else [])
            elif is_settings(path):
                chosen.update([path] if _is_by_hand(path, found) and self._take(MAX_SETTINGS) else [])
            elif (not self._is_after_call or name in saved or path in self._deleted) and self._has_room(MAX_OTHERS):
                others.append((path, found))
        # A rule such as `build/*` ignores a folder in all but name.
        whole = ignore.among({os.path.dirname(path) + _ANY_NAME for path, _ in others})
        for path, found in others:
            give_way()
            if os.path.dirname(path) + _ANY_NAME not in whole and self._has_room(MAX_OTHERS):
                chosen.update([path] if _is_by_hand(path, found) and self._take(MAX_OTHERS) else [])
        return chosen

    def _has_room(self, limit: int) -> bool:
        return self._known + self._chosen < limit

    def _take(self, limit: int) -> bool:
        self._chosen += (has_room := self._has_room(limit))
        return has_room

    @cached_property
    def _known(self) -> int:
        query = "SELECT count(*) FROM files WHERE workspace = ? AND is_private"
        return int(self._db.execute(query, (self._workspace,)).fetchone()[0])

    @cached_property
    def _deleted(self) -> set[bytes]:
        query = "SELECT path FROM changes WHERE root = ? AND new IS NULL"
        return {path for (path,) in self._db.execute(query, (self._root,))}


def _is_by_hand(path: bytes, found: os.stat_result) -> bool:
    """What is not text is a program, or a database that cannot be copied while it is in use."""
    data = versions.content(path, found)
    return data is not None and b"\0" not in data and not products.says_generated(data)
