"""`--port` and `--no-port` open and close the daemon's TCP port."""

from __future__ import annotations

from deep_worker.cli.output import note, print_result
from deep_worker.client.routes import RemoteDaemon, connect
from deep_worker.client.transport import Client
from deep_worker.config.paths import Home
from deep_worker.errors import Refused
from deep_worker.store import port as stored


def parse(text: str) -> int:
    text = text.strip()
    if not (text.isdecimal() and len(text) < 6 and int(text) <= stored.MAX_PORT):
        raise Refused(f"--port takes a number up to {stored.MAX_PORT}, or 0 for any free port; not {text!r}.")
    return int(text)


def choose(home: Home, wanted: int | None, format: str | None) -> int:
    """Open or close the port. `format` is None during an agent's start, which needs stdout for its own result."""
    number, token = None, home.run / "token"
    if wanted is None and not Client(home).running():
        stored.save(home, None)
    else:
        number = RemoteDaemon(connect(home)).set_port(wanted)["port"]
    text = f"Listening on http://127.0.0.1:{number}, with the token in {token}" if number else "The port is closed."
    if format:
        return print_result(format, {"port": number, "token_file": number and str(token)}, text)
    note(text)
    return 0


def choose_for_next_daemon(home: Home, wanted: int | None) -> None:
    if not Client(home).running():  # a second daemon will be refused, so it must change nothing
        stored.save(home, None if wanted is None else stored.Saved(wanted, not wanted))
