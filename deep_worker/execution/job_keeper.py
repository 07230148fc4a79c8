"""The process that stays with one job: it masks and caps the output and saves the exit code, daemon or no daemon.

It is run as a script, reads its request from stdin, and imports only the standard library.
"""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress

DROPPED = b"\n[output was dropped here, to stay within maxOutput]\n"


def masked(reads: Iterable[bytes], keys: list[bytes], mask: bytes) -> Iterator[bytes]:
    """Replace the keys, given longest first. Only an ending that could begin a key waits for the next read."""
    pattern, held = re.compile(b"|".join(map(re.escape, keys)) or b"(?!)"), b""
    longest = max(map(len, keys), default=0)
    for read in reads:
        data = held + read
        starts = range(max(len(data) - longest, 0), len(data))
        cut = next((at for at in starts if any(key.startswith(data[at:]) for key in keys)), len(data))
        cut = next((found.start() for found in pattern.finditer(data) if found.start() < cut < found.end()), cut)
        yield pattern.sub(mask, data[:cut])
        held = data[cut:]
    yield pattern.sub(mask, held)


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


def hold_input(writer: int, closer: int) -> None:
    """Keep the job's input open between senders, until a byte comes through `closer`."""
    os.read(closer, 1)
    os.close(writer)


def main() -> None:
    request = json.load(sys.stdin)
    if os.fork():  # the parent exits at once, so the daemon has no child to wait for
        os._exit(0)
    os.setsid()
    log, cap = request["log"], request["cap"]
    stdin = request["stdin"]
    try:
        job = subprocess.Popen(
            request["argv"], cwd=request["cwd"], env=request["env"], pass_fds=request["fds"],
            stdin=stdin["reader"] if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
    except OSError as error:
        append(log, f"The job could not start: {error}\n".encode(errors="replace"), cap)
        code = 126
    else:
        assert job.stdout
        if stdin:
            os.close(stdin["reader"])
            threading.Thread(target=hold_input, args=(stdin["writer"], stdin["closer"]), daemon=True).start()
        output, keys = job.stdout.fileno(), [key.encode(errors="replace") for key in request["keys"]]
        for data in masked(iter(lambda: os.read(output, 1 << 16), b""), keys, request["mask"].encode()):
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
