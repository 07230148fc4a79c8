"""`--port` and `--no-port`."""

from __future__ import annotations

from deep_worker.cli.output import note, out, print_json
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
    """With no format it is part of a start, whose result has stdout to itself."""
    client, number = Client(home), None
    if wanted is None and not client.running():
        stored.save(home, None)
    else:
        client.ensure_daemon()
        number = client.post("/internal/port", {"port": wanted})["port"]
    token = home.run / "token"
    if format == "json":
        print_json({"port": number, "token_file": number and str(token)})
    else:
        text = f"Listening on http://127.0.0.1:{number}, with the token in {token}" if number else "The port is closed."
        (out if format else note)(text)
    return 0


def choose_for_next_daemon(home: Home, wanted: int | None) -> None:
    if not Client(home).running():  # else the next one is refused, and must change nothing
        stored.save(home, None if wanted is None else stored.Saved(wanted, not wanted))
