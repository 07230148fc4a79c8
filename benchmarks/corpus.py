"""The files that agents read: distinct 2 KB pieces of real Python source."""

import random
import sysconfig
from pathlib import Path

FILE_BYTES = 2048
_MAX_LINES = 95  # deepagents reads 100 lines unless asked for more


def file_name(number):
    return f"src/{number // 100:03}/{number:05}.py"


def mark(number):
    """The first line of a file, by which the server knows that it was read."""
    return f"# piece-{number:05}"


def write_corpus(workspace, count):
    """The source is this interpreter's library and packages, in an order fixed by a seed."""
    roots = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")}
    sources = sorted({path for root in roots for path in root.rglob("*.py")})
    random.Random(0).shuffle(sources)
    seen, size = set(), FILE_BYTES - len(f"{mark(0)}\n\n")
    for source in sources:
        data = source.read_bytes()
        for start in range(0, len(data) - size, size):
            piece = data[start : start + size]
            if piece.isascii() and b"\r" not in piece and piece.count(b"\n") <= _MAX_LINES and piece not in seen:
                path = workspace / file_name(len(seen))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"%b\n%b\n" % (mark(len(seen)).encode(), piece))
                seen.add(piece)
                if len(seen) == count:
                    return
    raise SystemExit(f"This Python has source for {len(seen):,} files, and {count:,} are needed. Try --quick.")
