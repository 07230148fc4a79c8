"""A disk that can lose what was written but not synced. `disk.c` keeps the undo journals that this plays back."""

import os
import struct
import subprocess
from collections import Counter
from pathlib import Path

_RECORD = struct.Struct("qqq4096s")


class Disk:
    def __init__(self, root, state):
        self._state, self._journals, library = state, root / "journals", root / "disk.so"
        self._journals.mkdir()
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], env={"PATH": os.defpath}, check=True)
        self.env = {"LD_PRELOAD": str(library), "CHAOS_STATE": str(state), "CHAOS_JOURNALS": str(self._journals)}

    def cut(self, kept=lambda blocks: 0):
        """Undo each file's unsynced blocks, but for the first `kept(blocks)`. Returns how many each file name lost.

        No process may be left that writes to the state folder.
        """
        lost, names = Counter(), {path.stat().st_ino: path.name for path in self._files()}
        for journal in sorted(self._journals.glob("*.undo")):
            if not (name := names.get(int(journal.stem))):
                continue  # the file was deleted
            raw = journal.read_bytes()
            records = list(_RECORD.iter_unpack(raw[: len(raw) - len(raw) % _RECORD.size]))
            with open(journal.with_suffix(".file"), "r+b", buffering=0) as file:
                for offset, size, length, old in reversed(records[kept(len(records)) :] if records else []):
                    os.pwrite(file.fileno(), old[:length], offset)
                    file.truncate(size)
                    lost[name] += 1
        for path in [*self._journals.iterdir(), *self._state.glob("*/*-shm")]:
            path.unlink()
        return lost

    def _files(self):
        return (Path(folder, name) for folder, _, names in os.walk(self._state) for name in names)
