"""Installing what a set-up needs into the cache: Ollama from conda-forge, and the Python libraries that help."""

from __future__ import annotations

import asyncio
import importlib
import shutil
import subprocess
import sys
from importlib.util import find_spec

from deep_worker.config.file import Env
from deep_worker.errors import CapabilityError, how_to_install
from deep_worker.local.cache import Cache

_REQUIREMENTS = {"rattler": "py-rattler>=0.30,<0.31", "gguf": "gguf>=0.19,<0.20"}  # as in the extra `local`
_OLLAMA = "ollama >=0.24 cpu*"  # the CUDA builds take gigabytes


def find_program(cache: Cache, env: Env) -> str | None:
    """Prefer the user's own Ollama, which may have been built for their GPU."""
    return shutil.which("ollama", path=env.get("PATH", "")) or shutil.which(str(cache.runtime / "bin" / "ollama"))


def has_library(cache: Cache, module: str) -> bool:
    return bool(find_spec(module)) or (cache.libraries / module).is_dir()


def provide_library(cache: Cache, module: str) -> None:
    """Make a library importable in this process, without changing the installation of deep-worker."""
    if find_spec(module):
        return
    folder = cache.libraries / module
    if not folder.is_dir():
        unfinished = folder.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        arguments = ["--quiet", "--only-binary", ":all:", "--target", str(unfinished), _REQUIREMENTS[module]]
        done = subprocess.run([*_installer(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise CapabilityError(
                f"{_REQUIREMENTS[module]} could not be installed ({cause}). Check the network, "
                f"or run: {how_to_install('local')}"
            )
        unfinished.rename(folder)
    sys.path.append(str(folder))
    importlib.invalidate_caches()


def _installer() -> list[str]:
    if not find_spec("pip") and (uv := shutil.which("uv")):  # the environments that uv makes have no pip
        return [uv, "pip", "install", "--python", sys.executable]
    return [sys.executable, "-I", "-m", "pip", "install", "--no-cache-dir"]


def install_runtime(cache: Cache) -> str:
    """Install Ollama, and return its path. rattler checks each package against its hash."""
    provide_library(cache, "rattler")
    import rattler

    scratch, unfinished = cache.root / "packages", cache.runtime.with_suffix(".part")

    async def install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [_OLLAMA], rattler.Gateway(scratch), virtual_packages=machine)
        await rattler.install(
            records, unfinished, scratch, execute_link_scripts=False, show_progress=False,
            alternative_target_prefix=cache.runtime,
        )  # fmt: skip

    shutil.rmtree(unfinished, ignore_errors=True)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        cause = str(error).strip().partition("\n")[0]
        raise CapabilityError(
            f"Ollama could not be installed from conda-forge ({cause}). Check the network, or install it from "
            "https://ollama.com/download, and run the command again."
        ) from None
    shutil.rmtree(cache.runtime, ignore_errors=True)
    unfinished.rename(cache.runtime)
    shutil.rmtree(scratch, ignore_errors=True)
    return str(cache.runtime / "bin" / "ollama")
