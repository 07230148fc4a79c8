"""`--install-service` writes the file that makes systemd or launchd keep the daemon up. It runs neither."""

from __future__ import annotations

import hashlib
import os
import plistlib
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from xml.parsers.expat import ExpatError

from deep_worker.cli.output import notes, out, plain, print_json
from deep_worker.config.file import variable
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home, write_private
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError, DeepWorkerError, Refused
from deep_worker.store import metadata

# Installed files outlive upgrades, so these arguments must keep working.
_ARGUMENTS = ["-I", "-m", "deep_worker.daemon", "--standby"]
_UNIT = """\
# `deep-worker --install-service` overwrites this file. Make changes with: systemctl --user edit {name}
[Unit]
Description=deep-worker daemon
StartLimitIntervalSec=120
StartLimitBurst=20

[Service]
ExecStart={command}
Environment={environment}
# Only `deep-worker --shutdown` exits 0. After a SIGTERM it is {suspended}, with the work left for the next start.
Restart=on-failure
RestartSec=2
SuccessExitStatus={suspended}
RestartForceExitStatus={suspended} SIGTERM SIGHUP
# Background jobs outlive the daemon.
KillMode=process
# A command that is killed for its memory must not take the daemon with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


class Systemd:
    def __init__(self, home: Home) -> None:
        self.home, self.name = home, f"{_name(home)}.service"
        usual, chosen = Path.home() / ".config", Path(os.environ.get("XDG_CONFIG_HOME", ""))
        folder = chosen if chosen.is_absolute() else usual
        self.path = folder / "systemd" / "user" / self.name
        self.start = f"systemctl --user start {self.name}"
        self.reload = [f"systemctl --user restart {self.name}"]
        # systemd may not share this shell's XDG_CONFIG_HOME. Given a path, it links the file in.
        self.enable = [
            "systemctl --user daemon-reload",
            f"systemctl --user enable --now {self.name if folder == usual else shlex.quote(str(self.path))}",
            "loginctl enable-linger",
        ]
        self.remove = [
            f"systemctl --user disable --now {self.name}",
            f"rm -f {shlex.quote(str(self.path))}",
            "systemctl --user daemon-reload",
        ]

    def text(self, python: str) -> str:
        # systemd takes no quote or backslash in a program's path, and expands $ in its argv[0] but not in the path.
        shell = ["/bin/sh", "-c", 'exec "$0" "$@"'] if set(python) & set("\"'\\$*?[") else []
        words = [_quoted(word).replace("$", "$$") for word in [*shell, python]]
        return _UNIT.format(
            name=self.name,
            command=" ".join(words + _ARGUMENTS),
            environment=_quoted(f"DEEP_WORKER_HOME={self.home.root}"),
            suspended=os.EX_TEMPFAIL,
        )

    def command(self) -> list[str]:
        line = self.path.read_text("utf-8").partition("\nExecStart=")[2].partition("\n")[0]
        return shlex.split(line.replace("%%", "%").replace("$$", "$"))


class Launchd:
    def __init__(self, home: Home) -> None:
        self.home, self.name = home, f"local.{_name(home)}"
        self.path = Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"
        domain, path = f"gui/{os.getuid()}", shlex.quote(str(self.path))
        unload = f"launchctl bootout {domain}/{self.name}"
        self.start = f"launchctl kickstart {domain}/{self.name}"
        self.enable = [f"launchctl bootstrap {domain} {path}"]
        self.reload = [unload, *self.enable]
        self.remove = [unload, f"rm -f {path}"]

    def text(self, python: str) -> str:
        agent = {
            "Label": self.name,
            "ProgramArguments": [python, *_ARGUMENTS],
            "EnvironmentVariables": {"DEEP_WORKER_HOME": str(self.home.root)},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "AbandonProcessGroup": True,  # background jobs outlive the daemon
            "ProcessType": "Interactive",  # or launchd throttles the agents' commands
        }
        return plistlib.dumps(agent).decode()

    def command(self) -> list[str]:
        return list(map(str, plistlib.loads(self.path.read_bytes())["ProgramArguments"]))


Service = Systemd | Launchd


def for_this_system(home: Home) -> Service | None:
    kinds: dict[str, type[Service]] = {"linux": Systemd, "darwin": Launchd}
    return kinds[sys.platform](home) if sys.platform in kinds else None


def install(home: Home, format: str) -> int:
    service = for_this_system(home)
    if service is None:
        command = shlex.join([sys.executable, *_ARGUMENTS])
        raise CapabilityError(f"--install-service needs Linux or macOS. Have your own supervisor run: {command}")
    _check_path(str(home.root), "Choose another DEEP_WORKER_HOME.")
    _check_path(sys.executable, "Install deep-worker in another folder.")
    _check_path(str(service.path), "Choose another HOME or XDG_CONFIG_HOME.")
    text = service.text(sys.executable)
    old = service.path.read_bytes() if service.path.exists() else None
    outcome = "created" if old is None else "unchanged" if old == text.encode() else "updated"
    warnings = []
    if outcome == "updated":  # it may hold the user's own changes
        backup = service.path.with_name(f"{service.path.name}.{time.strftime('%Y%m%d-%H%M%S')}.bak")
        shutil.copy(service.path, backup)
        warnings.append(f"The earlier file is kept as {backup}.")
    if outcome != "unchanged":
        write_private(service.path, text)

    warnings += key_warnings(home)
    if isinstance(service, Systemd) and not os.path.isdir("/run/systemd/system"):
        warnings.append("systemd does not run on this machine, so nothing will start the service.")
    notes(warnings, "Warning: ")
    reload = service.reload if outcome == "updated" else []
    if format == "json":
        report = {"name": service.name, "path": str(service.path), "outcome": outcome, "warnings": warnings}
        return print_json(report | {"enable": service.enable, "reload": reload, "remove": service.remove})
    out(f"{'Already up to date:' if outcome == 'unchanged' else outcome.capitalize()} {service.path}")
    steps = {"Enable it": service.enable, "If it already runs, apply the change": reload, "Remove it": service.remove}
    for step, commands in steps.items():
        if commands:
            out("\n  ".join([f"\n{step} with:", *commands]))
    return 0


def interpreter(service: Service) -> str:
    """Return the Python that the installed file names."""
    try:
        command = service.command()
        return command[command.index(_ARGUMENTS[0], 1) - 1]
    except (ValueError, LookupError, TypeError, ExpatError):
        raise DeepWorkerError(f"{service.path} is damaged. Run: deep-worker --install-service") from None


def key_warnings(home: Home) -> Iterator[str]:
    """Warn of each key that the daemon would lack under the service, which does not get a shell's environment."""
    try:
        config = config_in_force(home)
        default = Settings({}, os.environ, config).key_service
        saved = filter(None, map(metadata.load, home.agents()))
        for_agents = {Settings(each.flags, each.environment, config).key_service for each in saved}
        for name in dict.fromkeys([default, *sorted(for_agents), *SERVICES]):
            stored, in_force = config.api_key(name, {}), config.api_key(name, os.environ)
            remedy = f"Save it with: dwcli config set apiKeys.{name} KEY"
            if in_force != stored:
                unsaved = variable(name, "API_KEY")
                yield f"The key in {unsaved} is only in the environment, which the service does not get. {remedy}"
            elif not stored and name in for_agents and PROVIDERS[name].needs_key:
                yield f"An agent needs a key for {name}, and the service finds none in config.json. {remedy}"
    except DeepWorkerError as error:
        yield f"The keys could not be checked. {error}"


def _name(home: Home) -> str:
    if home.root == (Path.home() / ".deep_worker").resolve():
        return "deep-worker"
    return f"deep-worker-{hashlib.sha256(bytes(home.root)).hexdigest()[:8]}"


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _check_path(path: str, remedy: str) -> None:
    # systemd counts Unicode's noncharacters as invalid UTF-8, and would drop the line.
    invalid = any(0xFDD0 <= code <= 0xFDEF or code & 0xFFFE == 0xFFFE for code in map(ord, path))
    if invalid or plain(path) != path or "\n" in path or "\t" in path:
        raise Refused(
            f"A service cannot use {path!r}: it holds a newline, another control character or invalid UTF-8. {remedy}"
        )
