"""Import a folder's modules afresh for one agent, without touching `sys.path`.

Each load gets a package of its own, and its modules an `__import__` that looks there. So `import helpers`
means this folder's, even inside a function that runs later.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import itertools
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

_PREFIX = "_deep_worker_tools_"
_numbers = itertools.count()


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Never from a .pyc, which misses an edit of the same size within a second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = sys.modules[self.name.partition(".")[0]].__builtins__
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return FileFinder(path[0], (_Loader, [".py"])).find_spec(name) if path and name.startswith(_PREFIX) else None


class _Package:
    """One folder's modules."""

    def __init__(self, folder: str) -> None:
        self.name, self.folder = f"{_PREFIX}{next(_numbers)}", folder
        module = sys.modules[self.name] = module_from_spec(ModuleSpec(self.name, None, is_package=True))
        vars(module).update(__path__=[folder], __builtins__=vars(builtins) | {"__import__": self._import})
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)

    def qualify(self, name: str) -> str:
        """Return the name to import. An installed module wins, so a file in the workspace cannot replace one."""
        top = name.partition(".")[0]
        if f"{self.name}.{top}" not in sys.modules:
            here = os.path.join(self.folder, top)
            if top in sys.modules or not (os.path.isdir(here) or os.path.isfile(f"{here}.py")) or find_spec(top):
                return name
        return f"{self.name}.{name}"

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        qualified = name if level else self.qualify(name)
        module = builtins.__import__(qualified, globals, locals, fromlist, level)
        return module if fromlist or qualified == name else sys.modules[f"{self.name}.{name.partition('.')[0]}"]


class Importer:
    """Within one importer, each file runs once."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._package = functools.cache(_Package)

    def load(self, source: str) -> ModuleType:
        """Import a module by its name, or by the absolute path of its file."""
        if not os.path.isabs(source):
            importlib.invalidate_caches()  # it may be installed since the process began
            return importlib.import_module(self._package(self.folder).qualify(source))
        folder, file = os.path.split(source)
        name = f"{self._package(folder).name}.{file.removesuffix('.py').replace('.', '_')}"
        if name not in sys.modules:
            loader = _Loader(name, source)
            spec = spec_from_file_location(name, source, loader=loader)
            assert spec
            sys.modules[name] = module_from_spec(spec)
            loader.exec_module(sys.modules[name])
        return sys.modules[name]

    @staticmethod
    def plain(text: str) -> str:
        """Remove the made-up package names from a message."""
        return re.sub(rf"{_PREFIX}\d+\.", "", text)
