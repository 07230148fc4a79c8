"""The keeper holds the agents' environments in memory, so that they outlast the daemon and never touch the disk.

It is run as a script with a listening socket, and imports only the standard library. On each connection it reads one
JSON line and answers with one: "get" asks for what it holds, "exit" ends it, and an object replaces what it holds.
It parses none of them, which saves the memory that `json` and `re` take.
"""

import os
import resource
import socket
import sys
from contextlib import suppress

CHECK_SECONDS = 5


def main(listener: socket.socket, path: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would put the keys on disk
    held, inode = b"{}\n", os.stat(path).st_ino
    if os.fork():  # the daemon is left with no child to wait for
        os._exit(0)
    listener.settimeout(CHECK_SECONDS)
    while os.stat(path).st_ino == inode:  # once its socket is gone or replaced, nobody can reach it
        with suppress(OSError), listener.accept()[0] as connection:
            connection.settimeout(CHECK_SECONDS)
            line = connection.makefile("rb").readline()
            if line == b'"exit"\n':
                os.unlink(path)
                os._exit(0)
            if line == b'"get"\n':
                connection.sendall(held)
            elif line.startswith(b"{") and line.endswith(b"}\n"):  # a line that a crash cut short has no line break
                held = line
                connection.sendall(b"{}\n")


if __name__ == "__main__":
    with suppress(FileNotFoundError):
        main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
