"""The real Podman, with its storage and settings in a temporary folder, and an image of this machine's programs."""

import io
import os
import re
import shutil
import subprocess
import tarfile

from deep_worker.execution.container.engine import FOLDERS

PATH = os.pathsep.join(FOLDERS)
IMAGE, NO_BASH, NO_SHELL = "localhost/full", "localhost/no-bash", "localhost/no-shell"
_PROGRAMS = (
    "sh", "bash", "cat", "cp", "env", "git", "grep", "id", "ls", "mkdir", "mv", "setsid", "sleep", "tail", "touch",
)  # fmt: skip
# crun refuses mixed cgroup versions, and Podman's own limits may be above what this machine allows.
_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{0}/tmp"
[network]
network_config_dir = "{0}/networks"
"""
_STORAGE = """
[storage]
driver = "vfs"
graphroot = "{0}/graph"
rootless_storage_path = "{0}/graph"
runroot = "{0}/run"
"""
# `podman info` searches the package manager's files, which takes longer than a container's start.
_REMEMBERING = """#!/bin/sh
[ "$1" = info ] || exec podman "$@"
[ -e {0}/info ] || {{ podman "$@" > {0}/info.$$ && mv {0}/info.$$ {0}/info; }} || exit
exec cat {0}/info
"""


class Podman:
    """`program` is Podman too, but asks it for its `info` only once. `flags` choose that program and the main image."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "containers.conf").write_text(_SETTINGS.format(folder))
        (folder / "storage.conf").write_text(_STORAGE.format(folder))
        self.env = {"CONTAINERS_CONF": f"{folder}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf"}
        self.program = str(program := folder / "podman")
        program.write_text(_REMEMBERING.format(folder))
        program.chmod(0o755)
        self.flags = ["--container", IMAGE, "--container-engine", self.program]

    def run(self, *arguments, input=b""):
        env = self.env | {"PATH": PATH, "HOME": str(self.folder)}
        return subprocess.run(["podman", *arguments], env=env, input=input, capture_output=True)

    def build(self, name, programs):
        paths = [shutil.which(program, path=PATH) for program in programs]
        libraries = re.findall(r"(/\S+) \(", subprocess.run(["ldd", *paths], capture_output=True, text=True).stdout)
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as root:
            for path in paths:
                root.add(path, f"bin/{os.path.basename(path)}")
            for path in set(libraries):
                root.add(path)
        return self.run("import", "--change", "ENV PATH=/bin", "-", name, input=archive.getvalue())

    def problem(self):
        """Build the main image, and say why no container runs here, if none does."""
        if missing := [name for name in ("podman", "runc", "ldd", *_PROGRAMS) if not shutil.which(name, path=PATH)]:
            return f"{missing[0]} is not installed"
        if not (done := self.build(IMAGE, _PROGRAMS)).returncode:
            done = self.run("run", "--rm", "--pull=never", "--network=none", "--memory=64m", IMAGE, "id")
        return done.stderr.decode() if done.returncode else ""

    def stored_containers(self):
        """A look at the storage, which is cheap enough to repeat."""
        return list(self.folder.glob("graph/vfs-containers/*/userdata"))

    def containers(self):
        done = self.run("ps", "--all", "--quiet")
        return done.stdout.split() if not done.returncode else [done.stderr]
