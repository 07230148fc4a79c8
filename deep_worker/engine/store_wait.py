"""Waiting for a store that cannot be written for now: a full disk, or a database that another program has locked."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable

from deep_worker import clock
from deep_worker.log.events import ParkedEvent
from deep_worker.store.schema import StoreError

SHORTEST_WAIT, LONGEST_WAIT, LONGEST_TROUBLE = 1.0, 30.0, 86_400.0  # seconds
_PASSING_SQL = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_NOMEM")
_PASSING_OS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE)


def will_pass(error: BaseException | None) -> bool:
    error = error.__cause__ if isinstance(error, StoreError) else error
    if isinstance(error, OSError):
        return error.errno in _PASSING_OS
    return getattr(error, "sqlite_errorname", "").startswith(_PASSING_SQL)


class StoreWait:
    """This wait cannot be stored, so it is only announced. After a restart, the turn meets the fault anew."""

    def __init__(self, announce: Callable[[ParkedEvent], None]) -> None:
        self.reason = ""  # empty while all is well
        self._announce, self._since, self._told = announce, 0.0, 0.0

    async def sat_out(self, error: Exception) -> bool:
        """Wait before another try, and say whether one is worthwhile."""
        now = time.time()
        self._since = self._since or now
        if not will_pass(error) or now - self._since >= LONGEST_TROUBLE:
            self.reason = ""
            return False
        until = now + min(max((now - self._since) / 4, SHORTEST_WAIT), LONGEST_WAIT)
        if not self.reason or now - self._told >= 10 * LONGEST_WAIT:
            self.reason, self._told = f"{error} The turn waits, and then goes on by itself.", now
            self._announce(
                ParkedEvent(
                    type="parked",
                    until=until,
                    model="",
                    reason=self.reason,
                    cause="store",
                    since=self._since,
                    fallback="",
                )
            )
        await clock.sleep_until(until)
        return True

    def over(self) -> None:
        self.reason, self._since = "", 0.0
