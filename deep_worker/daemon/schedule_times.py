"""When a schedule is due: reading `--every`, `--cron` and `--at`, and finding the next time."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from datetime import time as time_of_day
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from deep_worker.config.paths import iso
from deep_worker.errors import Refused

_UNITS = {
    name: seconds
    for names, seconds in [
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    ]
    for name in names.split()
}
_PART = r"([0-9]{1,9}) ?([a-z]+) ?"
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


def zone_named(name: str) -> str:
    """Return the zone's name as the database spells it."""
    if found := next((zone for zone in available_timezones() if zone.lower() == name.strip().lower()), None):
        return found
    raise Refused(f"{name!r} is no time zone. Give one such as --timezone Europe/Paris or --timezone UTC.")


def first(kind: str, typed: str, zone: str, now: float) -> tuple[str, float]:
    """Return the value as it is stored, and the first time that it is due."""
    when = " ".join(typed.lower().split())
    if kind == "every":
        return when, now + _interval(when)
    if kind == "at":
        due = _moment(when, ZoneInfo(zone), now)
        return iso(due), due
    when = _SHORTHANDS.get(when, when)
    example = "Give minute, hour, day, month and weekday in quotes, as in '30 9 * * mon-fri'."
    if len(when.split()) != 5:
        raise Refused(f"--cron {typed!r} does not have five fields. {example}")
    try:
        first_due = _cron_after(when, zone, now)
    except CronSimError as error:
        raise Refused(f"--cron {typed!r}: {error}. {example}") from None
    if first_due is None:
        raise Refused(f"--cron {typed!r} is never due. {example}")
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


def _interval(text: str) -> int:
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    seconds = sum(int(count) * _UNITS.get(unit, 0) for count, unit in parts)
    if not 1 <= seconds <= _FURTHEST or any(unit not in _UNITS for _, unit in parts):
        raise Refused(f"{text!r} is no interval. Use whole numbers of s, m, h, d or w, as in 30m or 1h30m.")
    return seconds


def _moment(text: str, zone: ZoneInfo, now: float) -> float:
    if text.startswith(("+", "in ")):
        return now + _interval(text.removeprefix("+").removeprefix("in "))
    try:
        if re.match(r"[0-9]{1,2}:", text):
            clock = time_of_day.fromisoformat(text.upper() if text[2] == ":" else f"0{text.upper()}")
            today = datetime.fromtimestamp(now, clock.tzinfo or zone)
            moment = datetime.combine(today + timedelta(days=clock.replace(tzinfo=None) <= today.time()), clock)
        else:
            moment = datetime.fromisoformat(text.upper())
        due, other = (moment.replace(tzinfo=moment.tzinfo or zone, fold=fold).timestamp() for fold in (0, 1))
    except (ValueError, OverflowError, IndexError):
        raise Refused(f"{text!r} is no time. Give one such as 17:30, '2027-03-01 09:00' or +20m.") from None
    if due != other:
        fate = "comes twice" if due < other else "is skipped"
        with_offset = moment.replace(tzinfo=zone).isoformat(timespec="minutes")
        raise Refused(f"That time {fate} in {zone}, as the clocks change. Add the offset, as in {with_offset}.")
    if not now < due < now + _FURTHEST:
        there = datetime.fromtimestamp(now, zone).strftime("%Y-%m-%d %H:%M")
        raise Refused(f"{text!r} is in the past, or over 100 years away. It is now {there} in {zone}.")
    return due
