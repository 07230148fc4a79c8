"""Times and durations as people type them. Each parser raises ValueError, or `Ambiguous` if it would have to guess.

dateutil reads dates and times of day. It guesses at almost any text, so it gets only the forms that have one reading.
"""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

_DAY = 86400
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("s sec secs second seconds", 1),
        ("min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
        ("mo month months", 30 * _DAY),
        ("y yr yrs year years", 365 * _DAY),
    ]
    for name in names.split()
}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([A-Za-z]+) ?"
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DATE = r"\d{4}-\d\d?-\d\d?|\d{4}/\d\d?/\d\d?|\d{8}|\d{4}-?w\d\d-?\d|yesterday|today|tomorrow"
_CLOCK = r"\d[\d:.,]*(?: ?[ap]\.?m\.?)?|noon"
_TIME = re.compile(r"(\d\d?)(?:([:.]?)(\d\d)(?:\2(\d\d)(?:[.,](\d+))?)?)?(?: ?([ap])\.?m\.?)?")
_ZONE = r"z|utc|[+-]\d\d(?::?\d\d)?"


class Ambiguous(ValueError):
    """The text has two readings. The message is made of whole sentences, and says how to choose one."""


def duration(text: str, calendar: bool = False) -> float:
    """Return the seconds in a text such as `90s`, `1.5h`, `1h30m` or `30 days`.

    `calendar` is for ages: it admits months of 30 days and years of 365, and there a lone `m` is a month.
    """
    text = " ".join(text.split())
    if len(text) > 200 or not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("it is not a number with a unit")
    parts = re.findall(_PART, text)
    others = {_SECONDS.get(unit.lower(), 0) for _, unit in parts if unit.lower() != "m"}
    if 0 in others or (not calendar and max(others, default=0) >= _SECONDS["month"]):
        raise ValueError("it has an unknown unit")
    return sum(float(count) * (_SECONDS.get(unit.lower()) or _m(text, unit, others, calendar)) for count, unit in parts)


def age(text: str) -> float:
    """Return the seconds in an age such as `30d` or `6 Months`."""
    return duration(text.lower(), calendar=True)


def _m(text: str, letter: str, others: set[int], calendar: bool) -> int:
    """Tell minutes from months by the case of the letter, and by the units beside it."""
    if others & {_SECONDS["hour"], _SECONDS["second"]} or (letter == "m" and not calendar):
        return _SECONDS["minute"]
    if calendar and others <= {_SECONDS["year"]}:
        return _SECONDS["month"]
    months = "mo for months" if calendar else "days, as in 30d"
    raise Ambiguous(f"{text!r} is ambiguous: {letter} may be minutes or months. Write min for minutes, or {months}.")


def moment(text: str, now: float, zone: tzinfo | None = None, upcoming: bool = False) -> datetime:
    """Read a date, a time of day or both, in `zone` unless the text names one. With no zone it is local.

    A date alone is the start of that day. A time alone is today's or, with `upcoming`, the next one.
    """
    words = " ".join(text.lower().split())
    if re.match(r"\d\d?([/.-])\d\d?\1\d|\d\d?/\d|\d\d?\.\d\d?\.?$", words):
        raise Ambiguous(
            f"{text.strip()!r} is ambiguous: the day or the month may come first. "
            "Write a date as YEAR-MONTH-DAY, and a time of day with a colon."
        )
    found = re.fullmatch(f"(?:({_DATE})(?:(?:t|,? (?:at )?)({_CLOCK}))?|({_CLOCK})) ?({_ZONE})?", words, re.ASCII)
    if not found or (found[3] or "").isdigit():
        raise ValueError("it has no known form")
    day, clock, offset = found[1], found[2] or found[3], found[4]
    if offset and not clock and f"{day}-" in words:
        raise Ambiguous(f"{text.strip()!r} is ambiguous: it ends in a time or a zone. Put a space before the time.")
    if offset:
        zone = UTC if offset in ("z", "utc") else time.fromisoformat(f"00:00{offset}").tzinfo
    present = datetime.fromtimestamp(now, zone)
    at = _time_of_day(clock) if clock else time()
    if not day:
        on = present.date() + timedelta(days=upcoming and at <= present.time())
    elif day in _NAMED_DAYS:
        on = present.date() + timedelta(days=_NAMED_DAYS[day])
    else:
        on = _date(day)
    return datetime.combine(on, at, zone)


def cutoff(text: str, now: float) -> float:
    """Return the timestamp of a date, a time or an age such as `7d` or `2 weeks ago`."""
    try:
        seconds = age(text.strip().lower().removesuffix(" ago"))
    except Ambiguous:
        raise
    except ValueError:
        at = moment(text, now)
        return min(at.replace(fold=fold).timestamp() for fold in (0, 1))  # where clocks change, this removes less
    return (datetime.fromtimestamp(now, UTC) - timedelta(seconds=seconds)).timestamp()


def _date(text: str) -> date:
    from dateutil.parser import isoparse

    padded = text.upper() if "w" in text else "-".join(part.zfill(2) for part in re.split("[-/]", text))
    day = isoparse(padded)
    if "w" in text and day.isocalendar().year != int(text[:4]):
        raise ValueError("that year has no such week")
    return day.date()


def _time_of_day(text: str) -> time:
    """dateutil would read 09.30 and 0930 as dates, so it gets every time with colons."""
    from dateutil.parser import parse

    if not (found := _TIME.fullmatch("12" if text == "noon" else text)):
        raise ValueError(f"{text} is no time of day")
    hour, _, minute, second, fraction, half = found.groups("00")
    if found[6] and not 1 <= int(hour) <= 12:
        raise ValueError("with am or pm, the hour is from 1 to 12")
    return parse(f"{hour}:{minute}:{second}.{fraction[:6]}" + f" {half}m" * bool(found[6])).time()
