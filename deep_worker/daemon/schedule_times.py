"""When a schedule is due: reading `--every`, `--cron` and `--at`, and finding the next time."""

from __future__ import annotations

import functools
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from deep_worker.config import times
from deep_worker.config.paths import iso
from deep_worker.errors import Refused

_FURTHEST = 100 * 365 * 86400
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


_zones = functools.cache(available_timezones)  # it reads some 600 files


def zone_named(name: str) -> str:
    """Return the zone's name as the database spells it."""
    if found := next((zone for zone in _zones() if zone.lower() == name.strip().lower()), None):
        return found
    raise Refused(f"{name!r} is no time zone. Give one such as --timezone Europe/Paris or --timezone UTC.")


def first(kind: str, typed: str, zone: str, now: float) -> tuple[str, float]:
    """Return the value as it is stored, and the first time that it is due."""
    typed = " ".join(typed.split())
    when = typed.lower()
    if kind == "every":
        return when, now + _interval(typed)
    if kind == "at":
        due = _moment(typed, ZoneInfo(zone), now)
        return iso(due), due
    when = _SHORTHANDS.get(when, when)
    example = "Give minute, hour, day, month and weekday in quotes, as in '30 9 * * mon-fri'."
    if len(when.split()) != 5:
        raise Refused(f"The cron expression {typed!r} does not have five fields. {example}")
    try:
        first_due = _cron_after(when, zone, now)
    except CronSimError as error:
        raise Refused(f"The cron expression {typed!r}: {error}. {example}") from None
    if first_due is None:
        raise Refused(f"The cron expression {typed!r} is never due. {example}")
    return when, first_due


def following(kind: str, when: str, zone: str, due: float, now: float) -> float | None:
    """Return the first due time after `now`, given one at or before it. Those in between are passed over."""
    if kind == "every":
        interval = _interval(when)
        return due + ((now - due) // interval + 1) * interval
    return _cron_after(when, zone, now) if kind == "cron" else None


def _cron_after(expression: str, zone: str, now: float) -> float | None:
    # In the hour that repeats, a later time on the clock may be one that has passed.
    moments = (moment.timestamp() for moment in CronSim(expression, datetime.fromtimestamp(now, ZoneInfo(zone))))
    return next((moment for moment in moments if moment > now), None)


def _interval(text: str) -> float:
    try:
        seconds = times.duration(text)
    except times.Ambiguous as error:
        raise Refused(str(error)) from None
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _FURTHEST:
        raise Refused(f"{text!r} is no interval. Use numbers of s, m, h, d or w, as in 30m, 1.5h or 1h30m.")
    return seconds


def _moment(text: str, zone: ZoneInfo, now: float) -> float:
    for prefix in ("+", "in "):
        if text.lower().startswith(prefix):
            return now + _interval(text[len(prefix) :])
    try:
        moment = times.moment(text, now, zone, upcoming=True)
        due, other = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    except times.Ambiguous as error:
        raise Refused(str(error)) from None
    except (ValueError, OverflowError):
        raise Refused(
            f"{text!r} is no time. Give one such as 17:30, 'tomorrow 9am', '2027-03-01 09:00' or +20m."
        ) from None
    if due != other:
        fate = "comes twice" if due < other else "is skipped"
        with_offset = moment.isoformat(timespec="minutes")
        raise Refused(f"That time {fate} in {zone}, as the clocks change. Add the offset, as in {with_offset}.")
    if not now < due < now + _FURTHEST:
        there = datetime.fromtimestamp(now, zone).strftime("%Y-%m-%d %H:%M")
        raise Refused(f"{text!r} is in the past, or over 100 years away. It is now {there} in {zone}.")
    return due
