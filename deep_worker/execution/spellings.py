"""Other spellings of a name on a disk that ignores letter case, which a mount may miss. All of it blocks."""

from __future__ import annotations

import os
import string
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

# Every character that Unicode's case folding or normalization turns into others that are all ASCII.
_FOLDED = {letter: letter.casefold() for letter in f"{string.ascii_uppercase}ß\u017fẞ\u212aﬀﬁﬂﬃﬄﬅﬆ"}
_FOLDED |= {"\u037e": ";", "\u1fef": "`"}


def other_spelling(path: Path) -> str | None:
    """Return the name in another letter case, if the disk takes that for the same file."""
    with suppress(OSError):
        other = "".join(letter.swapcase() if len(letter.swapcase()) == 1 else letter for letter in path.name)
        # Inode numbers cannot tell, since some file systems give each spelling its own.
        if other != path.name and os.path.lexists(path.with_name(other)):
            return None if {other, path.name} <= {*os.listdir(path.parent)} else other
    return None


def every_other_spelling(path: Path, most: int) -> list[str] | None:
    """List the other names that lead to this file. Return None if they are more than `most`, or cannot be listed."""
    name = path.name
    stem, suffix = os.path.splitext(name.lstrip("."))
    # HFS+ skips invisible characters, and Windows drops final dots and adds short names.
    strange = (f"{name}\u200c", f"{name}.", f"{stem.replace('.', '')[:6]}~1{suffix[:4]}")
    if not name.isascii() or any(os.path.lexists(path.with_name(other)) for other in strange):
        return None
    others = list(islice((other for other in _unfolded(name.lower()) if other != name), most + 1))
    return None if len(others) > most else [other for other in others if os.path.lexists(path.with_name(other))]


def _unfolded(name: str) -> Iterator[str]:
    if not name:
        yield ""
        return
    for written, folded in [(name[0], name[0]), *_FOLDED.items()]:
        if name.startswith(folded):
            yield from (written + rest for rest in _unfolded(name[len(folded) :]))


def slips_past_a_mount(path: Path) -> bool:
    """Tell whether this machine's Linux keeps two spellings as two entries, so that a mount on one misses the other."""
    if not (other := other_spelling(path)):
        return False
    with ExitStack() as stack, suppress(FileNotFoundError):
        held = []
        for spelling in (path, path.with_name(other)):
            held.append(os.open(spelling, os.O_PATH | os.O_NOFOLLOW))
            stack.callback(os.close, held[-1])
        return len({os.readlink(f"/proc/self/fd/{descriptor}") for descriptor in held}) > 1
    return False


def why_commands_ask(place: str, paths: Sequence[Path | str]) -> str:
    if not paths:
        return ""
    return (
        f"the {place} cannot protect {paths[0]}, which its disk also opens in another letter case "
        "(for commands to run without asking, keep the project on a case-sensitive volume)"
    )
