"""What a holder holds: a command with the same kinds of stdin, stdout and stderr as the user's, or a tunnel."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import termios
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from deep_worker.cli.remote import HOST_VARIABLE
from deep_worker.cli.remote.link import STDERR, STDIN, STDOUT, TERMINAL, Kind, Link, background, chunks, write_all
from deep_worker.config.hosts import NO_FOLDER


class Request(TypedDict, total=False):
    port: int  # for a tunnel; the rest is for a command
    module: str
    argv: list[str]
    dir: str
    by_ssh: bool
    streams: list[int | None]  # what carries each of the descriptors 0, 1 and 2
    terminal: dict[str, str]  # the variables that describe it
    size: tuple[int, int]
    raw: bool  # whether this side echoes and edits lines, or the user's terminal does


class Tunnel:
    def __init__(self, link: Link, port: int) -> None:
        self._link, self._port = link, port

    def handle(self, kind: Kind, argument: int, data: bytes) -> None:
        if kind == Kind.OPEN:
            background(self._open, argument)

    def end(self) -> None:
        """The connections end with the process."""

    def _open(self, stream: int) -> None:
        connection = socket.socket()
        connection.connect_ex(("127.0.0.1", self._port))  # if this fails, the stream ends at once
        self._link.splice(stream, connection)


class Command:
    def __init__(self, link: Link, request: Request) -> None:
        self._link = link
        self._process: subprocess.Popen[bytes] | None = None
        self._ours: dict[int, int] = {}  # our end of each stream
        self._shown = 0  # chunks of the terminal's output
        self._stdin_lock = threading.Lock()
        try:
            self._start(request)
        except OSError as error:
            reason = f"Cannot work in {error.filename}: {error.strerror}. Name a folder that exists there, as HOST:DIR."
            if request["by_ssh"] and request["dir"].isdecimal():
                reason += " A port goes in ~/.ssh/config."
            link.send(Kind.REFUSED, data=reason.encode(errors="replace")[:4000])

    def handle(self, kind: Kind, argument: int, data: bytes) -> None:
        if kind == Kind.SIGNAL:
            self._signal(signal.Signals[data.decode()])
        elif kind == Kind.SIZE and TERMINAL in self._ours:
            termios.tcsetwinsize(self._ours[TERMINAL], json.loads(data))
        elif kind == Kind.LINE and argument == self._shown:  # or else it answers a prompt that is no longer the last
            background(write_all, self._ours[TERMINAL], data)
        elif kind == Kind.QUIET:
            self._show_as_writer(False)

    def end(self) -> None:
        self._signal(signal.SIGHUP)  # as when a terminal closes: the turn goes on

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, number)

    def _start(self, request: Request) -> None:
        env = {name: value for name, value in os.environ.items() if name != HOST_VARIABLE} | request["terminal"]
        if request["dir"]:
            os.chdir(os.path.expanduser(request["dir"]))
            env["PWD"] = os.getcwd()
        elif request["by_ssh"] or os.getcwd() in ("/", os.path.realpath(os.path.expanduser("~"))):
            env[NO_FOLDER] = os.getcwd()
        streams = request["streams"]
        theirs = {stream: self._open(stream, request) for stream in set(streams) if stream is not None}

        def as_from_a_shell() -> None:
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_DFL)
            if TERMINAL in theirs:
                fcntl.ioctl(theirs[TERMINAL], termios.TIOCSCTTY, 0)

        stdin, stdout, stderr = (subprocess.DEVNULL if stream is None else theirs[stream] for stream in streams)
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-m", request["module"], *request["argv"]],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            start_new_session=True,
            preexec_fn=as_from_a_shell,  # no thread runs yet
        )
        for fd in theirs.values():
            os.close(fd)
        if STDIN in theirs:
            self._show_as_writer(True)
            background(self._feed_stdin)
        if request["raw"]:
            background(self._feed_keys)
        background(self._report, self._process)

    def _open(self, stream: int, request: Request) -> int:
        """Make a stream's pipe or terminal, and return the command's end."""
        if stream == STDIN:
            theirs, self._ours[stream] = os.pipe()
            return theirs
        self._ours[stream], theirs = os.openpty() if stream == TERMINAL else os.pipe()
        if stream == TERMINAL:
            termios.tcsetwinsize(theirs, request["size"])
            if not request["raw"]:
                modes = termios.tcgetattr(theirs)
                modes[1] &= ~termios.OPOST
                modes[3] &= ~termios.ECHO
                termios.tcsetattr(theirs, termios.TCSANOW, modes)
        return theirs

    def _show_as_writer(self, writing: bool) -> None:
        """`run` waits for the end of a pipe that is some process's stdout, so a slow link cannot cut input short."""
        with self._stdin_lock:
            os.dup2(self._ours.get(STDIN, 2) if writing else 2, 1)

    def _feed_stdin(self) -> None:
        with suppress(OSError):
            for chunk in self._link.drain(STDIN):
                self._show_as_writer(True)
                write_all(self._ours[STDIN], chunk)
        os.close(self._ours.pop(STDIN))
        self._show_as_writer(False)

    def _feed_keys(self) -> None:
        with suppress(OSError):
            for chunk in self._link.drain(TERMINAL):
                write_all(self._ours[TERMINAL], chunk)

    def _output(self, stream: int) -> Iterator[bytes]:
        for chunk in chunks(self._ours[stream]):
            self._shown += stream == TERMINAL
            yield chunk

    def _report(self, process: subprocess.Popen[bytes]) -> None:
        outputs = [stream for stream in (STDOUT, STDERR, TERMINAL) if stream in self._ours]
        for thread in [background(self._link.pour, stream, self._output(stream)) for stream in outputs]:
            thread.join()
        code = process.wait()
        self._link.send(Kind.EXIT, code if code >= 0 else 128 - code)
