"""What surrounds the daemon: an installation that can be upgraded, a clock, and a disk that can fill up."""

import errno
import mmap
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import deep_worker

LOG_BYTES = 32_000  # logs rotate at this size, since a month of this work would not reach the real one
_SOURCE = Path(deep_worker.__file__).parent.parent
_COMMANDS = {"deep-worker": "deep_worker.cli", "dwcli": "dwcli"}
_UNSHARE = ["unshare", "--map-root-user", "--mount"]


class Installation:
    """A copy of the product in an environment of its own, which borrows the dependencies of this one."""

    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root, self.python = root, root / "bin/python"
        self._packages = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
        shutil.copy(Path(__file__).with_name("injected.py"), self._packages / "soak_injected.py")
        (self._packages / "soak.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport soak_injected\n")
        (root / "log-bytes").write_text(str(LOG_BYTES))
        for package in ("deep_worker", "dwcli"):
            shutil.copytree(_SOURCE / package, self._packages / package)

    def command(self, name):
        return [self.python, "-I", "-m", _COMMANDS[name]]

    def upgrade(self):
        """Raise the version in place, under the running daemon, and return the new one."""
        version = f"{int(deep_worker.__version__.partition('.')[0]) + 10}.0.0"
        path = self._packages / "deep_worker/__init__.py"
        path.write_text(re.sub(r'__version__ = ".*"', f'__version__ = "{version}"', path.read_text()))
        return version


class Clock:
    """The real time plus an offset, which `injected.py` reads from shared memory."""

    def __init__(self, path):
        path.write_bytes(bytes(8))
        with open(path, "r+b") as file:
            self._offset = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def now(self):
        return time.time() + self._offset[0]

    def move_to(self, when):
        self._offset[0] += max(0, when - self.now())


class Disk:
    """A small tmpfs. Only a process in a mount namespace of its own may make one."""

    def __init__(self, path):
        self.path, self._ballast = path, path / "ballast"
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "soak", path], check=True)

    def fill(self):
        with open(self._ballast, "ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        self._ballast.unlink(missing_ok=True)

    def remove(self, keep):
        """Unmount it. With `keep`, its files stay at the same path."""
        self.free()
        copy = self.path.with_name("copy")
        if keep:
            shutil.copytree(self.path, copy, ignore=shutil.ignore_patterns("*.sock"))
        subprocess.run(["umount", "--lazy", self.path], check=True)
        if keep:
            copy.replace(self.path)


def can_mount():
    trial = [*_UNSHARE, "mount", "-t", "tmpfs", "soak", "/tmp"]
    return bool(shutil.which("unshare")) and not subprocess.run(trial, capture_output=True).returncode


def enter_namespace(arguments):
    """Start this program again, where nobody else sees what it mounts."""
    os.execvp(_UNSHARE[0], [*_UNSHARE, sys.executable, "-m", "tests.soak", *arguments])
