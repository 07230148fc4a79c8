"""Run deep-worker's commands and its daemon by forking a process that has already done the slow imports.

Starting a daemon anew costs about a second of imports, which most tests have no reason to pay. A forked program runs
the real entry point, with the arguments, environment, folder and streams that it would have been started with. Only
the `exec`, the imports, the building of schemas and patterns, `fsync`, and the freeing of memory at exit are skipped.
`ps` and `/proc` show the server's command line and environment, so a test that looks there needs the `cold_start`
mark.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from deep_worker.client import head_start
from deep_worker.daemon import preload
from tests.chaos import warm
from tests.unflushed import skip_fsync

LANG = "C.UTF-8"
# Entry points, and modules that few tests need: whatever is loaded makes every fork dearer.
_NOT_PRELOADED = ("__main__", "dwcli.acp", "embeddings", "claude_code", "local.convert")
_IMPORTED_LATE = [
    "httpx", "pycurl", "certifi", "anyio._backends._asyncio", "anyio._core._subprocesses",
    "uvicorn.lifespan.off", "uvicorn.protocols.http.auto", "genai_prices.data", "jsonschema", "psutil", "yaml",
    "inotify_simple",
]  # fmt: skip
_MADV_COLLAPSE = 25
_real_run = subprocess.run


def can_fork(env):
    """Python reads the locale as it starts, so a program that needs another one cannot be forked."""
    return env.get("LANG") == LANG and not any(name.startswith("LC_") for name in env)


class Forked:
    """A forked Python program, with the main methods of `Popen`. `argv` is what would follow `python`."""

    def __init__(self, address, argv, env, cwd, streams):
        self.argv, self.returncode = list(map(str, argv)), None
        os.umask(umask := os.umask(0o022))
        request = {"argv": self.argv, "env": {k: str(v) for k, v in env.items()}, "cwd": str(cwd), "umask": umask}
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(address)
        socket.send_fds(self._server, [b"\n"], streams)
        self._server.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._read_number()

    def poll(self, within=0):
        if self.returncode is None and select.select([self._server], [], [], within)[0]:
            self.returncode = self._read_number()
            self._server.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.argv, timeout)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _read_number(self):
        return int(self._server.recv(10, socket.MSG_WAITALL))


class Forks:
    """A client of the `ForkServer` at `address`."""

    def __init__(self, address):
        self.address = address

    def run(self, argv, env, cwd, input, timeout):
        """Run a program to its end, as `subprocess.run` does with `capture_output` and `text`."""

        def feed():
            with suppress(BrokenPipeError), open(stdin[1], "w") as pipe:
                pipe.write(input or "")

        def drain(descriptor):
            with open(descriptor) as pipe:
                return pipe.read()

        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        child = Forked(self.address, argv, env, cwd, theirs := [stdin[0], stdout[1], stderr[1]])
        for descriptor in theirs:
            os.close(descriptor)
        with ThreadPoolExecutor(3) as pool:
            pool.submit(feed)
            outputs = [pool.submit(drain, pipe[0]) for pipe in (stdout, stderr)]
            try:
                code = child.wait(timeout)
            finally:
                child.kill()
            return subprocess.CompletedProcess(argv, code, *(output.result() for output in outputs))


class ForkServer(Forks):
    """The process that is forked. It ends when this object closes or the tests die."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")  # a socket's path must be short
        super().__init__(f"{self._folder.name}/fork")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-I", __file__, str(listener.fileno())],
                env={"HOME": self._folder.name, "LANG": LANG},
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )

    def close(self):
        self._process.communicate()
        self._folder.cleanup()


def run_forking_daemons(address, command, **options):
    """Stand in for `subprocess.run`: fork the daemon that a client starts, and run anything else as usual."""
    if command[:4] != [sys.executable, "-I", "-m", "deep_worker.daemon"]:
        return _real_run(command, **options)
    with open(os.devnull) as nothing:
        streams = [file.fileno() for file in (nothing, options["stdout"], options["stderr"])]
        daemon = Forked(address, command[2:], options["env"], options["cwd"], streams)
    return subprocess.CompletedProcess(command, daemon.wait())


def _preload():
    names = [*_IMPORTED_LATE, *preload.MODULES]
    for package in map(importlib.import_module, ("deep_worker", "dwcli")):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        if not any(part in name for part in _NOT_PRELOADED):
            with suppress(ImportError):  # an extra that is not installed
                importlib.import_module(name)
    warm.fill_caches()
    gc.freeze()
    _use_huge_pages()


def _use_huge_pages():
    """Each fork copies, and each exit frees, an entry for every page. Linux 6.1 can merge 512 pages into one."""
    with suppress(OSError), open("/proc/self/maps") as maps:
        for span, access, _, _, inode, *_ in map(str.split, maps.readlines()):
            if access == "rw-p" and inode == "0":
                start, end = (int(address, 16) for address in span.split("-"))
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def _next_program(listener):
    """Serve requests. This returns only in a forked child, with the request that the child must run."""
    children, patterns = {}, warm.Patterns()
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while 0 not in (ready := select.select([0, listener, woken], [], [])[0]):
        if woken in ready:
            woken.recv(4096)
            while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with children.pop(ended[0]) as caller, suppress(OSError):
                    caller.sendall(b"%10d" % os.waitstatus_to_exitcode(ended[1]))
        if listener in ready:
            caller = listener.accept()[0]
            streams = socket.recv_fds(caller, 1, 3)[1]
            with caller.makefile("rb") as lines:
                request = json.loads(lines.readline())
            patterns.compile_noted()
            if not (pid := os.fork()):
                patterns.note_from_now_on()
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (listener, woken, wake, caller, *children.values()):
                    inherited.close()
                return request | {"streams": streams}
            children[pid] = caller
            caller.sendall(b"%10d" % pid)
            for descriptor in streams:
                os.close(descriptor)
    os._exit(0)


def _become(address, argv, env, cwd, umask, streams):
    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        # A suite that runs in the background may have inherited these as ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # The old objects remember that the server's streams were not pipes.
    sys.stdin = sys.__stdin__ = open(0, errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    subprocess.run = partial(run_forking_daemons, address)
    head_start.begin = lambda: None  # that daemon would not be forked
    match argv:
        case ["-m", module, *_]:
            sys.argv = argv[1:]
            runpy.run_module(module, run_name="__main__")
        case ["-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case _:
            sys.argv = argv
            runpy.run_path(argv[0], run_name="__main__")


def _main():
    def exit_without_freeing_memory():
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)

    code = 1
    atexit.register(exit_without_freeing_memory)  # it runs last: after threads are joined, and after other handlers
    listener = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()
    skip_fsync()
    _preload()
    gc.enable()
    try:
        _become(listener.getsockname(), **_next_program(listener))
        code = 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise


if __name__ == "__main__":
    _main()
