"""Running git so that nothing in a workspace decides which program runs."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

from deep_worker.errors import CapabilityError, DeepWorkerError

# PATH is not used, since it often includes a folder that a sandboxed command can write.
FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")
_ENV = {
    "PATH": os.defpath,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
}
_SECONDS = 600

Word = str | bytes | Path


class GitFailed(DeepWorkerError):
    """git ended with an error."""


def find() -> str | None:
    return shutil.which("git", path=os.pathsep.join(FOLDERS))


def command(*arguments: Word) -> list[Word]:
    if not (program := find()):
        raise CapabilityError(f"There is no git in {', '.join(FOLDERS)}. Install it.")
    return [program, "-c", "core.fsmonitor=", *arguments]


def environment(more: Mapping[str, str]) -> dict[str, str]:
    return {**_ENV, **more}


def run(
    *arguments: Word, env: Mapping[str, str], cwd: Word = "/", input: bytes = b"", ok: Collection[int] = (0,)
) -> bytes:
    try:
        done = subprocess.run(
            command(*arguments), cwd=cwd, env=environment(env), input=input, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git {arguments[0]!s} did not end within {_SECONDS} seconds.") from None
    if done.returncode not in ok:
        raise GitFailed(f"git {arguments[0]!s} failed: {done.stderr.decode(errors='replace').strip()[-500:]}")
    return done.stdout
