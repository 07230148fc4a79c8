"""The local process of one command in a container. However it ends, the keeper then ends the command's processes.

It is run as a script, and imports only the standard library. Its arguments are the descriptor of its connection to the
keeper, the command's id, and the engine's command line, with `JOB` after them for a job. On SIGUSR1, the processes are
killed with no time to tidy up.
"""

import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress

JOB = "--deep-worker-job"


def main() -> int:
    descriptor, command, program, *arguments = sys.argv[1:]
    kind = arguments.pop() if arguments[-1] == JOB else "call"
    has_input = not stat.S_ISCHR(os.fstat(0).st_mode)
    keeper, answer = socket.socket(fileno=int(descriptor)), b""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))

    def kill_at_once(*_: object) -> None:
        keeper.sendall(b"!")
        sys.exit(128 + signal.SIGKILL)

    try:
        keeper.sendall(f"{command} {kind}".encode())
        signal.signal(signal.SIGUSR1, kill_at_once)
        code = subprocess.call([program, "exec", *["--interactive"] * has_input, *arguments])
    except OSError as error:
        print(f"The command did not start: {error}", file=sys.stderr)
        code = 126
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        with suppress(OSError):
            keeper.shutdown(socket.SHUT_WR)
            answer = keeper.recv(1)
    if not answer:
        print("[The container has ended. The next command gets a new one.]", file=sys.stderr)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
