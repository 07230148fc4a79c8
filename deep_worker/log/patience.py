"""How long a caller in the foreground waits for a parked turn, so that no script hangs for a day."""

from __future__ import annotations

from deep_worker.log.events import ParkedEvent

PATIENCE = 600.0  # seconds


def outlasts_patience(parked: ParkedEvent) -> bool:
    return not parked["fallback"] and (
        parked["cause"] == "daily_budget" or parked["until"] - parked["since"] > PATIENCE
    )
