from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_worker.daemon import schedule_times
from deep_worker.errors import Refused

ZONE = "America/New_York"  # in 2027 its clocks skip 02:00 on 14 March, and repeat 01:00 on 7 November


def at(text):
    return datetime.fromisoformat(text).timestamp()


def local(timestamp):
    return datetime.fromtimestamp(timestamp, ZoneInfo(ZONE)).isoformat(timespec="minutes")


def dues(expression, start, count):
    when, due = schedule_times.first("cron", expression, ZONE, at(start))
    for _ in range(count):
        yield local(due)[5:]
        due = schedule_times.following("cron", when, ZONE, due, due)


def test_cron_keeps_the_time_on_the_wall_across_daylight_saving():
    assert list(dues("0 9 * * *", "2027-03-13T00:00-05:00", 2)) == ["03-13T09:00-05:00", "03-14T09:00-04:00"]
    assert list(dues("30 2 * * *", "2027-03-14T00:00-05:00", 2)) == ["03-14T03:00-04:00", "03-15T02:30-04:00"]
    assert list(dues("30 1 * * *", "2027-11-07T00:00-04:00", 2)) == ["11-07T01:30-04:00", "11-08T01:30-05:00"]
    hourly = ["11-07T01:00-04:00", "11-07T01:00-05:00", "11-07T02:00-05:00"]
    assert list(dues("@Hourly", "2027-11-07T00:30-04:00", 3)) == hourly
    # Asked during the repeat of the hour, it must not answer with the 01:30 that has passed.
    assert list(dues("30 1 * * *", "2027-11-07T01:10-05:00", 1)) == ["11-08T01:30-05:00"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from([("every", "7m"), ("every", "1d"), ("cron", "*/20 * * * *"), ("cron", "30 1,2 * * *")]),
    st.sampled_from([at("2027-03-13T20:00-05:00"), at("2027-11-06T20:00-04:00")]),
    st.integers(0, 10 * 3600),
    st.integers(0, 8 * 3600),
)
def test_after_downtime_a_schedule_rejoins_the_times_it_would_have_had(timed, night, offset, downtime):
    kind, when = timed
    _, due = schedule_times.first(kind, when, ZONE, night + offset)
    steady = due
    while steady <= due + downtime:
        steady = schedule_times.following(kind, when, ZONE, steady, steady)
    assert schedule_times.following(kind, when, ZONE, due, due + downtime) == steady


@pytest.mark.parametrize(
    ("kind", "typed", "due"),
    [
        ("every", " 1H30M\r\n", "01-15T13:30"),
        ("every", "2 days", "01-17T12:00"),
        ("cron", " 30  9 * * MON-Fri ", "01-18T09:30"),
        ("every", "1.5h", "01-15T13:30"),
        ("every", "1m", "01-15T12:01"),
        ("at", "9am", "01-16T09:00"),
        ("at", "12am", "01-16T00:00"),
        ("at", "5:30 PM", "01-15T17:30"),
        ("at", "tomorrow 9:00", "01-16T09:00"),
        ("at", "2027-03-01 9:00", "03-01T09:00"),
        ("at", "17:30", "01-15T17:30"),
        ("at", "9:05", "01-16T09:05"),
        ("at", "12:00", "01-16T12:00"),
        ("at", "18:00z", "01-15T13:00"),
        ("at", "+20m", "01-15T12:20"),
        ("at", "in 2 hours", "01-15T14:00"),
        ("at", "2027-02-01", "02-01T00:00"),
        ("at", "2027-02-01 09:00", "02-01T09:00"),
        ("at", "2027-02-01t09:00:00z", "02-01T04:00"),
        ("at", "2027-11-07T01:30-05:00", "11-07T01:30"),
    ],
)
def test_values_as_people_type_them(kind, typed, due):
    assert local(schedule_times.first(kind, typed, ZONE, at("2027-01-15T12:00-05:00"))[1]) == f"2027-{due}-05:00"


@pytest.mark.parametrize(
    ("kind", "typed", "cause"),
    [
        *(("every", typed, "no interval") for typed in ("", "30", "0m", "-5m", "1,5h", "3 months", "1h5x", "9999999w")),
        ("cron", "* * * * * *", "five fields"),
        ("cron", "@reboot", "five fields"),
        ("cron", "61 * * * *", "minute"),
        ("cron", "*/0 * * * *", "minute"),
        ("cron", "0 0 30 2 *", "day-of-month"),
        *(("at", typed, "no time") for typed in ("", "soon", "25:00", "9:", "13:00 pm", "2027-03-01 9.5")),
        *(("at", typed, "ambiguous") for typed in ("01/02/2027", "1.2.27", "09.30", "+1M", "2027-03-01-09:00")),
        ("at", "2020-01-01", "in the past"),
        ("at", "9999-01-01", "100 years"),
        ("at", "2027-03-14 02:30", "is skipped"),
        ("at", "2027-11-07 01:30", "comes twice"),
    ],
)
def test_bad_values_name_the_cause(kind, typed, cause):
    with pytest.raises(Refused, match=cause):
        schedule_times.first(kind, typed, ZONE, at("2027-01-15T12:00-05:00"))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(["every", "cron", "at"]),
    st.lists(st.text("0123456789*/,-:+#lwmhtz²", min_size=1, max_size=4), max_size=5).map(" ".join),
)
def test_any_text_is_refused_or_due_later(kind, typed):
    now = at("2027-01-15T12:00-05:00")
    try:
        assert schedule_times.first(kind, typed, ZONE, now)[1] > now
    except Refused as error:
        assert str(error).endswith(".")
