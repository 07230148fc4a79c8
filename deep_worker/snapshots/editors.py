"""The files that an editor makes beside the one that it saves. They show that a person was at work on it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Set

IGNORED = (".*.sw[op]", ".*.kate-swp", ".#*", r"\#*#")  # an undo has no business with a running editor's state
PROGRAMS = re.compile(r"g?vim?|nvim|ex|emacs|nano")
_COMPANION = re.compile(
    rb"\.(.+)\.(?:sw[op]|kate-swp)"  # Vim, nano and Kate. Vim adds no dot to a name that has one
    rb"|\.#(.+)"  # Emacs
    rb"|(.+)(?:~|___jb_(?:tmp|old)___)",  # the backup or draft that Vim and JetBrains have while they write
    re.DOTALL,
)


def companions(names: Mapping[bytes, Set[bytes]]) -> dict[bytes, bytes]:
    """`names` has those that changed, by folder. Map each file that an editor worked on to the companion that tells."""
    found: dict[bytes, bytes] = {}
    for folder, own in names.items():
        for name in own:
            if not (match := _COMPANION.fullmatch(name)):
                continue
            path, file = folder + b"/" + name, match[match.lastindex or 0]
            if not (name.endswith(b"~") and os.path.lexists(path)):  # `cp -b` and the like leave theirs
                found |= {folder + b"/" + each: path for each in (file, b"." + file) if each in own}
    return found


def swap_of(path: bytes) -> bytes:
    folder, name = os.path.split(path)
    return b"%b/.%b.swp" % (folder, name.removeprefix(b"."))
