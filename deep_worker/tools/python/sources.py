"""Find the source files that a Python module runs, without running it."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_MAX_FILES = 2000


def source_files(source: str, folder: str) -> set[Path]:
    """Return the files of a module, given by name or absolute path, and of the local modules that it imports.

    Imports inside functions count, and so do files that would be imported if they existed. This blocks.
    """
    top = Path(source).parent if os.path.isabs(source) else Path(folder)
    found: set[Path] = set()
    waiting = [Path(source)] if os.path.isabs(source) else list(_absolute(source, top))
    parsed = 0
    while waiting and parsed < _MAX_FILES:
        if (path := waiting.pop()) not in found:
            found.add(path)
            if os.path.isfile(path):
                parsed += 1
                waiting += _imports(path, top)
    return found


def _imports(path: Path, top: Path) -> Iterator[Path]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _absolute(alias.name, top)
            elif isinstance(node, ast.ImportFrom):
                for name in (f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names):
                    if not node.level:
                        yield from _absolute(name, top)
                    elif node.level <= len(path.parents):
                        yield from _candidates(name.split("."), path.parents[node.level - 1])


def _absolute(name: str, top: Path) -> Iterator[Path]:
    names = name.split(".")
    if names[0] in sys.stdlib_module_names:
        return
    yield from _candidates(names, top)
    with suppress(ImportError, ValueError):  # a package that is installed in editable form may be in the workspace
        if (spec := find_spec(names[0])) and spec.origin and spec.has_location and "-packages/" not in spec.origin:
            yield from _candidates(names, Path(spec.origin).parents[bool(spec.submodule_search_locations)])


def _candidates(names: Iterable[str], folder: Path) -> Iterator[Path]:
    for name in names:
        yield folder / f"{name}.py"
        folder /= name
        yield folder / "__init__.py"
