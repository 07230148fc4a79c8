"""A carrier is the program whose stdin and stdout reach the far end: the user's ssh, or the command of --via."""

from __future__ import annotations

import os
import shlex
import signal
import socket
import stat
import subprocess
import tempfile
import time
from fnmatch import fnmatchcase

from deep_worker.cli.output import note
from deep_worker.cli.remote import FAR_END
from deep_worker.cli.remote.link import GREETING, PROTOCOL, SILENT_SECONDS
from deep_worker.config.hosts import Host
from deep_worker.errors import CapabilityError, DeepWorkerError, Refused

_GREETING_SECONDS = 120  # as long as sshd waits for a password
_MOST_BANNER = 1 << 20
# pipx, uv and `pip install --user` put it in ~/.local/bin, which a non-interactive PATH often lacks.
_FIND_DWCLI = f"sh -c 'PATH=$PATH:$HOME/.local/bin; exec dwcli {FAR_END}'"
_ONLY_A_PIPE = ["-T", "-a", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none", "-oPermitLocalCommand=no"]
_NEEDED_BY_SSH = ("PATH", "SSH_AUTH_SOCK")


class Unreachable(DeepWorkerError):
    """This attempt to connect failed, and another may not."""


class Carrier:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._env = dict(os.environ)
        self._process: subprocess.Popen[bytes] | None = None
        self.version = ""  # of the far end
        try:
            self._first, self._again = self._via() if host.via else self._ssh()
        except FileNotFoundError:
            raise CapabilityError("--host needs ssh. Install OpenSSH's client, or use --via.") from None

    def connect(self, again: bool) -> socket.socket:
        """Start the carrier, and return its connection once the far end has greeted."""
        ours, theirs = socket.socketpair()
        argv = self._again if again else self._first
        with tempfile.TemporaryFile() as errors:
            # It stays in the terminal's foreground to ask for a password, but Ctrl-C is for the command.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
            try:
                self._process = subprocess.Popen(
                    argv, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors, env=self._env
                )
            except OSError as error:
                raise Refused(f"Cannot run {argv[0]!r}: {error.strerror}. Check the command of --via.") from None
            finally:
                theirs.close()
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if (greeting := _await_greeting(ours, None if again else errors.fileno())) is None:
                ours.close()
                raise self._failure(self.close(patience=1), _text(errors.fileno()))
        protocol, _, self.version = greeting.partition(" ")
        if protocol != str(PROTOCOL):
            raise self._mismatch(f"deep-worker {self.version}")
        return ours

    def close(self, patience: float = 0) -> int | None:
        """End the carrier, and return its exit code."""
        if not (process := self._process):
            return None
        for end, seconds in ((process.terminate, patience), (process.kill, 1)):
            try:
                return process.wait(seconds)
            except subprocess.TimeoutExpired:
                end()
        return process.wait()

    def _via(self) -> tuple[list[str], list[str]]:
        argv = [*shlex.split(self._host.via), *shlex.split(self._host.command or "dwcli"), FAR_END]
        return argv, argv

    def _ssh(self) -> tuple[list[str], list[str]]:
        """The user's arguments travel on the link, so the remote shell never sees them."""
        host = self._host
        rest = ["--", host.ssh, f"{host.command} {FAR_END}" if host.command else _FIND_DWCLI]
        asked = subprocess.run(
            ["ssh", "-G", *_ONLY_A_PIPE, *rest], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if asked.returncode:
            raise Refused(f"ssh cannot use its settings for {host.name}: {asked.stderr.strip()}")
        lines = [line.partition(" ")[::2] for line in asked.stdout.splitlines()]
        # No option cancels a SendEnv of the user's config, but ssh cannot send what it does not have.
        for pattern in (value for key, value in lines if key == "sendenv"):
            self._env = {k: v for k, v in self._env.items() if k in _NEEDED_BY_SSH or not fnmatchcase(k, pattern)}
        settings, ssh = dict(lines), ["ssh", *_ONLY_A_PIPE]
        if settings.get("connecttimeout", "none") == "none":
            ssh.append(f"-oConnectTimeout={SILENT_SECONDS}")
        if settings.get("serveraliveinterval", "0") == "0":  # so that a shared connection that hangs ends itself
            ssh.append(f"-oServerAliveInterval={SILENT_SECONDS // 3}")
        sharing = []
        if "controlpath" not in settings and (folder := _socket_folder()):
            sharing = ["-oControlMaster=auto", f'-oControlPath="{folder}/%C"', "-oControlPersist=600"]
        # After a cut, the shared connection may be the very one that hangs.
        return [*ssh, *sharing, *rest], [*ssh, "-oControlPath=none", *rest]

    def _failure(self, code: int | None, said: str) -> DeepWorkerError:
        name = self._host.name
        if "unrecognized arguments" in said and FAR_END in said:
            return self._mismatch("an older deep-worker")
        if code in (126, 127):
            return CapabilityError(
                f"dwcli was not found on {name}: {said}\nInstall deep-worker there. If it is installed, a shell that "
                "is not interactive lacks its folder, so give its path as `command` under `hosts` in config.json: "
                """dwcli config set hosts.NAME '{"ssh": "HOST", "command": "/path/to/dwcli"}'"""
            )
        check = f"{self._host.via} dwcli version" if self._host.via else f"ssh {self._host.ssh}"
        return Unreachable(f"Cannot reach {name}: {said or 'dwcli did not answer there.'}\nCheck that `{check}` works.")

    def _mismatch(self, theirs: str) -> Refused:
        from deep_worker import __version__

        return Refused(
            f"{self._host.name} has {theirs}, which cannot work with this machine's {__version__}. "
            "Install the same version on both."
        )


def _await_greeting(connection: socket.socket, errors: int | None) -> str | None:
    """Skip whatever a login shell prints. If the wait is long, show `errors`, which may say what to do."""
    heard, shown, deadline = b"", "", time.monotonic() + _GREETING_SECONDS
    connection.settimeout(2)
    while time.monotonic() < deadline and len(heard) < _MOST_BANNER:
        try:
            if not (chunk := connection.recv(1 << 16)):
                break
        except TimeoutError:
            if errors is not None and (said := _text(errors)) != shown:
                note(said.removeprefix(shown).strip())
                shown = said
            continue
        except OSError:
            break
        heard += chunk
        line, end, _ = heard.partition(GREETING)[2].partition(b"\n")
        if end:
            return line.decode(errors="replace").strip()
    return None


def _text(fd: int) -> str:
    return os.pread(fd, 4000, max(os.fstat(fd).st_size - 4000, 0)).decode(errors="replace").strip()


def _socket_folder() -> str | None:
    """Return a private folder for ssh's shared connections, or None if there can be none."""
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    usable = 0 < len(base) <= 22 and os.path.isdir(base)  # a socket's path is short, and ssh adds 58 characters
    folder = f"{base if usable else '/tmp'}/deep-worker-{os.getuid()}"
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
    except OSError:
        return None
    return folder if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o77 else None
