"""Installed Python packages add hooks and providers through entry points."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def installed(group: str) -> list[EntryPoint]:
    """Return the entry points of a group, sorted by name."""
    return sorted(_search(*sys.path)(group=group), key=lambda point: point.name)


@cache
def _search(*path: str) -> Callable[..., Iterable[EntryPoint]]:
    """A search opens a file of every installed package, so all groups share one until the import path changes."""
    from importlib.metadata import entry_points  # it takes longer to import than most commands take to run

    return entry_points().select


@cache
def load_plugins(group: str, register: Callable[[Any], None]) -> tuple[str, ...]:
    """Register what each entry point of the group names, once in a process. Returns a sentence for each that fails."""
    faults = []
    for point in installed(group):
        try:
            found = point.load()
            register(found() if isinstance(found, type) else found)
        except (Exception, SystemExit) as error:
            package = point.dist.name if point.dist else point.name
            faults.append(
                f"The plugin {point.value} did not load ({type(error).__name__}: {error}). "
                f"Mend or uninstall {package}, then run: deep-worker --shutdown"
            )
    return tuple(faults)
