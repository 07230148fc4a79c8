"""The daemon's process: one per state folder, by a kernel lock."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import re
import resource
import signal
import stat
import sys
import threading
import time
from pathlib import Path

from deep_worker.client import head_start, keeper, presence, revival
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home
from deep_worker.daemon import log_file, standby
from deep_worker.daemon.claim import Claim

_LOCK_WAIT_SECONDS = 60  # another daemon may be starting or stopping, or a removal may be under way
# The user's identity and locale, certificates, and what the download of the embedding model needs.
_OWN_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|SHELL|PATH|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|SSL_CERT_\w+|HF_\w+|(?i:\w+_proxy)"
    r"|DEEP_WORKER_(HOME|SEMANTIC_MODEL)"
)


def main() -> int:
    detach, as_service = "--detach" in sys.argv[1:], "--standby" in sys.argv[1:]
    restarts = next((int(word.partition("=")[2]) for word in sys.argv[1:] if word.startswith("--restarts=")), 0)
    home = Home()
    if head_start.FLAG in sys.argv[1:]:
        if not head_start.wait_for_word():
            return 0
        log_file.attach(home)
    if "--replace" in sys.argv[1:]:
        from deep_worker.daemon.succession import end_older

        end_older(home)
    claim = standby.take_over(home) if as_service else None
    if as_service and not claim:
        return 0
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while not (claim := claim or Claim.take(home)):
        if _is_served(home, after_crash=bool(restarts)):
            if not detach:
                print(
                    "A daemon already serves this state folder. Stop it with: deep-worker --shutdown",
                    file=sys.stderr,
                )
            return 0 if detach else 2
        if time.monotonic() > deadline:
            sys.exit(f"Another process holds {home.lock} but does not answer. End it, then try again.")
        time.sleep(0.02)
    if restarts and presence.is_dismissed(home):  # --shutdown came between the crash and now
        return 0
    if not restarts:
        presence.forget_dismissal(home)
    revival.forget_crash_loop(home)
    _make_private(home)

    # Listening comes before the slow imports, so clients can connect at once and wait in the backlog.
    listener = claim.listen()
    if detach and os.fork():
        os._exit(0)
    if as_service:
        log_file.attach(home)  # where error messages send the user
    # A service has its manager to restart it, and `--serve` has whoever ran it.
    watcher = _watch(restarts) if detach and _wants_restarts() else None
    gc.disable()
    # The keeper starts on another core while this process imports.
    (keeper_start := threading.Thread(target=keeper.ensure, args=[home])).start()
    _prepare_process()
    if restarts:
        logging.getLogger("deep_worker").warning("The daemon crashed. This is restart %d in a row.", restarts)

    import asyncio

    from deep_worker.daemon.server import serve

    gc.freeze()  # modules are never garbage, so no collection looks at them: not now, in a turn, or at the exit
    gc.enable()
    keeper_start.join()

    shell = _drop_environment()
    # A service's variables are the user's own settings. A shell that merely started the daemon gives agents nothing.
    on_purpose = asyncio.run(serve(claim, listener, shell if as_service else {}, watcher, detach or as_service))
    # A service manager restarts on this code, unless it sent the signal itself.
    return os.EX_TEMPFAIL if as_service and not on_purpose else 0


def _is_served(home: Home, after_crash: bool) -> bool:
    return revival.answers(Client(home)) if after_crash else Client(home).running()


def _wants_restarts() -> bool:
    return os.environ.get("DEEP_WORKER_AUTO_RESTART", "").strip().lower() not in ("off", "false", "no", "0")


def _watch(restarts: int) -> revival.Watcher:
    """Have a crash noticed from now on. A signal that ends the daemon before it serves is no crash."""
    watcher = revival.Watcher({k: v for k, v in os.environ.items() if _OWN_VARIABLES.fullmatch(k)}, restarts)

    def end(number: int, frame: object) -> None:
        watcher.release()
        os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end)
    with contextlib.suppress(OSError):  # the server tries again
        watcher.ensure()
    return watcher


def _make_private(home: Home) -> None:
    """Close the state folder and the config to other users, since either may have been made by hand."""
    home.run.chmod(0o700)
    shared = home.root == Path.home().resolve() or home.root.stat().st_mode & stat.S_ISVTX  # such as /tmp
    for path in [home.config] if shared else [home.root, home.config]:
        with contextlib.suppress(OSError):  # absent, read-only or another user's: --doctor says so
            path.chmod(path.stat().st_mode & 0o700)


def _drop_environment() -> dict[str, str]:
    """Keep only the variables that the daemon itself needs, so that no Python tool can come upon the others."""
    from deep_worker.config.file import Config
    from deep_worker.safety.secrets import learn
    from deep_worker.tools.python import environ

    learn(Config(), shell := dict(os.environ))
    for name in shell:
        if not _OWN_VARIABLES.fullmatch(name):
            del os.environ[name]
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # it would search every package, and show plugins our requests
    environ.install()
    return shell


def _prepare_process() -> None:
    from deep_worker.daemon.memory import use_one_heap
    from deep_worker.execution.processes import TAG_VARIABLE
    from deep_worker.safety.secrets import mask

    use_one_heap()
    # httpx would import its own command line, with rich and pygments. It does without if that import fails.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    os.environ.pop(TAG_VARIABLE, None)
    os.chdir("/")
    gc.set_threshold(20_000)  # at the usual 700, collecting takes a fifth of the time of the large imports

    class Masking(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return mask(super().format(record))

    logging.basicConfig()
    logging.root.handlers[0].setFormatter(Masking("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.getLogger("deep_worker").setLevel(logging.INFO)
    # A working agent holds about five descriptors, and the usual soft limit is 256 or 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(10240, hard)), hard))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except presence.DaemonUnreachable as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error}. Check that the state folder is writable, or set DEEP_WORKER_HOME.")
