"""Run a command on another machine, with this process's stdin, stdout, stderr and signals."""

from __future__ import annotations

import json
import os
import re
import select
import shlex
import signal
import stat
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import suppress

from deep_worker.cli.output import in_foreground, note, notes
from deep_worker.cli.pipes import is_output_of_a_command
from deep_worker.cli.remote import HOST_VARIABLE, Choice, paths
from deep_worker.cli.remote.held import Request
from deep_worker.cli.remote.keyboard import Keyboard
from deep_worker.cli.remote.link import STDERR, STDIN, STDOUT, TERMINAL, Kind, background, chunks, write_all
from deep_worker.cli.remote.session import Session
from deep_worker.config import hosts
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home

_DESCRIBE_A_TERMINAL = ("TERM", "COLORTERM", "NO_COLOR")
_HINT = re.compile(rb"(: |`)(dwcli|deep-worker) [-a-zA-Z]")
_ENDING_SECONDS = 3
_QUIET_SECONDS = 0.5  # well within the time that `run` gives a silent pipe


def host_of(choice: Choice) -> hosts.Host:
    return hosts.find(config_in_force(Home()), choice.host, choice.via)


def run(choice: Choice, module: str, argv: list[str], reads_stdin: bool = False, takes_keys: bool = False) -> int:
    """Run `python -m module` there.

    A pipe is left unread unless `reads_stdin`, as it may be a shell loop's. `takes_keys` puts the terminal in raw mode.
    """
    command = _Command(host_of(choice), reads_stdin, takes_keys)
    notes(paths.before(command.host.name, argv))
    code = command.run(module, argv)
    if code == 0 and module == "dwcli":
        notes(paths.after(command.host.name, argv, os.isatty(1)))
    if command.gave_a_hint and choice.by_flag:
        flags = shlex.join(["--host", choice.host] * bool(choice.host) + ["--via", choice.via] * bool(choice.via))
        other_way = "" if choice.via else f", or set {HOST_VARIABLE}"
        note(f"To run a command named above on {command.host.name}, add {flags}{other_way}.")
    return code


def capture(host: hosts.Host, argv: list[str]) -> tuple[int, bytes, bytes]:
    """Run dwcli there with no input, and return its exit code, stdout and stderr."""
    session = Session(host)
    output: dict[int, list[bytes]] = {STDOUT: [], STDERR: []}
    readers = [background(output[stream].extend, session.link.drain(stream)) for stream in output]
    code = session.run(_request(host, "dwcli", argv, [None, STDOUT, STDERR]))
    for reader in readers:
        reader.join()
    return code, b"".join(output[STDOUT]), b"".join(output[STDERR])


def _request(host: hosts.Host, module: str, argv: list[str], streams: list[int | None]) -> Request:
    return Request(module=module, argv=argv, dir=host.dir, by_ssh=not host.via, streams=streams, terminal={}, raw=False)


class _Command:
    def __init__(self, host: hosts.Host, reads_stdin: bool, takes_keys: bool) -> None:
        self.host, self.gave_a_hint = host, False
        self._session = Session(host)
        self._link = self._session.link
        self._failed_write: OSError | None = None
        typing = os.isatty(0) and in_foreground()
        piped = reads_stdin and bool(sys.stdin) and not os.isatty(0) and not stat.S_ISCHR(os.fstat(0).st_mode)
        stdout = TERMINAL if os.isatty(1) else STDOUT
        # After 2>&1 they share a stream, which keeps their order.
        stderr = TERMINAL if os.isatty(2) else stdout if os.path.sameopenfile(1, 2) else STDERR
        self._streams = [TERMINAL if typing else STDIN if piped else None, stdout, stderr]
        self._outputs = {stderr: 2, stdout: 1}
        self._raw = typing and takes_keys
        self._keyboard = Keyboard(self._link, self._raw) if typing else None

    def run(self, module: str, argv: list[str]) -> int:
        request = _request(self.host, module, argv, self._streams)
        if TERMINAL in self._streams:
            request["terminal"] = {name: os.environ[name] for name in _DESCRIBE_A_TERMINAL if name in os.environ}
            request["size"], request["raw"] = self._size(), self._raw
            signal.signal(signal.SIGWINCH, self._resize)
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        for number, handler in handlers.items():
            if handler != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._pass_signal)
        if STDIN in self._streams:
            background(self._link.pour, STDIN, self._stdin())
        writers = [background(self._write, stream, fd) for stream, fd in self._outputs.items()]

        def on_change(connected: bool) -> None:
            if not connected and self._session.has_ended:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                for writer in writers:  # the last output is for a terminal that is still raw
                    writer.join()
            if self._keyboard:
                self._keyboard.connected(connected)

        try:
            code = self._session.run(request, on_change)
        except KeyboardInterrupt:
            if not self._failed_write:
                raise
        if self._failed_write:
            raise self._failed_write
        return code

    def _size(self) -> tuple[int, int]:
        return termios.tcgetwinsize(self._streams.index(TERMINAL))

    def _resize(self, *_: object) -> None:
        with suppress(termios.error):
            background(self._link.send, Kind.SIZE, 0, json.dumps(self._size()).encode())

    def _pass_signal(self, number: int, _: object) -> None:
        if not self._session.connected:
            if self._session.has_begun:
                note(f"\nThe link is down, so nothing was interrupted. A turn goes on at {self.host.name}.")
            raise SystemExit(128 + number)
        # A handler runs in the midst of the link's own work, so it leaves the sending to a thread.
        background(self._send_signal, signal.Signals(number))

    def _send_signal(self, number: signal.Signals) -> None:
        self._session.leaving |= number != signal.SIGINT
        self._link.send(Kind.SIGNAL, data=number.name.encode())
        if number != signal.SIGINT:
            time.sleep(_ENDING_SECONDS)  # the exit code may be stuck behind output that nobody reads
            self._session.leave()

    def _stdin(self) -> Iterator[bytes]:
        source = chunks(0)
        while True:
            while not select.select([0], [], [], _QUIET_SECONDS)[0]:
                if not is_output_of_a_command() and not select.select([0], [], [], 0)[0]:
                    self._link.send(Kind.QUIET)
                    break
            if not (chunk := next(source, b"")):
                return
            yield chunk

    def _write(self, stream: int, fd: int) -> None:
        for chunk in self._link.drain(stream):
            if stream == TERMINAL and self._keyboard:
                self._keyboard.showing(chunk)
            self.gave_a_hint |= stream != STDOUT and bool(_HINT.search(chunk))
            try:
                write_all(fd, chunk)
            except OSError as error:  # the reader has left, or the disk is full
                self._failed_write = error
                self._session.leave()
