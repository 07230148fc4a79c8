"""Which threads write in the same folder during their present turns, whichever agents they belong to."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True)
class _Writer:
    met: set[str] = field(default_factory=set)
    told_of: set[str] = field(default_factory=set)


_writers: dict[tuple[str, bytes], _Writer] = {}  # by thread and workspace


def join(thread_id: str, root: bytes) -> None:
    from deep_worker.snapshots.windows import overlap

    if (thread_id, root) in _writers:
        return
    writer = _Writer()
    for (other_id, folder), other in _writers.items():
        if other_id != thread_id and overlap(root, folder):
            writer.met.add(other_id)
            other.met.add(thread_id)
    _writers[thread_id, root] = writer


def news(thread_id: str, root: bytes) -> list[str]:
    """Return the other writers that the thread has yet to be told of."""
    writer = _writers.get((thread_id, root), _Writer())
    new, writer.told_of = sorted(writer.met - writer.told_of), set(writer.met)
    return new


def leave(thread_id: str) -> None:
    for key in [key for key in _writers if key[0] == thread_id]:
        del _writers[key]
