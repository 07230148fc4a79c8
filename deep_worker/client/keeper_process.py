"""The keeper holds the agents' environments in memory, so that they outlast the daemon and never touch the disk.

It is run as a script with a listening socket, and imports only the standard library. On each connection it reads one
JSON line and answers with one: "get" asks for what it holds, "exit" ends it, and an object replaces what it holds.
It lives as long as the daemon, so it does without `json`, `socket` and `contextlib`, which would take megabytes.
"""

import _socket
import os
import resource
import sys

CHECK_SECONDS = 5


def main(listener: _socket.socket, path: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put the keys on disk
    held, inode = b"{}\n", os.stat(path).st_ino
    if os.fork():  # the daemon is left with no child to wait for
        os._exit(0)
    _socket.setdefaulttimeout(CHECK_SECONDS)
    listener.settimeout(CHECK_SECONDS)
    while os.stat(path).st_ino == inode:  # once its socket is gone or replaced, nobody can reach it
        try:
            connection = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            try:
                line = _read_line(connection)
                if line == b'"exit"\n':
                    os.unlink(path)
                    os._exit(0)
                if line == b'"get"\n':
                    connection.sendall(held)
                elif line.startswith(b"{") and line.endswith(b"}\n"):  # one that a crash cut short has no line break
                    held = line
                    connection.sendall(b"{}\n")
            finally:
                connection.close()
        except OSError:  # a time-out, or the daemon has died
            continue


def _read_line(connection: _socket.socket) -> bytes:
    line = bytearray()
    while not line.endswith(b"\n") and (more := connection.recv(1 << 16)):
        line += more
    return bytes(line)


if __name__ == "__main__":
    try:  # noqa: SIM105
        main(_socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
    except FileNotFoundError:
        pass
