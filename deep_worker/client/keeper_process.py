"""The keeper holds the agents' environments in memory, so that they outlast the daemon and never touch the disk.

It is run as a script with a listening socket, and imports only the standard library. On each connection it reads one
JSON line and answers with one: "get" asks for what it holds, "exit" ends it, and an object replaces what it holds.
"""

import json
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
        with suppress(OSError, ValueError), listener.accept()[0] as connection:
            connection.settimeout(CHECK_SECONDS)
            request = json.loads(line := connection.makefile("rb").readline())
            if request == "exit":
                os.unlink(path)
                os._exit(0)
            held = held if request == "get" else line
            connection.sendall(held if request == "get" else b"{}\n")


if __name__ == "__main__":
    with suppress(FileNotFoundError):
        main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
