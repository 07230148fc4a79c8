"""Telling the files that programs write from those that people do."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from deep_worker.snapshots import versions

_MACHINE_MADE = re.compile(
    rb"([.-]lock(\.json|\.ya?ml|b)?|/go\.sum|\.(log|snap|pyc|o|class|tsbuildinfo)|/(\.coverage[^/]*|(coverage|junit)\.xml)"
    rb"|(/(htmlcov|\.\w+_cache|\.hypothesis|\.tox)|\.egg-info)/.*)\Z",
    re.DOTALL,
)
_GENERATED = re.compile(rb"@generated|generated.{0,100}do not edit", re.IGNORECASE | re.DOTALL)


def has_machine_name(path: bytes) -> bool:
    return bool(_MACHINE_MADE.search(path))


def says_generated(data: bytes) -> bool:
    return bool(_GENERATED.search(data[:300]))


def is_machine_made(path: bytes) -> bool:
    if has_machine_name(path):
        return True
    with suppress(OSError):
        return says_generated(versions.content(path, os.lstat(path)) or b"")
    return False
