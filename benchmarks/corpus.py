"""The files that agents read: distinct 2 KB pieces of real Python source."""

import os
import random
import sysconfig

FILE_BYTES = 2048
_MAX_LINES = 95  # deepagents reads 100 lines unless asked for more
_MAX_BYTES = 50_000  # taken from one source file


def file_name(number):
    return f"src/{number // 100:03}/{number:05}.py"


def mark(number):
    """The first line of a file, by which the server knows that it was read."""
    return f"# piece-{number:05}"


def _pieces(size):
    """Pieces of this interpreter's library and packages, in an order fixed by a seed.

    They are shuffled across files, or one large generated file would decide how well the corpus compresses.
    """
    roots = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    found = {
        f"{at}/{name}" for root in roots for at, _, names in os.walk(root) for name in names if name.endswith(".py")
    }
    sources = sorted(found, key=lambda path: path.split("/"))  # as strings, since so many Paths take a second
    places = [(path, at) for path in sources for at in range(0, min(os.path.getsize(path), _MAX_BYTES) - size, size)]
    random.Random(0).shuffle(places)
    for path, at in places:
        with open(path, "rb") as file:
            file.seek(at)
            yield file.read(size)


def write_corpus(workspace, count):
    seen = set()
    for piece in _pieces(FILE_BYTES - len(f"{mark(0)}\n\n")):
        if b"PRIVATE KEY" in piece:  # a library's sample key, which deep-worker would ask before reading
            continue
        if piece.isascii() and b"\r" not in piece and piece.count(b"\n") <= _MAX_LINES and piece not in seen:
            path = workspace / file_name(len(seen))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"%b\n%b\n" % (mark(len(seen)).encode(), piece))
            seen.add(piece)
            if len(seen) == count:
                return
    raise SystemExit(f"This Python has source for {len(seen):,} files, and {count:,} are needed. Try --quick.")
