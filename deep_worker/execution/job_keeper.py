"""The process that stays with one job: it caps the output and saves the exit code, with or without a daemon.

It is run as a script, reads its request from stdin, and imports only the standard library.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress

DROPPED = b"\n[output was dropped here, to stay within maxOutput]\n"


def append(log: int, data: bytes, cap: int) -> None:
    """When the file is full, keep its first and last quarter. Cut between words, so a key can still be masked."""
    size = os.fstat(log).st_size
    if size + len(data) > cap:
        whole, quarter = os.pread(log, size, 0) + data, cap // 4
        head, tail = whole.partition(DROPPED)[0][:quarter], whole[len(whole) - quarter :]
        head = head[: max(head.rfind(b"\n"), head.rfind(b" ")) + 1 or len(head) // 2]
        start = min((at for at in (tail.find(b"\n"), tail.find(b" ")) if at >= 0), default=len(tail) // 2)
        data, size = (head + DROPPED + tail[start + 1 :])[:cap], 0
        os.ftruncate(log, 0)
    os.pwrite(log, data, size)


def main() -> None:
    request = json.load(sys.stdin)
    if os.fork():  # the parent exits at once, so the daemon has no child to wait for
        os._exit(0)
    os.setsid()
    log, cap = request["log"], request["cap"]
    try:
        job = subprocess.Popen(
            request["argv"], cwd=request["cwd"], env=request["env"], pass_fds=request["fds"],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
    except OSError as error:
        append(log, f"The job could not start: {error}\n".encode(errors="replace"), cap)
        code = 126
    else:
        assert job.stdout
        while data := os.read(job.stdout.fileno(), 1 << 16):
            with suppress(OSError):  # if the disk is full, the output is lost but the job goes on
                append(log, data, cap)
        code = job.wait()
    with open(request["exit"], "r+") as file:
        file.write(f"{code if code >= 0 else 128 - code:<3}")
        file.flush()
        os.fsync(file.fileno())
    os.write(request["pipe"], b".")


if __name__ == "__main__":
    main()
