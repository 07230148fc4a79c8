"""`undelivered.json` counts the notifications that were dropped for each address, so that the user learns of them."""

from __future__ import annotations

import json
import threading
import time
from pathlib import Path
from typing import NamedTuple

from deep_worker.config.paths import AgentDir, write_private

_WARN_SECONDS = 7 * 86400  # the address may have been removed, and then no notification ends the warning
_changing = threading.Lock()


class Loss(NamedTuple):
    events: int
    time: float  # of the latest drop
    cause: str
    told: bool = False  # a later notification has reported it


def path_of(agent: AgentDir) -> Path:
    return agent.path / "undelivered.json"


def load(agent: AgentDir) -> dict[str, Loss]:
    """Return the losses by address. A damaged file counts as none, since it must not hold up a notification."""
    try:
        saved = json.loads(path_of(agent).read_bytes())["addresses"].items()
        return {to: Loss(int(s["events"]), float(s["time"]), str(s["cause"]), bool(s["told"])) for to, s in saved}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}


def untold(agent: AgentDir) -> dict[str, Loss]:
    return {address: loss for address, loss in load(agent).items() if not loss.told}


def add(agent: AgentDir, address: str, events: int, cause: str) -> None:
    with _changing:
        losses = load(agent)
        earlier = old.events if (old := losses.get(address)) and not old.told else 0
        _save(agent, losses | {address: Loss(earlier + events, time.time(), cause)})


def mark_told(agent: AgentDir, told: dict[str, Loss]) -> None:
    """A loss that has grown meanwhile stays untold."""
    with _changing:
        losses = load(agent).items()
        _save(agent, {address: loss._replace(told=loss.told or told.get(address) == loss) for address, loss in losses})


def describe(address: str, loss: Loss) -> str:
    what = "1 notification" if loss.events == 1 else f"{loss.events:,} notifications"
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(loss.time))
    remedy = "Check the address with: dwcli notify test" if address else "Check the command."
    return f"{what} could not be sent to {address or 'the --notify command'}, up to {when}. {loss.cause} {remedy}"


def warnings(agent: AgentDir) -> list[str]:
    return [describe(*lost) for lost in untold(agent).items() if time.time() - lost[1].time < _WARN_SECONDS]


def _save(agent: AgentDir, losses: dict[str, Loss]) -> None:
    addresses = {address: loss._asdict() for address, loss in losses.items()}
    write_private(path_of(agent), json.dumps({"version": 1, "addresses": addresses}) + "\n")
