"""Other machines, as `--host` and the `hosts` of config.json name them."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from deep_worker.config.file import Config, Env
from deep_worker.errors import Refused

KEY = "hosts"
NO_FOLDER = "DEEP_WORKER_NO_FOLDER"  # on the server, the folder of a command for which the user named none
_FIELDS = ("ssh", "via", "dir", "command")
_ADDRESS = re.compile(r"(?P<user>[^:\[]*@)?(?:\[(?P<ip>[^\]]*)\]|(?P<name>[^:]*))(?::(?P<dir>.*))?", re.DOTALL)
# ssh would read a leading dash as an option, and may put the name into a ProxyCommand's shell.
_DESTINATION = re.compile(r"(\w[\w.@+-]*@)?[\w:][\w.:%+-]*")


class Host(NamedTuple):
    name: str  # for messages
    ssh: str = ""
    via: str = ""
    dir: str = ""
    command: str = ""  # how to start dwcli there


def names(config: Config) -> list[str]:
    listed = config.get(KEY) or {}
    if not isinstance(listed, dict):
        raise Refused(f'config.json: {KEY} must be an object, as in "{KEY}": {{"build": "me@server:project"}}.')
    return list(listed)


def find(config: Config, address: str, via: str = "") -> Host:
    """Resolve `HOST[:DIR]`, where HOST is a name in config.json or else whatever ssh takes."""
    name, dir = _split(address)
    known = next((known for known in sorted(names(config), key=name.__ne__) if known.lower() == name.lower()), None)
    host = Host(name or via, ssh=name) if known is None else entry(known, config.data[KEY][known])
    return _checked(host._replace(dir=dir or host.dir, via=via or host.via))


def entry(name: str, value: object) -> Host:
    """Read one of `hosts`, which is `HOST[:DIR]` or an object."""
    if isinstance(value, str):
        value = dict(zip(("ssh", "dir"), _split(value), strict=True))
    if not isinstance(value, dict) or not all(key in _FIELDS and isinstance(v, str) for key, v in value.items()):
        raise Refused(f"{KEY}.{name} must be HOST:DIR, or an object with text for any of: {', '.join(_FIELDS)}.")
    fields = {key: text.strip() for key, text in value.items()}
    return _checked(Host(name, **fields | {"ssh": fields.get("ssh") or name}))


def _split(address: str) -> tuple[str, str]:
    match = _ADDRESS.fullmatch(address.strip())
    if not match or "://" in address:
        raise Refused(f"{address!r} is not HOST or HOST:DIR. A port and other options go in ~/.ssh/config.")
    return (match["user"] or "") + (match["ip"] or match["name"] or ""), match["dir"] or ""


def _checked(host: Host) -> Host:
    if not host.via and not _DESTINATION.fullmatch(host.ssh):
        raise Refused(f"{host.ssh!r} is not a host's name. Give one as ssh takes it, such as server or me@10.0.0.5.")
    for text in (host.via, host.command):
        try:
            shlex.split(text)
        except ValueError as error:
            raise Refused(f"Cannot read the command {text!r}: {error}. Quote it as in a shell.") from None
    return host


def lacks_folder(env: Env, cwd: str) -> bool:
    """Say whether a command is in `cwd` only because a login begins there."""
    return env.get(NO_FOLDER) == cwd


def check_folder(env: Env, cwd: str) -> None:
    if lacks_folder(env, cwd):
        raise Refused(
            f"Name the folder to work in on this host, as in --host HOST:DIR, or as `dir` under `{KEY}` in "
            f"config.json. With none, {cwd} would be taken for the project."
        )
