"""Installed Python packages add hooks and providers through entry points."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def load_plugins(group: str, register: Callable[[Any], None]) -> tuple[str, ...]:
    """Register what each entry point of the group names, once in a process. Returns a sentence for each that fails."""
    from importlib.metadata import entry_points  # it takes longer to import than most commands take to run

    faults = []
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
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
