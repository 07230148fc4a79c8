"""The process of the private Ollama, which never outlives the process that started it."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import threading
import time

from deep_worker.config.file import Env
from deep_worker.config.paths import make_private_dir, private_opener
from deep_worker.errors import CapabilityError
from deep_worker.local.cache import Cache
from deep_worker.local.loopback import ask, objects

WINDOW = 16_384
IDLE_SECONDS = 600.0
_START_SECONDS = 60
_MAX_LOG_BYTES = 5_000_000
# The kernel closes our end of the shell's input however we die. The shell then ends its process group, which holds
# Ollama and its runners. It does the same if Ollama dies, so that no runner is left.
_GUARD = 'exec 3<&0; { read -r _ <&3; kill -s KILL 0; } & "$@" </dev/null 3<&-; kill -s KILL 0'
_PASSED = re.compile(r"PATH|TMPDIR|LD_LIBRARY_PATH|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION")


class Runtime:
    """Its methods block, and may be called from any thread."""

    def __init__(self, cache: Cache, program: str, env: Env) -> None:
        self._cache, self._program = cache, program
        self._env = {name: value for name, value in env.items() if _PASSED.fullmatch(name)}
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._port, self._used = 0, 0.0

    def address(self) -> str:
        """Start the server unless it runs, and return its address. Each call postpones the idle stop."""
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self.stop()
                self._start()
            self._used = time.monotonic()
            return self._url

    def stop(self) -> None:
        with self._lock:
            if process := self._process:
                self._process = None
                process.communicate()  # closes the guard's input, and waits

    @property
    def _url(self) -> str:
        return f"http://127.0.0.1:{self._port}"

    def _start(self) -> None:
        self._port, log = _free_port(), self._cache.log
        env = self._env | {
            "HOME": str(make_private_dir(self._cache.root / "home")),
            "OLLAMA_MODELS": str(make_private_dir(self._cache.models)),
            "OLLAMA_HOST": f"127.0.0.1:{self._port}",
            "OLLAMA_CONTEXT_LENGTH": str(WINDOW),
            "OLLAMA_KEEP_ALIVE": f"{IDLE_SECONDS:g}s",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",  # a set-up in another process may just have added a file
        }
        mode = "wb" if log.exists() and log.stat().st_size > _MAX_LOG_BYTES else "ab"
        with open(log, mode, opener=private_opener) as output:
            process = self._process = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "sh", self._program, "serve"],
                stdin=subprocess.PIPE, stdout=output, stderr=output, env=env, cwd=os.sep, start_new_session=True,
            )  # fmt: skip
        deadline = time.monotonic() + _START_SECONDS
        while "version" not in ask(f"{self._url}/api/version"):
            if process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise CapabilityError(
                    f"The local runtime did not start. See {log} for the cause, or remove {self._cache.root} "
                    "to set it up again."
                )
            time.sleep(0.05)
        threading.Thread(target=self._stop_when_idle, args=[process], name="local runtime", daemon=True).start()

    def _stop_when_idle(self, process: subprocess.Popen[bytes]) -> None:
        while process.poll() is None:
            time.sleep(IDLE_SECONDS / 20)
            # Ollama keeps a model loaded while it answers, however long that takes.
            loaded = objects(ask(f"{self._url}/api/ps", seconds=30), "models")
            with self._lock:
                if self._process is process and not loaded and time.monotonic() - self._used > IDLE_SECONDS:
                    self.stop()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
