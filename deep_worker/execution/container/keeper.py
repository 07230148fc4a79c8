"""The process that stays with one container: it starts it, ends each command's processes in it, and removes it.

It is run as a script, reads its request from stdin, and imports only the standard library. Each command holds a
connection to its socket. If the keeper is killed, the container's input closes, and the engine removes it.
"""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

START_SECONDS = 120
GRACE = 0.5  # seconds from TERM to KILL, so that both fit in the time that the relay gets to end
PATIENCE = 10  # seconds after which a command that will not end costs the whole container
UNUSED_SECONDS = 5  # how long a container waits for its first command, whose call may have been cancelled
_BEAT = 0.5


class Keeper:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.about = request, request["about"]
        self.lock = threading.Lock()  # held to count commands, and to speak to the container
        self.commands, self.last_used, self.idle, self.is_broken = 0, 0.0, UNUSED_SECONDS, False
        self.daemon: int = request["lifeline"]  # a pipe that closes when the latest daemon to use the container ends
        self.errors = tempfile.TemporaryFile(dir=request["scratch"])  # noqa: SIM115
        self.engine = subprocess.Popen(
            request["argv"], env=request["env"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors
        )
        assert self.engine.stdin and self.engine.stdout
        self.input, self.output = self.engine.stdin.fileno(), self.engine.stdout.fileno()

    def read(self, seconds: float) -> list[str]:
        line = b""
        while not line.endswith(b"\n") and len(line) < 1 << 16:
            if not _is_ready([self.output], seconds) or not (more := os.read(self.output, 4096)):
                return []
            line += more
        return line.decode(errors="replace").split()

    def start(self) -> str:
        """Wait for the container, and return what went wrong, if anything did."""
        if (words := self.read(START_SECONDS))[:1] == ["ready"]:
            self.about["shell"] = words[-1]
            self.about["leaks"] = [self.request["doubtful"][int(number)] for number in words[1:-1]]
            return ""
        with suppress(subprocess.TimeoutExpired):
            self.engine.wait(2)
        said = os.pread(self.errors.fileno(), 2000, 0).decode(errors="replace")
        return " ".join(said.split()) or "it gave no answer"

    def serve(self, listener: socket.socket, inode: int) -> None:
        self.last_used = time.monotonic()
        while not self.is_broken and self.engine.poll() is None and all(map(os.path.isdir, self.request["needs"])):
            if _is_ready([listener.fileno()], _BEAT):
                with self.lock:
                    self.commands += 1
                threading.Thread(target=self.attend, args=(listener.accept()[0],), daemon=True).start()
                continue
            with self.lock:
                is_idle = time.monotonic() - self.last_used > self.idle
                is_replaced = _inode(self.request["socket"]) != inode
                if not self.commands and (is_idle or is_replaced or _is_ready([self.daemon], 0)):
                    return

    def attend(self, connection: socket.socket) -> None:
        """Stay with one command until it ends. One that is not a job also ends with its daemon."""
        command, lifelines, first_signal = "", list[int](), "TERM"
        with connection:
            with suppress(OSError, ValueError):
                lifelines = socket.recv_fds(connection, 1, 1)[1]
                (lifeline,) = lifelines
                with self.lock:
                    os.dup2(lifeline, self.daemon)
                connection.sendall(json.dumps(self.about).encode() + b"\n")
                command, kind = connection.recv(200).decode().split()
                self.idle = self.request["idle"]
                _is_ready([connection.fileno(), *lifelines * (kind == "call")], None)
                if connection.recv(1, socket.MSG_DONTWAIT):  # the guard wants it gone at once
                    first_signal = "KILL"
            if command and not self.end(command, first_signal):
                self.is_broken = True
            with self.lock:
                self.commands, self.last_used = self.commands - 1, time.monotonic()
            for lifeline in lifelines:
                os.close(lifeline)
            if not self.is_broken:
                with suppress(OSError):
                    connection.sendall(b".")

    def end(self, command: str, name: str) -> bool:
        """End a command's processes, beginning with the signal `name`, and say whether that worked."""
        began, sessions = time.monotonic(), list[str]()
        with suppress(OSError, ValueError):
            while time.monotonic() - began < PATIENCE:
                with self.lock:
                    scope = "all" if self.commands == 1 else "own"
                    os.write(self.input, f"{name} {command} {scope} {' '.join(sessions)}\n".encode())
                    count, *sessions = self.read(PATIENCE)
                if count == "0":
                    return True
                time.sleep(0.03)
                name = "KILL" if time.monotonic() - began > GRACE else "CONT"
        return False

    def remove(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.close(self.input)
        # The removal is no child of ours, so that it goes on even if the keeper and its children are being ended.
        argv = ["/bin/sh", "-c", '"$@" &', "sh", *self.request["remove"]]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(argv, env=self.request["env"], capture_output=True, start_new_session=True, timeout=60)
        self.engine.kill()


def _is_ready(descriptors: list[int], seconds: float | None) -> bool:
    return bool(select.select(descriptors, [], [], seconds)[0])


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


def main() -> None:
    request = json.load(sys.stdin)
    if os.fork():  # the parent exits at once, so the daemon has no child to wait for
        os._exit(0)
    os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    request["lifeline"] = os.dup(request["lifeline"])  # a low number, which select needs
    keeper, inode = Keeper(request), None
    try:
        if problem := keeper.start():
            print(problem, flush=True)
            return
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(request["socket"])
            listener.listen(64)
            inode = os.stat(request["socket"]).st_ino
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the daemon waits for the end of this output
            try:
                keeper.serve(listener, inode)
            finally:
                if _inode(request["socket"]) == inode:
                    os.unlink(request["socket"])
    finally:
        keeper.remove()
        shutil.rmtree(request["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
