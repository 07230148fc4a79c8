"""The guard's process. It starts the command, and passes on its output only after a look at the protected files.

So nothing that is printed after a save gets past it, however late it hears of the save. It stays until the last of the
command's processes has gone, daemon or no daemon. Its arguments are the package's folder, the descriptor of its
request, and the command line.
"""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from deep_worker.execution.guard import linux
from deep_worker.execution.guard.saves import JOB, Exposed, Saves
from deep_worker.execution.output import ENDED

MASK = b"[masked secret]"
_KILLED = 128 + signal.SIGKILL
_CHUNK = 1 << 16
_PIPE_CHUNKS = 17  # more than the largest pipe holds
_BEAT, _BEAT_UNAIDED = 1.0, 0.05  # seconds between two looks, with inotify and without


class Guard:
    def __init__(self, request: dict[str, Any], argv: list[str], is_job: bool, result: int) -> None:
        self.saves = Saves(request["covers"], request["projects"], request["command"])
        self.is_job = is_job
        self.result: int | None = result  # the pipe for the exit code, until that is sent
        self.secrets: list[bytes] = []  # longest first
        self.inotify = linux.watch(self.saves.folders)
        # A job has one pipe for both streams, which keeps their order.
        pipes = {stream: os.pipe() for stream in ((2,) if is_job else (1, 2))}
        self.streams = {reader: stream for stream, (reader, _) in pipes.items()}
        self.held = dict.fromkeys(pipes, b"")
        passed, self.gate, self.init = request["fds"], None, None
        if request["is_bubblewrap"]:
            (info, for_info), (self.gate, opener) = os.pipe(), os.pipe()
            os.write(opener, b".")  # bwrap takes this byte once its mounts are made
            passed = [*passed, for_info, gate := os.dup(self.gate)]
            argv = [argv[0], "--info-fd", str(for_info), "--block-fd", str(gate), *argv[1:]]
        self.child = subprocess.Popen(
            argv, env={name: os.environ[name] for name in request["env"] if name in os.environ},
            stdout=pipes.get(1, pipes[2])[1], stderr=pipes[2][1], pass_fds=passed,
        )  # fmt: skip
        for descriptor in (*passed, *(writer for _, writer in pipes.values())):
            os.close(descriptor)
        if request["is_bubblewrap"]:
            with open(info, "rb") as file, suppress(ValueError):  # it is empty if bwrap could not start
                self.init = json.load(file)["child-pid"]

    def run(self, signals: int) -> None:
        """The sandbox's first process holds the pipes, so they close only when all its processes have gone."""
        while self.streams:
            wakers = [signals] if self.inotify is None else [signals, self.inotify]
            ready = _ready([*wakers, *self.streams], _BEAT_UNAIDED if self.inotify is None else _BEAT)
            for waker in {*wakers} & {*ready}:
                os.read(waker, _CHUNK)
            if self.inotify in ready:
                linux.watch(self.saves.folders, self.inotify)  # a folder may be new
            self.relay(ready)
            if self.result is not None and self.child.poll() is not None:
                for _ in range(_PIPE_CHUNKS):
                    if ready := _ready([*self.streams], 0):
                        self.relay(ready)
                self.report(self.child.returncode)
        self.report(self.child.wait())

    def relay(self, ready: list[int]) -> None:
        reads = {reader: os.read(reader, _CHUNK) for reader in ready if reader in self.streams}
        self.look()
        for reader, data in reads.items():
            stream = self.streams[reader] if data else self.streams.pop(reader)
            data = self.held[stream] + data
            for secret in self.secrets:
                data = data.replace(secret, MASK)
            # An unfinished line may end in half a secret.
            cut = max(data.rfind(b"\n") + 1, len(data) - _CHUNK) if self.secrets else len(data)
            self.held[stream] = data[cut:]
            _write(stream, data[:cut])

    def look(self) -> None:
        for path, texts in self.saves.new_secrets():
            # A command in the foreground is short, and has most likely made the file itself.
            if self.is_job or self.result is None:
                raise Exposed(
                    f"the secret file {path} was written while it ran, and could not be hidden from it. "
                    "A job that makes such a file itself must put it in a subfolder or in /tmp."
                )
            self.secrets = sorted({*self.secrets, *texts}, key=len, reverse=True)
        for path, kind in self.saves.uncovered():
            while self.gate and _ready([self.gate], 0) and self.child.poll() is None:
                time.sleep(0.002)
            if not (self.init and linux.cover_again(self.init, path, kind)) and not self.is_over():
                raise Exposed(f"{path} was replaced while it ran, and could no longer be protected from it.")

    def is_over(self) -> bool:
        events = _events([*self.streams], 0)
        return all(events.get(reader, 0) & select.POLLHUP for reader in self.streams)

    def end(self) -> None:
        with suppress(ProcessLookupError):
            if not self.init:
                self.child.send_signal(signal.SIGUSR1)  # see `container.relay`
            elif not self.is_over():
                os.kill(self.init, signal.SIGKILL)  # which takes every process of the sandbox along
        self.child.wait()

    def report(self, code: int, note: str = "") -> None:
        """Let the caller have the exit code, once."""
        if self.result is not None:
            for stream, data in self.held.items():
                _write(stream, data)
            _write(2, os.fsencode(note))
            if not self.streams or note:  # closing inotify is slow, and nobody should wait for that
                os.closerange(1, 3)
            _write(self.result, bytes([code if code >= 0 else 128 - code]))
            self.result = None


def _events(descriptors: list[int], seconds: float) -> dict[int, int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return dict(poll.poll(seconds * 1000))


def _ready(descriptors: list[int], seconds: float) -> list[int]:
    return [*_events(descriptors, seconds)]


def _write(descriptor: int, data: bytes) -> None:
    with suppress(OSError):  # the reader may have gone with the daemon
        while data:
            data = data[os.write(descriptor, data) :]


def main() -> None:
    with open(int(sys.argv[2]), "rb") as file:
        request, argv = json.load(file), sys.argv[3:]
    is_job = argv[-1] == JOB
    code, result = os.pipe()
    if os.fork():  # the parent stands for the command, and the child also stays with what that leaves running
        for descriptor in (result, *request["fds"]):
            os.close(descriptor)
        os._exit(ord(os.read(code, 1) or bytes([_KILLED])))
    signals, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):  # the command gets TERM too, and is guarded until it has ended
        signal.signal(number, lambda *_: None)
    guard = Guard(request, argv[:-1] if is_job else argv, is_job, result)
    try:
        guard.run(signals)
    except Exception as why:  # a command must not outlive its guard, whatever went wrong
        guard.end()
        guard.report(_KILLED, f"\n[{ENDED}{why} Its last output was dropped. It can be run again.]\n")
    os._exit(0)
