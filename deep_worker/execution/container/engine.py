"""Finding Podman or Docker, and the options in which they differ. All of it blocks."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.protected import SYSTEM_FOLDERS

FOLDERS = (
    *SYSTEM_FOLDERS, "/usr/sbin", "/sbin", "/run/wrappers/bin", "/snap/bin", "/opt/homebrew/bin", "/opt/podman/bin",
    "/Applications/Docker.app/Contents/Resources/bin",
)  # fmt: skip
MAX_PROCESSES = 4096
_SECONDS = 30
_VARIABLES = ("HOME", "USER", "LOGNAME", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK", "STORAGE_DRIVER")
_PREFIXES = ("XDG_", "DOCKER_", "CONTAINER_", "CONTAINERS_", "PODMAN_")
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


@dataclass(frozen=True, slots=True)
class Engine:
    program: str
    env: dict[str, str]
    is_podman: bool
    maps_root: bool  # the container's root is the user outside
    can_limit: bool

    def options(self, settings: Settings) -> list[str]:
        """Return the options of `run` that confine a container, and make its files the user's."""
        user = "0:0" if self.maps_root else f"{os.getuid()}:{os.getgid()}"
        options = ["--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck"]
        options += [f"--user={user}", "--userns=host", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        options += ["--security-opt=label=disable"]  # SELinux would otherwise need the user's files relabelled
        if not user.startswith("0:"):
            options += ["--env=HOME=/tmp/home"]  # the image has no home folder for this user
        if self.is_podman:  # both engines would copy in the proxies' addresses, which may hold a password
            options += ["--http-proxy=false"]
        else:
            options += [f"--env={spelling}=" for name in _PROXIES for spelling in (name, name.upper())]
        if not settings.sandbox_network:
            options += ["--network=none"]
        if self.can_limit:
            options += [f"--pids-limit={MAX_PROCESSES}"]
        if settings.cpus:
            options += [f"--cpus={settings.cpus:g}"]
        if settings.memory:
            options += [f"--memory={settings.memory}", f"--memory-swap={settings.memory}"]
        return options


def programs(choice: str | None) -> list[str]:
    """List the engines that are installed. PATH is not used, since it may lead into a workspace."""
    names = [os.path.expanduser(choice)] if choice else ["podman", "docker"]
    if found := list(filter(None, (shutil.which(name, path=os.pathsep.join(FOLDERS)) for name in names))):
        return found
    raise CapabilityError(
        f"--container needs Podman or Docker, and found no {' or '.join(names)}. "
        "Install one, as with `apt install podman`, or give its full path with --container-engine."
    )


def find(settings: Settings, env: Mapping[str, str]) -> Engine:
    """Return the first engine that works and has the image. It never pulls one."""
    image, problems = settings.container or "", list[str]()
    for program in programs(settings.container_engine):
        try:
            engine = examine(program, env)
        except CapabilityError as error:
            problems.append(str(error))
            continue
        if _ask(program, engine.env, "image", "inspect", image).returncode:
            name = os.path.basename(program)
            problems.insert(0, f"{name} has no image {image}. Build it, or run `{name} pull {image}`.")
        elif (settings.cpus or settings.memory) and not engine.can_limit:
            problems.insert(0, f"{program} cannot enforce --cpus or --memory here. Turn on cgroups v2, or drop them.")
        else:
            return engine
    raise CapabilityError(problems[0])


def examine(program: str, env: Mapping[str, str]) -> Engine:
    own = {name: value for name, value in env.items() if name in _VARIABLES or name.startswith(_PREFIXES)}
    own["PATH"] = os.pathsep.join([*FOLDERS, os.path.dirname(program)])
    done = _ask(program, own, "info", "--format", "{{json .}}")
    try:
        info: dict[str, Any] = json.loads(done.stdout)
    except ValueError:
        info = {}
    if done.returncode or not info or info.get("ServerErrors"):
        said = " ".join(info.get("ServerErrors") or done.stderr.split())[:500] or f"exit code {done.returncode}"
        raise CapabilityError(
            f"{program} does not work ({said}). Start its service or virtual machine, and check it with "
            f"`{os.path.basename(program)} info`."
        )
    if host := info.get("host"):  # Podman, even under the name docker
        rootless = host["security"]["rootless"]
        return Engine(program, own, True, rootless, not rootless or host.get("cgroupVersion") != "v1")
    rootless = any("rootless" in option for option in info.get("SecurityOptions") or ())
    is_desktop = sys.platform == "linux" and info.get("OperatingSystem") == "Docker Desktop"
    maps_root = rootless or (is_desktop and "microsoft" not in info.get("KernelVersion", ""))
    return Engine(program, own, False, maps_root, info.get("CgroupDriver") != "none")


def report(choice: str | None, env: Mapping[str, str]) -> Iterator[tuple[bool, str]]:
    """Say of each engine that is installed whether it works."""
    for program in programs(choice):
        try:
            rootless = " without root" * examine(program, env).maps_root
            yield True, f"{program} answers{rootless}, so --container can be used."
        except CapabilityError as error:
            yield False, str(error)


def _ask(program: str, env: dict[str, str], *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [program, *arguments], env=env, cwd="/", input="", capture_output=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CapabilityError(f"{program} does not answer ({error}). Check that it is installed and runs.") from None
