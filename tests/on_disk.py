"""For tests that look for a secret in files, where compression would hide it."""

import zlib

from deep_worker.config.paths import AgentDir
from deep_worker.store.schema import reading


def on_disk(path):
    """Return a file's bytes and, for an agent's database, the text in its packs too."""
    if path != (agent := AgentDir(path.parent)).database:
        return path.read_bytes()
    with reading(agent) as db:
        packs = db.execute("SELECT data FROM packs WHERE length(data) != size").fetchall()
    return path.read_bytes() + b"".join(zlib.decompress(data) for (data,) in packs)
