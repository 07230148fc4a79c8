"""Setting up a model: what it will take, and then the steps. A set-up that was cut short goes on where it stopped."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from deep_worker.config.file import Env
from deep_worker.config.paths import make_private_dir, try_lock
from deep_worker.errors import DeepWorkerError
from deep_worker.local import packages
from deep_worker.local.cache import Cache, Installed, runtime_name, stamp
from deep_worker.local.hub import Hub, HubFile
from deep_worker.local.register import register
from deep_worker.local.runtime import Runtime
from deep_worker.local.sources import convertible_files, find_source

# A step shows its title while it runs, and may report the share of it that is done.
Step = Callable[[str], AbstractContextManager[Callable[[float], None]]]
_PROGRAMS_DOWNLOAD, _PROGRAMS_DISK = 80_000_000, 300_000_000  # Ollama and the libraries, roughly


def in_units(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


class Setup:
    """Making one changes nothing in the cache, so that the user can be asked first."""

    def __init__(self, model: str, env: Env, hub: Hub) -> None:
        self._model, self._env, self._hub, self._cache = model, env, hub, Cache(env)
        self._source = source = find_source(model, hub)
        self._folder = self._cache.downloads(model)
        missing = sum(file.missing(self._folder) for file in source.downloads)
        lacks_converter = source.converts and not packages.has_library(self._cache, "gguf")
        lacks_programs = lacks_converter or not packages.find_program(self._cache, env)
        self._download = missing + _PROGRAMS_DOWNLOAD * lacks_programs
        self._kept = source.size + _PROGRAMS_DISK * lacks_programs
        is_download = source.downloads and not source.converts
        self._needed = missing + self._kept - (source.size if is_download else 0)

    def describe(self) -> str:
        source = self._source
        origin = f"{source.downloads[0].repo} from Hugging Face" if source.downloads else str(source.path)
        runtime = "" if packages.find_program(self._cache, self._env) else ", and Ollama from conda-forge"
        download = f"downloads about {in_units(self._download)}" if self._download else "downloads nothing"
        peak = f" Converting the model needs {in_units(self._needed)} for a few minutes." * source.converts
        return (
            f"This sets up {origin}{runtime}.\nIt {download}, and keeps about {in_units(self._kept)} "
            f"in {self._cache.root}.{peak}"
        )

    def check_space(self) -> None:
        existing = next(folder for folder in (self._cache.root, *self._cache.root.parents) if folder.exists())
        if (free := shutil.disk_usage(existing).free) < self._needed:
            raise DeepWorkerError(
                f"The set-up needs {in_units(self._needed)} in {self._cache.root}, but only {in_units(free)} is free. "
                "Make room, or set XDG_CACHE_HOME to a folder on another disk."
            )

    def run(self, step: Step) -> None:
        cache, name, state = self._cache, runtime_name(self._model), stamp(self._model)
        with self._locked(step):
            if (installed := cache.installed(self._model)) and installed.stamp == state:
                return  # the set-up that we waited for did it
            if not (program := packages.find_program(cache, self._env)):
                with step("Installing Ollama"):
                    program = packages.install_runtime(cache)
            runtime = Runtime(cache, os.path.abspath(program), self._env)
            try:
                runtime.address()  # a runtime that cannot start should fail before the long download
                gguf = self._make_gguf(step)
                with step("Adding the model to Ollama"):
                    register(cache, runtime.address(), name, gguf)
            finally:
                runtime.stop()
            cache.record(self._model, Installed(name, os.path.abspath(program), state))
            shutil.rmtree(self._folder)

    @contextmanager
    def _locked(self, step: Step) -> Iterator[None]:
        if (lock := try_lock(self._cache.lock)) is None:
            with step("Waiting for another set-up"):
                while (lock := try_lock(self._cache.lock)) is None:
                    time.sleep(0.2)
        try:
            yield
        finally:
            os.close(lock)

    def _make_gguf(self, step: Step) -> Path:
        source, target = self._source, make_private_dir(self._folder) / "model.gguf"
        if not source.converts:
            if not source.path:
                return self._fetch(source.downloads[0], step)
            with step("Copying the model"):
                return shutil.copyfile(source.path, target)
        with step("Preparing the converter"):
            packages.provide_library(self._cache, "gguf")
        from deep_worker.local.convert import convert

        files = convertible_files(source.path) if source.path else {}
        files |= {file.name: self._fetch(file, step) for file in source.downloads}
        with step("Converting the model") as report:
            convert(files, target, report)
        return target

    def _fetch(self, file: HubFile, step: Step) -> Path:
        if file.size < 1_000_000:
            return self._hub.download(file, self._folder, lambda done: None)
        with step(f"Downloading {file.name} ({in_units(file.size)})") as report:
            return self._hub.download(file, self._folder, lambda done: report(done / file.size))
