"""OpenSSH's real sshd on loopback, with keys and settings of its own, behind a relay that can cut connections.

Both programs take the home folder from the password file, so every file of theirs is named here.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tests.world import BIN, eventually

SSHD, SSH = "/usr/sbin/sshd", shutil.which("ssh")
INSTALLED = bool(SSH) and os.path.exists(SSHD)


class Relay:
    def __init__(self, target):
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connections, self.frozen = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """The open connections stay open, and carry nothing more."""
        self.frozen.update(self.connections)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.frozen.clear()
        self.cut()

    def _accept(self):
        with suppress(OSError), self._listener:
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                self.connections += [near, far]
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self.frozen:
                    sink.sendall(data)
            if source not in self.frozen:
                sink.shutdown(socket.SHUT_WR)


class Sshd:
    """A login as `server` gets the world's home and environment. `env` is that of a laptop with another home."""

    def __init__(self, world):
        self.folder = folder = world.root / "ssh"
        self.laptop = world.root / "laptop"
        folder.mkdir()
        self.laptop.mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True, env={})
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        variables = " ".join(f'"{name}={value}"' for name, value in world.env.items())
        (folder / "login").write_text('cd; echo "Welcome to the server."; exec sh -c "$SSH_ORIGINAL_COMMAND"')
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"PermitUserRC no\nAcceptEnv *\nSetEnv {variables}\nForceCommand sh {folder}/login\n"
        )
        if os.getuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # as its service would
        log = folder / "log"
        log.touch()
        self._process = subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log], env={})
        eventually(lambda: "Server listening" in log.read_text())
        self.relay = Relay(port)
        (folder / "known").write_text(f"server {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"Host stranger\nHostKeyAlias stranger\nControlPath none\nHost *\nHostName 127.0.0.1\nHostKeyAlias server\n"
            f"Port {self.relay.port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known\nGlobalKnownHostsFile none\nKexAlgorithms curve25519-sha256\n"
            "SendEnv *_KEY LAPTOP_*\nRequestTTY force\n"
        )
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {SSH} -F {folder}/config "$@"\n')
        (folder / "ssh").chmod(0o755)
        self._runtime = Path(tempfile.mkdtemp(dir="/tmp"))
        self.env = {
            "HOME": str(self.laptop),
            "PATH": f"{folder}:{BIN}:/usr/bin:/bin",
            "LANG": world.env["LANG"],
            "XDG_RUNTIME_DIR": str(self._runtime),
            "EXA_API_KEY": "made-up-key-of-the-laptop",
            "LAPTOP_ONLY": "1",
        }

    @property
    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def close(self):
        self.relay.close()  # ssh's shared connection ends with it
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self._runtime, ignore_errors=True)
